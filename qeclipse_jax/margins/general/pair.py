"""The margin of any two sets, with its derivative."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import dot
from ...geometry.sets.base import ConvexSet, Lift, LiftedSet
from ...geometry.sets.custom import is_valid, lift_of
from ..result import Limits, Margin, voided, with_derivative
from .bracket import lifted_margin


def _lifts(a: ConvexSet, b: ConvexSet | None, phi: Array) -> list[Lift]:
    """Sets whose sum is a − b."""
    if b is None:
        return [lift_of(a, phi.dtype)]
    if isinstance(a, LiftedSet) and isinstance(b, LiftedSet):
        # A computed centre is rounded in proportion to its distance from the origin.
        origin = lax.stop_gradient(b.center)
        a, b = (one.moved(lambda x: x - jnp.broadcast_to(origin, x.shape)) for one in (a, b))
    first, second = lift_of(a, phi.dtype), lift_of(b, phi.dtype)
    return [first, second._replace(center=-second.center, gain=-1.0)]


def pair_margin(
    phi: Array, a: ConvexSet, b: ConvexSet | None, limits: Limits, method: str
) -> tuple[Margin, list[Array]]:
    """Also returns the u of each set at which the upper bound is attained."""
    valid = jnp.isfinite(phi).all() & is_valid(a) & (b is None or is_valid(b))
    lifts = _lifts(a, b, phi)
    fixed, parts, limits = lax.stop_gradient((phi, lifts, limits))
    limits = limits._replace(max_steps=jnp.where(valid, limits.max_steps, 0))
    result, points = lifted_margin(fixed, parts, limits, method)
    result = voided(result, valid)
    # Danskin's theorem, with the saddle point held fixed.
    normal = dot(result.dual, phi)
    surrogate = sum(
        dot(normal, lift.center) - lift.domain.value_at(u, lift.pull(-normal))
        for lift, u in zip(lifts, points, strict=True)
    )
    return replace(result, tau=with_derivative(result.tau, surrogate)), points
