"""The least margins of each cell so far. A later trial need only show that it lies above them."""

import threading
from collections.abc import Sequence

import jax
import numpy as np

from .trial import Question


class Lowest:
    """Over (m, σ), the `count` least lower bounds of the trials that have finished."""

    def __init__(self, count: int, question: Question) -> None:
        sigmas = len(jax.tree.leaves(question.classes)[0])
        self.count = count
        self.trials = 0
        self._deltas = question.cells.delta
        self._bounds = np.full((count, len(question.m), sigmas), np.inf, question.limits.tol.dtype)
        self._next_trial = 0
        self._lock = threading.Lock()

    def least(self, start: int) -> np.ndarray:
        """For the trials from `start` on: the level above which no margin's value is needed.

        It rests on earlier trials alone, so that the first trials of a sweep are a sweep too.
        """
        with self._lock:
            level = self._bounds.max(axis=0, initial=-np.inf)
            overtaken = self.count > 0 and start < self._next_trial
            return np.full_like(level, np.inf) if overtaken else level

    def add(self, trials: Sequence[int], results: dict[str, np.ndarray], least: np.ndarray) -> dict:
        """The results, in which a bracket counts as converged if it tells all that was asked."""
        lower = results["lower"]
        upper = results["upper"]
        with self._lock:
            self._bounds = np.sort(np.concatenate([self._bounds, lower]), axis=0)[: self.count]
            self._next_trial = max(self._next_trial, trials[-1] + 1)
            self.trials += len(trials)
        if self.count == 1:  # the trials of a vectorised chunk also stop above one another
            least = np.minimum(least, upper.min(axis=0))
        decided = (lower[..., None] > self._deltas) | (upper[..., None] < self._deltas)
        told = decided.all(axis=-1) & (lower > least)
        return results | {"converged": results["converged"] | told}
