"""Join a multi-host job, on the GPUs that the scheduler gave this task."""

import os
import re

import jax

from .options import fraction


def _own_gpus() -> list[int] | None:
    """JAX takes the GPU numbered by the local rank, but a task's own are numbered from 0."""
    visible = re.findall(r"[^,\s]+", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    granted = sum(
        map(int, re.findall(r"\b(\d+)(?:,|$)", os.environ.get("SLURM_GPUS_PER_TASK", "")))
    )
    if "JAX_LOCAL_DEVICE_IDS" in os.environ or len(visible) > max(granted, 1):
        return None
    return list(range(len(visible) or granted)) or None


def join(coordinator: str | None, process: str | None) -> None:
    if coordinator is not None:
        port = re.fullmatch(r"(?:[^:\s]+|\[.+\]):(\d+)", coordinator)
        if not port or not 0 < int(port[1]) < 2**16:
            raise ValueError(
                f"--coordinator must be HOST:PORT, as in node1:4321; got {coordinator!r}"
            )
    index, count = (None, None) if process is None else fraction("--process", process)
    try:
        jax.distributed.initialize(coordinator, count, index, local_device_ids=_own_gpus())
    except ValueError as error:
        raise ValueError(
            f"cannot join a multi-host job ({error}); start it with srun or mpirun, or give "
            "--coordinator HOST:PORT and --process I/N"
        ) from None
