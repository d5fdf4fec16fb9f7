"""Fair trials: an estimate of a probability that is not small, and a bound on one that is."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..blocks import Blocks
from ..storage.dataset import interval
from .oracle import Estimate, Oracle, Verdicts

NAME = "plain trials"
_FIRST = 64
_TELLING = 8  # failures
_BOUND_TRIALS = 20_000
_BLOCK_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24)

Fair = Callable[[int, int], Verdicts]  # so many new trials, under so many rows


def _binomial(oracle: Oracle, proved: int, failed: int, trials: int) -> Estimate:
    (low, _), (_, high) = interval(np.array([proved, failed]), trials, oracle.confidence)
    error = math.sqrt((1 - failed / trials) / failed) if failed else math.inf
    return Estimate((proved + failed) / (2 * trials), float(low), float(high), error, NAME)


def fixed(oracle: Oracle, fair: Fair, trials: int, m: int) -> Estimate:
    """From exactly this many trials."""
    oracle.bar.expect(trials)
    found = fair(trials, m)
    return _binomial(oracle, int(found.proved.sum()), int(found.failed.sum()), trials)


def estimates(oracle: Oracle, fair: Fair, least: float) -> Iterator[Estimate]:
    """They end if the probability seems to be below `least`."""
    proved = failed = trials = 0
    more = min(_FIRST, oracle.budget)
    while True:
        found = fair(more, oracle.m)
        trials += more
        proved += int(found.proved.sum())
        failed += int(found.failed.sum())
        estimate = _binomial(oracle, proved, failed, trials)
        yield estimate
        if failed < _TELLING <= least * trials:
            return
        if failed >= _TELLING or least == 0:
            oracle.expect(trials, estimate.rel_error)
        more = oracle.more(trials, estimate.rel_error, 0)


def bound(oracle: Oracle, fair: Fair) -> Estimate:
    """The least upper bound that a modest number of trials supports. `blocks.py` has the argument.

    Pilot trials choose the number of blocks, and fresh ones make the bound.
    """
    trials = max(min(_BOUND_TRIALS, (oracle.budget - oracle.solves) // 4), 1)
    blocks = Blocks.of(oracle.pair)

    def promise(share: float, count: int) -> float:
        failures = np.array(round(share * trials))
        return float(interval(failures, trials, oracle.confidence)[1]) ** count

    promises = {1: promise(0, 1)}
    for count in _BLOCK_COUNTS:
        size = blocks.largest(oracle.m, count)
        if size == 0:
            break
        share = float(fair(math.ceil(trials / 8), size).failed.mean())
        promises[count] = promise(share, count)
        if share > 0.1:  # more blocks, of fewer rows, would each fail too often to gain
            break
    count = min(promises, key=promises.__getitem__)
    size = blocks.largest(oracle.m, count)
    found = fixed(oracle, fair, trials, size)
    if count == 1:
        return found._replace(basis=f"{trials:,} plain trials")
    basis = f"{trials:,} plain trials of {size} rows, of which it holds {count} independent blocks"
    return Estimate(math.nan, 0, found.high**count, math.inf, NAME, basis=basis)
