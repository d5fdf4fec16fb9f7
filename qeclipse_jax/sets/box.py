"""The box with sides along the axes."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, cast, dot, float_dtype, is_traced, shape_of
from .._core.checks import check_rank
from .._jax.fusion import every, largest, total
from .base import Lift, LiftedSet
from .domain import Contact, Domain, Wall


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cube(Domain):
    """The points with |u|∞ <= 1."""

    adds = True
    symmetric = True

    def support(self, direction: Array) -> Array:
        return total(jnp.abs(direction))

    def project(self, u: Array) -> Array:
        return jnp.clip(u, -1, 1)

    def gauge(self, u: Array, error: Array) -> Array:
        return largest(jnp.abs(u) + error)

    def extent(self, sizes: Array) -> Array:
        return jnp.sum(sizes, axis=-1)

    def walls(self) -> list[Wall]:
        return [Wall(sign=-1, limit=1), Wall(sign=1, limit=1)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Box(LiftedSet):
    """The points x with lower <= x <= upper in every coordinate.

    As the signal model of an `Intersection`, its sides may be infinite, or scalars.

    Attributes:
        lower: The least value of each coordinate, a finite vector of shape (n,).
        upper: The greatest value of each coordinate, of the same shape.
    """

    lower: Leaf
    upper: Leaf
    POSITIONS: ClassVar[tuple[str, ...]] = ("lower", "upper")

    @property
    def center(self) -> Array:
        """The point midway between the bounds."""
        box = cast(self, float_dtype(self))
        return box.lower / 2 + box.upper / 2  # halved first, since their sum may overflow

    def check(self, name: str) -> int:
        for side in (self.lower, self.upper):
            if not is_traced(side) and np.isinf(np.asarray(side, complex)).any():
                raise ValueError(
                    f"{name} has an infinite side, but a class must be bounded; to keep a set "
                    "within this box, write Intersection(the_set, the_box)"
                )
        shape = check_rank(f"{name}.lower", self.lower, 1)
        upper_shape = check_rank(f"{name}.upper", self.upper, 1)
        if upper_shape != shape:
            raise ValueError(
                f"{name}.lower has shape {shape}, but {name}.upper has shape {upper_shape}"
            )
        self.check_sides(name, shape[0])
        return shape[0]

    def check_sides(self, name: str, n: int) -> None:
        """Refuse sides that do not suit n dimensions, or that cross."""
        for side in ("lower", "upper"):
            shape = shape_of(getattr(self, side))
            if shape not in ((), (n,)):
                raise ValueError(
                    f"{name}.{side} must be a scalar or have shape {(n,)}, got {shape}"
                )
        if is_traced(self):
            return
        lower = np.broadcast_to(np.asarray(self.lower), n)
        upper = np.broadcast_to(np.asarray(self.upper), n)
        crossed = np.flatnonzero(lower > upper)
        if crossed.size:
            i = crossed[0]
            raise ValueError(
                f"{name}.lower[{i}] = {lower[i]:g} is above {name}.upper[{i}] = {upper[i]:g}"
            )

    def valid(self) -> Array:
        return every(self.lower <= self.upper)

    def held_reach(self, direction: Array, contact: Contact) -> Array:
        return dot(direction, self.lift().move(contact.u))

    def lift(self) -> Lift:
        center = self.center
        half_widths = self.upper / 2 - self.lower / 2
        return Lift(center, half_widths, Cube())
