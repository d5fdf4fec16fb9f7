"""The box with sides along the axes."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, cast, float_dtype, is_traced
from .._core.checks import check_rank
from .._jax.kernels import every, total
from .base import Lift, LiftedSet
from .domain import Domain, Wall


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cube(Domain):
    adds = True
    symmetric = True

    def support(self, direction: Array) -> Array:
        return total(jnp.abs(direction))

    def project(self, u: Array) -> Array:
        return jnp.clip(u, -1, 1)

    def extent(self, sizes: Array) -> Array:
        return jnp.sum(sizes, axis=-1)

    def walls(self) -> list[Wall]:
        return [Wall(-1, 1), Wall(1, 1)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Box(LiftedSet):
    """The points x with lower <= x <= upper. The bounds must be finite."""

    lower: Leaf
    upper: Leaf
    POSITIONS: ClassVar[tuple[str, ...]] = ("lower", "upper")

    @property
    def center(self) -> Array:
        box = cast(self, float_dtype(self))
        return box.lower / 2 + box.upper / 2

    def check(self, name: str) -> int:
        shape = check_rank(f"{name}.lower", self.lower, 1)
        if (other := check_rank(f"{name}.upper", self.upper, 1)) != shape:
            raise ValueError(f"{name}.lower has shape {shape}, but {name}.upper has shape {other}")
        if not is_traced(self):
            lower, upper = np.asarray(self.lower), np.asarray(self.upper)
            for i in np.flatnonzero(lower > upper):
                raise ValueError(
                    f"{name}.lower[{i}] = {lower[i]:g} is above {name}.upper[{i}] = {upper[i]:g}"
                )
        return shape[0]

    def valid(self) -> Array:
        return every(self.lower <= self.upper)

    def lift(self) -> Lift:
        return Lift(self.center, self.upper / 2 - self.lower / 2, Cube())
