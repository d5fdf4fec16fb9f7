"""The boldest setting that passes a test, where a trial may pass one setting and fail a safer one.

A pilot run picks a ladder of settings. Fresh trials then test them from the safest on, and stop at
the first that fails. A bad setting is returned only if the first bad one passed, so the confidence
is that of one test, whatever their number.
"""

from collections.abc import Callable, Iterable

import numpy as np

from ..confidence import Found, Test

# For each setting: how many of these trials are not shown to separate, and how many are unresolved.
Count = Callable[[np.ndarray, range], tuple[np.ndarray, np.ndarray]]
_RUNGS = 12


def boldest(batches: Iterable[np.ndarray], count: Count, test: Test) -> Found:
    """Each batch runs from safe to bold, and is safer than the last. Integers stay integers."""
    pilot, tried, failed = test.pilot(1 / 2), list[np.number](), list[int]()
    for batch in batches:
        tried, failed = [*batch, *tried], [*count(batch, pilot.trials)[0], *failed]
        if min(failed) <= pilot.allowed // 3:
            break
    safe = np.flatnonzero(np.array(failed) <= max(pilot.allowed // 3, min(failed)))[-1]
    bad = next((k for k in range(safe, len(tried)) if failed[k] > 1.5 * pilot.typical), -1)
    rungs = np.geomspace(tried[safe], tried[bad], _RUNGS)
    if isinstance(tried[0], np.integer):
        rungs = np.array(list(dict.fromkeys(rungs.round().astype(int))))

    failures, unresolved = count(rungs, test.trials)
    passed, met = (int(np.cumprod(failures <= most).sum()) for most in (test.allowed, test.typical))
    value, estimate = (rungs[k - 1].item() if k else None for k in (passed, met))
    return Found(value, estimate, int(unresolved[max(passed - 1, 0)]), len(test.trials))
