"""Which method sizes a sensor, and what its answer promises.

Plain trials serve an η that is not small, and importance sampling serves two balls under Gaussian
rows. Any other small η is met through independent blocks of rows, each of which need only meet a
root of η. Subset simulation asks for fewer rows but earns no confidence, so it has to be asked for.
"""

import math
from collections.abc import Callable
from functools import partial

from ..._core.checks import warn_ignored
from ..blocks import Blocks
from ..confidence import (
    APPROXIMATE,
    ESTIMATE,
    MOST_TRIALS,
    SLOW_ETA,
    Found,
    Goal,
    Test,
    fewest_trials,
)
from ..rare import thresholds as rare
from ..subject import Run, Subject
from . import thresholds

_LEAST_BLOCK_ETA = 1e-5  # a smaller one is shared among more blocks
_MOST_USUAL_TRIALS = 300_000
_NOTHING = Found(None, None, 0, 0)
_FEWER_ROWS = "accept_estimate=True (--accept-estimate) gives an estimate with no confidence"


def fewest_rows(pair: Subject, delta: float, max_m: int, goal: Goal, run: Run) -> tuple[Found, str]:
    """What was found, and the promise in words."""

    def by_plain_trials(test: Test, count: int) -> Found:
        blocks = Blocks.of(pair)
        found = thresholds.fewest_rows(pair, delta, blocks.largest(max_m, count), test, run)
        return found._replace(value=found.value and blocks.rows_for(int(found.value), count))

    by_estimates = partial(rare.fewest_rows, pair, delta, max_m, goal, run)
    return _answer(pair, max_m, goal, by_estimates, by_plain_trials)


def coarsest(pair: Subject, m: int, goal: Goal, run: Run) -> tuple[Found, str]:
    """Likewise."""

    def by_plain_trials(test: Test, count: int) -> Found:
        return thresholds.coarsest(pair, Blocks.of(pair).largest(m, count), test, run)

    return _answer(pair, m, goal, partial(rare.coarsest, pair, m, goal, run), by_plain_trials)


def _answer(
    pair: Subject,
    rows: int,
    goal: Goal,
    by_estimates: Callable[[], Found],
    by_plain_trials: Callable[[Test, int], Found],  # given each block's test, and their number
) -> tuple[Found, str]:
    may_extrapolate = goal.trials is None and pair.sensor.ensemble.nests
    is_slow = may_extrapolate and goal.eta < SLOW_ETA
    if goal.accept_estimate and not may_extrapolate:
        warn_ignored(
            "accept_estimate", "only plain trials serve given trials, or your own ensemble"
        )

    confidence = goal.confidence
    if rare.serves(pair, goal) or (is_slow and goal.accept_estimate):
        try:
            found = by_estimates()
        except rare.Unsupported as refusal:
            confidence = refusal.confidence
        else:
            return found, _promise(found, goal)
    if not is_slow:
        return by_plain_trials(Test.of(goal.eta, confidence, goal.trials), 1), str(goal)
    return _by_blocks(Blocks.of(pair), rows, goal, confidence, by_plain_trials)


def _promise(found: Found, goal: Goal) -> str:
    if found.kind == ESTIMATE:
        return f"with probability {goal.chance}, by an estimate with no confidence"
    if found.kind == APPROXIMATE:
        return f"{goal} (approximate: from importance sampling)"
    return str(goal)


def _by_blocks(
    blocks: Blocks,
    rows: int,
    goal: Goal,
    confidence: float,
    by_plain_trials: Callable[[Test, int], Found],
) -> tuple[Found, str]:
    needed = fewest_trials(goal.eta, confidence)
    count = math.ceil(math.log(goal.eta) / math.log(_LEAST_BLOCK_ETA) - 1e-9)
    # A further block of a transform costs all of its rows, so one is worth many more trials.
    if blocks.period != 1 and needed <= MOST_TRIALS:
        count = 1
    if blocks.largest(rows, count) == 0:
        return _NOTHING, (
            f"{goal}: that would take {needed:.2g} plain trials, where the limit is "
            f"{MOST_TRIALS:,}, or rows that hold {count} independent blocks. {_FEWER_ROWS}"
        )
    eta = goal.eta ** (1 / count)
    usual = Test.of(eta, confidence, None).trials.stop
    trials = max(min(usual, _MOST_USUAL_TRIALS), fewest_trials(eta, confidence))
    found = by_plain_trials(Test.of(eta, confidence, trials), count)
    if count == 1:
        return found, str(goal)
    return found._replace(estimate=None), (
        f"{goal}, as {count} independent blocks of rows that each fail with chance at most "
        f"{eta:.2g}. That argument may be far too cautious; {_FEWER_ROWS}"
    )
