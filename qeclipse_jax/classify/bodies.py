"""The convex model of one class, in float64 NumPy: its hull, or a ball or ellipsoid around it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..quantisers.converter import Converter

MODELS = ("hull", "ball", "ellipsoid")
_EPS = np.finfo(float).eps
_ROOM = 1 + 1e-9  # keeps the farthest point inside, after rounding


@dataclass(frozen=True, eq=False)
class Body:
    """The hull of `points`, and of center + axes·u for |u| <= 1. A ball's `axes` is its radius."""

    points: np.ndarray
    center: np.ndarray | None = None
    axes: np.ndarray | None = None

    @cached_property
    def middle(self) -> np.ndarray:
        return self.points.mean(axis=0) if self.center is None else self.center

    def image_axes(self, rows: np.ndarray) -> np.ndarray:
        assert self.axes is not None
        return rows @ self.axes if self.axes.ndim else rows * self.axes

    def extent(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest product of each row with a point of the body."""
        images = self.points @ rows.T
        low, high = images.min(axis=0, initial=np.inf), images.max(axis=0, initial=-np.inf)
        if self.center is not None:
            middle, reach = rows @ self.center, np.linalg.norm(self.image_axes(rows), axis=1)
            low, high = np.minimum(low, middle - reach), np.maximum(high, middle + reach)
        return low, high

    def under(self, phi: np.ndarray) -> "Body":
        """The image, for a solver: of a ball or an ellipsoid, just that, with square axes."""
        if self.center is None:
            return Body(self.points @ phi.T)
        axes = np.transpose(np.linalg.qr(self.image_axes(phi).T, mode="r"))
        return Body(np.empty((0, len(phi))), phi @ self.center, axes)

    @cached_property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each coordinate."""
        low, high = (
            self.points.min(axis=0, initial=np.inf),
            self.points.max(axis=0, initial=-np.inf),
        )
        if self.center is None or self.axes is None:
            return low, high
        reach = np.linalg.norm(self.axes, axis=1) if self.axes.ndim else self.axes
        return np.minimum(low, self.center - reach), np.maximum(high, self.center + reach)

    def sizes(self) -> np.ndarray:
        """The largest magnitude of each coordinate."""
        return np.maximum(-self.box[0], self.box[1]).clip(min=0)

    def encloses(self) -> bool:
        """Whether the ball or ellipsoid holds the points, to a millionth of its size."""
        if self.center is None or self.axes is None:
            return True
        offsets = (self.points - self.center).T
        if not self.axes.ndim:
            return bool(
                np.hypot.reduce(offsets, initial=0).max(initial=0) <= (1 + 1e-6) * self.axes
            )
        scale = (
            np.linalg.norm(self.axes, axis=1, keepdims=True) + 1e-8 * self.sizes()[:, None] + 1e-300
        )
        u = np.linalg.lstsq(self.axes / scale, offsets / scale, rcond=1e-8)[0]
        flat = np.abs(self.axes @ u - offsets) <= 1e-6 * scale
        return bool(flat.all() and (np.linalg.norm(u, axis=0) <= 1 + 1e-6).all())


def extent(bodies: Sequence[Body], phi: np.ndarray) -> np.ndarray:
    """(2, m): each row's least and greatest value over all the bodies."""
    lows, highs = zip(*(body.extent(phi) for body in bodies), strict=True)
    return np.stack([np.min(lows, axis=0), np.max(highs, axis=0)])


def code_range(bodies: Sequence[Body], phi: np.ndarray, quantiser: Converter) -> np.ndarray:
    """(2, m): each row's first and last cell."""
    return np.clip(quantiser.codes(extent(bodies, phi)), -(2**62), 2**62).astype(np.int64)


def field_widths(cells: np.ndarray) -> np.ndarray:
    """The bits of each row, given how many cells it spans."""
    return np.ceil(np.log2(np.maximum(cells, 1))).astype(int)


def total_bits(cells: np.ndarray) -> int:
    return int(field_widths(cells).sum())


def rounding(duals: np.ndarray, phi: np.ndarray, sizes: np.ndarray, delta: Any) -> np.ndarray:
    """A bound on all that rounding adds to λᵀΦx, in checking, encoding and classifying together."""
    return 4 * (sum(phi.shape) + 8) * _EPS * (np.abs(duals) @ (np.abs(phi) @ sizes + delta))


def stacked_axes(bodies: Sequence[Body]) -> np.ndarray:
    """(classes,) for balls, (classes, n, k) for ellipsoids, and empty for hulls."""
    axes = [body.axes for body in bodies if body.axes is not None]
    if axes and axes[0].ndim:
        width = max(own.shape[1] for own in axes)
        axes = [np.pad(own, ((0, 0), (0, width - own.shape[1]))) for own in axes]
    return np.array(axes)


def enclose(points: np.ndarray, model: str) -> Body:
    if model == "hull":
        return Body(points)
    mean = points.mean(axis=0)
    center, axes = (_ball if model == "ball" else _ellipsoid)(points - mean)
    return Body(points, mean + center, np.asarray(axes * _ROOM))


def _ball(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nearly the smallest: the centre steps towards the farthest point, by less each time."""
    squares = np.einsum("ij,ij->i", points, points)
    best = center = np.zeros(points.shape[1])
    least = np.inf
    for step in range(256):
        distances = squares - 2 * points @ center + center @ center
        if distances.max() < least:
            best, least = center, distances.max()
        center = center + (points[distances.argmax()] - center) / (step + 2)
    return best, np.linalg.norm(points - best, axis=1).max()


def _ellipsoid(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A weighted covariance, grown to hold every point, and flat where the points are.

    Each round moves weight to the outer points, towards the ellipsoid of least volume.
    """
    scale = np.ptp(points, axis=0)
    u, s, vt = np.linalg.svd(points / np.where(scale > 0, scale, np.inf), full_matrices=False)
    kept = s > s[0] * max(points.shape) * _EPS
    if not kept.any():
        return points[0], np.zeros((points.shape[1], 1))
    u, basis = u[:, kept], scale[:, None] * vt[kept].T * s[kept]
    weights = np.full(len(u), 1 / len(u))
    for _ in range(12):
        center = weights @ u
        values, vectors = np.linalg.eigh((u - center).T * weights @ (u - center))
        values = np.maximum(values, _EPS * values[-1])
        squares = np.square((u - center) @ (vectors / np.sqrt(values))).sum(axis=1)
        weights = weights * (1 + squares) / (weights @ (1 + squares))
    return basis @ center, basis @ (vectors * np.sqrt(values * squares.max()))
