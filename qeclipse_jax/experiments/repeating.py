"""Whether saved trials come out the same: a test for code with no fingerprint to compare."""

from functools import partial

import numpy as np

from .experiment import Experiment
from .runner import Runner
from .storage.kinds import KINDS
from .tally import Tally, join

_MOST_REPEATED = 128  # trials, where each one's results were kept
_BOUNDS = ("lower", "tau_min", "sigma_star")
_COUNTS = ("count_above", "count_separated", "count_collided")
_DOUBTFUL_SHARE = 0.01  # of the trials: these may be too near a threshold to come out the same


def can_repeat(experiment: Experiment, runner: Runner, saved: Tally) -> bool:
    """Run the first of the saved trials again, or all of them if only their counts were kept."""
    digest = partial(KINDS[experiment.kind].tally, experiment)
    if saved.entries:
        first = {name: values[:_MOST_REPEATED] for name, values in saved.entries.items()}
        saved = digest(saved.trials[:_MOST_REPEATED], first)
    again = join(list(runner.run([saved.trials], digest)))

    before = saved.totals | saved.entries
    after = again.totals | again.entries
    measured = [name + end for name in experiment.measure_names for end in ("", "_sum")]
    most_moved = 1 + _DOUBTFUL_SHARE * len(saved.trials)
    for name in before:
        if name in (*_BOUNDS, *measured) and not _are_close(before[name], after[name]):
            return False
        if name in _COUNTS and np.abs(before[name] - after[name]).max() > most_moved:
            return False
    return True


def _are_close(before: np.ndarray, after: np.ndarray) -> bool:
    """Loosely enough for another machine's rounding and another version's solver."""
    before = before.astype(float)
    size = np.abs(before).max(where=np.isfinite(before), initial=0)
    return np.allclose(before, after.astype(float), rtol=1e-3, atol=1e-4 * size, equal_nan=True)
