"""The bracket that an answer from outside the package proves. Call this inside `wide`.

Such an answer gives points, where the proof takes a u of each set's domain. So each point is first
located in its set. That only proposes too: whatever u it finds is moved into the domain and
checked.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from .._core.arrays import norm
from .._core.exact import shifted, widened
from ..sets.base import Lift, LiftedSet
from ..sets.domain import Contact
from ..sets.within import Within
from ..solvers.builtin import INTERIOR
from ..solvers.center import CenterImage
from ..solvers.limits import Limits
from ..solvers.problem import brought_near
from .pair import Solved, as_result, contacts_of
from .proof import prove_bounds, set_evidence
from .result import Margin
from .scaling import ScaledInputs


def _located(lift: Lift, point: Array) -> Array:
    """A u for the point, or for a point of the set that is near it."""
    offset = jnp.nan_to_num(point - lift.center, posinf=0, neginf=0)
    if isinstance(lift.domain, Within):
        origin = lift.domain.origin
        uncut = lift._replace(center=lift.center - lift.move(origin), domain=lift.domain.base)
        u = _located(uncut, point) - origin
        # The proof would move a point that is just outside towards the anchor, which can cost ten
        # times what the nearest point does. The search for that may fall short, so both are tried.
        projected = lift.domain.project(u)
        return jnp.where(norm(projected - u) < norm(lift.domain.repair(u) - u), projected, u)
    if lift.axes.ndim == 1:
        return brought_near(lift.domain, jnp.where(lift.axes != 0, offset / lift.axes, 0))
    # The nearest point of a hull or an ellipsoid is where their margin under Φ = I is attained.
    to_center = CenterImage.of(jnp.eye(len(offset)), -offset)
    proposal = INTERIOR.propose(to_center, [lift], Limits(jnp.array(1e-11), jnp.int32(1000)))
    assert proposal.points is not None
    return proposal.points[0]


def outside_margin(
    phi: Any, sets: list[LiftedSet], dual: Any, points: Any, limits: Limits
) -> tuple[Margin, list[Contact]]:
    """For arguments that `as_given` has returned. With no `points`, the sets' centres serve."""
    tol = limits.tol
    scaled = ScaledInputs.of(phi, sets)
    center_image, lifts = scaled.difference()
    if points is None:
        us = [jnp.zeros(lift.axes.shape[-1]) for lift in lifts]
    else:
        in_own_units = [shifted(x, -scaled.exponent) - scaled.origin for x in widened(points)]
        us = list(map(_located, scaled.lifts, in_own_units))
    weights = widened(dual)
    weights = jnp.where(jnp.isfinite(weights).all(), weights, 0)
    weights /= jnp.maximum(jnp.abs(weights).max(), 1e-300)  # so that their sum cannot overflow

    evidence, us = set_evidence(center_image, lifts, weights, us, None, tol.dtype, limits.norm)
    proof = prove_bounds(
        center_image, True, evidence._replace(is_rough=True), tol.dtype, limits.norm
    )
    result = as_result(scaled, Solved(proof, evidence, us, jnp.int32(0)), tol)
    return result, contacts_of(scaled, evidence, us, tol.dtype)
