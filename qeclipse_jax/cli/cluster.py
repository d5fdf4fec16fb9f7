"""Join a multi-host job, on the GPUs that the scheduler gave this task."""

import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import jax

from .._jax.hosts import has_cuda_plugin, leave_sigterm_to_python
from .options import parse_fraction

_PORTS = range(61440, 65536)  # those from which JAX picks a coordinator's


class Membership(NamedTuple):
    """The arguments of `jax.distributed.initialize`. JAX looks for those that are None."""

    coordinator_address: str | None
    num_processes: int | None
    process_id: int | None
    local_device_ids: list[int] | None
    coordinator_bind_address: str | None = None


def _visible_gpus() -> int:
    """How many `CUDA_VISIBLE_DEVICES` names, or 0 if it is not set."""
    return len(re.findall(r"[^,\s]+", os.environ.get("CUDA_VISIBLE_DEVICES", "")))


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
    # A process that sees one GPU may have been given its own, of those that the machine has.
    gpus = visible if visible > 1 else max(visible, _installed_gpus())
    if 0 < gpus < processes:
        plural = "" if gpus == 1 else "s"
        raise ValueError(
            f"this machine has {gpus} GPU{plural} for {processes} processes or more; "
            f"start one for each GPU (mpirun -n {gpus}, or srun --ntasks-per-node {gpus}), or add "
            "--device cpu"
        )


def _own_gpus() -> list[int] | None:
    """The GPUs that the scheduler gave this task alone, or None to leave the choice to JAX.

    JAX takes the GPU whose number is the task's rank on its machine. That is wrong if each task
    sees only its own GPUs, since those are numbered from 0.
    """
    if "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    visible = _visible_gpus()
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
    try:
        jax.distributed.initialize(**member._asdict())
    except ValueError as error:
        raise ValueError(
            f"cannot join a multi-host job ({error}); start it with srun or mpirun, or give "
            "--coordinator HOST:PORT and --process I/N"
        ) from None
    # Starting the backends has a deadline too, so it is done while the hosts are in step.
    jax.devices()
