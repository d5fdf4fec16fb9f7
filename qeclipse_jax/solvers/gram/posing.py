"""Balls with one centre, under leading rows of one Φ, as problems for a `GramIteration`.

The arguments are in float64, so call these inside `wide`. The problems are rounded to the dtype of
the tolerance, in a unit near the length of the centre. Each function returns, for each problem,
multipliers w such that the solution lies from c towards c − Φᵀw, and the number of steps.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.arrays import binary_scale
from ..._jax.fusion import largest
from ..center import CenterImage, length
from ..limits import Limits
from . import schedule
from .iteration import GramIteration
from .problems import SOLVER_SHARE, GrowthProblem, Level, MarginProblem, SharedTerms
from .rows import Rows

_LEAST_SHARE = 2.0**-46  # of the centre's image: the least gap that float64 reliably reaches


def shared_terms(center_image: CenterImage, rows: Rows, unit: Array) -> SharedTerms:
    return SharedTerms(
        rows=rows,
        image=(center_image.image / unit).astype(rows.norms.dtype),
        inverse_diagonal=jnp.where(rows.norms > 0, 1 / rows.norms**2, 0),
    )


def _norm_at_center(center_image: CenterImage, m: Array) -> Array:
    return largest(jnp.where(center_image.used(m), jnp.abs(center_image.image), 0))


def _target(center_image: CenterImage, m: Array, tol: Array) -> Array:
    """The gap of a relative tolerance, unless the working precision cannot reach it."""
    reachable = jnp.maximum(tol, 2 * jnp.finfo(tol.dtype).eps)
    return reachable * center_image.scale(center_image.used(m))


def solve_margins(
    iteration: GramIteration,
    center_image: CenterImage,
    rows: Rows,
    m: Array,
    radii: Array,
    limits: Limits,
    width: int = 1,
    pooled: bool = False,
) -> tuple[Array, Array]:
    """Solve a list of margin problems.

    Args:
        iteration: the method.
        center_image: Φ at the balls' common centre.
        rows: the same Φ in the working precision.
        m: the number of rows of each problem.
        radii: the radius of each problem.
        limits: when to stop. What it wants has a first axis over the problems.
        width: the problems come in runs of so many with the same m.
        pooled: whether a `vmap` runs over trials, of which only the least margin is wanted.
    """
    unit = binary_scale(center_image.center)
    # Only what is wanted differs between problems.
    limits_axes = Limits._make([None, None, 0, None])
    pose = jax.vmap(partial(margin_problem, center_image, unit), (limits_axes, 0, 0))
    problems = pose(limits, m, center_image.capped(radii))
    shared = shared_terms(center_image, rows, unit)
    weights, steps = schedule.solve(iteration, shared, problems, width, pooled)
    return weights * unit, steps


def margin_problem(
    center_image: CenterImage, unit: Array, limits: Limits, m: Array, radius: Array
) -> MarginProblem:
    dtype = limits.tol.dtype

    def in_unit(size: Array) -> Array:
        return (size / unit).astype(dtype)

    # The ball's point nearest the origin is (1 − r/‖c‖)·c, or else the origin itself.
    share_left = jnp.maximum(1 - radius / length(center_image.center), 0)
    return MarginProblem(
        m=m,
        radius=in_unit(radius),
        limits=limits.mapped(lambda x: x.astype(dtype)),
        ceiling=in_unit(share_left * _norm_at_center(center_image, m)),
        target=in_unit(_target(center_image, m, SOLVER_SHARE * limits.tol)),
        scale=in_unit(center_image.scale(center_image.used(m))),
        unit=unit.astype(dtype),
    )


def run_each_function(iteration: GramIteration, phi: Array, limits: Limits) -> Any:
    """Call every function of the method in each of its ways, so that a trace shows all its code."""
    center_image = CenterImage.of(phi, phi[0])
    shared = shared_terms(center_image, Rows.of(phi.astype(limits.tol.dtype)), phi[0, 0])
    one = limits.tol
    problem = MarginProblem(
        m=limits.max_steps, radius=one, limits=limits, ceiling=one, target=one, scale=one, unit=one
    )
    cold = iteration.start(shared, problem, None, False)
    warm = iteration.start(shared, problem, cold, one > 0)
    state = iteration.step(shared, problem, warm)
    return iteration.open_gap(state), iteration.least_norm(state), iteration.answer(state)


def solve_growths(
    iteration: GramIteration,
    center_image: CenterImage,
    rows: Rows,
    m: Array,
    radius: Array,
    levels: Level,
    limits: Limits,
    width: int = 1,
) -> tuple[Array, Array]:
    """Solve a list of growth problems, of one ball. `m` and `levels` have an entry for each.

    The tolerance of `limits` is the share by which each run aims past its lower bound. The
    problems come in runs of `width` with the same m.
    """
    unit = binary_scale(center_image.center)
    problems = jax.vmap(partial(growth_problem, center_image, unit, limits, radius))(m, levels)
    weights, steps = schedule.solve(
        iteration, shared_terms(center_image, rows, unit), problems, width
    )
    return weights * unit, steps


def growth_problem(
    center_image: CenterImage, unit: Array, limits: Limits, radius: Array, m: Array, level: Level
) -> GrowthProblem:
    dtype = limits.tol.dtype

    def in_unit(size: Array) -> Array:
        return (size / unit).astype(dtype)

    # Scaling the radius and the rate together changes the answer, but not its multipliers.
    size = radius + level.rate
    # A level that rises is positive, and a point must come within it however small it is.
    floor_share = jnp.where(level.rate > 0, _LEAST_SHARE, limits.tol / 2048).astype(dtype)
    return GrowthProblem(
        m=m,
        radius=(radius / size).astype(dtype),
        limits=limits,
        level=Level(in_unit(level.fixed), (level.rate / size).astype(dtype)),
        center_length=in_unit(length(center_image.center)),
        norm_at_center=in_unit(_norm_at_center(center_image, m)),
        floor=in_unit(_target(center_image, m, floor_share)),
    )
