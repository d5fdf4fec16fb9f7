"""Importance sampling, for two balls under a Gaussian Φ. `random/tilted.py` has the law.

Pilot trials set the tilt's strength so that about half of the trials have τ <= δ. If the tilt has
the event's shape, those are the trials with the least weights, so no weight that counts is large.
The pilot measures how sharp that edge is, and gives up where it is blurred.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..confidence import APPROXIMATE
from ..subject import Subject
from ..trials.steering import Tilt
from .oracle import Estimate, Oracle, Verdicts

_ROUNDS, _SCOUTS, _PILOT = 9, 32, 384
_MOST_BLUR = 1.3  # the edge's standard deviation, in log weight
_LEAST_SHARE = 0.1  # of P[τ <= δ], for a true eclipse
_LEAST_RIDGE = 0.1  # where the ellipsoid is flat
_CUBE = 0.8  # of √m: the 1-norm of a typical unit normal to the event
NAME = "importance sampling"


def serves(pair: Subject) -> bool:
    return pair.sampler == "reduced" and pair.sensor.bits is None


def _ridge(oracle: Oracle) -> float:
    """The cube's share of the event's width."""
    pair = oracle.pair
    radius = float(np.sum(pair.classes.radii))
    cube = _CUBE * math.sqrt(oracle.m) * oracle.delta / pair.unit
    ellipsoid = radius * math.sqrt((pair.n - 1) * max(1 - radius**2, 0))
    return max(cube / (cube + ellipsoid), 1e-12) if ellipsoid else 1


def tilt(oracle: Oracle, strength: float) -> Tilt:
    return Tilt(*np.array([strength, _ridge(oracle)], oracle.run.dtype))


def _calibrated(oracle: Oracle) -> Tilt:
    low, high = 0.01, 80.0  # log(1 + strength)
    for _ in range(_ROUNDS):
        middle = math.sqrt(low * high)
        found = oracle.ask(_SCOUTS // oracle.haste, tilt(oracle, math.expm1(middle)), search=False)
        low, high = (middle, high) if found.narrow.mean() < 0.5 else (low, middle)
    return tilt(oracle, math.expm1(math.sqrt(low * high)))


def _blur(found: Verdicts) -> float:
    """From how far the trials that are on the wrong side of the edge lie from it."""
    if not 0.1 < (share := found.narrow.mean()) < 0.9:
        return math.inf
    beyond = found.log_weight - np.quantile(found.log_weight, share)
    wrong = np.abs(beyond[found.narrow != (beyond < 0)])
    return 1.6 * float(wrong.mean()) if wrong.size else 0


def _weights(found: Verdicts, which: np.ndarray) -> np.ndarray:
    return np.exp(np.where(which, found.log_weight, -np.inf))


def estimates(oracle: Oracle) -> Iterator[Estimate]:
    """None, if the tilt does not suit the event."""
    # From n rows on the ellipsoid is flat, and under a small cube the event is a thin slab. A tilt
    # that is strong enough for its thickness misses most of its width, and the pilot cannot tell.
    if oracle.m >= oracle.pair.n and _ridge(oracle) < _LEAST_RIDGE:
        return
    steer = _calibrated(oracle)
    found = oracle.ask(_PILOT // oracle.haste, steer)
    failed, narrow = (_weights(found, which) for which in (found.failed, found.narrow))
    if (blur := _blur(found)) > _MOST_BLUR or failed.sum() <= _LEAST_SHARE * narrow.sum():
        return
    yield oracle.mean(failed, failed, NAME, APPROXIMATE)._replace(trusted=False)

    # The pilot chose this method, so its trials are not used again.
    least = math.ceil(_PILOT * math.exp(blur**2) * narrow.sum() / failed.sum())
    weights, more = np.empty((2, 0)), least
    while True:
        found = oracle.ask(more, steer)
        weights = np.hstack(
            [weights, [_weights(found, found.failed), _weights(found, found.proved)]]
        )
        yield (estimate := oracle.mean(weights[0], weights[1], NAME, APPROXIMATE))
        oracle.expect(weights.shape[1], estimate.rel_error)
        more = oracle.more(weights.shape[1], estimate.rel_error, least)
