"""Whether saved trials come out the same: the test for code with no fingerprint to compare.

Every one of them is run again, since a sample would miss a change that few trials meet.
"""

from contextlib import closing
from functools import partial

import numpy as np

from .._core.progress import progress_bar
from ..trials.experiment import Experiment
from .runner import Runner
from .storage.kinds import KINDS
from .tally import FinishedTrials, Tally

_BRACKETS = (
    ("lower", "upper"),
    ("sigma_star_lower", "sigma_star"),
    ("distance_star_lower", "distance_star"),
)
_COUNTS = ("count_positive", "count_above", "count_separated", "count_collided")
_ROUNDING = 1e-5  # the relative change that another machine's draws may make
_SOLVING = 1e-3  # that which another version's solver may make, where no bracket was kept


def can_repeat(experiment: Experiment, runner: Runner, progress: bool, saved: Tally) -> bool:
    """Whether the counts are the same, each new bracket meets the old, and the measures agree."""
    digest = partial(KINDS[experiment.kind].tally, experiment)
    finished = FinishedTrials()
    bar = progress_bar("checking saved trials", len(saved.trials), progress, announce="trials")
    with bar as advance, closing(runner.run([saved.trials], digest)) as tallies:
        for tally in tallies:
            finished.add(tally)
            advance(len(tally.trials))
    again = finished.total()
    before = saved.totals | saved.entries
    after = again.totals | again.entries

    for lower, upper in _BRACKETS:
        if lower in before:
            highest_lower = np.maximum(before[lower], after[lower])
            lowest_upper = np.minimum(before[upper], after[upper])
            if (highest_lower > (1 + _ROUNDING) * lowest_upper).any():
                return False

    tolerances = dict.fromkeys(_COUNTS, 0.0)
    for name in experiment.measure_names:
        tolerances |= {name + end: _ROUNDING for end in ("", "_sum", "_min", "_max")}
    if not saved.entries:
        tolerances["tau_min"] = _SOLVING
    return all(
        np.allclose(before[name], after[name], rtol=tolerance, atol=0, equal_nan=True)
        for name, tolerance in tolerances.items()
        if name in before
    )
