"""Share trials among the shards of a job array, and among the hosts of `jax.distributed`."""

import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import check_count
from ...io.settings import Settings, checked, to_json
from ..devices import Placement
from ..storage import parts
from ..storage.folder import Folder
from ..storage.settings import differences
from ..tally import FinishedTrials, Tally, uncovered
from .rounds import Rounds


class Shard(NamedTuple):
    """One of the `total` jobs of an array. They are numbered from 0."""

    number: int
    total: int

    @classmethod
    def checked(cls, shard: Any, trials: int) -> "Shard":
        if np.shape(shard) != (2,):
            raise ValueError(f"shard must be a pair (i, N), such as (0, 4); got {shard!r}")
        number = check_count("shard", shard[0], least=0)
        total = check_count("shard count", shard[1])
        if number >= total:
            raise ValueError(
                f"shard {number}/{total} does not exist: they run from 0 to {total - 1}"
            )
        if total > trials:
            raise ValueError(f"{total} shards are more than the {trials} trials")
        return cls(number, total)

    def share(self, trials: int, published: int) -> range:
        """An equal share of the trials left to run. The first also covers the published ones."""
        left = trials - published
        start = published + left * self.number // self.total
        stop = published + left * (self.number + 1) // self.total
        return range(0 if self.number == 0 else start, stop)


class _Offer(NamedTuple):
    """Trials that a host has found in its folder."""

    trials: range
    host: int


def agree(rounds: Rounds, settings: Settings, extent: Any) -> None:
    """Check that all hosts run one sweep, and as far: with the same trials, and the same n."""
    mine = json.dumps([extent, to_json(settings)]).encode()
    # Each host compares every other with the first, so that all come to the same conclusion.
    everyone = [json.loads(message) for message in rounds.exchange(mine)]
    first = checked(json.loads(everyone[0][1]))
    for their_extent, text in everyone:
        theirs = checked(json.loads(text))
        has_same_code = first["fingerprints"] == theirs["fingerprints"]
        if their_extent != everyone[0][0] or differences(first, theirs) or not has_same_code:
            raise ValueError("the processes of this job were started with different settings")


def resume(
    rounds: Rounds, folder: Folder | None, trials: int
) -> tuple[FinishedTrials, list[range]]:
    """The saved trials that this host contributes, and the trials that no host has saved.

    Hosts may share a folder or have their own, so a saved trial may be known to one or to many.
    """
    published = 0 if folder is None else folder.published_trials
    most_published = max(map(int, rounds.exchange(str(published).encode())))
    # Only the publishing host clears its folder, so the others still hold parts of its result.
    first_wanted = 0 if published == most_published else most_published
    saved = FinishedTrials(() if folder is None else folder.saved(range(first_wanted, trials)))

    # Every host goes through all the offers in one order, so they agree on which are taken.
    taken: list[_Offer] = []
    for offer in _all_offers(rounds, saved):
        # Counts cannot be split, so an overlap makes an offer useless.
        if not taken or offer.trials.start >= taken[-1].trials.stop:
            taken.append(offer)
    taken_from_here = {offer.trials for offer in taken if offer.host == rounds.index}
    contributed = (tally for tally in saved.tallies if tally.trials in taken_from_here)
    missing = uncovered(range(trials), [offer.trials for offer in taken])
    return FinishedTrials(contributed), missing


def _all_offers(rounds: Rounds, saved: FinishedTrials) -> list[_Offer]:
    """By their first trial. Of those that start together, the longest comes first."""
    own_spans = [(tally.trials.start, tally.trials.stop) for tally in saved.tallies]
    offers = [
        _Offer(range(start, stop), host)
        for host, spans in enumerate(rounds.exchange(json.dumps(own_spans).encode()))
        for start, stop in json.loads(spans)
    ]
    return sorted(offers, key=lambda offer: (offer.trials.start, -offer.trials.stop))


def portions(rounds: Rounds, missing: list[range], placement: Placement) -> Iterator[range]:
    """This host's spans of the missing trials, ascending. Each is asked for when it is needed."""
    # A vectorised chunk costs the same when it is partly empty.
    unit = placement.room if placement.vectorize else placement.lanes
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


def gather(rounds: Rounds, settings: Settings, finished: FinishedTrials) -> Tally:
    """Every host's trials, on every host."""
    buffer = io.BytesIO()  # `np.save` notes each part's length, so they can follow one another
    for tally in finished.tallies:
        np.save(buffer, np.frombuffer(parts.to_bytes(tally, settings), np.uint8))
    everyone = FinishedTrials()
    for theirs in rounds.exchange(buffer.getvalue()):
        stream = io.BytesIO(theirs)
        while stream.tell() < len(theirs):
            everyone.add(parts.from_bytes(np.load(stream).tobytes(), settings))
    return everyone.total()
