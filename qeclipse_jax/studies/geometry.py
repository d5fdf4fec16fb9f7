"""How the classes lie: whether they overlap, how far apart, and how far from the origin."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ..balls.line import BallsOnALine
from ..kernels.margin import margin
from ..sets import Ball
from ..sets.classes import rival_pairs
from ..sets.union import pieces_of
from ..trials.families import Family
from ..trials.moving import centers_of, distances_between

_MOST_FOR_OVERLAP = 1024  # dimensions in which the classes are first tried with no embedding


def line_between(first: Ball, second: Ball) -> BallsOnALine:
    """The same two balls. Their one σ is negative if they overlap."""
    centers = centers_of(first, second)
    line = centers[0] - centers[1]
    distance = _length(line)
    radii = (float(first.radius), float(second.radius))
    sigma = (distance - sum(radii),)
    if distance == 0:
        return BallsOnALine(len(line), sigma, radii, "axis", centers[0])
    # The middle of the gap lies nearer to the smaller ball's centre.
    middle = centers.mean(axis=0) + line / (2 * distance) * (radii[1] - radii[0])
    return BallsOnALine(len(line), sigma, radii, line, middle)


@dataclass(frozen=True)
class Geometry:
    """What is known of the classes before any embedding. Lengths are in the caller's unit.

    Attributes:
        overlap: whether any two overlap or touch, to within rounding.
        disjoint: whether it is shown that none do. If neither was settled, both are false.
        distance: between the nearest two centres of different classes.
        extent: how far the furthest centre lies from the origin. For balls it is an upper bound.
        unit: the length that the trials take as 1.
        pair: the two classes that overlap, where there are more than two convex sets.
    """

    overlap: bool
    disjoint: bool
    distance: float
    extent: float
    unit: float
    pair: tuple[int, int] | None = None

    @property
    def overlap_in_words(self) -> str:
        which = "the classes" if self.pair is None else "classes {} and {}".format(*self.pair)
        return f"{which} overlap or touch, to within rounding, so no embedding can separate them"

    @classmethod
    def of_balls(cls, balls: BallsOnALine) -> "Geometry":
        """At their one σ. The unit is the centres' distance, so that any size suits float32."""
        (sigma,) = balls.sigma
        distance = sigma + sum(balls.radii)
        return cls(
            overlap=sigma <= 0,
            disjoint=sigma > 0,
            distance=distance,
            extent=_length(balls.middle) + max(sigma, 0) / 2 + max(balls.radii),
            unit=distance or 1,
        )

    @classmethod
    def of_family(cls, family: Family) -> "Geometry":
        """For any classes, at the family's one σ."""
        classes = jax.tree.map(lambda leaf: leaf[0], family.sets)
        pieces: list[Any] = [piece for one in classes for piece in pieces_of(one)]
        owners = np.repeat(np.arange(len(classes)), [len(pieces_of(one)) for one in classes])
        centers = centers_of(*pieces)
        are_balls = all(kind is Ball for kind in family.kinds)
        radii = np.array([piece.radius if are_balls else 0 for piece in pieces], np.float64)

        first, second = rival_pairs(owners)
        distances = distances_between(centers, first, second)
        distance = float(distances.min())
        extent = float(np.max(np.hypot.reduce(centers, axis=1, initial=0) + radii))
        overlap = False
        disjoint = False
        pair = None
        if are_balls:
            gaps = distances - (radii[first] + radii[second])
            nearest = gaps.argmin()
            overlap = bool(gaps[nearest] <= 0)
            disjoint = not overlap
            pair = int(owners[first[nearest]]), int(owners[second[nearest]])
        elif family.n <= _MOST_FOR_OVERLAP:
            # Under the identity matrix, the margin is zero just if two classes share a point.
            given = classes if family.is_convex_pair else [list(classes)]
            with jax.enable_x64(True):
                bracket: Any = margin(np.eye(family.n), *given, tol=1e-12)
                is_rounding = bool(bracket.upper <= 1e-11 * distance)
                overlap = bool(bracket.lower == 0) and (bool(bracket.converged) or is_rounding)
                disjoint = bool(bracket.lower > 0)
            if not family.is_convex_pair:
                pair = tuple(bracket.pair.tolist())
        return cls(overlap, disjoint, distance, extent, unit=1.0, pair=pair if overlap else None)


def _length(vector: Any) -> float:
    """The Euclidean norm, without squares that could overflow or underflow."""
    return float(np.hypot.reduce(np.ravel(vector), initial=0))
