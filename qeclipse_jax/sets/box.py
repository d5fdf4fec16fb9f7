"""The box with sides along the axes."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, cast, float_dtype, is_traced
from .._core.checks import check_rank
from .._jax.fusion import every, total
from .base import Lift, LiftedSet
from .domain import Domain, Wall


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

    def extent(self, sizes: Array) -> Array:
        return jnp.sum(sizes, axis=-1)

    def walls(self) -> list[Wall]:
        return [Wall(sign=-1, limit=1), Wall(sign=1, limit=1)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Box(LiftedSet):
    """The points x with lower <= x <= upper in every coordinate.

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
        shape = check_rank(f"{name}.lower", self.lower, 1)
        upper_shape = check_rank(f"{name}.upper", self.upper, 1)
        if upper_shape != shape:
            raise ValueError(
                f"{name}.lower has shape {shape}, but {name}.upper has shape {upper_shape}"
            )
        if not is_traced(self):
            self._check_order(name)
        return shape[0]

    def _check_order(self, name: str) -> None:
        lower = np.asarray(self.lower)
        upper = np.asarray(self.upper)
        crossed = np.flatnonzero(lower > upper)
        if crossed.size:
            i = crossed[0]
            raise ValueError(
                f"{name}.lower[{i}] = {lower[i]:g} is above {name}.upper[{i}] = {upper[i]:g}"
            )

    def valid(self) -> Array:
        return every(self.lower <= self.upper)

    def lift(self) -> Lift:
        center = self.center
        half_widths = self.upper / 2 - self.lower / 2
        return Lift(center, half_widths, Cube())
