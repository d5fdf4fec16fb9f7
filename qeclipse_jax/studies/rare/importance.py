"""Importance sampling, for two balls under Gaussian rows and the unbounded uniform quantiser.

Φ is drawn from a tilted law, under which failures are common. Each trial has a weight, the true
density of its Φ over the tilted one, and the mean of weight × [the trial fails] is an unbiased
estimate of the probability. `sensors/random/tilted.py` has the law. It has two parameters: a
`ridge`, which fits its shape to that of the event τ <= δ, and a `strength`.

A pilot run sets the strength so that about half of the trials have τ <= δ. If the tilt has the
event's shape, those are the trials with the least weights, so no weight that counts is large. The
pilot run measures how sharply the weights divide the trials, and declines if they do not.

With noise, δ + 2·noise takes the place of δ throughout.

The weights are skewed, so Student's interval is taken on a log scale and widened by 15%. From n
rows on, a δ that is small beside the balls makes the failures a thin slab that the tilt mostly
misses, so that problem is left to the other methods.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...runs.confidence import APPROXIMATE
from ...trials.drawing import Tilt
from ..simulator import Simulator
from .estimation import Estimate, Estimation, Outcomes

METHOD = "importance sampling"
_BISECTION_STEPS = 9
_BISECTION_TRIALS = 32  # in each step
_PILOT_TRIALS = 384
_MOST_BOUNDARY_SPREAD = 1.3
_LEAST_FAILING_SHARE = 0.1  # of P[τ <= δ] that a true eclipse must have
_LEAST_RIDGE = 0.25  # where the ellipsoid is flat
_MEAN_ABSOLUTE_NORMAL = 0.8  # so a typical unit vector of m entries has a 1-norm of 0.8·√m


def applies(simulator: Simulator) -> bool:
    """Whether the tilted law exists for this experiment, and is shaped like its failures."""
    return simulator.experiment.sampler == "reduced" and simulator.has_papers_quantiser


def _ridge(estimation: Estimation) -> float:
    """The event is the sum of an ellipsoid and a cube. This is the cube's share of its width."""
    simulator = estimation.simulator
    radius = float(np.sum(simulator.balls.radii))  # the centres are 1 apart
    delta = simulator.failing_margin(estimation.delta) / simulator.geometry.unit
    cube = _MEAN_ABSOLUTE_NORMAL * math.sqrt(estimation.m) * delta
    ellipsoid = radius * math.sqrt((simulator.experiment.n - 1) * max(1 - radius**2, 0))
    if ellipsoid == 0:
        return 1
    return max(cube / (cube + ellipsoid), 1e-12)  # a ridge of 0 would make the shape singular


def _tilt(estimation: Estimation, strength: float) -> Tilt:
    dtype = estimation.simulator.experiment.dtype
    return Tilt(np.array(strength, dtype), np.array(_ridge(estimation), dtype))


def plain_trials(estimation: Estimation, count: int, m: int) -> Outcomes:
    """Trials from the true law, by the program that importance sampling compiles anyway."""
    return estimation.run(count, m, _tilt(estimation, strength=0))


def _calibrate(estimation: Estimation, trials: int) -> Tilt:
    """The tilt under which half of the trials have τ <= δ, by bisection on a log scale."""
    low = 0.01  # the bounds are on log(1 + strength)
    high = 80.0
    for _ in range(_BISECTION_STEPS):
        middle = math.sqrt(low * high)
        tilt = _tilt(estimation, math.expm1(middle))
        outcomes = estimation.run(trials, estimation.m, tilt, margins_only=True)
        if outcomes.small_margin.mean() < 0.5:
            low = middle
        else:
            high = middle
    return _tilt(estimation, math.expm1(math.sqrt(low * high)))


def _boundary_spread(pilot: Outcomes) -> float:
    """The standard deviation of the log weight along the boundary of the event τ <= δ.

    Under a perfect tilt it is 0: one weight divides the trials inside the event from the others.
    It is estimated from how far the trials on the wrong side of the best such weight lie from it.
    """
    share_inside = pilot.small_margin.mean()
    if not 0.1 < share_inside < 0.9:
        return math.inf
    excess = pilot.log_weight - np.quantile(pilot.log_weight, share_inside)
    is_misplaced = pilot.small_margin != (excess < 0)
    if not is_misplaced.any():
        return 0
    # Under normal noise, a misplaced trial lies 1/1.6 standard deviations off on average.
    return 1.6 * float(np.abs(excess[is_misplaced]).mean())


def _weighted(event: np.ndarray, log_weight: np.ndarray) -> np.ndarray:
    """Each trial's unbiased estimate of the event's probability: its weight, or else 0."""
    return np.exp(np.where(event, log_weight, -np.inf))


def estimates(estimation: Estimation, rough: bool = False) -> Iterator[Estimate]:
    """Estimates from more and more trials, or none at all if the tilt does not suit the event.

    With `rough`, the pilot run is half as long.
    """
    # From n rows on the ellipsoid is flat, and under a small cube the event is a thin slab. A tilt
    # that is strong enough for its thickness misses most of its width, and the pilot cannot tell.
    is_flat = estimation.m >= estimation.simulator.experiment.n
    if is_flat and _ridge(estimation) < _LEAST_RIDGE:
        return

    divisor = 2 if rough else 1
    tilt = _calibrate(estimation, _BISECTION_TRIALS // divisor)
    pilot = estimation.run(_PILOT_TRIALS // divisor, estimation.m, tilt)
    pilot_failed = _weighted(pilot.failed, pilot.log_weight)
    pilot_small_margin = _weighted(pilot.small_margin, pilot.log_weight)
    spread = _boundary_spread(pilot)
    if spread > _MOST_BOUNDARY_SPREAD:
        return
    # The tilt aims at τ <= δ, so it says little of an eclipse that is much rarer than that.
    if pilot_failed.sum() <= _LEAST_FAILING_SHARE * pilot_small_margin.sum():
        return
    pilot_estimate = estimation.sample_mean(pilot_failed, pilot_failed, METHOD, APPROXIMATE)
    yield pilot_estimate._replace(is_preliminary=True)

    # The normal approximation needs more trials the more their weights vary, and the fewer fail.
    least_trials = math.ceil(
        _PILOT_TRIALS * math.exp(spread**2) * pilot_small_margin.sum() / pilot_failed.sum()
    )
    # The pilot trials chose this method, so they are not used again.
    failed = np.empty(0)
    proved = np.empty(0)
    batch = least_trials
    while True:
        outcomes = estimation.run(batch, estimation.m, tilt)
        failed = np.append(failed, _weighted(outcomes.failed, outcomes.log_weight))
        proved = np.append(proved, _weighted(outcomes.proved_failed, outcomes.log_weight))
        estimate = estimation.sample_mean(failed, proved, METHOD, APPROXIMATE)
        yield estimate
        estimation.forecast(len(failed), estimate.rel_error)
        batch = estimation.next_batch(len(failed), estimate.rel_error, least_trials)
