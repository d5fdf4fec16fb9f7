"""Classes that move whole, as those of a transition do.

Every centre moves away from the mean of all centres by one factor. A set keeps its shape, and takes
its signal model along. Each piece of a union goes with its own centre.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .._core.arrays import dot
from ..sets import Hull, Intersection
from ..sets.base import LiftedSet
from ..sets.classes import rival_pairs
from ..sets.union import AnyClass, Union, pieces_of


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Moved:
    """A user's set, with `shift` added to each of its points."""

    original: Any
    shift: Any

    @property
    def center(self) -> Any:
        return self.original.center + self.shift

    def support(self, direction: Any) -> Any:
        return self.original.support(direction) + dot(direction, self.shift)

    def project(self, point: Any) -> Any:
        return self.original.project(point - self.shift) + self.shift


def centers_of(*sets: Any) -> np.ndarray:
    with jax.enable_x64(True):
        return np.array([one.center for one in sets], float)


def distances_between(centers: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of the centres with these indices. One first centre at a time bounds the memory."""
    distances = np.empty(len(first))
    for index in np.unique(first):
        own = slice(*np.searchsorted(first, [index, index + 1]))
        distances[own] = np.hypot.reduce(centers[second[own]] - centers[index], axis=1, initial=0)
    return distances


def least_distance(classes: Sequence[AnyClass]) -> tuple[float, float]:
    """Between the centres of two pieces of different classes, and a bound on its rounding."""
    pieces = [piece for one in classes for piece in pieces_of(one)]
    for piece in pieces:
        uncut = getattr(piece, "uncut", None)
        if isinstance(uncut, Hull) and uncut.mask is not None and not np.any(uncut.mask):
            raise ValueError("a hull whose mask is all false has no centre to move; leave it out")
    centers = centers_of(*pieces)
    owners = np.repeat(np.arange(len(classes)), [len(pieces_of(one)) for one in classes])
    distance = float(distances_between(centers, *rival_pairs(owners)).min())
    furthest = np.hypot.reduce(centers, axis=1, initial=0).max()
    error = np.finfo(float).eps * (2 * furthest + (centers.shape[1] + 2) * distance)
    return distance, float(error)


def at_distance(classes: Sequence[AnyClass], distance: float) -> list[AnyClass]:
    """The classes, moved so that their nearest centres are this far apart. They hold float64."""
    centers = [centers_of(*pieces_of(one)) for one in classes]
    mean = np.concatenate(centers).mean(axis=0)
    given, _ = least_distance(classes)

    def moved_class(one: AnyClass, own_centers: np.ndarray) -> AnyClass:
        shifts = (distance / given - 1) * (own_centers - mean)
        pieces = list(map(_moved, pieces_of(one), shifts))
        return Union(*pieces) if isinstance(one, Union) else pieces[0]

    return list(map(moved_class, classes, centers))


def _moved(convex: Any, shift: np.ndarray) -> Any:
    if isinstance(convex, Intersection):
        return Intersection(_moved(convex.a, shift), _moved(convex.k, shift))
    if isinstance(convex, LiftedSet):
        return convex.replaced(**{name: getattr(convex, name) + shift for name in convex.POSITIONS})
    return Moved(convex, shift)
