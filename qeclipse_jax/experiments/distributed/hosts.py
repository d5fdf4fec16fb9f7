"""Share trials among the shards of a job array, and among the hosts of `jax.distributed`."""

import io
import json
from collections.abc import Iterator

import numpy as np

from ..._core.checks import check_count
from ..storage import parts
from ..storage.folder import Folder
from ..storage.settings import to_json
from ..trials.devices import Placement
from ..trials.settings import Settings
from ..trials.tally import Ledger, Tally
from .rounds import Rounds


def checked_shard(shard: tuple[int, int], trials: int) -> tuple[int, int]:
    if np.shape(shard) != (2,):
        raise ValueError(f"shard must be a pair (i, N), such as (0, 4); got {shard!r}")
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


def agree(rounds: Rounds, settings: Settings, trials: int) -> None:
    """Check that all hosts run one sweep."""
    mine = f"{trials} {to_json(settings)}".encode()
    if any(theirs != mine for theirs in rounds.exchange(mine)):
        raise ValueError("the processes of this job were started with different settings")


def resume(rounds: Rounds, folder: Folder | None, trials: int) -> tuple[Ledger, list[range]]:
    """The saved trials that this host contributes, and the trials that no host has saved.

    Hosts may share a folder or have their own, so a saved trial may be known to one or to many.
    """
    result = None if folder is None else folder.finished
    published = 0 if result is None else int(result.attrs["trials"])
    most = max(int(theirs) for theirs in rounds.exchange(str(published).encode()))
    # Only the publishing host clears its folder, so the others still hold parts of its result.
    wanted = range(0 if published == most else most, trials)
    saved = Ledger(() if folder is None else folder.saved(wanted)).tallies

    spans = [(tally.trials.start, tally.trials.stop) for tally in saved]
    offers = [
        (range(start, stop), host)
        for host, theirs in enumerate(rounds.exchange(json.dumps(spans).encode()))
        for start, stop in json.loads(theirs)
    ]
    offers.sort(key=lambda offer: (offer[0].start, -offer[0].stop))
    mine = set()
    gaps = []
    reached = 0
    for span, host in offers:
        if span.start < reached:  # counts cannot be split, so an overlapping span is of no use
            continue
        gaps.append(range(reached, span.start))
        reached = span.stop
        if host == rounds.index:
            mine.add(span)
    gaps.append(range(reached, trials))
    ledger = Ledger(tally for tally in saved if tally.trials in mine)
    return ledger, [gap for gap in gaps if gap]


def portions(rounds: Rounds, missing: list[range], placement: Placement) -> Iterator[range]:
    """This host's spans of the missing trials, ascending. Each is asked for when it is needed."""
    # A vectorised chunk costs the same when it is partly empty.
    unit = placement.chunk if placement.vectorize else placement.workers
    total = sum(map(len, missing))
    while True:
        places = rounds.take(unit, total)
        if not places:
            return
        passed = 0  # places count through the gaps, laid end to end
        for gap in missing:
            span = gap[max(0, places.start - passed) : max(0, places.stop - passed)]
            if span:
                yield span
            passed += len(gap)


def gather(rounds: Rounds, settings: Settings, ledger: Ledger) -> Tally:
    """Every host's trials, on every host."""
    buffer = io.BytesIO()
    for tally in ledger.tallies:
        np.save(buffer, np.frombuffer(parts.to_bytes(tally, settings), np.uint8))
    everyone = Ledger()
    for theirs in rounds.exchange(buffer.getvalue()):
        stream = io.BytesIO(theirs)
        while stream.tell() < len(theirs):
            everyone.add(parts.from_bytes(np.load(stream).tobytes(), [settings]))
    return everyone.total()
