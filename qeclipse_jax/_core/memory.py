"""A quick refusal of a matrix that cannot be formed, where XLA would give a raw error."""

import os
from functools import cache

import jax
from jax.export import is_symbolic_dim

_ALWAYS_TRIED = 2**28  # bytes, below which the machine is not even asked
_LARGE_MACHINE = 2**40  # bytes


@cache
def machine_bytes() -> int:
    """The bytes of the hosts or of their accelerators, whichever have more."""
    try:
        host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):  # Windows does not tell
        host = _LARGE_MACHINE
    statistics = [device.memory_stats() or {} for device in jax.local_devices()]
    accelerators = sum(entry.get("bytes_limit", 0) for entry in statistics)
    return max(host, accelerators) * jax.process_count()


def check_fits(shape: tuple[int, ...], size: int, remedy: str, *, traced: bool) -> None:
    """Refuse a Φ of this `shape` if its `size` in bytes, alone, is more than all the memory.

    The limit is the machine's own, so that nothing is refused where it could have been formed.
    """
    if is_symbolic_dim(size) or size <= _ALWAYS_TRIED:
        return
    limit = machine_bytes()
    source = "this machine's memory"
    # A traced program may be exported, and run elsewhere.
    if traced and limit < _LARGE_MACHINE:
        limit = _LARGE_MACHINE
        source = "which holds under jit"
    if size > limit:
        sides = " x ".join(f"{side:,}" for side in shape)
        raise ValueError(
            f"a {sides} phi would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{limit / 2**30:,.1f} GiB, {source}; {remedy}"
        )
