"""From the keywords of `sweep` to an `Experiment`. Their defaults are the paper's experiment."""

from typing import Any

import numpy as np

from .._core.arrays import Numbers
from .._core.checks import check_count, check_positive, check_radii
from . import limits
from .experiment import Experiment, checked_dtype
from .measure import MeasureFunction, with_measure
from .trials.balls import Balls, checked_direction
from .trials.families import MAX_CLASSES, Family, SetsFunction
from .trials.simplex import BallsOnSimplex

REFERENCE_N = 256
REFERENCE_M = tuple(2**k for k in range(1, 9))
REFERENCE_SIGMA = tuple(2.0**k for k in range(10))
REFERENCE_RADII = (1.0, 1.0)


def describe_sweep(
    *,
    n: int | None = None,
    m: Numbers = REFERENCE_M,
    sigma: Numbers = REFERENCE_SIGMA,
    radii: Numbers | None = None,
    direction: str | Numbers = "random",
    sets: SetsFunction | None = None,
    classes: int | None = None,
    delta: Numbers = 1.0,
    dtype: Any = "float32",
    measure: MeasureFunction | None = None,
    **shared: Any,
) -> Experiment:
    """Check the grid and the classes of a sweep. The `shared` keywords go to `Experiment.of`."""
    rows = [check_count("m", value, most=limits.MAX_ROWS) for value in _axis("m", m)]
    sigmas = _axis("sigma", sigma)
    deltas = _axis("delta", delta)
    limits.check_lengths("sigma", sigmas)
    limits.check_lengths("delta", deltas)
    limits.check_grid_points(len(rows) * len(sigmas) * len(deltas))

    direction = checked_direction("direction", direction)
    placed: Balls | Family
    if sets is None:
        placed = _balls(n, sigmas, radii, direction)
        if classes is not None:
            placed = on_simplex(placed, classes)
    else:
        placed = Family.of(sets, sigmas, checked_dtype(dtype))
        if radii is not None or n not in (None, placed.n):
            raise ValueError(f"sets has its own radii and its own n = {placed.n}; leave them out")
        if direction != "random":
            raise ValueError("sets places the classes itself, so it cannot go with direction")
        if classes is not None:
            raise ValueError("sets gives the classes itself, so it cannot go with classes")

    experiment = Experiment.of(placed, dtype=dtype, **shared)
    if experiment.noise > 0:
        limits.check_lengths("noise", [experiment.noise])
    limits.check_matrix(experiment, rows[-1])  # before `on_grid`, which may draw one
    experiment = experiment.on_grid(rows, deltas)
    return experiment if measure is None else with_measure(experiment, measure)


def on_simplex(balls: Balls, classes: int) -> Balls | BallsOnSimplex:
    """So many balls like these two, with the same gaps between any two of them."""
    count = check_count("classes", classes, least=2, most=MAX_CLASSES)
    if count == 2:
        return balls
    if not balls.has_random_direction:
        raise ValueError("direction is the line between two balls, so it cannot go with more")
    return BallsOnSimplex.of_balls(count, balls.n, balls.sigma, balls.radii)


def _axis(name: str, values: Any) -> tuple[float, ...]:
    """The sorted, distinct values of one axis of the grid."""
    check_positive(name, values)
    axis = np.unique(np.asarray(values, dtype=float))
    if axis.size == 0:
        raise ValueError(f"{name} needs at least one value")
    return tuple(axis.tolist())


def _balls(n: int | None, sigmas: tuple[float, ...], radii: Any, direction: Any) -> Balls:
    n = check_count("n", REFERENCE_N if n is None else n, most=limits.MAX_REDUCED_N)
    if radii is None:
        radii = REFERENCE_RADII
    check_radii(radii)
    radii = tuple(map(float, radii))
    limits.check_lengths("radii", radii, least=0)
    return Balls(n, sigmas, radii, direction)
