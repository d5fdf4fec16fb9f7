"""Two balls on a line, with a gap of σ between them, as in the paper."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import Leaf, as_array, is_traced, norm, shape_of
from .._core.checks import check_choice
from ..sets import Ball

DIRECTIONS = ("random", "axis", "flat")
_NEGLIGIBLE = 1e-30  # of a direction's largest entry; smaller entries could underflow in float32


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BallsOnALine:
    """Two balls in n dimensions, at several distances. `arrays` prepares them for a program.

    Attributes:
        n: the dimension.
        sigma: the widths of the gap, as a sequence.
        radii: the two radii.
        direction: from the second ball to the first, as `checked_direction` returns it. In a
            program it is a unit vector, or None until a trial has drawn its own.
        middle: the middle of the gap: a point, or the number 0. With None, the second ball is
            centred on the origin.
    """

    n: int = field(metadata={"static": True})
    sigma: Leaf
    radii: Leaf
    direction: Any = "random"
    middle: Leaf = 0.0

    # What an experiment asks of any classes.
    kinds = (Ball, Ball)
    count = 2
    is_convex_pair = True

    @property
    def has_random_direction(self) -> bool:
        return isinstance(self.direction, str) and self.direction == "random"

    def arrays(
        self, dtype: np.dtype, *, is_directed: bool, location_matters: bool
    ) -> "BallsOnALine":
        """In `dtype`. The direction, and the middle, are left out where they cannot matter."""
        direction = None
        if is_directed and not self.has_random_direction:
            direction = as_array(self._unit_direction(), dtype)
        return replace(
            self,
            sigma=as_array(self.sigma, dtype).reshape(-1),
            radii=as_array(self.radii, dtype),
            direction=direction,
            middle=as_array(self.middle, dtype) if location_matters else None,
        )

    def offsets(self, sigma: Leaf) -> tuple[Leaf, Leaf]:
        """How far along the direction each centre lies, from `middle` or else from the origin."""
        if self.middle is None:
            return sigma + self.radii.sum(), 0 * sigma
        return sigma / 2 + self.radii[0], -(sigma / 2 + self.radii[1])

    def as_sets(self) -> list[Ball]:
        """The two balls, with one more axis, for σ, on every leaf. A negative σ gives NaN."""
        sigma = jnp.where(self.sigma >= 0, self.sigma, jnp.nan)
        origin = 0 if self.middle is None else jnp.reshape(self.middle, (1, -1))
        balls = []
        for offset, radius in zip(self.offsets(sigma), self.radii, strict=True):
            centers = origin + jnp.outer(offset, self.direction)
            balls.append(Ball(centers, jnp.full_like(offset, radius)))
        return balls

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


def checked_direction(name: str, direction: Any, n: int) -> Any:
    """One of `DIRECTIONS`, or a vector of n entries, which becomes a tuple unless it is traced."""
    if isinstance(direction, str):
        return check_choice(name, direction, DIRECTIONS)
    if len(shape_of(direction)) != 1:
        raise ValueError(f"{name} must be a name or a vector, got shape {shape_of(direction)}")
    if len(direction) != n:
        raise ValueError(f"{name} has {len(direction)} entries, but n is {n}")
    if is_traced(direction):
        return direction
    vector = np.asarray(direction, float)
    if not np.isfinite(vector).all() or not vector.any():
        raise ValueError(f"{name} must be finite, and not all zero")
    return tuple(vector.tolist())
