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
    """The points `center + axes @ u`, for every u with a Euclidean length of at most 1.

    Attributes:
        center: A vector of shape (n,).
        axes: A matrix of shape (n, k), of any rank. Its columns need not be orthogonal.
    """

    center: Leaf
    axes: Leaf

    def check(self, name: str) -> int:
        (n,) = check_rank(f"{name}.center", self.center, 1)
        shape = check_rank(f"{name}.axes", self.axes, 2)
        if shape[0] != n:
            raise ValueError(f"{name}.axes must have {n} rows, one axis a column; got {shape}")
        return n

    def lift(self) -> Lift:
        return Lift(self.center, self.axes, UnitBall())
