"""What counting the failures of independent trials shows about the probability of failure.

The count follows a binomial law, so the interval and the test here are exact at any number of
trials.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.binomial import at_least, at_most, lower_bound, upper_bound
from .._core.checks import check_count

# The `kind` of an answer says what its confidence rests on.
EXACT = "exact"  # plain trials, or an argument that needs none
APPROXIMATE = "approximate"  # an estimator whose coverage has been measured
ESTIMATE = "estimate"  # nothing

MOST_TRIALS = 10**6  # of one test
_LEAST_USUAL_TRIALS = 400
_EXPECTED_FAILURES = 30  # with so many, a setting that fails with chance 0.7·η just passes
_FIRST_PILOT_TRIAL = 2**30  # a test's own trials count from 0, so the two never share one


class TooRare(ValueError):
    """η is too small to simulate."""


def clopper_pearson(
    count: ArrayLike, trials: int, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """The exact two-sided interval for the probability of an event seen `count` times."""
    tail = (1 - confidence) / 2
    return lower_bound(count, trials, tail), upper_bound(count, trials, tail)


def quantile_rank(level: float, trials: int) -> int:
    """Among sorted trials, counted from 1: the first at which their share reaches the level."""
    # The product is rounded, since 0.55 of 100 trials are 55 and not a little more.
    return max(math.ceil(round(level * trials, 6)), 1)


def quantile_interval(level: float, trials: int, confidence: float) -> tuple[int, int]:
    """The ranks of the two trials between which the true quantile lies, at this confidence.

    The number of trials below the true quantile is binomial, so the interval is exact for any law.
    A rank of 0, or of `trials` + 1, means that the trials cannot bound it on that side.
    """
    tail = (1 - confidence) / 2
    counts = range(trials)

    # The k-th smallest lies above the quantile only if fewer than k trials lie at or below that.
    def is_unsafe_below(count: int) -> bool:
        return bool(at_most(count, trials, level) > tail)

    def is_safe_above(count: int) -> bool:
        return bool(at_least(count + 1, trials, level) <= tail)

    low = bisect_left(counts, True, key=is_unsafe_below)
    high = 1 + bisect_left(counts, True, key=is_safe_above)
    return low, high


def fewest_trials(eta: float, confidence: float) -> int:
    """The least N with (1 − η)ᴺ <= 1 − confidence: so many trials pass if none of them fails."""
    trials = math.log1p(-confidence) / math.log1p(-eta)
    return math.ceil(min(trials, 1e300))  # the quotient can be infinite


def usual_trials(eta: float, confidence: float) -> int:
    """The trials of a test, unless the caller gives their number."""
    wanted = math.ceil(_EXPECTED_FAILURES / eta)
    return min(max(wanted, _LEAST_USUAL_TRIALS, fewest_trials(eta, confidence)), MOST_TRIALS)


class BinomialTest(NamedTuple):
    """A one-sided test of the claim that a setting fails with probability below η.

    Attributes:
        eta: the probability of failure that is accepted.
        trials: the numbers of the trials to run.
        allowed_failures: the setting passes if at most so many trials fail.
    """

    eta: float
    trials: range
    allowed_failures: int

    @classmethod
    def of(cls, eta: float, confidence: float, trials: int | None = None) -> "BinomialTest":
        """The test that a setting worse than η passes with chance 1 − confidence at most."""
        fewest = fewest_trials(eta, confidence)
        if fewest > MOST_TRIALS:
            raise TooRare(
                f"eta = {eta:g} is too small to simulate: it takes {fewest:.2g} trials or more, "
                f"and the limit is {MOST_TRIALS:,}"
            )
        if trials is None:
            trials = usual_trials(eta, confidence)
        trials = check_count("trials", trials, least=fewest, most=MOST_TRIALS)

        def is_unsafe(failures: int) -> bool:
            """Whether a setting that fails with chance η passes too often, if so many may fail."""
            return bool(at_most(failures, trials, eta) > 1 - confidence)

        safe_counts = bisect_left(range(trials), True, key=is_unsafe)
        return cls(eta, range(trials), allowed_failures=max(safe_counts - 1, 0))

    @property
    def expected_failures(self) -> int:
        """Of a setting that fails with chance η exactly. A point estimate allows so many."""
        return math.floor(self.eta * len(self.trials))

    def pilot(self, fraction: float) -> "BinomialTest":
        """A smaller copy on other trials, to steer a search. It carries no confidence."""
        count = math.ceil(fraction * len(self.trials))
        trials = range(_FIRST_PILOT_TRIAL, _FIRST_PILOT_TRIAL + count)
        return BinomialTest(self.eta, trials, math.floor(fraction * self.allowed_failures))
