"""Put a convex set around the points of a class."""

from collections.abc import Sequence

import numpy as np

from ..class_sets import ClassSet
from .options import FitOptions, KeptMasks

_EPS = np.finfo(float).eps
_GROWTH = 1 + 1e-9  # keeps the farthest point inside, after rounding
_BALL_STEPS = 256
_ELLIPSOID_ROUNDS = 12


def enclose(points: np.ndarray, options: FitOptions) -> ClassSet:
    """The points' hull, or a small ball or ellipsoid that holds them, widened by the noise."""
    if options.model == "hull":
        return ClassSet(points, noise=options.noise)
    mean = points.mean(axis=0)
    shape = _small_ball if options.model == "ball" else _small_ellipsoid
    center, axes = shape(points - mean)
    return ClassSet(points, mean + center, np.asarray(axes * _GROWTH), options.noise)


def enclose_kept(
    classes: Sequence[np.ndarray], kept: KeptMasks, options: FitOptions
) -> list[ClassSet]:
    """A set around the points of each class that are kept."""
    return [
        enclose(points if is_kept.all() else points[is_kept], options)  # a mask would copy them
        for points, is_kept in zip(classes, kept, strict=True)
    ]


def _small_ball(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a radius. The centre steps towards the farthest point, by less each time."""
    squared_norms = np.einsum("ij,ij->i", points, points)
    center = np.zeros(points.shape[1])
    best_center = center
    least_squared_radius = np.inf
    for step in range(_BALL_STEPS):
        squared_distances = squared_norms - 2 * points @ center + center @ center
        farthest = squared_distances.argmax()
        if squared_distances[farthest] < least_squared_radius:
            best_center = center
            least_squared_radius = squared_distances[farthest]
        center = center + (points[farthest] - center) / (step + 2)
    # The expanded squares above lose digits, so the radius is measured directly.
    radius = np.linalg.norm(points - best_center, axis=1).max()
    return best_center, radius


def _small_ellipsoid(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and axes: those of a weighted covariance, grown to hold every point.

    Each round moves weight to the outer points, towards the ellipsoid of least volume. The work is
    done in whitened coordinates of the points' span, so the result is flat where the points are.
    """
    spans = np.ptp(points, axis=0)
    scaled = points / np.where(spans > 0, spans, np.inf)
    left, singular_values, right = np.linalg.svd(scaled, full_matrices=False)
    is_spanned = singular_values > singular_values[0] * max(points.shape) * _EPS
    if not is_spanned.any():  # all the points are the same
        return points[0], np.zeros((points.shape[1], 1))
    whitened = left[:, is_spanned]
    to_features = spans[:, None] * right[is_spanned].T * singular_values[is_spanned]

    weights = np.full(len(whitened), 1 / len(whitened))
    for _ in range(_ELLIPSOID_ROUNDS):
        center = weights @ whitened
        offsets = whitened - center
        variances, directions = np.linalg.eigh((offsets.T * weights) @ offsets)
        variances = np.maximum(variances, _EPS * variances[-1])
        # Each point's squared Mahalanobis distance under that covariance.
        squares = np.square(offsets @ (directions / np.sqrt(variances))).sum(axis=1)
        weights = weights * (1 + squares) / (weights @ (1 + squares))
    axes = directions * np.sqrt(variances * squares.max())
    return to_features @ center, to_features @ axes
