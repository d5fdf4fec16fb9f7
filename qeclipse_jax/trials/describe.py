"""From the keywords of `sweep` or `transition` to an `Experiment`. The defaults are the paper's."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.arrays import Numbers
from .._core.checks import check_count, check_positive, check_radii
from ..balls.line import BallsOnALine, checked_direction
from . import limits
from .experiment import Experiment, checked_dtype
from .families import MAX_CLASSES, Family, MovingSets, SetsFunction, takes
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
    m: Numbers | None = None,
    ratio: Sequence[float] | None = None,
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
    given_rows = _given_rows(m, ratio)
    sigmas = sorted_axis("sigma", sigma)
    deltas = sorted_axis("delta", delta)
    limits.check_lengths("sigma", sigmas)
    limits.check_lengths("delta", deltas)
    limits.check_grid_points(len(ratio or given_rows) * len(sigmas) * len(deltas))

    placed: BallsOnALine | Family
    if sets is None:
        placed = _balls(n, sigmas, radii, direction)
        if classes is not None:
            placed = on_simplex(placed, classes)
    else:
        placed = Family.of(sets, sigmas, checked_dtype(dtype), _checked_n(n))
        _check_own_places(placed, n, radii, direction, "sigma and n")
        if classes is not None:
            raise ValueError("sets gives the classes itself, so it cannot go with classes")

    rows = given_rows or _rows_at(ratio, placed.n)
    experiment = _on_grid(Experiment.of(placed, dtype=dtype, **shared), rows, deltas)
    return experiment if measure is None else with_measure(experiment, measure)


def describe_transition(
    *,
    n: int | None = None,
    m: Numbers | None = None,
    ratio: Sequence[float] | None = None,
    radii: Numbers | None = None,
    direction: str | Numbers = "random",
    sets: MovingSets | None = None,
    delta: Numbers = 1.0,
    tol: float | None = None,
    dtype: Any = "float32",
    **shared: Any,
) -> Experiment:
    """The same for a transition, whose classes have no σ."""
    given_rows = _given_rows(m, ratio)
    deltas = sorted_axis("delta", delta, or_zero=True)
    if tol is None:
        tol = _GAP_TOL[checked_dtype(dtype)]

    placed: BallsOnALine | Family
    if sets is None:
        placed = _balls(n, (), radii, direction)
    else:
        if n is None and takes(1, sets):
            n = REFERENCE_N
        placed = Family.to_move(sets, _checked_n(n), checked_dtype(dtype))
        _check_own_places(placed, n, radii, direction, "n")
        _check_centers_differ(placed)
    experiment = Experiment.of(placed, tol=tol, dtype=dtype, **shared)
    if deltas[0] == 0 and experiment.noise == 0:
        raise ValueError(
            "a transition needs delta + 2·noise > 0; with no quantiser and no noise, Gaussian rows "
            "have an exact law, which qe.theory.linear_probability gives"
        )
    if any(deltas):
        limits.check_lengths("delta", [value for value in deltas if value > 0])
    if sets is None and not experiment.solver.shares_gram:
        raise ValueError(
            f"method {experiment.solver.name!r} cannot find a critical gap; use 'auto', or a "
            "solver whose solve is a GramIteration"
        )
    rows = given_rows or _rows_at(ratio, placed.n)
    return _on_grid(replace(experiment, kind="transition"), rows, deltas)


def _check_own_places(
    family: Family, n: int | None, radii: Any, direction: Any, arguments: str
) -> None:
    """Refuse the keywords that describe balls. A function of these `arguments` would suit any n."""
    if radii is not None:
        raise ValueError("sets has its own radii; leave them out")
    if n not in (None, family.n):
        raise ValueError(
            f"sets has its own n = {family.n}, and not {n}; give that n, or a function of "
            f"{arguments} whose classes have n dimensions"
        )
    if not isinstance(direction, str) or direction != "random":
        raise ValueError("sets places the classes itself, so it cannot go with direction")


def _check_centers_differ(family: Family) -> None:
    shortest, longest = family.distance_bounds
    if shortest <= 0:
        raise ValueError(
            "two of the classes have the same centre, so there is no line to move them apart on"
        )
    limits.check_lengths("the distance between the centres", [shortest, longest])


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


def _given_rows(m: Numbers | None, ratio: Sequence[float] | None) -> list[int]:
    """The m, ascending. There are none if they must wait for n."""
    if ratio is None:
        return _rows(REFERENCE_M if m is None else m)
    if m is not None:
        raise ValueError("ratio is m/n, and stands in place of m; give only one of the two")
    return []


def _rows(m: Any) -> list[int]:
    return [check_count("m", value, most=limits.MAX_ROWS) for value in sorted_axis("m", m)]


def rows_of_ratio(ratio: float, n: int) -> int:
    """The whole number that is nearest to ratio·n. A half is rounded up."""
    rows = math.floor(min(ratio * n, sys.maxsize) + 0.5)
    if rows == 0:
        raise ValueError(
            f"ratio = {ratio:g} rounds to no rows at n = {n:,}; it must be at least 1/{2 * n}"
        )
    return rows


def _rows_at(ratios: Sequence[float] | None, n: int) -> list[int]:
    """Ascending, and each once, though two ratios may round to it."""
    return _rows([rows_of_ratio(ratio, n) for ratio in ratios or ()])


def _checked_n(n: int | None) -> int | None:
    return None if n is None else check_count("n", n, most=limits.MAX_REDUCED_N)


def sorted_axis(name: str, values: Any, or_zero: bool = False) -> tuple[float, ...]:
    """The sorted, distinct values of one axis of the grid."""
    check_positive(name, values, or_zero=or_zero)
    axis = np.unique(np.asarray(values, dtype=float))
    if axis.size == 0:
        raise ValueError(f"{name} needs at least one value")
    return tuple(axis.tolist())


def _balls(n: int | None, sigmas: tuple[float, ...], radii: Any, direction: Any) -> BallsOnALine:
    n = _checked_n(n) or REFERENCE_N
    if radii is None:
        radii = REFERENCE_RADII
    check_radii(radii)
    radii = tuple(map(float, radii))
    limits.check_lengths("radii", radii, least=0)
    return BallsOnALine(n, sigmas, radii, checked_direction("direction", direction, n))
