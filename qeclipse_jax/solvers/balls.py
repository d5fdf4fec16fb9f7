"""Balls with one centre, under leading rows of one Φ, as problems for a `BallIteration`.

The arguments are in float64, so call these inside `wide`. The problems are rounded to the dtype of
the tolerance, in a unit near the length of the centre.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import binary_scale
from .._jax.kernels import largest
from ..sets.base import Lift
from .center import CenterImage, length
from .limits import Limits
from .problem import Proposal
from .rows import Rows
from .schedule import BallIteration, BallProblem, SharedTerms

_SOLVER_SHARE = 0.6  # of the tolerance. The rest is kept for rounding, the solver's and the proof's


def _ball_problem(
    center_image: CenterImage, unit: Array, limits: Limits, m: Array, radius: Array
) -> BallProblem:
    dtype = limits.tol.dtype
    used = jnp.arange(len(center_image.image)) < m
    scale = center_image.scale(used)
    target = jnp.maximum(_SOLVER_SHARE * limits.tol, 2 * jnp.finfo(dtype).eps) * scale

    # The ball's point nearest the origin is (1 − r/‖c‖)·c, or else the origin itself.
    norm_at_center = largest(jnp.where(used, jnp.abs(center_image.image), 0))
    ceiling = jnp.maximum(1 - radius / length(center_image.center), 0) * norm_at_center

    def in_unit(size: Array) -> Array:
        return (size / unit).astype(dtype)

    return BallProblem(
        m=m,
        unit=unit.astype(dtype),
        limits=limits.mapped(lambda x: x.astype(dtype)),
        radius=in_unit(radius),
        ceiling=in_unit(ceiling),
        target=in_unit(target),
        scale=in_unit(scale),
    )


def multipliers(
    iteration: BallIteration,
    center_image: CenterImage,
    rows: Rows,
    m: Array,
    radii: Array,
    limits: Limits,
    pooled: bool = False,
) -> tuple[Array, Array]:
    """Solve a list of ball problems.

    Args:
        iteration: the method.
        center_image: Φ at the balls' common centre.
        rows: the same Φ in the working precision.
        m: the number of rows of each problem.
        radii: the radius of each problem.
        limits: when to stop. What it wants has a first axis over the problems.
        pooled: whether a `vmap` runs over trials, of which only the least margin is wanted.

    Returns:
        For each problem, multipliers w such that the solution lies from c towards c − Φᵀw, and the
        number of steps.
    """
    unit = binary_scale(center_image.center)
    shared = SharedTerms(
        rows=rows,
        inverse_diagonal=jnp.where(rows.norms > 0, 1 / rows.norms**2, 0),
        image=(center_image.image / unit).astype(limits.tol.dtype),
    )
    limits_axes = Limits._make([None, None, 0])  # only what is wanted differs between problems
    pose_all = jax.vmap(partial(_ball_problem, center_image, unit), (limits_axes, 0, 0))
    problems = pose_all(limits, m, center_image.capped(radii))
    weights, steps = iteration.solve(shared, problems, pooled)
    return weights * unit, steps


def propose(
    iteration: BallIteration, center_image: CenterImage, lifts: Sequence[Lift], limits: Limits
) -> Proposal:
    """Solve for one ball under all the rows."""
    (ball,) = lifts
    m = jnp.full(1, len(center_image.image), jnp.int32)
    rows = Rows.of(center_image.phi.astype(limits.tol.dtype))
    radii = ball.axes[:1]  # every axis of a ball is its radius
    limits = limits.mapped(lambda x: x[None])
    weights, steps = multipliers(iteration, center_image, rows, m, radii, limits)
    return Proposal(dual=weights[0], points=None, steps=steps[0])
