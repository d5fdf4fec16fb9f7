"""Which estimators are tried, in which order, and which of their estimates is the answer.

An estimator yields better and better estimates for as long as it is asked. It ends only to give way
to the next, as plain trials do when they see no failures.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from ...runs.confidence import ESTIMATE
from . import importance, plain
from .estimation import Estimate, Estimation, OutOfBudget
from .subset import SubsetSimulation

BY_ARGUMENT = "exact"  # the method of an answer that needs no trials
NO_ESTIMATE = Estimate(math.nan, low=0, high=1, rel_error=math.inf, method="none")

# Plain trials give way below these probabilities, where the next estimator is cheaper.
_IMPORTANCE_BELOW = 0.04
_BOUND_BELOW = 1e-3
_SUBSET_BELOW = 4e-3  # where no bound need be paid for as well

_SHARED_ROWS = (
    "these rows share their randomness, so only plain trials can bound a rare failure: N of them "
    "show about 4/N (see trials). Anything smaller will be an estimate with no confidence"
)


def by_argument(estimation: Estimation) -> Estimate | None:
    """The probability, where it is 0 or 1 for a reason that needs no trials."""
    simulator = estimation.simulator
    if simulator.geometry.overlap:
        return Estimate(
            1,
            1,
            1,
            rel_error=0,
            method=BY_ARGUMENT,
            stop_reason=simulator.geometry.overlap_in_words,
        )

    # With no quantiser and no noise, disjoint classes eclipse only if a difference lies in the null
    # space of Φ. Under a rotation-invariant law that space is uniform: it misses any given line,
    # and from n rows on it is almost surely trivial.
    experiment = simulator.experiment
    is_linear = simulator.failing_margin(estimation.delta) == 0
    null_space_misses = estimation.m >= experiment.n or simulator.has_two_points
    is_generic = experiment.ensemble.rotation_invariant and simulator.geometry.disjoint
    if is_linear and is_generic and null_space_misses:
        reason = "almost every such matrix keeps them apart"
        return Estimate(0, 0, 0, rel_error=0, method=BY_ARGUMENT, stop_reason=reason)
    return None


def estimate_with_confidence(estimation: Estimation) -> Estimate:
    """The best estimate within the budget, in an interval that holds at the confidence."""
    best = NO_ESTIMATE
    supported = NO_ESTIMATE  # the latest estimate whose interval has earned its confidence
    with suppress(OutOfBudget):
        for estimate in _estimates_with_bound(estimation):
            if estimate.kind == ESTIMATE:
                best = _confined(estimate, supported)
            elif not estimate.is_preliminary:
                best = estimate
                supported = estimate
            if estimation.is_settled_by(estimate):
                break
    return best


def estimate_rare(estimation: Estimation, *, importance_only: bool) -> Estimate:
    """The best estimate of a probability that is known to be small. See its `kind`."""
    best = NO_ESTIMATE
    with suppress(OutOfBudget):
        for estimate in _rare_estimates(estimation, importance_only=importance_only):
            if not estimate.is_preliminary:
                best = estimate
            if estimation.is_settled_by(estimate):
                break
    return best


def estimate_roughly(estimation: Estimation) -> Estimate:
    """The first estimate that tells the size of a small probability, to steer a search."""
    best = NO_ESTIMATE
    with suppress(OutOfBudget):
        for best in _rare_estimates(estimation, rough=True):
            if best.method != plain.METHOD or best.rel_error <= estimation.rel_error:
                break
    return best


def _estimates_with_bound(estimation: Estimation) -> Iterator[Estimate]:
    """From every estimator in turn. Plain trials bound the probability before subset simulation."""
    certain = by_argument(estimation)
    if certain is not None:
        yield certain
        return
    ensemble = estimation.simulator.experiment.ensemble
    if not ensemble.nests:  # which blocks and levels both need
        yield from plain.estimates(estimation, estimation.run, give_up_below=0)
        return

    subset = SubsetSimulation(estimation)
    plain_trials = _plain_trials(estimation, subset)
    if importance.applies(estimation.simulator):
        yield from plain.estimates(estimation, plain_trials, _IMPORTANCE_BELOW)
        yield from importance.estimates(estimation)
    yield from plain.estimates(estimation, plain_trials, _give_up_below(estimation, _BOUND_BELOW))
    if ensemble.by_columns:
        estimation.bar.note(_SHARED_ROWS)
    yield plain.upper_bound(estimation, plain_trials)
    yield from subset.estimates()


def _rare_estimates(
    estimation: Estimation, *, importance_only: bool = False, rough: bool = False
) -> Iterator[Estimate]:
    """With importance sampling first, and with no bound. The ensemble's rows must nest."""
    certain = by_argument(estimation)
    if certain is not None:
        yield certain
        return
    if importance.applies(estimation.simulator):
        yield from importance.estimates(estimation, rough)
    if importance_only:
        return
    subset = SubsetSimulation(estimation)
    plain_trials = _plain_trials(estimation, subset)
    yield from plain.estimates(estimation, plain_trials, _give_up_below(estimation, _SUBSET_BELOW))
    yield from subset.estimates()


def _plain_trials(estimation: Estimation, subset: SubsetSimulation) -> plain.PlainTrials:
    """Through the program of the estimator that may follow, so that only one is compiled."""
    if importance.applies(estimation.simulator):
        return partial(importance.plain_trials, estimation)
    return subset.plain_trials


def _give_up_below(estimation: Estimation, usual: float) -> float:
    """Plain trials also give way where the budget could not buy them the relative error."""
    least_affordable = 1 / (estimation.rel_error**2 * estimation.budget)
    return min(max(usual, least_affordable), _IMPORTANCE_BELOW)


def _confined(estimate: Estimate, supported: Estimate) -> Estimate:
    """An estimate with no confidence, put inside the interval that plain trials support."""
    if estimate.value < supported.low:
        reason = "subset simulation missed failures that plain trials found, and was set aside"
        return supported._replace(stop_reason=reason)
    return estimate._replace(
        value=min(estimate.value, supported.high),
        low=supported.low,
        high=supported.high,
        rel_error=math.inf if estimate.is_preliminary else estimate.rel_error,
        basis=supported.basis,
    )
