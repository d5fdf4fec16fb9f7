"""From the keywords of `sweep` or `transition` to an `Experiment`. The defaults are the paper's."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.arrays import Numbers
from .._core.checks import check_count, check_positive, check_radii
from ..balls.line import BallsOnALine, checked_direction
from . import limits
from .experiment import Experiment, checked_dtype
from .families import MAX_CLASSES, Family, SetsFunction
from .measure import MeasureFunction, with_measure
from .simplex import BallsOnSimplex

REFERENCE_N = 256
REFERENCE_M = tuple(2**k for k in range(1, 9))
REFERENCE_SIGMA = tuple(2.0**k for k in range(10))
REFERENCE_RADII = (1.0, 1.0)
# Ten times a margin's, since σ* magnifies the rounding of a margin.
_GAP_TOL = {"float32": 1e-4, "float64": 1e-8}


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
    rows = _rows(m)
    sigmas = _axis("sigma", sigma)
    deltas = _axis("delta", delta)
    limits.check_lengths("sigma", sigmas)
    limits.check_lengths("delta", deltas)
    limits.check_grid_points(len(rows) * len(sigmas) * len(deltas))

    placed: BallsOnALine | Family
    if sets is None:
        placed = _balls(n, sigmas, radii, direction)
        if classes is not None:
            placed = on_simplex(placed, classes)
    else:
        placed = Family.of(sets, sigmas, checked_dtype(dtype))
        if radii is not None or n not in (None, placed.n):
            raise ValueError(f"sets has its own radii and its own n = {placed.n}; leave them out")
        if not isinstance(direction, str) or direction != "random":
            raise ValueError("sets places the classes itself, so it cannot go with direction")
        if classes is not None:
            raise ValueError("sets gives the classes itself, so it cannot go with classes")

    experiment = _on_grid(Experiment.of(placed, dtype=dtype, **shared), rows, deltas)
    return experiment if measure is None else with_measure(experiment, measure)


def describe_transition(
    *,
    n: int | None = None,
    m: Numbers = REFERENCE_M,
    radii: Numbers | None = None,
    direction: str | Numbers = "random",
    delta: Numbers = 1.0,
    tol: float | None = None,
    dtype: Any = "float32",
    **shared: Any,
) -> Experiment:
    """The same for a transition, whose balls have no σ."""
    rows = _rows(m)
    deltas = _axis("delta", delta, or_zero=True)
    if tol is None:
        tol = _GAP_TOL[checked_dtype(dtype)]
    experiment = Experiment.of(_balls(n, (), radii, direction), tol=tol, dtype=dtype, **shared)
    if deltas[0] == 0 and experiment.noise == 0:
        raise ValueError(
            "a transition needs delta + 2·noise > 0; with no quantiser and no noise, Gaussian rows "
            "have an exact law, which qe.theory.linear_probability gives"
        )
    if any(deltas):
        limits.check_lengths("delta", [value for value in deltas if value > 0])
    if not experiment.solver.shares_gram:
        raise ValueError(
            f"method {experiment.solver.name!r} cannot find a critical gap; use 'auto', or a "
            "solver whose solve is a GramIteration"
        )
    return replace(_on_grid(experiment, rows, deltas), kind="transition")


def _on_grid(experiment: Experiment, rows: list[int], deltas: tuple[float, ...]) -> Experiment:
    if experiment.noise > 0:
        limits.check_lengths("noise", [experiment.noise])
    limits.check_matrix(experiment, rows[-1])  # before `on_grid`, which may draw one
    return experiment.on_grid(rows, deltas)


def on_simplex(balls: BallsOnALine, classes: int) -> BallsOnALine | BallsOnSimplex:
    """So many balls like these two, with the same gaps between any two of them."""
    count = check_count("classes", classes, least=2, most=MAX_CLASSES)
    if count == 2:
        return balls
    if not balls.has_random_direction:
        raise ValueError("direction is the line between two balls, so it cannot go with more")
    return BallsOnSimplex.of_balls(count, balls.n, balls.sigma, balls.radii)


def _rows(m: Numbers) -> list[int]:
    return [check_count("m", value, most=limits.MAX_ROWS) for value in _axis("m", m)]


def _axis(name: str, values: Any, or_zero: bool = False) -> tuple[float, ...]:
    """The sorted, distinct values of one axis of the grid."""
    check_positive(name, values, or_zero=or_zero)
    axis = np.unique(np.asarray(values, dtype=float))
    if axis.size == 0:
        raise ValueError(f"{name} needs at least one value")
    return tuple(axis.tolist())


def _balls(n: int | None, sigmas: tuple[float, ...], radii: Any, direction: Any) -> BallsOnALine:
    n = check_count("n", REFERENCE_N if n is None else n, most=limits.MAX_REDUCED_N)
    if radii is None:
        radii = REFERENCE_RADII
    check_radii(radii)
    radii = tuple(map(float, radii))
    limits.check_lengths("radii", radii, least=0)
    return BallsOnALine(n, sigmas, radii, checked_direction("direction", direction, n))
