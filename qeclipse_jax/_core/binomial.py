"""The tails of the binomial law, and the confidence bounds that they confirm.

SciPy's inverses of the tails can be far out: for 1,000 events in 10⁹ trials, the lower bound is
twice the truth. So they only propose, and the tail itself decides. Its `bdtr` loses half of its
digits at such sizes, so the tails come from the incomplete beta function.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincc, betainccinv, betaincinv

_ROOM = 1e-12  # the relative distance within which the tail must confirm a proposal


def at_most(count: ArrayLike, trials: int, chance: ArrayLike) -> np.ndarray:
    """The probability of `count` events or fewer, for a count below `trials`."""
    count = np.asarray(count, float)
    return np.asarray(betaincc(count + 1, trials - count, chance))


def at_least(count: ArrayLike, trials: int, chance: ArrayLike) -> np.ndarray:
    """The probability of `count` events or more, for a count above 0."""
    count = np.asarray(count, float)
    return np.asarray(betainc(count, trials - count + 1, chance))


def lower_bound(count: ArrayLike, trials: int, risk: float) -> np.ndarray:
    """The largest chance under which so many events have a probability of `risk` at most."""
    counts, places = np.unique(count, return_inverse=True)
    seen = counts[counts > 0].astype(float)
    proposed = betaincinv(seen, trials - seen + 1, risk)
    below, _ = _crossing(lambda k, chance: at_least(k, trials, chance) > risk, seen, proposed)
    bounds = np.zeros(len(counts))
    bounds[counts > 0] = below
    return np.asarray(bounds[places.reshape(np.shape(count))])


def upper_bound(count: ArrayLike, trials: int, risk: float) -> np.ndarray:
    """The least chance under which so few events have a probability of `risk` at most."""
    counts, places = np.unique(count, return_inverse=True)
    seen = counts[counts < trials].astype(float)
    proposed = betainccinv(seen + 1, trials - seen, risk)
    _, above = _crossing(lambda k, chance: at_most(k, trials, chance) <= risk, seen, proposed)
    bounds = np.ones(len(counts))
    bounds[counts < trials] = above
    return np.asarray(bounds[places.reshape(np.shape(count))])


def _crossing(
    is_past: Callable[[np.ndarray, np.ndarray], np.ndarray],
    counts: np.ndarray,
    proposed: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each count, the chances on either side of the one from which `is_past` holds."""
    below = proposed * (1 - _ROOM)
    above = np.minimum(proposed * (1 + _ROOM), 1)
    is_wrong = is_past(counts, below) | ~is_past(counts, above)

    # Positive floats are in the order of their bits, so halving those ends within 62 steps.
    low = np.zeros(is_wrong.sum()).view(np.int64)
    high = np.ones(is_wrong.sum()).view(np.int64)
    while (high - low > 1).any():
        middle = (low + high) // 2
        has_passed = is_past(counts[is_wrong], middle.view(float))
        low = np.where(has_passed, low, middle)
        high = np.where(has_passed, middle, high)
    below[is_wrong] = low.view(float)
    above[is_wrong] = high.view(float)
    return below, above
