"""The convex hull of a cloud of points."""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, bisect, cast, float_dtype
from .._core.checks import check_rank
from .._jax.fusion import largest, total
from .base import Lift, LiftedSet
from .domain import Cap, Domain, Wall


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Simplex(Domain):
    """Weights on `count` points whose mean is zero. Any further axes are zero, and get no weight.

    Weight that is missing from a total of 1 can be spread evenly without moving anything, so the
    variables need only sum to at most 1.
    """

    count: Array
    extends = True

    def _is_point(self, u: Array) -> Array:
        """Which entries of u weigh a point. The others are padding."""
        return jnp.arange(len(u), dtype=self.count.dtype) < self.count

    def support(self, direction: Array) -> Array:
        # The points' entries have a mean of zero, so the padding's zeros never exceed them all.
        return largest(direction)

    def project(self, u: Array) -> Array:
        """The nearest weights are (u − level)₊, for the level at which they sum to 1."""
        u = jnp.where(self._is_point(u), u, -jnp.inf)

        def too_low(level: Array) -> Array:
            return total(jnp.maximum(u - level, 0)) > 1

        top = largest(u)
        level = bisect(too_low, top - 1, top)
        weights = jnp.maximum(u - level, 0)
        return weights / total(weights)

    def repair(self, u: Array) -> Array:
        """Drop negative weights. Then scale down a total above 1, or spread what it lacks."""
        is_point = self._is_point(u)
        u = jnp.where(is_point, jnp.maximum(u, 0), 0)
        weight = total(u)
        missing_share = jnp.maximum(1 - weight, 0) / self.count.astype(u.dtype)
        return u / jnp.maximum(weight, 1) + jnp.where(is_point, missing_share, 0)

    def safe_step(self, entries: Array) -> Array:
        return 1 / (2 * self.count.astype(float))  # half of the weight that each point starts with

    def narrowed(self, dtype: np.dtype) -> Self:
        return self  # the count stays an integer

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
    """

    points: Leaf
    POSITIONS: ClassVar[tuple[str, ...]] = ("points",)

    @property
    def center(self) -> Array:
        """The mean of the points."""
        points = cast(self.points, float_dtype(self))
        # Summing differences keeps the digits of a cloud that lies far from the origin.
        return points[0] + (points - points[:1]).mean(axis=0)

    def check(self, name: str) -> int:
        _, n = check_rank(f"{name}.points", self.points, 2)
        return n

    def lift(self) -> Lift:
        center = self.center
        axes = (self.points - center[None]).T
        return Lift(center, axes, Simplex(count=jnp.int32(len(self.points))))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PaddedHull(LiftedSet):
    """The hull of the first `count` points, padded so that hulls of many sizes share a program.

    The other points repeat the first, and change neither the set nor its centre.
    """

    points: Leaf
    count: Leaf
    POSITIONS: ClassVar[tuple[str, ...]] = ("points",)
    UNITLESS: ClassVar[tuple[str, ...]] = ("count",)

    @classmethod
    def of(cls, points: Leaf, size: int) -> Self:
        """With so many points in all."""
        rows = np.arange(size)
        rows[len(points) :] = 0
        return cls(points[rows], np.float64(len(points)))

    def lift(self) -> Lift:
        # The padding's differences from the first point are zero, and add nothing to the sum.
        center = self.points[0] + (self.points - self.points[:1]).sum(axis=0) / self.count
        is_point = jnp.arange(len(self.points))[:, None] < self.count
        axes = jnp.where(is_point, self.points - center[None], 0)
        return Lift(center, axes.T, Simplex(self.count.astype(jnp.int32)))
