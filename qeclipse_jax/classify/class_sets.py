"""The convex set that models one class, in float64 NumPy: its hull, or a ball or an ellipsoid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

MODELS = ("hull", "ball", "ellipsoid")
_ENCLOSING_TOLERANCE = 1e-6  # as a share of the size of a ball or an ellipsoid


class ValueRange(NamedTuple):
    """The least and the greatest value of each of several linear functions over a set."""

    low: np.ndarray
    high: np.ndarray

    def widened(self, reach: np.ndarray | float) -> "ValueRange":
        return ValueRange(self.low - reach, self.high + reach)


def row_norms(rows: np.ndarray) -> np.ndarray:
    """The Euclidean norm of each row, with no squares that could underflow."""
    return np.hypot.reduce(rows, axis=1, initial=0)


@dataclass(frozen=True, eq=False)
class ClassSet:
    """The convex hull of some points and, if there is a `center`, of an ellipsoid.

    The ellipsoid is meant to enclose the points. They are kept beside it, so that a bound over the
    set holds for them even where rounding has left one just outside.

    Attributes:
        points: (count, n).
        center: (n,), or None for a plain hull.
        axes: (n, k), for the ellipsoid of all center + axes·u with |u| <= 1. For a ball it is a
            scalar, the radius.
        noise: the set also holds every point within this Euclidean distance of the above.
    """

    points: np.ndarray
    center: np.ndarray | None = None
    axes: np.ndarray | None = None
    noise: float = 0.0

    @property
    def is_hull(self) -> bool:
        return self.center is None

    @property
    def is_ball(self) -> bool:
        return self.axes is not None and self.axes.ndim == 0

    @cached_property
    def middle(self) -> np.ndarray:
        """A point well inside the set."""
        return self.points.mean(axis=0) if self.center is None else self.center

    @cached_property
    def bounding_box(self) -> ValueRange:
        """The range of each coordinate."""
        box = _range_of_columns(self.points)
        if self.center is not None and self.axes is not None:
            reach = self.axes if self.is_ball else np.linalg.norm(self.axes, axis=1)
            box = _extended(box, self.center, reach)
        return box.widened(self.noise)

    @property
    def magnitudes(self) -> np.ndarray:
        """The largest absolute value of each coordinate, on which bounds on rounding rest."""
        box = self.bounding_box
        return np.maximum(-box.low, box.high).clip(min=0)

    def extent(self, rows: np.ndarray) -> ValueRange:
        """The range of each row's product with a point of the set."""
        values = _range_of_columns(self.points @ rows.T)
        if self.center is not None:
            reach = np.linalg.norm(self._image_axes(rows), axis=1)
            values = _extended(values, rows @ self.center, reach)
        return values.widened(self.noise * row_norms(rows)) if self.noise else values

    def image(self, phi: np.ndarray) -> "ClassSet":
        """The set under `phi`, for a solver: without the noise, or an ellipsoid's points."""
        if self.center is None:
            return ClassSet(self.points @ phi.T)
        # If Aᵀ = QR, then A and Rᵀ give the same ellipsoid, and Rᵀ has at most m columns.
        triangle = np.linalg.qr(self._image_axes(phi).T, mode="r")
        no_points = np.empty((0, len(phi)))
        return ClassSet(no_points, phi @ self.center, np.transpose(triangle))

    def encloses_its_points(self) -> bool:
        """Whether the ball or the ellipsoid holds the points, to a millionth of its size."""
        if self.center is None or self.axes is None:
            return True
        offsets = (self.points - self.center).T
        if self.is_ball:
            distances = row_norms(offsets.T)
            return bool(distances.max(initial=0) <= (1 + _ENCLOSING_TOLERANCE) * self.axes)

        # Solve axes·u = offset, with each coordinate in a unit of its own. Where the ellipsoid is
        # flat, that unit is what rounding can do to the coordinate.
        half_widths = np.linalg.norm(self.axes, axis=1, keepdims=True)
        units = half_widths + 1e-8 * self.magnitudes[:, None] + 1e-300
        u, *_ = np.linalg.lstsq(self.axes / units, offsets / units, rcond=1e-8)
        is_in_span = np.abs(self.axes @ u - offsets) <= _ENCLOSING_TOLERANCE * units
        is_in_unit_ball = np.linalg.norm(u, axis=0) <= 1 + _ENCLOSING_TOLERANCE
        return bool(is_in_span.all() and is_in_unit_ball.all())

    def _image_axes(self, rows: np.ndarray) -> np.ndarray:
        assert self.axes is not None
        return rows * self.axes if self.is_ball else rows @ self.axes


def _range_of_columns(values: np.ndarray) -> ValueRange:
    return ValueRange(values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf))


def _extended(values: ValueRange, middle: np.ndarray, reach: np.ndarray) -> ValueRange:
    """The range that also holds all within `reach` of `middle`."""
    low = np.minimum(values.low, middle - reach)
    high = np.maximum(values.high, middle + reach)
    return ValueRange(low, high)


def joint_extent(sets: Sequence[ClassSet], phi: np.ndarray) -> ValueRange:
    """The range of each row of `phi` over all the sets together."""
    extents = [class_set.extent(phi) for class_set in sets]
    low = np.min([extent.low for extent in extents], axis=0)
    high = np.max([extent.high for extent in extents], axis=0)
    return ValueRange(low, high)


def stacked_centers(sets: Sequence[ClassSet]) -> np.ndarray:
    """(classes, n) for balls and ellipsoids, and empty for hulls."""
    return np.array([class_set.center for class_set in sets if not class_set.is_hull])


def stacked_axes(sets: Sequence[ClassSet]) -> np.ndarray:
    """(classes,) for balls, (classes, n, k) for ellipsoids, and empty for hulls."""
    all_axes = [class_set.axes for class_set in sets if class_set.axes is not None]
    if all_axes and not sets[0].is_ball:
        width = max(axes.shape[1] for axes in all_axes)
        all_axes = [np.pad(axes, ((0, 0), (0, width - axes.shape[1]))) for axes in all_axes]
    return np.array(all_axes)
