"""How two classes lie: whether they overlap, how far apart, and how far from the origin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from ..margins.margin import margin
from ..sets import Ball

OVERLAP = "the classes overlap or touch, to within rounding, so no embedding can separate them"
_MOST_FOR_OVERLAP = 1024  # dimensions in which the classes are first tried with no embedding


class TwoBalls(NamedTuple):
    """Two balls, by their sizes and their place.

    Attributes:
        n: the dimension.
        distance: between the centres.
        radii: the two radii.
        direction: from the second centre to the first: a vector, or a name such as "random".
        middle: the middle of the gap between the balls: a point, or 0 for the origin.
    """

    n: int
    distance: float
    radii: Sequence[float]
    direction: Any = "random"
    middle: Any = 0.0

    @classmethod
    def of(cls, first: Ball, second: Ball) -> "TwoBalls":
        centers = _centers(first, second)
        line = centers[0] - centers[1]
        distance = _length(line)
        radii = (float(first.radius), float(second.radius))
        if distance == 0:
            return cls(len(line), distance, radii, "axis", centers[0])
        # The middle of the gap lies nearer to the smaller ball's centre.
        middle = centers.mean(axis=0) + line / (2 * distance) * (radii[1] - radii[0])
        return cls(len(line), distance, radii, line, middle)

    @property
    def gap(self) -> float:
        """σ, which is 0 if they overlap."""
        return max(self.distance - sum(self.radii), 0)


@dataclass(frozen=True)
class Geometry:
    """What is known of two classes before any embedding. Lengths are in the caller's unit.

    Attributes:
        overlap: whether they overlap or touch, to within rounding.
        disjoint: whether they are shown not to. If neither was settled, both are false.
        distance: between their centres.
        extent: how far the further centre lies from the origin. For balls it is an upper bound.
        unit: the length that the trials take as 1.
    """

    overlap: bool
    disjoint: bool
    distance: float
    extent: float
    unit: float

    @classmethod
    def of_balls(cls, balls: TwoBalls) -> "Geometry":
        """The unit is the centres' distance, so that balls of any size suit float32."""
        return cls(
            overlap=balls.gap == 0,
            disjoint=balls.gap > 0,
            distance=balls.distance,
            extent=_length(balls.middle) + balls.gap / 2 + max(balls.radii),
            unit=balls.distance or 1,
        )

    @classmethod
    def of_sets(cls, first: Any, second: Any) -> "Geometry":
        """For any two convex sets, with leaves in float64."""
        centers = _centers(first, second)
        line = centers[0] - centers[1]
        overlap = False
        disjoint = False
        if len(line) <= _MOST_FOR_OVERLAP:
            # Under the identity matrix, the margin is zero just if the sets share a point.
            with jax.enable_x64(True):
                bracket = margin(np.eye(len(line)), first, second, tol=1e-12)
                is_rounding = bool(bracket.upper <= 1e-11 * abs(line).max())
                overlap = bool(bracket.lower == 0) and (bool(bracket.converged) or is_rounding)
                disjoint = bool(bracket.lower > 0)
        extent = max(_length(center) for center in centers)
        return cls(overlap, disjoint, _length(line), extent, unit=1.0)


def _centers(first: Any, second: Any) -> np.ndarray:
    with jax.enable_x64(True):
        return np.array([first.center, second.center], float)


def _length(vector: Any) -> float:
    """The Euclidean norm, without squares that could overflow or underflow."""
    return float(np.hypot.reduce(np.ravel(vector), initial=0))
