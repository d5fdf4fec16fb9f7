"""Normalise, run the method that suits the sets, and recompute both bounds from Φ and the sets."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import binary_scale, dot, peak
from ...geometry.sets.base import Lift
from ...geometry.sets.box import Cube
from ...geometry.sets.custom import Projected
from ..result import Limits, Margin, rescaled
from ..solvers import subgradient
from . import interior, splitting
from .problem import Best, Problem


def _descend(problem: Problem) -> Best:
    starts = problem.starts()
    cuts = np.cumsum([u.size for u in starts])[:-1]

    def project(u: Array) -> Array:
        parts = zip(problem.domains, jnp.split(u, cuts), strict=True)
        return jnp.concatenate([domain.project(part) for domain, part in parts])

    ones = [jnp.ones_like(u) / u.size**0.5 for u in starts]
    dual, u, steps = subgradient.descend(
        jnp.concatenate(problem.matrices(), axis=1),
        problem.offset,
        jnp.concatenate(starts),
        project=project,
        dual_value=problem.dual_value,
        reach=jnp.stack([d.support(v) for d, v in zip(problem.domains, ones, strict=True)]).max(),
        target=problem.target,
        max_steps=problem.limits.max_steps,
    )
    return Best.at_centers(problem)._replace(dual=dual, points=jnp.split(u, cuts), steps=steps)


def _as_one_box(solve: Callable[[Problem], Best], problem: Problem) -> Best:
    """A sum of boxes is a box, with half the variables."""
    lifts = problem.lifts
    axes = jnp.stack([jnp.abs(lift.gain) * lift.axes for lift in lifts]).sum(axis=0)
    whole = lifts[0]._replace(axes=axes, gain=1.0)
    best = solve(problem._replace(lifts=[whole], images=[None]))
    return best._replace(points=[jnp.sign(lift.gain) * best.points[0] for lift in lifts])


def _certify(problem: Problem, center: Array, spread: Array, best: Best) -> tuple[Margin, list]:
    phi, b, lifts = problem.phi, problem.offset, problem.lifts
    eps, size = jnp.finfo(b.dtype).eps, jnp.abs(phi)
    rounding = 8 * peak(b) + jnp.max(spread)

    weight = jnp.sum(jnp.abs(best.dual))
    dual = best.dual / jnp.where(weight > 0, weight, 1)
    normal, sizes = dot(dual, phi), dot(jnp.abs(dual), size)
    lower = dot(dual, b) - sum(lift.reach(-normal) for lift in lifts)
    lower -= eps * (rounding + sum(lift.reach_noise(sizes) for lift in lifts) / 2)
    shown = lower > 0
    lower = jnp.where(shown, lower, 0)

    points = [lift.domain.repair(u) for lift, u in zip(lifts, best.points, strict=True)]
    moves = jnp.stack([lift.move(u) for lift, u in zip(lifts, points, strict=True)])
    noise = jnp.square(jnp.stack(list(map(Lift.move_noise, lifts, points)))).sum(axis=0)
    images = dot(moves, phi.T)
    blur = 2 * jnp.abs(images).sum(axis=0) + 4 * jnp.sqrt(dot(phi * phi, noise))
    upper = peak(b + images.sum(axis=0)) + eps * (rounding + jnp.max(blur))

    converged = upper - lower <= problem.limits.tol * problem.scale
    z, dual = center + moves.sum(axis=0), jnp.where(shown, dual, 0)
    return Margin(lower, lower, upper, best.steps, converged, z, dual), points


def lifted_margin(
    phi: Array, lifts: list[Lift], limits: Limits, method: str, aim: Array | None = None
) -> tuple[Margin, list[Array]]:
    """Bracket min |Φ(Σ xᵢ) − aim|∞ over one point of each set, and return the best u of each."""
    center = sum((lift.center for lift in lifts[1:]), lifts[0].center)
    matrix_scale = binary_scale(phi)
    set_scale = binary_scale(jnp.stack([peak(center), *(peak(lift.axes) for lift in lifts)]))
    phi, center, unit = phi / matrix_scale, center / set_scale, matrix_scale * set_scale
    offset, spread = dot(phi, center), dot(jnp.abs(phi), jnp.abs(center))
    if aim is not None:
        offset, spread = offset - aim / unit, spread + jnp.abs(aim) / unit
    scale = jnp.maximum(peak(offset), jnp.max(spread) / 8)
    if limits.threshold is not None:
        limits = limits._replace(threshold=limits.threshold / unit)
    # A user's set is evaluated where it stands, so its distance from the origin adds to the error.
    custom = [lift for lift in lifts if isinstance(lift.domain, Projected)]
    spread += sum(2 * dot(jnp.abs(phi), jnp.abs(lift.center) / set_scale) for lift in custom)

    scaled = [lift._replace(gain=lift.gain / set_scale) for lift in lifts]
    problem = Problem.of(phi, offset, scaled, limits, scale)
    solve = _descend if method == "subgradient" else (splitting if custom else interior).solve
    boxes = all(isinstance(domain, Cube) for domain in problem.domains)
    best = _as_one_box(solve, problem) if boxes else solve(problem)
    result, points = _certify(problem, center, spread, best)
    return rescaled(result, matrix_scale, set_scale), points
