"""Equal balls at the corners of a regular simplex, so that every two are σ apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..sets import Ball
from .families import Family, check_numbers


@dataclass(frozen=True, eq=False)
class BallsOnSimplex(Family):
    """A `Family` that a file can describe in full, by its number of balls and their radius.

    It is centred on the origin. Its orientation is one fixed draw from the uniform law, which
    favours no axis and is the same in every trial.
    """

    radius: float

    @classmethod
    def of_balls(
        cls, count: int, n: int, sigmas: Sequence[float], radii: Sequence[float]
    ) -> "BallsOnSimplex":
        """`count` balls in n dimensions. `radii` are the two of `sweep`, which must be equal."""
        radius, other = radii
        if radius != other:
            raise ValueError(
                f"classes makes equal balls, so the radii must be equal, got {radius:g} and "
                f"{other:g}; sets can give each class its own"
            )
        if count > n + 1:
            raise ValueError(
                f"at most n + 1 = {n + 1:,} classes can be equally far apart in {n:,} dimensions, "
                f"got {count:,}; raise n, or place them with sets"
            )
        check_numbers(len(sigmas) * count * n)
        distances = np.add(sigmas, 2 * radius)
        radius_by_sigma = np.full(len(sigmas), radius)
        balls = [
            Ball(np.outer(distances, corner), radius_by_sigma) for corner in _corners(count, n)
        ]
        return cls(n, tuple(sigmas), tuple(balls), radius)


def _corners(count: int, n: int) -> np.ndarray:
    """(count, n), with a distance of 1 between any two. Stored sweeps rest on these numbers."""
    # Helmert's rows are an orthonormal basis of the vectors whose entries sum to zero. So its
    # columns are the unit vectors of `count` dimensions less their mean, and are √2 apart.
    order = np.arange(1, count)[:, None]
    column = np.arange(count)[None]
    helmert = np.select([column < order, column == order], [1, -order]) / np.sqrt(order**2 + order)

    generator = np.random.RandomState(0)  # NumPy has promised never to change this stream
    frame, triangle = np.linalg.qr(generator.standard_normal((count - 1, n)).T)
    frame *= np.sign(np.diagonal(triangle))  # which leaves LAPACK no choice of signs
    return (frame @ helmert).T / math.sqrt(2)
