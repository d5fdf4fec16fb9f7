"""Concentric balls under leading rows of one Φ, put to the dual method. Call it inside `wide`."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import binary_scale
from .._jax.kernels import largest
from ..sets.base import Lift
from .center import CenterImage, length
from .lanes import BallIteration, Lane, Shared
from .limits import Limits
from .problem import Proposal
from .rows import Rows

_SOLVER_SHARE = 0.6  # of the tolerance. The rest is kept for rounding, the solver's and the proof's


def _lane(view: CenterImage, unit: Array, limits: Limits, m: Array, radius: Array) -> Lane:
    """The solver's problem: in the working precision, and in a `unit` that suits it."""
    dtype = limits.tol.dtype
    used = jnp.arange(len(view.image)) < m
    scale = view.scale(used)
    target = jnp.maximum(_SOLVER_SHARE * limits.tol, 2 * jnp.finfo(dtype).eps) * scale
    top = largest(jnp.where(used, jnp.abs(view.image), 0))
    ceiling = jnp.maximum(1 - radius / length(view.center), 0) * top
    lengths = {"radius": radius, "ceiling": ceiling, "target": target, "scale": scale}
    return Lane(
        m=m,
        unit=unit.astype(dtype),
        limits=limits.mapped(lambda x: x.astype(dtype)),
        **{name: (x / unit).astype(dtype) for name, x in lengths.items()},
    )


def multipliers(
    iteration: BallIteration,
    view: CenterImage,
    rows: Rows,
    m: Array,
    radii: Array,
    limits: Limits,
    pooled: bool = False,
) -> tuple[Array, Array]:
    """The w of a `Normal` and the steps, for each number of rows with its radius.

    What `limits` wants has a first axis of that length too.
    """
    unit = binary_scale(view.center)
    inverse = jnp.where(rows.norms > 0, 1 / rows.norms**2, 0)
    shared = Shared(rows, (view.image / unit).astype(limits.tol.dtype), inverse)
    each = Limits._make([None, None, 0])
    lanes = jax.vmap(partial(_lane, view, unit), (each, 0, 0))(limits, m, view.capped(radii))
    weights, steps = iteration.solve(shared, lanes, pooled)
    return weights * unit, steps


def propose(
    iteration: BallIteration, view: CenterImage, lifts: Sequence[Lift], limits: Limits
) -> Proposal:
    (ball,) = lifts
    m = jnp.full(1, len(view.image), jnp.int32)
    rows = Rows.of(view.phi.astype(limits.tol.dtype))
    weights, steps = multipliers(
        iteration, view, rows, m, ball.axes[:1], limits.mapped(lambda x: x[None])
    )
    return Proposal(weights[0], None, steps[0])
