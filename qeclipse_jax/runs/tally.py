"""The results of consecutive trials: how they are counted, and how counts are joined."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from ..sensors.quantisers.partition import Partition
from ..trials.experiment import Experiment

MEASURE_TOTALS = ("sum", "min", "max")  # a measure x has the totals x_sum, x_min and x_max


@dataclass(frozen=True)
class Tally:
    """The results of a range of trials.

    Attributes:
        trials: their numbers.
        totals: over the grid. One whose name ends in `_min` or `_max` is an extreme over the
            trials, and any other is a sum.
        entries: each trial's results, with the trial first. Empty when only counts are kept.
    """

    trials: range
    totals: dict[str, np.ndarray]
    entries: dict[str, np.ndarray]


def sweep_tally(experiment: Experiment, trials: range, entries: dict[str, np.ndarray]) -> Tally:
    """From what `every_grid_point` gave for these trials."""
    events = _events(experiment, entries)
    totals = {name: event.sum(axis=0, dtype=np.int64) for name, event in events.items()}
    totals["tau_min"] = entries["lower"].min(axis=0)
    totals |= measure_totals(experiment.measure_names, entries)
    return Tally(trials, totals, entries if experiment.keep == "all" else {})


def transition_tally(_: Experiment, trials: range, entries: dict[str, np.ndarray]) -> Tally:
    """From what `critical_gaps` gave for these trials. Quantiles need every one of them."""
    unconverged = (~entries["converged"]).sum(axis=0, dtype=np.int64)
    return Tally(trials, {"count_unconverged": unconverged}, entries)


def _events(experiment: Experiment, entries: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For each count, the trials that it counts."""
    lower = entries["lower"]
    upper = entries["upper"]
    # "τ > δ + 2·noise" is decided in float64, for the very numbers that were asked for. It is
    # counted under any quantiser, though it shows a separation only under the paper's.
    deltas = np.array(experiment.delta)
    exceeds = partial(Partition().separates, delta=deltas, noise=experiment.noise)
    is_above = exceeds(lower[..., None].astype(float))
    events = {
        "count_positive": lower > 0,
        "count_unconverged": ~entries["converged"],
        "count_above": is_above,
        "count_straddled": ~is_above & exceeds(upper[..., None].astype(float)),
    }
    if experiment.effort is not None:
        events["count_separated"] = entries["separated"]
        events["count_collided"] = entries["collided"]
        events["count_undecided"] = ~entries["separated"] & ~entries["collided"]
    return events


def measure_totals(names: Iterable[str], entries: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The `MEASURE_TOTALS` of the entries with these names, in float64."""
    totals = {}
    for name in names:
        values = np.ascontiguousarray(entries[name], np.float64)  # a sum's order follows the layout
        for kind in MEASURE_TOTALS:
            totals[f"{name}_{kind}"] = _reduced(f"{name}_{kind}", values)
    return totals


def _reduced(total_name: str, stacked: np.ndarray) -> np.ndarray:
    if total_name.endswith("_min"):
        return stacked.min(axis=0)
    if total_name.endswith("_max"):
        return stacked.max(axis=0)
    with np.errstate(invalid="ignore", over="ignore"):  # a measure may be infinite
        return stacked.sum(axis=0)


def join(tallies: Sequence[Tally]) -> Tally:
    """One tally for several that follow one another."""
    if any(before.trials.stop != after.trials.start for before, after in pairwise(tallies)):
        raise RuntimeError("tallies must be consecutive, or a trial is lost or counted twice")
    first = tallies[0]
    totals = {
        name: _reduced(name, np.stack([tally.totals[name] for tally in tallies]))
        for name in first.totals
    }
    entries = {
        name: np.concatenate([tally.entries[name] for tally in tallies]) for name in first.entries
    }
    return Tally(range(first.trials.start, tallies[-1].trials.stop), totals, entries)


def uncovered(wanted: range, spans: Iterable[range]) -> list[range]:
    """The gaps in `wanted` between spans that lie inside it, ascend and do not overlap."""
    gaps = []
    reached = wanted.start
    for span in spans:
        gaps.append(range(reached, span.start))
        reached = span.stop
    gaps.append(range(reached, wanted.stop))
    return [gap for gap in gaps if gap]


class FinishedTrials:
    """The tallies of a sweep so far. They may arrive in any order, but must not overlap."""

    def __init__(self, tallies: Iterable[Tally] = ()) -> None:
        self.tallies: list[Tally] = []
        for tally in tallies:
            self.add(tally)

    def add(self, tally: Tally) -> None:
        follows_the_last = self.tallies and self.tallies[-1].trials.stop == tally.trials.start
        # Counts are joined as they arrive, so that their memory is bounded. Entries are joined
        # only at the end, since each join copies them.
        if follows_the_last and not tally.entries:
            self.tallies[-1] = join([self.tallies[-1], tally])
        else:
            self.tallies.append(tally)

    def missing(self, wanted: range) -> list[range]:
        """The gaps between the tallies, which must all lie inside `wanted`."""
        return uncovered(wanted, [tally.trials for tally in self._in_order()])

    def total(self) -> Tally:
        return join(self._in_order())

    def _in_order(self) -> list[Tally]:
        return sorted(self.tallies, key=lambda tally: tally.trials.start)
