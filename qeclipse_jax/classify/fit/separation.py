"""Two classes: the test with the widest margin under a matrix, and whether any matrix has one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..class_sets import ClassSet
from ..guarantee import ROUNDING_RESERVE, rounding_bound
from .proposals import nearest_gap, propose_dual, turned_from_noise

_MOST_DIMENSIONS = 2048  # in which to look for an overlap
_ROUNDING = 1e-10  # a distance that counts as none, where each feature spans 1
_MOST_NUMBERS_WITHOUT_SOLVER = 2**16  # in two hulls; for so few, least squares is the quicker


class PairTest(NamedTuple):
    """The first class wins where dual·Φx > threshold."""

    margin: float  # proven, after what rounding could take from it; 0 if the test is not sure
    dual: np.ndarray
    threshold: float


class Separability(NamedTuple):
    """Whether two sets are disjoint, so that some embedding separates them."""

    disjoint: bool | None  # None if it could not be settled
    normal: np.ndarray | None = None  # if they are, it is higher on all of the first set


def widest_test(
    phi: np.ndarray,
    a: ClassSet,
    b: ClassSet,
    largest_class: int,
    images: Sequence[ClassSet] | None = None,
) -> PairTest:
    """The solver proposes λ, and the margin is then measured on the sets themselves.

    `images` are the two sets under `phi`, if the caller has them already.
    """
    image_a, image_b = images or (a.image(phi), b.image(phi))
    dual = propose_dual(image_a, image_b, largest_class).dual
    test = _measured(dual, phi, a, b)
    if not a.noise:
        return test
    turned = turned_from_noise(dual, image_a, image_b, a.noise * phi)
    return max(test, _measured(turned, phi, a, b), key=lambda test: test.margin)


def _measured(dual: np.ndarray, phi: np.ndarray, a: ClassSet, b: ClassSet) -> PairTest:
    normal = (dual @ phi)[None]
    lowest_of_a = a.extent(normal).low.item()
    highest_of_b = b.extent(normal).high.item()
    gap = lowest_of_a - highest_of_b

    # δ is not chosen yet, but any δ that this test serves is below the gap.
    magnitudes = np.maximum(a.magnitudes, b.magnitudes)
    rounding = float(rounding_bound(dual, phi, magnitudes, shifts=max(gap, 0)))
    margin = max(gap - ROUNDING_RESERVE * rounding, 0.0)
    return PairTest(margin, dual, threshold=(lowest_of_a + highest_of_b) / 2)


def separability(a: ClassSet, b: ClassSet, largest_class: int) -> Separability:
    """Look for a hyperplane between the sets, with the cheapest guesses first."""
    normal = a.middle - b.middle
    if _splits(normal, a, b):
        return Separability(True, normal)
    if a.is_ball:  # disjoint balls are split along the line between their centres
        return Separability(False)

    count = len(a.points) + len(b.points)
    n = a.points.shape[1]
    if min(count, n) > _MOST_DIMENSIONS:
        return Separability(None)
    coordinates, to_coordinates = _span_coordinates(np.vstack([a.points, b.points]))

    # Fisher's direction settles most pairs, at a small share of a solve's cost.
    scatter = coordinates.T @ coordinates + 1e-9 * np.eye(len(to_coordinates))
    towards_a = coordinates[: len(a.points)].sum(axis=0)
    normal = np.linalg.solve(scatter, towards_a) @ to_coordinates
    if _splits(normal, a, b):
        return Separability(True, normal)

    # Hulls that meet, or come within twice the noise, settle it for any sets that hold them.
    if a.noise:
        gap = nearest_gap(a.points, b.points)
        if _splits(gap, a, b):
            return Separability(True, gap)
        if np.linalg.norm(gap) <= 2 * a.noise:
            return Separability(False)
    elif coordinates.size <= _MOST_NUMBERS_WITHOUT_SOLVER:
        gap = nearest_gap(*np.split(coordinates, [len(a.points)]))
        if _splits(gap @ to_coordinates, a, b):
            return Separability(True, gap @ to_coordinates)
        if np.linalg.norm(gap) <= _ROUNDING:
            return Separability(False)

    # The map is one to one on the span, so the images meet only if the sets do.
    image_a = a.image(to_coordinates)
    image_b = b.image(to_coordinates)
    proposal = propose_dual(image_a, image_b, largest_class)
    dual = proposal.dual
    if a.noise:
        dual = turned_from_noise(dual, image_a, image_b, a.noise * to_coordinates)
    normal = dual @ to_coordinates
    if _splits(normal, a, b):
        return Separability(True, normal)
    return Separability(False if proposal.touching else None)


def _splits(normal: np.ndarray, a: ClassSet, b: ClassSet) -> bool:
    """Whether `normal` is higher on all of `a` than on `b`, by more than rounding."""
    on_a = a.extent(normal[None])
    on_b = b.extent(normal[None])
    return bool(on_a.low - on_b.high > 1e-12 * (on_a.high - on_b.low))


def _span_coordinates(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centred coordinates in the points' span, free of the features' units, and the map to them."""
    count, n = points.shape
    spans = np.ptp(points, axis=0)
    spans[spans == 0] = np.inf  # a constant feature counts for nothing
    scaled = (points - points.mean(axis=0)) / spans
    if count >= n:
        return scaled, np.eye(n) / spans
    basis = np.linalg.qr(scaled.T).Q.T
    return scaled @ basis.T, basis / spans
