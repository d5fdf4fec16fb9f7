"""What the estimators share: trials within a budget, and an estimate with its interval."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..._core.progress import Bar
from ...runs.confidence import EXACT
from ...runs.runner import Runner
from ...trials.drawing import Drawing, RowKeys
from ..simulator import Simulator

MAX_SOLVES = 2_000_000  # the usual budget
KEYED_TRIALS = 2048  # whose keys one compiled program has room for
_USUAL_BATCH = 512  # trials at a time, for which a device's chunks are sized

# Weights are skewed, so Student's interval alone covers a little less often than it says.
_WIDENING = 1.15


class OutOfBudget(Exception):
    """The next trials would take more solves than are left."""


class Outcomes(NamedTuple):
    """One entry for each trial."""

    failed: np.ndarray  # the classes are not proved to separate
    proved_failed: np.ndarray  # they are proved not to
    small_margin: np.ndarray  # τ is not proved to exceed δ + 2·noise
    log_weight: np.ndarray  # of the true density over the one that was drawn from

    @classmethod
    def joined(cls, batches: Sequence["Outcomes"]) -> "Outcomes":
        return cls(*(np.concatenate(field) for field in zip(*batches, strict=True)))

    def reshaped(self, shape: tuple[int, ...]) -> "Outcomes":
        return Outcomes(*(field.reshape(shape) for field in self))


class Estimate(NamedTuple):
    """A probability of failure, as one estimator sees it so far.

    Attributes:
        value: the estimate, in which an unresolved trial counts half.
        low: the lower end of its interval, for which only proved failures count.
        high: the upper end, for which unresolved trials count too.
        rel_error: its relative standard error.
        method: the estimator.
        kind: what the interval's confidence rests on.
        is_preliminary: whether there are too few samples for the interval to mean anything.
        stop_reason: why more trials would not help, if they would not.
        basis: the trials behind the interval, in words, unless they are all that were run.
    """

    value: float
    low: float
    high: float
    rel_error: float
    method: str
    kind: str = EXACT
    is_preliminary: bool = False
    stop_reason: str = ""
    basis: str = ""


@dataclass
class Estimation:
    """The work on one probability: its m and δ, the precision that is wanted, and the solves spent.

    Attributes:
        rel_error: the relative standard error to reach.
        confidence: of the intervals.
        budget: the most solves to spend. A solve is one trial under one m.
        negligible: a probability below this need only be bounded.
        solves: those spent so far.
        unresolved: those of them that proved neither outcome.
    """

    simulator: Simulator
    m: int
    delta: float
    rel_error: float
    confidence: float
    budget: int
    negligible: float
    bar: Bar
    solves: int = 0
    unresolved: int = 0

    @property
    def solves_left(self) -> int:
        return self.budget - self.solves

    @cached_property
    def _runner(self) -> Runner:
        return self.simulator.one_grid_point_runner(self.m, self.delta, _USUAL_BATCH)

    def run(
        self, count: int, m: int, drawing: Drawing | None = None, margins_only: bool = False
    ) -> Outcomes:
        """Run so many trials under m rows, which may be fewer than the estimation's own.

        Args:
            count: the number of trials.
            m: their rows.
            drawing: a tilted law to draw new trials from, or the keys of each trial's rows. Without
                it, the trials are new ones from the true law.
            margins_only: spend no effort on the true eclipse, since only `small_margin` is read.
        """
        if count > self.solves_left:
            raise OutOfBudget
        effort = 0 if margins_only else None  # None leaves the experiment's own
        runner = self._runner.with_inputs(m=[m], effort=effort, drawing=drawing)
        # A trial's number picks its keys if they are given. Otherwise no number may come twice.
        first = 0 if isinstance(drawing, RowKeys) else self.solves
        chunks = []
        with closing(runner.run([range(first, first + count)], lambda _, chunk: chunk)) as running:
            for chunk in running:
                chunks.append(chunk)
                self.bar(len(chunk["separated"]))
        results = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

        failed = ~results["separated"]
        self.solves += count
        if not margins_only:
            self.unresolved += int((failed & results["unresolved"]).sum())
        return Outcomes(
            failed=failed,
            proved_failed=failed & ~results["unresolved"],
            small_margin=~results["apart"],
            log_weight=results["log_weight"].astype(float),
        )

    def sample_mean(
        self, failed: np.ndarray, proved: np.ndarray, method: str, kind: str
    ) -> Estimate:
        """From independent, unbiased estimates of the chance to fail, and to fail with proof.

        The interval is Student's, taken on a log scale so that it stays positive.
        """
        degrees_of_freedom = len(failed) - 1
        quantile = _WIDENING * stdtrit(degrees_of_freedom, (1 + self.confidence) / 2)
        rel_error = _relative_standard_error(failed)
        low = proved.mean() / math.exp(quantile * _relative_standard_error(proved))
        high = failed.mean() * math.exp(quantile * rel_error)
        value = (failed.mean() + proved.mean()) / 2
        return Estimate(float(value), float(low), min(float(high), 1), rel_error, method, kind)

    def is_settled_by(self, estimate: Estimate) -> bool:
        """Whether it is as precise as was asked, or as it can be."""
        if estimate.is_preliminary:
            return False
        return estimate.rel_error <= self.rel_error or bool(estimate.stop_reason)

    def next_batch(self, samples: int, rel_error: float, least: int = 0, cost: int = 1) -> int:
        """How many samples to add to those that gave this relative error.

        Args:
            samples: those taken so far.
            rel_error: their relative standard error.
            least: the fewest samples that there must be in all.
            cost: the solves that one sample takes.
        """
        # The error falls as 1/√samples. It is itself noisy, so they grow about fourfold at most.
        growth = min((rel_error / self.rel_error) ** 2, 4)
        wanted = max(1.05 * samples * growth, least)
        batch = math.ceil(max(wanted - samples, samples / 8))
        affordable = self.solves_left // cost
        return max(min(batch, affordable), 1)

    def forecast(self, solves: int, rel_error: float) -> None:
        """Tell the bar what is left, if that many solves of a method gave this relative error."""
        more = solves * ((rel_error / self.rel_error) ** 2 - 1)
        self.bar.expect(math.ceil(min(max(more, 0), self.solves_left)))


def _relative_standard_error(samples: np.ndarray) -> float:
    """Of their mean. If they are all zero, it is taken as 1."""
    if not samples.any():
        return 1.0
    return float((samples / samples.mean()).std(ddof=1) / math.sqrt(len(samples)))
