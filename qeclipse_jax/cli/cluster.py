"""Join a multi-host job, on the GPUs that the scheduler gave this task."""

import os
import re
import zlib
from typing import NamedTuple

import jax

from .._jax.hosts import leave_sigterm_to_python
from .options import parse_fraction

_PORTS = range(61440, 65536)  # those from which JAX picks a coordinator's


class Membership(NamedTuple):
    """The arguments of `jax.distributed.initialize`. JAX looks for those that are None."""

    coordinator_address: str | None
    num_processes: int | None
    process_id: int | None
    local_device_ids: list[int] | None
    coordinator_bind_address: str | None = None


def _own_gpus() -> list[int] | None:
    """The GPUs that the scheduler gave this task alone, or None to leave the choice to JAX.

    JAX takes the GPU whose number is the task's rank on its machine. That is wrong if each task
    sees only its own GPUs, since those are numbered from 0.
    """
    if "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    visible = len(re.findall(r"[^,\s]+", os.environ.get("CUDA_VISIBLE_DEVICES", "")))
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


def membership(coordinator: str | None, process: str | None) -> Membership:
    """This process's place in the job, from --coordinator, --process and the environment."""
    if coordinator is not None:
        _check_address(coordinator)
    member = Membership(
        coordinator, num_processes=None, process_id=None, local_device_ids=_own_gpus()
    )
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


def join(member: Membership) -> None:
    """Connect to the other processes of the job, and start JAX's devices."""
    leave_sigterm_to_python()
    try:
        jax.distributed.initialize(**member._asdict())
    except ValueError as error:
        raise ValueError(
            f"cannot join a multi-host job ({error}); start it with srun or mpirun, or give "
            "--coordinator HOST:PORT and --process I/N"
        ) from None
    # Starting the backends has a deadline too, so it is done while the hosts are in step.
    jax.devices()
