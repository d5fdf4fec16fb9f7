"""The convex hull of a cloud of points."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, bisect, cast, float_dtype
from .._core.checks import check_rank
from .base import Lift, LiftedSet
from .domain import Cap, Domain, Wall


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Simplex(Domain):
    """Weights on points whose mean is zero.

    Weight that is missing from a total of 1 can be spread evenly without moving anything, so the
    variables need only sum to at most 1.
    """

    def support(self, direction: Array) -> Array:
        return jnp.max(direction)

    def project(self, u: Array) -> Array:
        top = jnp.max(u)
        level = bisect(lambda level: jnp.sum(jnp.maximum(u - level, 0)) > 1, top - 1, top)
        kept = jnp.maximum(u - level, 0)
        return kept / jnp.sum(kept)

    def repair(self, u: Array) -> Array:
        u = jnp.maximum(u, 0)
        total = jnp.sum(u)
        return u / jnp.maximum(total, 1) + jnp.maximum(1 - total, 0) / u.size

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
        return Lift(center, (self.points - center[None]).T, Simplex())
