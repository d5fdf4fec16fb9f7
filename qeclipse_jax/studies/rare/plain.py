"""Plain trials: an estimate of a probability that is not small, and a bound on one that is.

Their intervals are Clopper and Pearson's, which are exact.
"""

import math
from collections.abc import Callable, Iterator

from ...runs.confidence import clopper_pearson
from ..blocks import Blocks
from .estimation import Estimate, Estimation, Outcomes

METHOD = "plain trials"
_FIRST_TRIALS = 64
_ENOUGH_FAILURES = 8  # to tell the size of the probability
_BOUND_TRIALS = 20_000
_BLOCK_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24)
_MOST_BLOCK_FAILURE = 0.1  # past this, still smaller blocks would each fail too often to gain

# Given a count and an m, it runs so many new trials under m rows, drawn from the true law.
PlainTrials = Callable[[int, int], Outcomes]


def _from_counts(proved: int, failed: int, trials: int, confidence: float) -> Estimate:
    """The interval is as wide as the unresolved trials, which failed without proof, allow."""
    low, _ = clopper_pearson(proved, trials, confidence)
    _, high = clopper_pearson(failed, trials, confidence)
    rel_error = math.sqrt((1 - failed / trials) / failed) if failed else math.inf
    return Estimate(
        value=(proved + failed) / (2 * trials),
        low=float(low),
        high=float(high),
        rel_error=rel_error,
        method=METHOD,
    )


def from_trials(estimation: Estimation, run: PlainTrials, trials: int, m: int) -> Estimate:
    """The estimate from exactly this many trials under m rows."""
    estimation.bar.expect(trials)
    outcomes = run(trials, m)
    proved = int(outcomes.proved_failed.sum())
    failed = int(outcomes.failed.sum())
    return _from_counts(proved, failed, trials, estimation.confidence)


def estimates(estimation: Estimation, run: PlainTrials, give_up_below: float) -> Iterator[Estimate]:
    """Estimates from more and more trials. They end if the probability seems to be too small."""
    trials = 0
    proved = 0
    failed = 0
    batch = min(_FIRST_TRIALS, estimation.budget)
    while True:
        outcomes = run(batch, estimation.m)
        trials += batch
        proved += int(outcomes.proved_failed.sum())
        failed += int(outcomes.failed.sum())
        estimate = _from_counts(proved, failed, trials, estimation.confidence)
        yield estimate

        has_enough_failures = failed >= _ENOUGH_FAILURES
        should_have_enough = give_up_below * trials >= _ENOUGH_FAILURES
        if should_have_enough and not has_enough_failures:
            return
        if has_enough_failures or give_up_below == 0:
            estimation.forecast(trials, estimate.rel_error)
        batch = estimation.next_batch(trials, estimate.rel_error)


def upper_bound(estimation: Estimation, run: PlainTrials) -> Estimate:
    """The least upper bound that a modest number of trials supports. `blocks.py` has the argument.

    A pilot run chooses the number of blocks, and fresh trials make the bound, so the choice takes
    nothing from its confidence.
    """
    trials = max(min(_BOUND_TRIALS, estimation.solves_left // 4), 1)
    blocks = Blocks.of(estimation.simulator)
    count = _best_block_count(estimation, run, blocks, trials)
    size = blocks.largest_size(estimation.m, count)
    one_block = from_trials(estimation, run, trials, size)
    if count == 1:
        return one_block._replace(basis=f"{trials:,} plain trials")
    basis = f"{trials:,} plain trials of {size} rows, of which it holds {count} independent blocks"
    return Estimate(
        value=math.nan,
        low=0,
        high=one_block.high**count,
        rel_error=math.inf,
        method=METHOD,
        basis=basis,
    )


def _best_block_count(estimation: Estimation, run: PlainTrials, blocks: Blocks, trials: int) -> int:
    """The number of blocks for which, by a pilot run, so many trials will give the least bound."""

    def expected_bound(failure_rate: float, count: int) -> float:
        _, high = clopper_pearson(round(failure_rate * trials), trials, estimation.confidence)
        return float(high) ** count

    bounds = {1: expected_bound(0, count=1)}  # the whole matrix is known to fail rarely
    pilot_trials = math.ceil(trials / 8)
    for count in _BLOCK_COUNTS:
        size = blocks.largest_size(estimation.m, count)
        if size == 0:
            break
        failure_rate = float(run(pilot_trials, size).failed.mean())
        bounds[count] = expected_bound(failure_rate, count)
        if failure_rate > _MOST_BLOCK_FAILURE:
            break
    return min(bounds, key=lambda count: bounds[count])
