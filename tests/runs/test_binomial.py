"""Confidence bounds against the binomial tail, which is summed here term by term."""

import math

import numpy as np
import pytest

from qeclipse_jax.classify.holdout import lower_bound_by_rows
from qeclipse_jax.classify.points import MAX_NUMBERS
from qeclipse_jax.runs.confidence import (
    MOST_TRIALS,
    BinomialTest,
    clopper_pearson,
    quantile_interval,
)
from qeclipse_jax.trials.limits import MAX_TRIALS

SUMMED_TO = 1e-9  # the relative accuracy of `tails`


def tails(count, trials, chance):
    """P[X <= count] and P[X >= count], from the ratios of neighbouring terms near the mean."""
    reach = 12 * math.sqrt(trials * chance * (1 - chance)) + 60
    first = max(int(trials * chance - reach), 0)
    last = min(int(trials * chance + reach), trials)
    counts = np.arange(first, last + 1)
    ratios = (trials - counts[:-1]) / (counts[:-1] + 1) * (chance / (1 - chance))
    logs = np.r_[0, np.log(ratios).cumsum()]
    terms = np.exp(logs - logs.max())
    return terms[counts <= count].sum() / terms.sum(), terms[counts >= count].sum() / terms.sum()


@pytest.mark.parametrize("confidence", [0.95, 1 - 1e-6])
@pytest.mark.parametrize("trials", [1, 7, 128, 10**5, 2 * 10**8, 10**9, MAX_TRIALS])
def test_clopper_pearson_is_safe_and_tight(trials, confidence):
    few = np.array([0, 1, 2, 30, 999, 1000, 1001, 10**4, trials // 2]).clip(max=trials)
    counts = np.stack([few, trials - few])
    lows, highs = clopper_pearson(counts, trials, confidence)
    risk = (1 - confidence) / 2
    for count, low, high in zip(counts.flat, lows.flat, highs.flat, strict=True):
        assert low <= count / trials <= high
        assert (low == 0) == (count == 0) and (high == 1 or count < trials)
        if low > 0:
            assert tails(count, trials, low)[1] <= risk * (1 + SUMMED_TO)
            assert tails(count, trials, low * (1 + 1e-11))[1] >= risk * (1 - SUMMED_TO)
        if high < 1:
            assert tails(count, trials, high)[0] <= risk * (1 + SUMMED_TO)
        if count < trials:
            assert tails(count, trials, high * (1 - 1e-11))[0] >= risk * (1 - SUMMED_TO)


@pytest.mark.parametrize("trials", [200, 10**6, MAX_TRIALS])
@pytest.mark.parametrize("level", [0.05, 0.5, 0.95])
def test_a_quantile_lies_between_the_nearest_ranks_that_are_safe(level, trials):
    low, high = quantile_interval(level, trials, 0.95)
    assert tails(low - 1, trials, level)[0] <= 0.025 < tails(low, trials, level)[0]
    assert tails(high, trials, level)[1] <= 0.025 < tails(high - 1, trials, level)[1]


@pytest.mark.parametrize(("eta", "trials"), [(0.05, 59), (1e-5, MOST_TRIALS), (0.5, MOST_TRIALS)])
def test_a_test_allows_the_most_failures_that_are_safe(eta, trials):
    allowed = BinomialTest.of(eta, 0.95, trials).allowed_failures
    assert tails(allowed, trials, eta)[0] <= 0.05 < tails(allowed + 1, trials, eta)[0]


@pytest.mark.parametrize("right", [1000, MAX_NUMBERS // 2, MAX_NUMBERS - 999])
def test_the_bound_on_held_out_accuracy(right):
    _, tail = tails(right, MAX_NUMBERS, lower_bound_by_rows(right, MAX_NUMBERS))
    assert 0.0499 < tail <= 0.05 * (1 + SUMMED_TO)
