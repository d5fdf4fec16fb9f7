"""Join a multi-host job, on the GPUs that the scheduler gave this task."""

import os
import re
import tempfile
import zlib
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import jax
from filelock import FileLock, Timeout

from .._jax.hosts import has_cuda_plugin, leave_sigterm_to_python
from .options import parse_fraction

_PORTS = range(61440, 65536)  # those from which JAX picks a coordinator's
_NAMES_A_GPU = re.compile(r"\d+|(GPU|MIG)-\S+")
# Together, those of these variables that are set name a job that a launcher has started.
_JOB_NAMES = ("PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri", "SLURM_JOB_ID", "SLURM_STEP_ID")
# With any of these, Slurm may confine each task to its own GPUs, which it then numbers from 0.
_SLURM_BINDINGS = (
    "SLURM_GPUS_PER_TASK",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_GPU_BIND",
    "SLURM_TRES_BIND",
)


_claims = ExitStack()  # the locks on this process's GPUs, which it holds until it ends


class Membership(NamedTuple):
    """The arguments of `jax.distributed.initialize`. JAX looks for those that are None."""

    coordinator_address: str | None
    num_processes: int | None
    process_id: int | None
    local_device_ids: list[int] | None
    coordinator_bind_address: str | None = None


def _visible_gpus() -> list[str] | None:
    """Those that `CUDA_VISIBLE_DEVICES` names, or None if it is not set.

    CUDA reads the list only as far as its first entry that is no GPU's number or UUID, such as -1.
    """
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return None
    entries = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    return list(takewhile(_NAMES_A_GPU.fullmatch, map(str.strip, entries)))


def _installed_gpus() -> int:
    """The machine's, if JAX can use them. JAX cannot be asked until the job has been joined."""
    return len(list(Path("/dev").glob("nvidia[0-9]*"))) if has_cuda_plugin() else 0


def _check_a_gpu_each(own: list[int] | None) -> None:
    """Refuse more processes on this machine than it has GPUs, as `mpirun` starts unless told."""
    if "JAX_LOCAL_DEVICE_IDS" in os.environ or os.environ.get("JAX_PLATFORMS") == "cpu":
        return
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in os.environ:
        processes = int(os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"])
    elif own is None:  # Slurm has not bound this task, so JAX takes the GPU of its local rank
        processes = int(os.environ.get("SLURM_LOCALID", 0)) + 1
    else:
        return
    visible = _visible_gpus()
    if visible is None:
        gpus = _installed_gpus()
    elif len(visible) == 1:  # it may have been given its own, of those that the machine has
        gpus = max(1, _installed_gpus())
    else:
        gpus = len(visible)
    if 0 < gpus < processes:
        raise _too_few_gpus("this machine has", gpus, processes)


def _too_few_gpus(who_has: str, gpus: int, processes: int) -> ValueError:
    plural = "" if gpus == 1 else "s"
    return ValueError(
        f"{who_has} {gpus} GPU{plural} for {processes} processes or more; "
        f"start one for each GPU (mpirun -n {gpus}, or srun --ntasks-per-node {gpus}), or add "
        "--device cpu"
    )


def claim_visible_gpu() -> None:
    """Refuse a process that sees only one GPU, if another of its job sees that same one.

    No process can tell from its own variables whether the others were given other GPUs. So each
    takes a lock that is named after its job and its GPU.
    """
    visible = _visible_gpus() or []
    job = [os.environ[name] for name in _JOB_NAMES if name in os.environ]
    is_bound = any(name in os.environ for name in (*_SLURM_BINDINGS, "JAX_LOCAL_DEVICE_IDS"))
    if len(visible) != 1 or not job or is_bound or os.environ.get("JAX_PLATFORMS") == "cpu":
        return
    name = zlib.crc32(repr((job, visible)).encode())
    lock = FileLock(Path(tempfile.gettempdir(), f"qeclipse-gpu-{name:08x}.lock"), blocking=False)
    try:
        _claims.enter_context(lock)
    except Timeout:
        raise _too_few_gpus(f"CUDA_VISIBLE_DEVICES={visible[0]} leaves", 1, 2) from None


def _own_gpus() -> list[int] | None:
    """The GPUs that the scheduler gave this task alone, or None to leave the choice to JAX.

    JAX takes the GPU whose number is the task's rank on its machine. That is wrong if each task
    sees only its own GPUs, since those are numbered from 0.
    """
    if "JAX_LOCAL_DEVICE_IDS" in os.environ or _visible_gpus() == []:
        return None
    visible = len(_visible_gpus() or [])
    # Slurm writes a count, or counts by type, such as "a100:2,v100:1".
    counts = re.findall(r"\b(\d+)(?:,|$)", os.environ.get("SLURM_GPUS_PER_TASK", ""))
    granted = sum(map(int, counts))

    sees_other_tasks_gpus = visible > max(granted, 1)
    own = visible or granted
    if sees_other_tasks_gpus or own == 0:
        return None
    return list(range(own))


def _check_address(coordinator: str) -> None:
    # The host is a name, an IPv4 address, or an IPv6 address in square brackets.
    match = re.fullmatch(r"(?:[^:\s]+|\[.+\]):(?P<port>\d+)", coordinator)
    if not match or not 0 < int(match["port"]) < 2**16:
        raise ValueError(f"--coordinator must be HOST:PORT, as in node1:4321; got {coordinator!r}")


def membership(coordinator: str | None, process: str | None, device: str = "auto") -> Membership:
    """This process's place in the job, from --coordinator, --process and the environment."""
    if coordinator is not None:
        _check_address(coordinator)
    member = Membership(
        coordinator, num_processes=None, process_id=None, local_device_ids=_own_gpus()
    )
    if device != "cpu":
        _check_a_gpu_each(member.local_device_ids)
    if process is not None:
        index, count = parse_fraction("--process", process)
        member = member._replace(num_processes=count, process_id=index)

    # JAX knows Open MPI by a variable that version 5 no longer sets.
    if "OMPI_COMM_WORLD_RANK" in os.environ and "OMPI_MCA_orte_hnp_uri" not in os.environ:
        return _under_open_mpi_5(member)
    return member


def _under_open_mpi_5(member: Membership) -> Membership:
    """Its variables give each process its rank, but not the address of the first."""
    size = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    if member.process_id is None:
        rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        member = member._replace(num_processes=size, process_id=rank)
    if member.local_device_ids is None and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        local_rank = int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])
        member = member._replace(local_device_ids=[local_rank])
    if member.coordinator_address or os.environ.get("JAX_COORDINATOR_ADDRESS"):
        return member
    if int(os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"]) < size:
        raise ValueError(
            "Open MPI 5 does not tell processes on several machines where the first one runs; "
            "add --coordinator HOST:PORT, with the machine of rank 0 and a free port on it"
        )
    # The namespace names the job, so two jobs on one machine are unlikely to pick one port.
    job = zlib.crc32(os.environ.get("PMIX_NAMESPACE", "").encode())
    port = os.environ.get("JAX_COORDINATOR_PORT") or _PORTS[job % len(_PORTS)]
    address = f"127.0.0.1:{port}"
    return member._replace(coordinator_address=address, coordinator_bind_address=address)


def join(member: Membership, device: str) -> None:
    """Connect to the other processes of the job, and start JAX's devices."""
    leave_sigterm_to_python()
    if device == "cpu":  # or JAX would still start the GPU of this rank, which may not exist
        jax.config.update("jax_platforms", "cpu")
    else:
        claim_visible_gpu()
    try:
        jax.distributed.initialize(**member._asdict())
    except ValueError as error:
        raise ValueError(
            f"cannot join a multi-host job ({error}); start it with srun or mpirun, or give "
            "--coordinator HOST:PORT and --process I/N"
        ) from None
    # Starting the backends has a deadline too, so it is done while the hosts are in step.
    jax.devices()
