"""Resampling whole trials, which are all that is independent in a sweep or a transition."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .._core.checks import check_count, check_probability, check_rank

LEAST_IN_TAIL = 5  # trials or resamples beyond a quantile, or else it acts like an extreme
_BATCH = 100  # resamples that are fitted at once, which bounds the memory


@dataclass(frozen=True)
class Bootstrap:
    """Resamples whole trials."""

    confidence: float
    resamples: int
    seed: int

    @classmethod
    def usual(cls) -> Bootstrap:
        """As the public functions have it by default."""
        return cls(confidence=0.95, resamples=1000, seed=0)

    @classmethod
    def checked(cls, confidence: float, resamples: int, seed: int) -> Bootstrap:
        check_rank("confidence", confidence, 0)
        check_probability("confidence", confidence)
        resamples = check_count("resamples", resamples, most=10**6)
        least = round(2 * LEAST_IN_TAIL / (1 - confidence))
        if resamples < least:
            raise ValueError(f"a confidence of {confidence:g} needs at least {least:,} resamples")
        return cls(float(confidence), resamples, check_count("seed", seed, least=0))

    def of(
        self, by_trial: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[np.ndarray]:
        """The statistic of each resample of the first axis, in stacked batches."""
        generator = np.random.default_rng(self.seed)
        trials = len(by_trial)
        for start in range(0, self.resamples, _BATCH):
            size = min(_BATCH, self.resamples - start)
            picks = (generator.integers(trials, size=trials) for _ in range(size))
            yield np.stack([statistic(by_trial[picked]) for picked in picks])
