"""The Euclidean ball."""

from dataclasses import dataclass

import jax
from jax import Array

from ..arrays import Leaf, Numbers, cast, dot, float_dtype, norm
from ..checks import check_positive, check_rank


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ball:
    """The points within `radius` of `center`. A radius of zero gives a single point."""

    center: Leaf
    radius: Leaf

    def check(self, name: str) -> int:
        check_rank(f"{name}.radius", self.radius, 0)
        check_positive(f"{name}.radius", self.radius, or_zero=True)
        return check_rank(f"{name}.center", self.center, 1)[0]

    def support(self, direction: Numbers) -> Array:
        dtype = float_dtype(self, direction)
        ball, d = cast(self, dtype), cast(direction, dtype)
        return dot(d, ball.center) + ball.radius * norm(d)
