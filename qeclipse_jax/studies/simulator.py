"""Run an experiment's trials at whichever m and δ a search or an estimator asks for next.

A sweep knows its grid beforehand. Sizing and rare events choose theirs as they go, so they hold an
`Experiment` with no grid, and put it on one for each request.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypedDict, TypeVar

import jax
import numpy as np

from .._core.arrays import padded_rows
from .._core.checks import check_count, check_flag, check_positive, check_rank, warn_ignored
from .._core.progress import progress_bar
from ..balls.line import BallsOnALine
from ..runs.devices import check_device
from ..runs.runner import Results, Runner
from ..sensors.ensembles import EnsembleLike, Gaussian
from ..sensors.quantisers import Quantiser
from ..sensors.quantisers.base import partition_of
from ..sets import Ball
from ..sets.union import AnyClass
from ..trials import observables
from ..trials.experiment import Experiment
from ..trials.families import Family
from ..trials.limits import MAX_ROWS, check_matrix, most_rows
from .geometry import Geometry, line_between

Value = TypeVar("Value")
# What the public functions take first: a class, or with no second one a list of all the classes.
ClassOrClasses: TypeAlias = AnyClass | Sequence[AnyClass]


class Sensor(TypedDict, total=False):
    """The keywords that the sizing functions and `failure_probability` share.

    Attributes:
        eclipse: count only a truly shared signature as a failure. By default τ <= δ counts, which
            asks more of a sensor, and holds for every dither. `bits`, another `quantiser` and
            `dither=False` imply it.
        ensemble: the law of Φ: a name, an ensemble, or a function of (key, m, n). It is Gaussian
            by default.
        bits: clip each code to this many bits.
        quantiser: in place of `bits`, any quantiser. The default is uniform and unbounded.
        dither: whether each row's cells are shifted at random, as they are by default.
        noise: the most by which each row of Φx may be off, for each point apart. Then τ must
            exceed δ + 2·noise.
        effort: scales the search for each true eclipse, from 1 by default.
        seed: of the draws, 0 by default.
        dtype: "float32", which is the default, or "float64".
        device: "auto", "cpu" or "gpu".
        progress: whether to show a progress bar, and notes about long work, as by default.
    """

    eclipse: bool
    ensemble: EnsembleLike
    bits: int | None
    quantiser: Quantiser | None
    dither: bool
    noise: float
    effort: float
    seed: int
    dtype: Any
    device: str
    progress: bool


def _required(name: str, value: Value | None) -> Value:
    """An argument that has a default only because it follows `b`, which a list of classes omits."""
    if value is None:
        raise ValueError(f"{name} is required; after a list of classes, give it as {name}=...")
    return value


def _listed(a: Any, b: Any) -> Sequence[Any]:
    is_list = type(a) in (list, tuple)  # a named tuple may be a user's set
    if not is_list and b is None:
        raise ValueError("give two classes a and b, or one list of classes")
    if is_list and b is not None:
        raise ValueError("after a list of classes, give the other arguments by keyword")
    if is_list and len(a) < 2:
        raise ValueError(f"a list of classes must hold two or more, got {len(a)}")
    return a if is_list else (a, b)


def _experiment_on_balls(balls: BallsOnALine, geometry: Geometry, settings: Any) -> Experiment:
    """In the unit of the geometry, and with the reduced sampler wherever it draws the same law."""
    # A radius of 1 already means an overlap, and a larger one could overflow float32.
    radii = np.minimum(np.divide(balls.radii, geometry.unit), 1)
    gap = max(*balls.sigma, 0)
    classes = BallsOnALine(balls.n, sigma=(gap / geometry.unit,), radii=radii)
    experiment = Experiment.of(classes, **settings)

    is_off_centre = experiment.location_matters and bool(np.any(balls.middle))
    if experiment.ensemble == Gaussian() and not is_off_centre:
        # A Gaussian Φ cannot tell one line through the origin from another.
        return replace(experiment, sampler="reduced")
    check_matrix(experiment, padded_rows(1))
    middle = balls.middle / geometry.unit if is_off_centre else 0.0
    return replace(experiment, classes=replace(classes, direction=balls.direction, middle=middle))


@dataclass(frozen=True)
class Simulator:
    """An experiment on classes that stay where they are, and where to run it.

    The experiment's noise, and every δ that it is given, are in the caller's unit. The experiment's
    classes, and the margins that come back, are in `geometry.unit`.
    """

    experiment: Experiment
    geometry: Geometry
    device: str
    progress: bool

    @classmethod
    def of_sets(cls, a: Any, b: Any, sensor: Sensor) -> "Simulator":
        """For a user's two classes, or for a list of classes in `a` alone."""
        for name in sensor.keys() - Sensor.__annotations__.keys():
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        classes = _listed(a, b)
        return cls.of(Family.of(lambda _: classes, [0], "float64"), sensor)

    @classmethod
    def of(cls, classes: BallsOnALine | Family, sensor: Sensor) -> "Simulator":
        """For classes with one σ."""
        settings: dict[str, Any] = dict(sensor)
        device = check_device(settings.pop("device", "auto"))
        progress = check_flag("progress", settings.pop("progress", True))
        if isinstance(classes, Family):
            if not classes.is_convex_pair or any(kind is not Ball for kind in classes.kinds):
                experiment = Experiment.of(classes, **settings)
                return cls(experiment, Geometry.of_family(classes), device, progress)
            classes = line_between(*jax.tree.map(lambda leaf: leaf[0], classes.sets))
        geometry = Geometry.of_balls(classes)
        return cls(_experiment_on_balls(classes, geometry, settings), geometry, device, progress)

    def changed(self, **settings: Any) -> "Simulator":
        """With other values for some of the experiment's fields."""
        return replace(self, experiment=replace(self.experiment, **settings))

    def for_resolution(self, delta: float) -> "Simulator":
        """At δ = 0 there is no quantiser, and the true eclipse is τ <= 2·noise, with no search."""
        return self if delta > 0 else self.changed(effort=None)

    # What the experiment allows.

    @property
    def asks_true_eclipse(self) -> bool:
        """If not, a trial fails when τ <= δ + 2·noise."""
        return self.experiment.effort is not None

    @property
    def has_papers_quantiser(self) -> bool:
        """Whether it is uniform and unbounded. Under no other does τ > δ separate the classes."""
        return partition_of(self.experiment.quantiser).margin_can_separate

    @property
    def balls(self) -> BallsOnALine:
        """The classes, for a caller who knows them to be balls. Their centres are 1 apart."""
        assert isinstance(self.experiment.classes, BallsOnALine)
        return self.experiment.classes

    @property
    def has_two_points(self) -> bool:
        return self.experiment.has_balls and not np.any(self.balls.radii)

    @property
    def draws_direction(self) -> bool:
        """Whether each trial draws the line between the centres, and that line matters."""
        is_drawn = self.experiment.has_balls and self.balls.has_random_direction
        return is_drawn and not self.experiment.ensemble.rotation_invariant

    @property
    def most_rows(self) -> int:
        return most_rows(self.experiment)

    def checked_max_m(self, max_m: int) -> int:
        """A user's limit on the rows, lowered to what fits in memory."""
        return min(check_count("max_m", max_m, most=MAX_ROWS), self.most_rows)

    def checked_m(self, m: int | None) -> int:
        m = check_count("m", _required("m", m), most=MAX_ROWS)
        check_matrix(self.experiment, padded_rows(m))
        return m

    def checked_delta(self, delta: float | None) -> float:
        """A user's δ. Zero means no quantiser, which is the limit of the paper's alone."""
        delta = _required("delta", delta)
        check_rank("delta", delta, 0)
        check_positive("delta", delta, or_zero=self.has_papers_quantiser)
        dtype = self.experiment.dtype
        is_rescaled = self.experiment.has_balls  # so that their margins stay moderate
        if not is_rescaled and self.failing_margin(float(delta)) > float(np.finfo(dtype).max):
            raise ValueError(
                f"delta + 2·noise is too large for {dtype}; scale the classes, delta and noise "
                "down together"
            )
        if delta == 0 and self.asks_true_eclipse:
            name = "eclipse" if self.experiment.dither else "dither"
            warn_ignored(name, "at delta = 0 there is no quantiser")
        return float(delta)

    def margin_separates(self, lower: np.ndarray, delta: Any) -> np.ndarray:
        """Whether a trial's lower bound on τ proves that the classes share no signature."""
        partition = partition_of(self.experiment.quantiser)
        in_callers_unit = lower.astype(float) * self.geometry.unit
        return partition.separates(in_callers_unit, delta, self.experiment.noise)

    def failing_margin(self, delta: float) -> float:
        """The greatest τ that does not separate, to rounding and in the caller's unit."""
        return delta + 2 * self.experiment.noise

    def separated_resolution(self, lower: float) -> float:
        """The greatest δ at which a τ strictly above `lower` separates. It may be negative."""
        return lower * self.geometry.unit - 2 * self.experiment.noise

    # The trials. `trials/observables.py` says what each kind of result holds.

    def one_grid_point_runner(self, m: int, delta: float, trials: int) -> Runner:
        """For about so many trials at a time, which the caller chooses and runs."""
        return self._runner(observables.one_grid_point, [m], delta, trials)

    def every_grid_point(
        self, m: Sequence[int], delta: Any, trials: range, smallest: int
    ) -> Iterator[Results]:
        """Chunks of results, for ascending m. Only the `smallest` margins are solved in full."""
        runner = self._runner(observables.every_grid_point, m, delta, len(trials), smallest)
        return self._chunks(runner, trials, m[-1])

    def first_rows(self, limit: int, delta: float, trials: range, enough: int) -> Iterator[Results]:
        """Chunks of each trial's first m that separates, sought from `enough` up to `limit`."""
        runner = self._runner(observables.first_rows, [limit], delta, len(trials))
        return self._chunks(runner.with_inputs(enough_rows=enough), trials, limit)

    def _runner(
        self,
        observable: observables.Observable,
        m: Sequence[int],
        delta: Any,
        trials: int,
        smallest: int | None = None,
    ) -> Runner:
        unit = self.geometry.unit
        experiment = replace(self.experiment, noise=self.experiment.noise / unit)
        experiment = experiment.on_grid(m, np.divide(delta, unit))
        return Runner.of(
            experiment,
            observable,
            trials=trials,
            device=self.device,
            smallest=smallest,
            spare_rows=True,  # so that the next m of a search compiles nothing
        )

    def _chunks(self, runner: Runner, trials: range, most_rows: int) -> Iterator[Results]:
        label = f"m up to {most_rows}"
        with (
            progress_bar(label, len(trials), self.progress, announce="solves") as bar,
            closing(runner.run([trials], lambda span, results: (span, results))) as chunks,
        ):
            for span, results in chunks:
                bar(len(span))
                yield results
