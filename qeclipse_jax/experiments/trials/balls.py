"""Two balls at several distances, and where a trial puts them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import Leaf, is_traced, norm, shape_of
from ..._core.checks import check_choice, warn_ignored
from ...sets import Ball

DIRECTIONS = ("random", "axis", "flat")


class Balls(NamedTuple):
    """The first lies σ beyond the second along a unit `direction`, or else along the trial's own.

    The second is centred on the origin, unless `middle` says where the middle of their gap is.
    """

    sigma: Leaf
    radii: Leaf
    direction: Leaf = None
    middle: Leaf = None  # a point, or the number 0

    def offsets(self, sigma: Leaf) -> tuple[Leaf, Leaf]:
        """Of the centres along the direction, from the origin or from `middle`."""
        if self.middle is None:
            return sigma + self.radii.sum(), 0 * sigma
        return sigma / 2 + self.radii[0], -(sigma / 2 + self.radii[1])

    def along(self, direction: Array) -> list[Ball]:
        offsets = self.offsets(jnp.where(self.sigma >= 0, self.sigma, jnp.nan))
        start = 0 if self.middle is None else jnp.reshape(self.middle, (1, -1))
        return [
            Ball(start + jnp.outer(offset, direction), jnp.full_like(offset, radius))
            for offset, radius in zip(offsets, self.radii, strict=True)
        ]


def checked_direction(name: str, direction: Any) -> Any:
    """One of `DIRECTIONS`, or a vector, which becomes a tuple."""
    if isinstance(direction, str):
        return check_choice(name, direction, DIRECTIONS)
    if len(shape_of(direction)) != 1:
        raise ValueError(f"{name} must be a name or a vector, got shape {shape_of(direction)}")
    if is_traced(direction):
        return direction
    if not (np.isfinite(vector := np.asarray(direction, float)).all() and vector.any()):
        raise ValueError(f"{name} must be finite, and not all zero")
    return tuple(vector.tolist())


def warn_if_direction_is_lost(direction: Any, sampler: str) -> None:
    """From what `checked_direction` returns."""
    is_default = isinstance(direction, str) and direction == "random"
    if sampler == "reduced" and not is_default:
        warn_ignored("direction", "the reduced sampler's law is the same in every direction")


def unit_direction(direction: Any, n: int) -> Leaf:
    """From what `checked_direction` returns. It is None where each trial is to draw its own."""
    if isinstance(direction, str):
        if direction == "random":
            return None
        return np.eye(1, n)[0] if direction == "axis" else np.full(n, n**-0.5)
    if len(direction) != n:
        raise ValueError(f"direction has {len(direction)} entries, but n is {n}")
    if is_traced(direction):
        return (vector := jnp.asarray(direction)) / norm(vector)
    scaled = np.divide(direction, np.abs(direction).max())
    return np.where(np.abs(scaled) < 1e-30, 0, scaled) / np.linalg.norm(scaled)
