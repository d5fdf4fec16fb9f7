"""Two balls at several distances, and where a trial puts them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import Leaf, as_array, is_traced, norm, shape_of
from ..._core.checks import check_choice
from ...sets import Ball
from ...sets.base import LiftedSet

DIRECTIONS = ("random", "axis", "flat")
_NEGLIGIBLE = 1e-30  # of a direction's largest entry; smaller entries could underflow in float32


class BallArrays(NamedTuple):
    """`Balls`, as a compiled program takes them."""

    sigma: Leaf
    radii: Leaf
    direction: Leaf  # a unit vector, or None where each trial draws its own
    middle: Leaf  # a point, or the number 0. With None, the second ball is centred on the origin

    def offsets(self, sigma: Leaf) -> tuple[Leaf, Leaf]:
        """How far along the direction each centre lies, from `middle` or else from the origin."""
        if self.middle is None:
            return sigma + self.radii.sum(), 0 * sigma
        return sigma / 2 + self.radii[0], -(sigma / 2 + self.radii[1])

    def along(self, direction: Array) -> list[Ball]:
        """The two balls, with one more axis, for σ, on every leaf. A negative σ gives NaN."""
        sigma = jnp.where(self.sigma >= 0, self.sigma, jnp.nan)
        origin = 0 if self.middle is None else jnp.reshape(self.middle, (1, -1))
        balls = []
        for offset, radius in zip(self.offsets(sigma), self.radii, strict=True):
            centers = origin + jnp.outer(offset, direction)
            balls.append(Ball(centers, jnp.full_like(offset, radius)))
        return balls


@dataclass(frozen=True, eq=False)
class Balls:
    """Two balls in n dimensions, with a gap of σ between them.

    Attributes:
        n: the dimension.
        sigma: the widths of the gap, as a sequence.
        radii: the two radii.
        direction: from the second ball to the first, as `checked_direction` returns it.
        middle: the middle of the gap: a point, or the number 0. It is used only by experiments in
            which it matters where the classes lie.
    """

    n: int
    sigma: Leaf
    radii: Leaf
    direction: Any = "random"
    middle: Leaf = 0.0

    kinds: ClassVar[Sequence[type[LiftedSet]]] = (Ball, Ball)
    count: ClassVar[int] = 2
    is_convex_pair: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.direction, str) and len(self.direction) != self.n:
            raise ValueError(f"direction has {len(self.direction)} entries, but n is {self.n}")

    @property
    def has_random_direction(self) -> bool:
        return isinstance(self.direction, str) and self.direction == "random"

    def arrays(self, dtype: np.dtype, *, is_directed: bool, location_matters: bool) -> BallArrays:
        """In `dtype`. The direction, and the middle, are left out where they cannot matter."""
        direction = None
        if is_directed and not self.has_random_direction:
            direction = as_array(self._unit_direction(), dtype)
        middle = as_array(self.middle, dtype) if location_matters else None
        return BallArrays(
            sigma=as_array(self.sigma, dtype).reshape(-1),
            radii=as_array(self.radii, dtype),
            direction=direction,
            middle=middle,
        )

    def _unit_direction(self) -> Leaf:
        if isinstance(self.direction, str):
            if self.direction == "axis":
                return np.eye(1, self.n)[0]
            return np.full(self.n, self.n**-0.5)
        if is_traced(self.direction):
            vector = jnp.asarray(self.direction)
            return vector / norm(vector)
        # Scaled first, so that the norm neither overflows nor underflows.
        scaled = np.divide(self.direction, np.abs(self.direction).max())
        return np.where(np.abs(scaled) < _NEGLIGIBLE, 0, scaled) / np.linalg.norm(scaled)


def checked_direction(name: str, direction: Any) -> Any:
    """One of `DIRECTIONS`, or a vector, which becomes a tuple unless it is traced."""
    if isinstance(direction, str):
        return check_choice(name, direction, DIRECTIONS)
    if len(shape_of(direction)) != 1:
        raise ValueError(f"{name} must be a name or a vector, got shape {shape_of(direction)}")
    if is_traced(direction):
        return direction
    vector = np.asarray(direction, float)
    if not np.isfinite(vector).all() or not vector.any():
        raise ValueError(f"{name} must be finite, and not all zero")
    return tuple(vector.tolist())
