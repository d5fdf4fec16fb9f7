"""Two classes, made ready for the trials that size them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .._core.arrays import padded_rows
from .._core.checks import check_choice, check_count
from ..margins.front import margin
from ..margins.result import default_tol
from ..margins.solvers import SOLVERS, chosen
from ..sets import ConvexSet
from ..trials.balls import Balls
from ..trials.families import Family
from ..trials.measures import Measure
from ..trials.runner import Job
from ..trials.settings import DTYPES, MAX_MATRIX, MAX_ROWS
from ..trials.trial import Trial, on_host

_MOST_FOR_OVERLAP = 1024  # dimensions in which the classes are first tried with no embedding


@dataclass(frozen=True)
class Subject:
    """Lengths are measured in `unit`."""

    n: int
    classes: Any
    overlap: bool
    unit: float = 1.0
    method: str = "dual"
    sampler: str = "dense"

    @classmethod
    def of_balls(cls, n: int, distance: float, radii: tuple[float, ...]) -> "Subject":
        """Only the radii and the distance between the centres matter to a Gaussian Φ."""
        unit, sigma = distance or 1, max(distance - sum(radii), 0)
        balls = Balls(sigma / unit, np.minimum(np.divide(radii, unit), 1))
        return cls(n, balls, sigma == 0, unit, sampler="reduced")

    @classmethod
    def of(cls, a: ConvexSet, b: ConvexSet) -> "Subject":
        family = Family.of(lambda _: (a, b), [0], "float64")
        first, second = jax.tree.map(lambda x: x[0], family.pairs)
        if (method := chosen("auto", family.kinds)) == "dual":
            distance = float(np.hypot.reduce(first.center - second.center, initial=0))
            return cls.of_balls(family.n, distance, (first.radius, second.radius))
        overlap = False
        if family.n <= _MOST_FOR_OVERLAP:
            with jax.enable_x64(True):
                plain = margin(np.eye(family.n), first, second, tol=1e-12)
                near = plain.upper <= 1e-11 * abs(first.center - second.center).max()
                overlap = bool((plain.lower == 0) & (plain.converged | near))
        return cls(family.n, family.classes("float32"), overlap, method=method)

    @property
    def most_rows(self) -> int:
        return MAX_ROWS if self.sampler == "reduced" else min(MAX_ROWS, MAX_MATRIX // self.n)

    def job(
        self,
        measure: Measure,
        m: int,
        delta: float,
        effort: float | None,
        seed: int,
        dtype: Any,
        **where: Any,
    ) -> Job:
        dtype = check_choice(
            "dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, DTYPES
        )
        limits = default_tol(dtype), SOLVERS[self.method].max_steps
        question = on_host(self.classes, m, *limits, delta / self.unit, effort, dtype)
        trial = Trial(self.n, ((padded_rows(m), 1),), self.method, self.sampler)
        return Job.of(trial, measure, question, check_count("seed", seed, 0, 2**63 - 1), **where)
