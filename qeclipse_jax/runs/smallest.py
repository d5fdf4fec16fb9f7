"""The smallest margins of each grid point so far, which let later trials stop early.

Where only a grid point's k smallest margins are needed, a later trial need not find its margin
exactly. It is enough to prove that the margin lies above the k-th smallest so far, which is the
*cutoff*, and on which side of each threshold it lies.

With k = 1, the i-th of N independent trials is the least so far with chance 1/i, so only about ln N
of them are solved to the tolerance. The trial with the least margin of all never passes the cutoff,
so the minimum is the same, within the tolerance, in any order of chunks and hosts.
"""

import threading

import numpy as np

from ..solvers.limits import Wanted
from ..trials.inputs import TrialInputs


class SmallestMargins:
    """Over (m, σ), the `count` smallest lower bounds of the trials that have finished.

    The runner's threads share one of these.
    """

    def __init__(self, count: int, inputs: TrialInputs) -> None:
        self.count = count
        self._thresholds = inputs.thresholds
        self._bounds = np.full((count, len(inputs.m), inputs.sigma_count), np.inf, inputs.dtype)
        self._lock = threading.Lock()

    def cutoff(self) -> np.ndarray:
        """The level above which no later margin's value is needed. Ask while no chunk runs."""
        return self._bounds.max(axis=0, initial=-np.inf)

    def add(self, results: dict[str, np.ndarray], cutoff: np.ndarray) -> dict[str, np.ndarray]:
        """Take in a chunk that was run with this `cutoff`.

        Returns its results, in which a bracket counts as converged if it settles all that is asked.
        """
        lower = results["lower"]
        upper = results["upper"]
        with self._lock:
            in_order = np.sort(np.concatenate([self._bounds, lower]), axis=0)
            self._bounds = in_order[: self.count]

        if self.count == 1:  # the trials of a vectorised chunk also stop above one another
            cutoff = np.minimum(cutoff, upper.min(axis=0))
        wanted = Wanted(self._thresholds, least=cutoff)
        is_settled = wanted.is_settled_by(lower, upper)
        return results | {"converged": results["converged"] | is_settled}
