"""The convex hull of a cloud of points."""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, bisect, cast, float_dtype
from .._core.checks import check_rank
from .._jax.kernels import largest, total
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
        return jnp.arange(len(u), dtype=self.count.dtype) < self.count

    def support(self, direction: Array) -> Array:
        return largest(direction)

    def project(self, u: Array) -> Array:
        u = jnp.where(self._is_point(u), u, -jnp.inf)
        top = largest(u)
        level = bisect(lambda level: total(jnp.maximum(u - level, 0)) > 1, top - 1, top)
        kept = jnp.maximum(u - level, 0)
        return kept / total(kept)

    def repair(self, u: Array) -> Array:
        is_point = self._is_point(u)
        u = jnp.where(is_point, jnp.maximum(u, 0), 0)
        weight = total(u)
        missing = jnp.maximum(1 - weight, 0) / self.count.astype(u.dtype)
        return u / jnp.maximum(weight, 1) + jnp.where(is_point, missing, 0)

    def narrowed(self, dtype: np.dtype) -> Self:
        return self

    def extent(self, sizes: Array) -> Array:
        return jnp.max(sizes, axis=-1)

    def start(self, k: int, dtype: np.dtype) -> Array:
        return jnp.full((1, k), 1 / (k + 1), dtype)

    def walls(self) -> list[Wall]:
        return [Wall(-1, 0)]

    def caps(self, x: Array) -> list[Cap]:
        return [Cap.on_sum(x, 1)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Hull(LiftedSet):
    """The convex hull of the rows of `points` (N, n). Its centre is their mean."""

    points: Leaf
    POSITIONS: ClassVar[tuple[str, ...]] = ("points",)

    @property
    def center(self) -> Array:
        points = cast(self.points, float_dtype(self))
        return points[0] + (points - points[:1]).mean(axis=0)

    def check(self, name: str) -> int:
        return check_rank(f"{name}.points", self.points, 2)[1]

    def lift(self) -> Lift:
        center = self.center
        return Lift(center, (self.points - center[None]).T, Simplex(jnp.int32(len(self.points))))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PaddedHull(LiftedSet):
    """The hull of the first `count` points, with their centre. The others repeat the first."""

    points: Leaf
    count: Leaf
    POSITIONS: ClassVar[tuple[str, ...]] = ("points",)
    UNITLESS: ClassVar[tuple[str, ...]] = ("count",)

    def lift(self) -> Lift:
        center = self.points[0] + (self.points - self.points[:1]).sum(axis=0) / self.count
        is_point = jnp.arange(len(self.points))[:, None] < self.count
        axes = jnp.where(is_point, self.points - center[None], 0)
        return Lift(center, axes.T, Simplex(self.count.astype(jnp.int32)))
