"""The results of a run of consecutive trials: how they are counted and joined."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...quantisers.converter import Converter
from .settings import Settings


@dataclass(frozen=True)
class Tally:
    trials: range
    totals: dict[str, np.ndarray]  # `tau_min` and the counts
    entries: dict[str, np.ndarray]  # with the trial first; empty when only counts are kept

    @classmethod
    def of(cls, settings: Settings, trials: range, entries: dict[str, np.ndarray]) -> "Tally":
        # δ stays in float64, so that "τ > δ" is decided for the δ that was asked for.
        lower, upper, delta = entries["lower"], entries["upper"], np.array(settings.delta)
        above = Converter(None, delta).separates(lower[..., None])
        flags = {
            "count_positive": lower > 0,
            "count_unconverged": ~entries["converged"],
            "count_above": above,
            "count_straddled": ~above & (upper[..., None] > delta),
        }
        if settings.eclipse:
            separated, collided = entries["separated"], entries["collided"]
            flags |= {"count_separated": separated, "count_collided": collided}
            flags["count_undecided"] = ~separated & ~collided
        totals = {name: flag.sum(axis=0, dtype=np.int64) for name, flag in flags.items()}
        totals["tau_min"] = lower.min(axis=0)
        return cls(trials, totals, entries if settings.keep == "all" else {})


def join(tallies: Sequence[Tally]) -> Tally:
    """One tally for several that follow one another."""
    first = tallies[0]
    if any(a.trials.stop != b.trials.start for a, b in pairwise(tallies)):
        raise RuntimeError("tallies must be consecutive, or a trial is lost or counted twice")
    totals = {
        name: (np.min if name == "tau_min" else np.sum)([t.totals[name] for t in tallies], axis=0)
        for name in first.totals
    }
    entries = {name: np.concatenate([t.entries[name] for t in tallies]) for name in first.entries}
    return Tally(range(first.trials.start, tallies[-1].trials.stop), totals, entries)


class Ledger:
    """Tallies that do not overlap. Counts are folded as they arrive, so their size is bounded."""

    def __init__(self, tallies: Iterable[Tally] = ()) -> None:
        self.tallies: list[Tally] = []
        for tally in tallies:
            self.add(tally)

    def add(self, tally: Tally) -> None:
        if (
            self.tallies
            and not tally.entries
            and self.tallies[-1].trials.stop == tally.trials.start
        ):
            self.tallies[-1] = join([self.tallies[-1], tally])
        else:
            self.tallies.append(tally)

    def _in_order(self) -> list[Tally]:
        return sorted(self.tallies, key=lambda tally: tally.trials.start)

    def missing(self, wanted: range) -> list[range]:
        spans = [tally.trials for tally in self._in_order()]
        starts = [wanted.start, *(span.stop for span in spans)]
        stops = [*(span.start for span in spans), wanted.stop]
        return [gap for gap in map(range, starts, stops) if gap]

    def total(self) -> Tally:
        return join(self._in_order())
