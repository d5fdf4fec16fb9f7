"""Join a multi-host job, on the GPUs that the scheduler gave this task."""

import os
import re
import zlib
from typing import NamedTuple

import jax

from .options import fraction

_PORTS = range(61440, 65536)  # those from which JAX picks a coordinator's


class Membership(NamedTuple):
    """The arguments of `jax.distributed.initialize`. JAX looks for those that are None."""

    coordinator_address: str | None
    num_processes: int | None
    process_id: int | None
    local_device_ids: list[int] | None
    coordinator_bind_address: str | None = None


def _own_gpus() -> list[int] | None:
    """JAX takes the GPU numbered by the local rank, but a task's own are numbered from 0."""
    visible = re.findall(r"[^,\s]+", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    granted = sum(
        map(int, re.findall(r"\b(\d+)(?:,|$)", os.environ.get("SLURM_GPUS_PER_TASK", "")))
    )
    if "JAX_LOCAL_DEVICE_IDS" in os.environ or len(visible) > max(granted, 1):
        return None
    return list(range(len(visible) or granted)) or None


def membership(coordinator: str | None, process: str | None) -> Membership:
    if coordinator is not None:
        port = re.fullmatch(r"(?:[^:\s]+|\[.+\]):(\d+)", coordinator)
        if not port or not 0 < int(port[1]) < 2**16:
            raise ValueError(
                f"--coordinator must be HOST:PORT, as in node1:4321; got {coordinator!r}"
            )
    index, count = (None, None) if process is None else fraction("--process", process)
    member = Membership(coordinator, count, index, _own_gpus())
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
    # That service takes SIGTERM for itself, and the sweep would run on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**member._asdict())
    except ValueError as error:
        raise ValueError(
            f"cannot join a multi-host job ({error}); start it with srun or mpirun, or give "
            "--coordinator HOST:PORT and --process I/N"
        ) from None
    # Starting the backends has a deadline too, so it is done while the hosts are in step.
    jax.devices()
