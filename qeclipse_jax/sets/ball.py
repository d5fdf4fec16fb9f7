"""The Euclidean ball."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import Leaf, dot, norm, shorten
from .._core.checks import check_positive, check_rank
from .base import Lift, LiftedSet
from .domain import Cap, Domain


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UnitBall(Domain):
    adds = True
    symmetric = True

    def support(self, direction: Array) -> Array:
        return norm(direction)

    def project(self, u: Array) -> Array:
        return shorten(u, 1)

    def caps(self, x: Array) -> list[Cap]:
        return [Cap.on_length(x)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ball(LiftedSet):
    """The points within `radius` of `center`. A radius of zero gives a single point."""

    center: Leaf
    radius: Leaf

    def check(self, name: str) -> int:
        check_rank(f"{name}.radius", self.radius, 0)
        check_positive(f"{name}.radius", self.radius, or_zero=True)
        return check_rank(f"{name}.center", self.center, 1)[0]

    def valid(self) -> Array:
        return self.radius >= 0

    def held_support(self, direction: Array, u: Array, point: Array) -> Array:
        return dot(direction, self.center) + self.radius * norm(direction)

    def lift(self) -> Lift:
        return Lift(self.center, jnp.broadcast_to(self.radius, self.center.shape), UnitBall())
