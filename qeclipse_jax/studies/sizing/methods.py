"""Which method sizes a sensor, and what its answer promises.

Plain trials serve an η that is not small, and importance sampling serves two balls under Gaussian
rows. Any other small η is met through independent blocks of rows, each of which need only meet a
root of η. Subset simulation asks for fewer rows but earns no confidence, so it has to be asked for.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._core.checks import warn_ignored
from ...runs.confidence import (
    APPROXIMATE,
    ESTIMATE,
    MOST_TRIALS,
    BinomialTest,
    fewest_trials,
    usual_trials,
)
from ..blocks import Blocks
from ..rare import importance
from ..simulator import Simulator
from .binomial import resolution_by_plain_trials, rows_by_plain_trials
from .crossing import ImportanceSamplingDeclined, resolution_by_estimates, rows_by_estimates
from .requirement import Requirement, Threshold

_SLOW_ETA = 2e-4  # below this, the usual 30/η plain trials are slow
_IMPORTANCE_ETA = 5e-3  # below this, importance sampling of τ <= δ is faster than they are
_LEAST_BLOCK_ETA = 1e-5  # a smaller one is shared among more blocks
_MOST_BLOCK_TRIALS = 300_000  # unless the confidence takes more
_ESTIMATE_HINT = "accept_estimate=True (--accept-estimate) gives an estimate with no confidence"


class _Searches(NamedTuple):
    """The two ways to search for one setting, which is m or δ."""

    most_rows: int  # that the sensor may have
    by_estimates: Callable[[], Threshold]
    by_plain_trials: Callable[[BinomialTest, int], Threshold]  # given a block's test, and how many


def find_rows(
    simulator: Simulator, delta: float, max_m: int, requirement: Requirement
) -> tuple[Threshold, str]:
    """The fewest rows that meet the requirement, and what they promise, in words."""
    blocks = Blocks.of(simulator)

    def by_estimates() -> Threshold:
        return rows_by_estimates(simulator, delta, max_m, requirement)

    def by_plain_trials(test: BinomialTest, block_count: int) -> Threshold:
        largest_block = blocks.largest_size(max_m, block_count)
        block = rows_by_plain_trials(simulator, delta, largest_block, test)
        if block.value is None:
            return block
        return block._replace(value=blocks.rows_for(int(block.value), block_count))

    return _by_best_method(simulator, requirement, _Searches(max_m, by_estimates, by_plain_trials))


def find_resolution(
    simulator: Simulator, m: int, requirement: Requirement
) -> tuple[Threshold, str]:
    """The coarsest δ that meets the requirement, and what it promises, in words."""

    def by_estimates() -> Threshold:
        return resolution_by_estimates(simulator, m, requirement)

    def by_plain_trials(test: BinomialTest, block_count: int) -> Threshold:
        block_rows = Blocks.of(simulator).largest_size(m, block_count)
        return resolution_by_plain_trials(simulator, block_rows, test)

    return _by_best_method(simulator, requirement, _Searches(m, by_estimates, by_plain_trials))


def _by_best_method(
    simulator: Simulator, requirement: Requirement, searches: _Searches
) -> tuple[Threshold, str]:
    eta = requirement.eta
    # Every method but plain trials needs rows that nest.
    is_method_open = requirement.trials is None and simulator.experiment.ensemble.nests
    if requirement.accept_estimate and not is_method_open:
        warn_ignored(
            "accept_estimate", "only plain trials serve given trials, or your own ensemble"
        )
    is_slow = is_method_open and eta < _SLOW_ETA
    importance_eta = _SLOW_ETA if simulator.asks_true_eclipse else _IMPORTANCE_ETA
    suits_importance = is_method_open and eta < importance_eta and importance.applies(simulator)

    confidence = requirement.confidence
    if suits_importance or (is_slow and requirement.accept_estimate):
        try:
            threshold = searches.by_estimates()
        except ImportanceSamplingDeclined as declined:
            confidence = declined.confidence  # its tests may have used up some chance to err
        else:
            return threshold, _promise(threshold, requirement)

    if is_slow:
        return _by_blocks(Blocks.of(simulator), requirement, confidence, searches)
    test = BinomialTest.of(eta, confidence, requirement.trials)
    return searches.by_plain_trials(test, 1), requirement.in_words


def _promise(threshold: Threshold, requirement: Requirement) -> str:
    if threshold.kind == ESTIMATE:
        return f"{requirement.probability_in_words}, by an estimate with no confidence"
    if threshold.kind == APPROXIMATE:
        return f"{requirement.in_words} (approximate: from importance sampling)"
    return requirement.in_words


def _by_blocks(
    blocks: Blocks, requirement: Requirement, confidence: float, searches: _Searches
) -> tuple[Threshold, str]:
    """Test one of k independent blocks at the k-th root of η. `blocks.py` has the argument."""
    trials_for_one_block = fewest_trials(requirement.eta, confidence)
    if blocks.period != 1 and trials_for_one_block <= MOST_TRIALS:
        # A further block of a transform costs all of its rows, so one is worth many more trials.
        count = 1
    else:
        # The small allowance keeps rounding from adding a block at an exact power.
        count = math.ceil(math.log(requirement.eta) / math.log(_LEAST_BLOCK_ETA) - 1e-9)

    if blocks.largest_size(searches.most_rows, count) == 0:
        promise = (
            f"{requirement.in_words}: that would take {trials_for_one_block:.2g} plain trials, "
            f"where the limit is {MOST_TRIALS:,}, or rows that hold {count} independent blocks. "
            f"{_ESTIMATE_HINT}"
        )
        return Threshold(value=None, estimate=None, unresolved=0, trials=0), promise

    block_eta = requirement.eta ** (1 / count)
    trials = min(usual_trials(block_eta, confidence), _MOST_BLOCK_TRIALS)
    trials = max(trials, fewest_trials(block_eta, confidence))
    threshold = searches.by_plain_trials(BinomialTest.of(block_eta, confidence, trials), count)
    if count == 1:
        return threshold, requirement.in_words
    promise = (
        f"{requirement.in_words}, as {count} independent blocks of rows that each fail with chance "
        f"at most {block_eta:.2g}. That argument may be far too cautious; {_ESTIMATE_HINT}"
    )
    # The point estimate is about one block, and says nothing of the whole sensor.
    return threshold._replace(estimate=None), promise
