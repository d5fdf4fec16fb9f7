"""The interval that a convex set covers on each row of Φ. Call all this inside `wide`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.exact import shifted
from ..sets.base import Lift
from ..solvers.center import CenterImage
from .proof import UNDERFLOW, row_error, set_error


class Intervals(NamedTuple):
    """Each field has an entry for each row."""

    middle: Array
    reach: Array  # half of the length
    error: Array  # a bound on the rounding of the image of any point of the set
    term_sizes: Array  # a bound on the summed magnitudes of the terms of such an image
    skew: Array | None = None  # from the image of the centre to the middle, unless that is 0

    @classmethod
    def of(cls, center_image: CenterImage, lift: Lift, is_tight: bool = False) -> "Intervals":
        """For any set, about the centre of `center_image`.

        Those of an intersection take a search, which is cut short unless they must be tight.
        """
        phi = center_image.phi
        extent, error = set_error(center_image, [lift])
        support = lift.domain.support if is_tight else lift.domain.rough_support
        reaches = jax.vmap(lambda row: support(lift.pull(row)))
        upward = reaches(phi)
        downward = upward if lift.domain.symmetric else reaches(-phi)
        skew = (upward - downward) / 2
        return cls(
            middle=center_image.image + skew,
            reach=jnp.abs(upward + downward) / 2,
            error=error,
            term_sizes=center_image.spread + extent,
            skew=skew,
        )

    @classmethod
    def of_ball(cls, center_image: CenterImage, radius: Array) -> "Intervals":
        """The same for a ball, with no further pass over Φ."""
        reach = radius * center_image.norms
        error = row_error(center_image, reach)
        return cls(center_image.image, reach, error, center_image.spread + reach)

    def shrunk(self, exponent: Array) -> "Intervals":
        """Times 2^exponent, for an exponent <= 0. That is exact, unless it underflows."""
        moved = jax.tree.map(lambda x: shifted(x, exponent), self)
        return moved._replace(error=moved.error + jnp.where(self.error > 0, UNDERFLOW, 0))

    def gaps(self, other: "Intervals") -> Array:
        """On each row, a lower bound on the distance between the intervals, or a negative number.

        Each set's error counts twice: the second time for the few roundings of `middle`, of
        `reach` and of this sum, whose terms are all below `term_sizes`.
        """
        distance = jnp.abs(self.middle - other.middle)
        return distance - (self.reach + other.reach) - 2 * (self.error + other.error)


class RowBound(NamedTuple):
    """The row on which two sets lie furthest apart."""

    gap: Array  # a lower bound on their margin. It is negative if they overlap on every row
    row: Array
    sign: Array  # of that row's entry in λ

    @classmethod
    def of(cls, first: Intervals, second: Intervals) -> "RowBound":
        gaps = first.gaps(second)
        row = jnp.argmax(gaps).astype(jnp.int32)
        sign = jnp.sign(first.middle[row] - second.middle[row])
        return cls(gaps[row], row, sign.astype(jnp.int8))
