"""What `eclipse` returns."""

from dataclasses import dataclass
from enum import IntEnum

import jax
import jax.numpy as jnp
from jax import Array


class Reason(IntEnum):
    """The argument that settled an eclipse. `Reason(int(out.reason))` names one.

    Attributes:
        UNDECIDED: None did.
        WITNESS: Collided: two points have equal codes.
        MARGIN: Separated: τ > δ.
        ROW: Separated: on one row the classes reach no common code.
        BOUND: Separated: one convex bound rules out every code that they might share.
        BRANCHING: Separated: such bounds rule out each part of a division of those codes.
    """

    UNDECIDED = 0
    WITNESS = 1
    MARGIN = 2
    ROW = 3
    BOUND = 4
    BRANCHING = 5


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Eclipse:
    """A verdict. With neither flag set, it is undecided.

    Attributes:
        separated: The classes are proved to share no signature.
        collided: Two points of the classes have equal codes, as have `x1` and `x2`.
        reason: A `Reason`, as an integer array.
        x1: The point of the first class, rounded to the dtype. NaN unless `collided`.
        x2: The same for the second class.
    """

    separated: Array
    collided: Array
    reason: Array
    x1: Array
    x2: Array

    @classmethod
    def of(cls, reason: Array, points: Array) -> "Eclipse":
        """The verdict that a `reason` stands for. `points` (2, n) are kept only as a witness."""
        collided = reason == Reason.WITNESS.value
        separated = reason > Reason.WITNESS.value
        x1, x2 = jnp.where(collided, points, jnp.nan)
        return cls(separated, collided, reason, x1, x2)


def first_reason(*arguments: tuple[Array, Reason]) -> Array:
    """The first reason whose condition holds, or else `UNDECIDED`."""
    reason = jnp.int32(Reason.UNDECIDED.value)
    for holds, why in reversed(arguments):
        reason = jnp.where(holds, why.value, reason)
    return reason
