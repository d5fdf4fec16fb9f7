"""Two classes and a kind of sensor, made ready for the trials that size it."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.checks import (
    check_choice,
    check_count,
    check_flag,
    check_positive,
    check_rank,
    warn_ignored,
)
from .._core.progress import progress_bar
from ..ensembles import Ensemble, Gaussian
from ..margins.margin import margin
from ..margins.result import default_tol
from ..quantisers.converter import Converter
from ..sets import ConvexSet
from ..solvers import SOLVERS, chosen
from .trials.balls import Balls, unit_direction
from .trials.devices import check_device
from .trials.families import Family
from .trials.measures import Measure
from .trials.runner import Job
from .trials.settings import DTYPES, MAX_MATRIX, MAX_ROWS
from .trials.trial import Trial, on_host

_MOST_FOR_OVERLAP = 1024  # dimensions in which the classes are first tried with no embedding
OVERLAP = "the classes overlap or touch, to within rounding, so no embedding can separate them"


class Sensor(NamedTuple):
    """All of an embedding's law but m and δ. Without an `effort`, τ > δ is what is asked."""

    ensemble: Ensemble
    bits: int | None
    dither: bool
    effort: float | None

    @classmethod
    def of(
        cls, ensemble: Ensemble, bits: int | None, dither: bool, eclipse: bool, effort: float
    ) -> "Sensor":
        check_rank("effort", effort, 0)
        check_positive("effort", effort, or_zero=True)
        sensor = cls(ensemble, bits, check_flag("dither", dither), None)
        if check_flag("eclipse", eclipse) or sensor.is_anchored:
            return sensor._replace(effort=effort)
        if effort != 1:
            warn_ignored("effort", "only the true eclipse is searched for (eclipse=True)")
        return sensor

    def check_at(self, delta: float) -> None:
        if delta == 0 and self.effort is not None:
            name = "eclipse" if self.dither else "dither"
            warn_ignored(name, "at delta = 0 there is no quantiser")

    @property
    def is_anchored(self) -> bool:
        """Whether it matters where the classes lie."""
        return self.bits is not None or not self.dither


class Run(NamedTuple):
    seed: int
    dtype: str
    device: str
    progress: bool

    @classmethod
    def of(cls, seed: int, dtype: Any, device: str, progress: bool) -> "Run":
        name = check_choice(
            "dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, DTYPES
        )
        return cls(
            check_count("seed", seed, 0, 2**63 - 1),
            name,
            check_device(device),
            check_flag("progress", progress),
        )


@dataclass(frozen=True)
class Subject:
    """`classes` are measured in `unit`, and every other length as the caller does."""

    n: int
    classes: Any
    sensor: Sensor
    overlap: bool
    disjoint: bool  # neither holds if that was not settled
    distance: float  # between the centres
    remoteness: float  # of the further centre from the origin
    unit: float = 1.0
    method: str = "dual"
    sampler: str = "dense"

    @classmethod
    def of_balls(
        cls,
        n: int,
        distance: float,
        radii: Sequence[float],
        sensor: Sensor,
        direction: Any = "random",
        middle: Any = 0.0,
    ) -> "Subject":
        """`middle` is that of their gap."""
        unit, sigma = distance or 1, max(distance - sum(radii), 0)
        remoteness = float(np.hypot.reduce(np.ravel(middle), initial=0)) + sigma / 2 + max(radii)
        middle = (middle / unit if np.any(middle) else 0.0) if sensor.is_anchored else None
        # A Gaussian Φ cannot tell one line through the origin from another.
        sampler = "reduced" if sensor.ensemble == Gaussian() and not np.any(middle) else "dense"
        if sampler == "dense":
            check_count(f"n, with this {sensor.ensemble.name} matrix,", n, most=MAX_MATRIX // 64)
        line = unit_direction(direction, n) if sampler == "dense" else None
        balls = Balls(sigma / unit, np.minimum(np.divide(radii, unit), 1), line, middle)
        return cls(
            n, balls, sensor, sigma == 0, sigma > 0, distance, remoteness, unit, sampler=sampler
        )

    @classmethod
    def of(cls, a: ConvexSet, b: ConvexSet, sensor: Sensor) -> "Subject":
        family = Family.of(lambda _: (a, b), [0], "float64")
        first, second = jax.tree.map(lambda x: x[0], family.pairs)
        with jax.enable_x64(True):
            centers = np.array([first.center, second.center], float)
        line = centers[0] - centers[1]
        distance, *far = np.hypot.reduce([line, *centers], axis=1, initial=0).tolist()
        if (method := chosen("auto", family.kinds)) == "dual":
            radii = float(first.radius), float(second.radius)
            middle = centers.mean(axis=0) + line / (2 * distance or 1) * (radii[1] - radii[0])
            direction = line if distance else "axis"
            return cls.of_balls(family.n, distance, radii, sensor, direction, middle)
        overlap = disjoint = False
        if family.n <= _MOST_FOR_OVERLAP:
            with jax.enable_x64(True):
                plain = margin(np.eye(family.n), first, second, tol=1e-12)
                near = plain.upper <= 1e-11 * abs(line).max()
                overlap = bool((plain.lower == 0) & (plain.converged | near))
                disjoint = bool(plain.lower > 0)
        classes = family.classes("float32")
        return cls(family.n, classes, sensor, overlap, disjoint, distance, max(far), method=method)

    @property
    def most_rows(self) -> int:
        return MAX_ROWS if self.sampler == "reduced" else min(MAX_ROWS, MAX_MATRIX // self.n)

    @property
    def are_points(self) -> bool:
        return isinstance(self.classes, Balls) and not self.classes.radii.any()

    @property
    def draws_its_direction(self) -> bool:
        free = isinstance(self.classes, Balls) and self.classes.direction is None
        return free and not self.sensor.ensemble.rotation_invariant

    def at(self, delta: float) -> "Subject":
        """With no quantiser, the true eclipse is τ = 0."""
        return self if delta > 0 else self.sensed(effort=None)

    def sensed(self, **changes: Any) -> "Subject":
        return replace(self, sensor=self.sensor._replace(**changes))

    def job(
        self,
        measure: Measure,
        m: Sequence[int],
        delta: Any,
        trials: int,
        run: Run,
        lowest: int | None = None,
    ) -> Job:
        """For ascending m. `lowest` is that of a `Job`."""
        ensemble, bits, dither, effort = self.sensor
        limits = default_tol(run.dtype), SOLVERS[self.method].max_steps
        quantiser = Converter.of(dither, np.divide(delta, self.unit), bits)
        question = on_host(self.classes, m, *limits, quantiser, effort, run.dtype)
        trial = Trial.of(self.n, m, self.method, self.sampler, ensemble.checked(m, self.n))
        return Job.of(
            trial.padded(), measure, question, run.seed, lowest, trials=trials, device=run.device
        )

    def results(
        self,
        measure: Measure,
        m: Sequence[int],
        delta: Any,
        trials: range,
        run: Run,
        enough: int = 0,
        lowest: int | None = None,
    ) -> Iterator[dict[str, np.ndarray]]:
        """Chunk by chunk."""
        job = self.job(measure, m, delta, len(trials), run, lowest)
        job = replace(job, question=job.question._replace(enough=np.array(enough, np.int32)))
        bar = progress_bar(f"m up to {m[-1]}", len(trials), run.progress, announce=True)
        with bar as advance, closing(job.run([trials], lambda *chunk: chunk)) as results:
            for span, found in results:
                advance(len(span))
                yield found
