"""What `eclipse` returns."""

from dataclasses import dataclass
from enum import IntEnum

import jax
import jax.numpy as jnp
from jax import Array


class Reason(IntEnum):
    """The argument that settled an eclipse. `Reason(int(out.reason))` names one."""

    UNDECIDED = 0
    WITNESS = 1  # collided: two points with equal codes
    MARGIN = 2  # separated: τ > δ
    ROW = 3  # separated: on one row the classes reach no common cell
    BOUND = 4  # separated: a convex bound shows that they cannot both reach any one cell
    BRANCHING = 5  # separated: that bound holds on every part of a partition of the cells


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Eclipse:
    """A verdict. With neither flag set, it is undecided.

    Attributes:
        separated: the classes are proved to share no signature.
        collided: two points of the classes have equal codes, as have `x1` and `x2`.
        reason: a `Reason`, as an integer array.
        x1, x2: the two points, rounded to the dtype, or NaN unless `collided`.
    """

    separated: Array
    collided: Array
    reason: Array
    x1: Array
    x2: Array

    @classmethod
    def of(cls, reason: Array, points: Array) -> "Eclipse":
        collided = reason == Reason.WITNESS.value
        x1, x2 = jnp.where(collided, points, jnp.nan)
        return cls(reason > Reason.WITNESS.value, collided, reason, x1, x2)


def first_reason(*arguments: tuple[Array, Reason]) -> Array:
    """The first reason whose condition holds."""
    reason = jnp.int32(Reason.UNDECIDED.value)
    for holds, why in reversed(arguments):
        reason = jnp.where(holds, why.value, reason)
    return reason
