"""What the estimators share: trials on demand within a budget, and an estimate's interval."""

import math
from contextlib import closing
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..._core.progress import Bar
from ..confidence import EXACT
from ..subject import Run, Subject
from ..trials.measures import one_cell
from ..trials.runner import Job
from ..trials.steering import Genes

BLOCK = 2048  # trials whose genes a compiled program has room for

# Weights are skewed, so Student's interval alone covers a little less often than it says.
_WIDENING = 1.15


class Fallback(Enum):
    """What to do about a rare failure that importance sampling does not serve."""

    BOUND = "bound it by plain trials, and add an estimate from subset simulation"
    ESTIMATE = "take subset simulation's word for it"
    NONE = "stop"


class OutOfBudget(Exception):
    """The next trials would take more solves than are left."""


class Verdicts(NamedTuple):
    failed: np.ndarray  # not proved to separate
    proved: np.ndarray  # to fail
    narrow: np.ndarray  # τ is not proved to exceed δ
    log_weight: np.ndarray


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    rel_error: float
    method: str
    trusted: bool = True  # or else there are too few samples for the interval to mean anything
    ending: str = ""  # why more trials would not help, if they would not
    kind: str = EXACT
    basis: str = ""  # of the interval, unless that is all the solves of the `method`


@dataclass
class Oracle:
    pair: Subject
    m: int
    delta: float
    run: Run
    rel_error: float
    confidence: float
    budget: int
    floor: float  # a probability below this need only be bounded
    bar: Bar
    fallback: Fallback = Fallback.BOUND
    surely_rare: bool = False  # so that no fair trials need come first
    haste: int = 1  # divides the pilot trials, for an estimate that only steers
    solves: int = 0
    unresolved: int = 0

    @cached_property
    def _job(self) -> Job:
        return self.pair.job(one_cell, [self.m], self.delta, BLOCK // 4, self.run)

    def ask(self, count: int, steer: Any, m: int | None = None, search: bool = True) -> Verdicts:
        """New trials, or those that `steer` has the genes of."""
        if self.solves + count > self.budget:
            raise OutOfBudget
        question = self._job.question._replace(m=np.array([m or self.m], np.int32), steer=steer)
        if question.effort is not None and not search:
            question = question._replace(effort=np.zeros_like(question.effort))
        first, chunks = 0 if isinstance(steer, Genes) else self.solves, []
        job = replace(self._job, question=question)
        with closing(job.run([range(first, first + count)], lambda _, found: found)) as results:
            for found in results:
                chunks.append(found)
                self.bar(len(found["separated"]))
        found = {name: np.concatenate([own[name] for own in chunks]) for name in chunks[0]}
        failed, log_weight = ~found["separated"], found["log_weight"].astype(float)
        self.solves += count
        self.unresolved += int((failed & found["unresolved"]).sum()) * search
        return Verdicts(failed, failed & ~found["unresolved"], ~found["apart"], log_weight)

    def more(self, done: int, rel_error: float, least: int, cost: int = 1) -> int:
        """How many samples to add to those `done`, if each takes `cost` solves."""
        wanted = max(1.05 * done * min((rel_error / self.rel_error) ** 2, 4), least)
        return max(
            min(math.ceil(max(wanted - done, done / 8)), (self.budget - self.solves) // cost), 1
        )

    def expect(self, solves: int, rel_error: float) -> None:
        """Tell the bar what is left, if that many solves of a method gave this relative error."""
        more = solves * ((rel_error / self.rel_error) ** 2 - 1)
        self.bar.expect(math.ceil(min(max(more, 0), self.budget - self.solves)))

    def mean(self, failed: np.ndarray, proved: np.ndarray, method: str, kind: str) -> Estimate:
        """From independent, unbiased estimates. Student's interval is taken on a log scale."""
        spread = _WIDENING * stdtrit(len(failed) - 1, (1 + self.confidence) / 2)
        most, least = map(_relative_error, (failed, proved))
        low, high = (
            proved.mean() / math.exp(spread * least),
            failed.mean() * math.exp(spread * most),
        )
        value = (failed.mean() + proved.mean()) / 2
        return Estimate(float(value), float(low), min(float(high), 1), most, method, kind=kind)


def _relative_error(samples: np.ndarray) -> float:
    if not samples.any():
        return 1.0
    return float((samples / samples.mean()).std(ddof=1) / math.sqrt(len(samples)))
