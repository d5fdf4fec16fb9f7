"""The Euclidean ball."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import Leaf, dot, norm, shorten
from .._core.checks import check_positive, check_rank
from .base import Lift, LiftedSet
from .domain import Cap, Contact, Domain


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UnitBall(Domain):
    """The points with |u|₂ <= 1."""

    adds = True
    symmetric = True

    def support(self, direction: Array) -> Array:
        return norm(direction)

    def project(self, u: Array) -> Array:
        return shorten(u, 1)

    def gauge(self, u: Array, error: Array) -> Array:
        return norm(jnp.abs(u) + error)

    def caps(self, x: Array) -> list[Cap]:
        return [Cap.on_length(x)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ball(LiftedSet):
    """The points within a Euclidean distance `radius` of `center`.

    Attributes:
        center: A vector of shape (n,).
        radius: A scalar, zero or more. Zero gives a single point.
    """

    center: Leaf
    radius: Leaf

    def check(self, name: str) -> int:
        check_rank(f"{name}.radius", self.radius, 0)
        check_positive(f"{name}.radius", self.radius, or_zero=True)
        (n,) = check_rank(f"{name}.center", self.center, 1)
        return n

    def valid(self) -> Array:
        return self.radius >= 0

    def held_support(self, direction: Array, contact: Contact) -> Array:
        # A ball has no flat face, so this is its support function itself.
        return dot(direction, self.center) + self.radius * norm(direction)

    def lift(self) -> Lift:
        diagonal = jnp.broadcast_to(self.radius, self.center.shape)
        return Lift(self.center, diagonal, UnitBall())
