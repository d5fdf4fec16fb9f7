"""Share trials among the shards of a job array, and among the hosts of `jax.distributed`."""

import jax
import numpy as np
from jax.experimental import multihost_utils

from .._core.checks import check_count
from ..store import parts
from ..store.settings import to_json
from ..trials.settings import Settings
from ..trials.tally import Tally, join


def checked_shard(shard: tuple[int, int], trials: int) -> tuple[int, int]:
    index, count = check_count("shard", shard[0], least=0), check_count("shard count", shard[1])
    if index >= count:
        raise ValueError(f"shard {index}/{count} does not exist: they run from 0 to {count - 1}")
    if count > trials:
        raise ValueError(f"{count} shards are more than the {trials} trials")
    return index, count


def share(trials: int, finished: int, index: int, count: int) -> range:
    """An equal share of the trials left to run. The first share also covers the finished ones."""
    start, stop = (finished + (trials - finished) * i // count for i in (index, index + 1))
    return range(start if index else 0, stop)


def agree(settings: Settings, trials: int, finished: int) -> int:
    """Check that all hosts run one sweep, and return how many trials the first has finished."""
    mine = f"{trials} {to_json(settings)}".encode()
    if any(theirs != mine for theirs in _exchange(mine)):
        raise ValueError("the processes of this job were started with different settings")
    return int(_exchange(str(finished).encode())[0])


def gather(settings: Settings, tally: Tally | None) -> Tally:
    """Every host's trials, on every host."""
    pieces = _exchange(b"" if tally is None else parts.to_bytes(tally, settings))
    return join([parts.from_bytes(piece, [settings]) for piece in pieces if piece])


def _exchange(data: bytes) -> list[bytes]:
    sizes = multihost_utils.process_allgather(np.uint32(len(data)))
    padded = np.frombuffer(data.ljust(int(sizes.max()), b"\0"), np.uint8)
    rows = multihost_utils.process_allgather(padded)
    return [rows[host, : sizes[host]].tobytes() for host in range(jax.process_count())]
