"""The convex hull of a cloud of points."""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, bisect, cast, dot, float_dtype, is_traced, library_of, shape_of
from .._core.checks import check_rank
from .._core.exact import widened
from .._jax.fusion import every, largest, some, total
from .base import Lift, LiftedSet, Rows
from .domain import Cap, Contact, Domain, Wall


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Simplex(Domain):
    """Weights on some points whose mean is zero. Any other axes are zero, and get no weight.

    Weight that is missing from a total of 1 can be spread evenly without moving anything, so the
    variables need only sum to at most 1.

    Attributes:
        is_point: Which entries of u weigh a point. At least one does.
    """

    is_point: Array

    def extended(self, count: int) -> Self:
        return type(self)(jnp.pad(self.is_point, (0, count - len(self.is_point))))

    def support(self, direction: Array) -> Array:
        # The points' entries have a mean of zero, so the padding's zeros never exceed them all.
        return largest(direction)

    def project(self, u: Array) -> Array:
        """The nearest weights are (u − level)₊, for the level at which they sum to 1."""
        u = jnp.where(self.is_point, u, -jnp.inf)

        def too_low(level: Array) -> Array:
            return total(jnp.maximum(u - level, 0)) > 1

        top = largest(u)
        level = bisect(too_low, top - 1, top)
        weights = jnp.maximum(u - level, 0)
        return weights / total(weights)

    def repair(self, u: Array) -> Array:
        """Drop negative weights. Then scale down a total above 1, or spread what it lacks."""
        is_point = self.is_point
        u = jnp.where(is_point, jnp.maximum(u, 0), 0)
        weight = total(u)
        missing_share = jnp.maximum(1 - weight, 0) / total(is_point.astype(u.dtype))
        return u / jnp.maximum(weight, 1) + jnp.where(is_point, missing_share, 0)

    def safe_step(self, entries: Array) -> Array:
        return 1 / (2 * total(self.is_point.astype(float)))  # half of each point's first weight

    def narrowed(self, dtype: np.dtype) -> Self:
        return self  # the flags stay flags

    def extent(self, sizes: Array) -> Array:
        return jnp.max(sizes, axis=-1)

    def start(self, k: int, dtype: np.dtype) -> Array:
        return jnp.full((1, k), 1 / (k + 1), dtype)

    def walls(self) -> list[Wall]:
        return [Wall(sign=-1, limit=0)]

    def caps(self, x: Array) -> list[Cap]:
        return [Cap.on_sum(x, 1)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Hull(LiftedSet):
    """The convex hull of a cloud of points.

    Attributes:
        points: A matrix of shape (N, n), with one point in each row.
        mask: N flags, or zeros and ones. Only the rows where it is true count, and the others may
            hold anything. If none is true, the class is absent, and is infinitely far from all.
    """

    points: Leaf
    mask: Leaf = None
    POSITIONS: ClassVar[tuple[str, ...]] = ("points",)
    UNITLESS: ClassVar[tuple[str, ...]] = ("mask",)

    @property
    def center(self) -> Array:
        """The mean of the points."""
        return cast(self, float_dtype(self)).lift().center

    def check(self, name: str) -> int:
        count, n = check_rank(f"{name}.points", self.points, 2)
        if self.mask is None:
            return n
        if shape_of(self.mask) != (count,):
            raise ValueError(f"{name}.mask must have shape {(count,)}, got {shape_of(self.mask)}")
        if not is_traced(self.mask) and not np.isin(np.asarray(self.mask), (0, 1)).all():
            raise ValueError(f"{name}.mask must hold True or False for each point, not indices")
        return n

    def padded(self, count: int) -> Self:
        """With so many rows in all, so that hulls of many sizes share a program."""
        added = 0, count - len(self.points)
        mask = np.ones(len(self.points)) if self.mask is None else self.mask
        points = library_of(self.points).pad(self.points, [added, (0, 0)])
        return type(self)(points, library_of(mask).pad(mask, added))

    def with_derived_fields(self) -> Self:
        # The masked rows must take no part in the scale, or in the test for NaN.
        return self if self.mask is None else widened(self).filled()

    def filled(self) -> Self:
        """With the first point that counts in every masked row, or zeros if the class is absent."""
        if self.mask is None:
            return self
        xp = self.points.__array_namespace__()
        is_kept = self.mask != 0
        points = xp.where(is_kept[:, None], self.points, 0)
        first = points[xp.argmax(is_kept)]
        return self.replaced(points=xp.where(is_kept[:, None], points, first[None]))

    def valid(self) -> Array:
        if self.mask is None:
            return jnp.array(True)
        return every((self.mask == 0) | (self.mask == 1))

    def is_absent(self) -> Array | bool:
        return self.mask is not None and ~some(self.mask != 0)

    def held_reach(self, direction: Array, contact: Contact) -> Array:
        # The mean's weights are taken off first, so those of a single point cancel exactly.
        is_point = jnp.ones_like(contact.u) if self.mask is None else self.mask != 0
        shares = is_point.astype(contact.u.dtype)
        weights = contact.u - total(contact.u) * shares / jnp.maximum(total(shares), 1)
        return dot(weights, dot(self.filled().points, direction))

    def lift(self) -> Lift:
        points = self.filled().points
        # Summing differences keeps the digits of a cloud that lies far from the origin.
        differences = points - points[:1]
        if self.mask is None:
            # As a product, a CPU sums them twice as fast.
            center = points[0] + dot(jnp.ones(len(points), points.dtype), differences) / len(points)
            return Lift(center, Rows(points - center[None]), Simplex(jnp.ones(len(points), bool)))
        # An absent class stands as one point, so that all that is computed of it is finite.
        is_point = (self.mask != 0) | self.is_absent()
        differences = jnp.where(is_point[:, None], differences, 0)
        center = points[0] + differences.sum(axis=0) / total(is_point.astype(points.dtype))
        axes = jnp.where(is_point[:, None], points - center[None], 0)
        return Lift(center, Rows(axes), Simplex(is_point))
