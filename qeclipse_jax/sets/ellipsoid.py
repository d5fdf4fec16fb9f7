"""The ellipsoid."""

from dataclasses import dataclass

import jax

from .._core.arrays import Leaf
from .._core.checks import check_rank
from .ball import UnitBall
from .base import Lift, LiftedSet


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ellipsoid(LiftedSet):
    """The points center + axes @ u for |u| <= 1. `axes` is (n, k), of any rank."""

    center: Leaf
    axes: Leaf

    def check(self, name: str) -> int:
        (n,) = check_rank(f"{name}.center", self.center, 1)
        if (shape := check_rank(f"{name}.axes", self.axes, 2))[0] != n:
            raise ValueError(f"{name}.axes must have {n} rows, one axis a column; got {shape}")
        return n

    def lift(self) -> Lift:
        return Lift(self.center, self.axes, UnitBall())
