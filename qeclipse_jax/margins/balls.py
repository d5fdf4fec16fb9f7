"""Margins of concentric balls under leading rows of one Φ: the kernel of `margin` and of sweeps."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import binary_scale, dot, norm, shorten
from .._core.wide import normalised, shifted
from ..geometry.sets import Ball
from .certify import Proof, View, ball_evidence, ball_shrink, certify, length
from .result import Limits, Margin, voided
from .rows import Rows
from .solvers import dual, subgradient
from .solvers.lanes import Lane, Shared

_SOLVER_SHARE = 0.6  # of the tolerance. The rest is kept for rounding, the solver's and the proof's


def _lane(view: View, limits: Limits, unit: Array, count: Array, radius: Array) -> Lane:
    """The solver's problem: in the working precision, and in a `unit` that suits it."""
    dtype, used = limits.tol.dtype, jnp.arange(len(view.image)) < count
    scale, top = view.scale(used), jnp.max(jnp.where(used, jnp.abs(view.image), 0))
    target = jnp.maximum(_SOLVER_SHARE * limits.tol, 2 * jnp.finfo(dtype).eps) * scale
    below, above = jnp.array(-jnp.inf), jnp.array(jnp.inf)
    if limits.threshold is not None:
        below, above = limits.threshold - limits.tol * scale, limits.threshold + limits.tol * scale
    sizes = radius, ball_shrink(view.center, radius, dtype) * top, target, below, above
    radius, ceiling, target, below, above = ((x / unit).astype(dtype) for x in sizes)
    return Lane(count, radius, ceiling, target, below, above, limits.max_steps.astype(dtype))


def _descend(shared: Shared, center: Array, lane: Lane) -> tuple[Array, Array, Array]:
    used = lane.used(len(shared.image))
    phi, image = jnp.where(used[:, None], shared.rows.phi, 0), jnp.where(used, shared.image, 0)
    return subgradient.descend(
        phi,
        image,
        -shorten(center, lane.radius),
        project=lambda move: shorten(move, lane.radius),
        dual_value=lambda w: dot(w, image) - lane.radius * norm(dot(w, phi)),
        reach=lane.radius,
        target=lane.target,
        max_steps=lane.max_steps.astype(jnp.int32),
    )


def concentric_margins(
    view: View, rows: Rows, counts: Array, radii: Array, limits: Limits, method: str
) -> tuple[Proof, Array]:
    """The proof and the steps for each count of rows with its radius. Call it inside `wide`."""
    dtype, unit = limits.tol.dtype, binary_scale(view.center)
    radii = jnp.minimum(radii, 2 * length(view.center))  # every ball that holds the origin gives 0
    lanes = jax.vmap(partial(_lane, view, limits, unit))(counts, radii)
    inverse = jnp.where(rows.norms > 0, 1 / rows.norms**2, 0)
    shared = Shared(rows, (view.image / unit).astype(dtype), inverse)
    moves = None
    if method == "subgradient":
        center = (view.center / unit).astype(dtype)
        weights, moves, steps = jax.vmap(partial(_descend, shared, center))(lanes)
    else:
        weights, steps = dual.propose(shared, lanes)

    def prove(count: Array, radius: Array, weights: Array, move: Array | None) -> Proof:
        used = jnp.arange(len(weights)) < count
        evidence = ball_evidence(view, radius, jnp.where(used, weights, 0) * unit, dtype)
        if move is not None:
            move = move * unit * jnp.minimum(radius / length(move * unit), 1)
            reach = length(move) * view.norms
            evidence = evidence._replace(
                move=move, moved=dot(view.phi.astype(float), move), moved_extent=reach
            )
        return certify(view, used, evidence, dtype)

    return jax.vmap(prove)(counts, radii, weights, moves), steps


def ball_margin(phi: Array, a: Ball, b: Ball | None, limits: Limits, method: str) -> Margin:
    """The margin of two balls, for input of any scale. Call it inside `wide`."""
    matrix, sets = normalised(phi), normalised([a] if b is None else [a, b])
    first, *others = sets.value
    center = first.center - sum(other.center for other in others)
    radii = jnp.stack([one.radius for one in sets.value])
    valid = matrix.finite & sets.finite & (radii >= 0).all()
    exponent = matrix.exponent + sets.exponent
    if limits.threshold is not None:
        limits = limits._replace(threshold=shifted(limits.threshold.astype(float), -exponent))
    limits = limits._replace(max_steps=jnp.where(valid, limits.max_steps, 0))

    view = View.of(matrix.value, center, matrix.faint | sets.faint)
    rows, count = Rows.of(matrix.value.astype(limits.tol.dtype)), jnp.int32(len(view.image))
    found = concentric_margins(view, rows, count[None], radii.sum()[None], limits, method)
    proof, steps = jax.tree.map(lambda x: x[0], found)
    return voided(proof.margin(steps, limits.tol, matrix.exponent, sets.exponent), valid)
