"""What `eclipse` returns."""

from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Reason(IntEnum):
    """The argument that settled an eclipse. `Reason(int(out.reason))` names one.

    Attributes:
        UNDECIDED: None did.
        WITNESS: Collided: two points have equal codes.
        MARGIN: Separated: τ > δ. With a finite range, τ exceeds the widest cell, where an end cell
            counts as far as the classes reach into it.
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

    A witness and a margin come with vectors that you can check. `ROW`, `BOUND` and `BRANCHING` are
    checked as they are found, and return no certificate. `x1` and `x2` are drawn in from the
    boundary, but rounding may take them outside a set that is flat, or thinner than their dtype can
    resolve there. Under `jax_debug_nans`, a point that would be NaN is zero instead.

    Attributes:
        separated: The classes are proved to share no signature.
        collided: Two points of the classes have equal codes, as have `x1` and `x2`.
        reason: A `Reason`, as an integer array.
        x1: The point of the first class, rounded to the dtype. NaN unless `collided`.
        x2: The same for the second class.
        noise1: (m,): what is added to Φx₁ in the collision, so that `emb.codes(x1, noise=noise1)`
            is the shared code. No entry exceeds the bound on the noise. NaN unless `collided`, and
            None if no `noise` was given.
        noise2: The same for `x2`.
    """

    separated: Array
    collided: Array
    reason: Array
    x1: Array
    x2: Array
    _: KW_ONLY
    noise1: Array | None = None
    noise2: Array | None = None

    @classmethod
    def of(cls, reason: Array, points: Array, noise: Array | None = None) -> "Eclipse":
        """The verdict that a `reason` stands for.

        The `points` (2, n) and their `noise` (2, m) are kept only as a witness.
        """
        collided = reason == Reason.WITNESS.value
        separated = reason > Reason.WITNESS.value
        x1, x2 = jnp.where(collided, points, jnp.nan)
        noise1, noise2 = (None, None) if noise is None else jnp.where(collided, noise, jnp.nan)
        return cls(separated, collided, reason, x1, x2, noise1=noise1, noise2=noise2)


class Verdicts(NamedTuple):
    """The `Reason` at each point of a grid."""

    reason: Array
    # Two classes that collide, or else stay undecided, along one more axis. It is −1 if none do,
    # and None for two convex sets.
    pair: Array | None = None


class Finding(NamedTuple):
    """What a search returns. The points and their noise are a witness if the reason says so.

    Attributes:
        reason: A `Reason`.
        points: (2, n), in the engine's units.
        noise: (2, m), in units of δ, or None if there is no noise.
    """

    reason: Array
    points: Array
    noise: Array | None


def first_reason(*arguments: tuple[Array, Reason]) -> Array:
    """The first reason whose condition holds, or else `UNDECIDED`."""
    reason = jnp.int32(Reason.UNDECIDED.value)
    for holds, why in reversed(arguments):
        reason = jnp.where(holds, why.value, reason)
    return reason


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class ManyEclipse(Eclipse):
    """The `Eclipse` of many classes, or of unions.

    They are `separated` if every pair is, and `reason` is then the highest that a pair needed. They
    have `collided` if any pair has, and `x1` and `x2` are then points of the classes of `pair`.

    Attributes:
        pair: (2,): in ascending order, the indices of two classes that collided, or else of two
            that are undecided. Both are −1 if all are separated, and for invalid input.
        pieces: (2,): the index of the piece at fault within each of those classes. A convex class
            has the one piece 0.
    """

    pair: Array
    pieces: Array
