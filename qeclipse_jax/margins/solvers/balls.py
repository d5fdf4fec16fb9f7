"""Concentric balls under leading rows of one Φ, put to the dual method. Call it inside `wide`."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.arrays import binary_scale
from ...sets.base import Lift
from ..certify import Evidence, View, ball_evidence, length
from ..result import Limits, Proposal
from . import dual
from .lanes import Lane, Shared
from .rows import Rows

_SOLVER_SHARE = 0.6  # of the tolerance. The rest is kept for rounding, the solver's and the proof's


def _lane(view: View, unit: Array, limits: Limits, m: Array, radius: Array) -> Lane:
    """The solver's problem: in the working precision, and in a `unit` that suits it."""
    dtype, used = limits.tol.dtype, jnp.arange(len(view.image)) < m
    scale, top = view.scale(used), jnp.max(jnp.where(used, jnp.abs(view.image), 0))
    target = jnp.maximum(_SOLVER_SHARE * limits.tol, 2 * jnp.finfo(dtype).eps) * scale
    ceiling = jnp.maximum(1 - radius / length(view.center), 0) * top
    sizes = radius, ceiling, target, *limits.window(scale)
    radius, ceiling, target, below, above = ((x / unit).astype(dtype) for x in sizes)
    return Lane(m, radius, ceiling, target, below, above, limits.max_steps.astype(dtype))


def concentric(
    view: View, rows: Rows, m: Array, radii: Array, limits: Limits
) -> tuple[Evidence, Array]:
    """The evidence and the steps, for each number of rows with its radius and its threshold."""
    unit = binary_scale(view.center)
    radii = jnp.minimum(radii, 2 * length(view.center))  # every ball that holds the origin gives 0
    inverse = jnp.where(rows.norms > 0, 1 / rows.norms**2, 0)
    shared = Shared(rows, (view.image / unit).astype(limits.tol.dtype), inverse)
    lanes = jax.vmap(partial(_lane, view, unit), (Limits._make([None, None, 0]), 0, 0))
    limits = limits._replace(threshold=jax.tree.map(jnp.ravel, limits.threshold))
    weights, steps = dual.propose(shared, lanes(limits, m, radii))
    used = jnp.arange(len(inverse))[None] < m[:, None]
    return jax.vmap(partial(ball_evidence, view))(used, radii, weights * unit), steps


def propose(view: View, lifts: Sequence[Lift], limits: Limits) -> Proposal:
    (ball,) = lifts
    radius, m = jnp.abs(ball.gain * ball.axes[:1]), jnp.full(1, len(view.image), jnp.int32)
    found, steps = concentric(view, Rows.of(view.phi.astype(limits.tol.dtype)), m, radius, limits)
    return Proposal(found.dual[0], [found.move[0] / (ball.gain * ball.axes)], steps[0])
