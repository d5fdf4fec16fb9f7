"""Fair trials, for a probability that is not small."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ...store.sweep import interval
from .oracle import Estimate, Oracle, Verdicts

_FIRST = 64
_TELLING = 8  # failures


def estimates(oracle: Oracle, fair: Callable[[int], Verdicts], least: float) -> Iterator[Estimate]:
    """They end if the probability seems to be below `least`."""
    counts, trials, more = np.zeros(2, int), 0, min(_FIRST, oracle.budget)
    while True:
        found, trials = fair(more), trials + more
        counts += found.proved.sum(), found.failed.sum()
        (low, _), (_, high), failed = *interval(counts, trials, oracle.confidence), counts[1]
        error = math.sqrt((1 - failed / trials) / failed) if failed else math.inf
        yield Estimate(
            float(counts.mean() / trials), float(low), float(high), error, "plain trials"
        )
        if failed < _TELLING <= least * trials:
            return
        more = oracle.more(trials, error, 0)
