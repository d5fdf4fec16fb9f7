"""Two bodies under a matrix: the test that tells them apart, and whether any matrix has one."""

from typing import NamedTuple

import jax
import numpy as np

from .._core import arrays
from ..margins.front import margin
from ..sets import Ellipsoid, Hull
from .bodies import Body

_MOST_SPAN = 2048  # dimensions in which to look for an overlap


class Split(NamedTuple):
    """dual·Φx is at least `low` on the first body, and at most `high` on the second."""

    dual: np.ndarray
    low: float
    high: float
    touching: bool  # whether the two images meet, to rounding


def padded_rows(m: int) -> int:
    """Each shape takes seconds to compile, so there are few: 64, 128, 256, then steps of 256."""
    return arrays.padded_rows(m) if m <= 256 else -(-m // 256) * 256


def _padded_points(count: int, largest: int) -> int:
    size = -(-largest // 192) * 192
    while size // 8 >= max(count, 192):
        size //= 8
    return size


def _image(body: Body, phi: np.ndarray, count: int) -> Hull | Ellipsoid:
    """With rows of zeros and repeated points to fill its shape, which change no margin."""
    rows = padded_rows(len(phi))
    spare = rows - len(phi)
    if body.center is None:
        return Hull(np.resize(np.pad(body.points @ phi.T, ((0, 0), (0, spare))), (count, rows)))
    axes = np.transpose(np.linalg.qr(body.image_axes(phi).T, mode="r"))
    axes = np.pad(axes, ((0, spare), (0, rows - axes.shape[1])))
    return Ellipsoid(np.pad(phi @ body.center, (0, spare)), axes)


def split(phi: np.ndarray, a: Body, b: Body, largest: int) -> Split:
    """The solver only proposes the dual vector. `largest` is the size of the largest class."""
    count = _padded_points(max(len(a.points), len(b.points)), largest)
    first, second = _image(a, phi, count), _image(b, phi, count)
    with jax.enable_x64(True):
        result = jax.device_get(margin(np.eye(padded_rows(len(phi))), first, second))
    dual = np.nan_to_num(result.dual[: len(phi)])
    dual /= np.abs(dual).sum() or 1
    normal = (dual @ phi)[None]
    (bottom, top), (low, high) = a.extent(phi), b.extent(phi)
    touching = bool(result.upper <= 1e-7 * (np.maximum(top, high) - np.minimum(bottom, low)).max())
    return Split(dual, a.extent(normal)[0].item(), b.extent(normal)[1].item(), touching)


def disjoint(a: Body, b: Body, largest: int) -> bool | None:
    """Whether the bodies themselves are apart. None if that could not be settled."""
    if a.axes is not None and b.axes is not None and a.axes.ndim == 0:
        return bool(np.linalg.norm(a.middle - b.middle) > a.axes + b.axes)

    def apart(normal: np.ndarray) -> bool:
        (low, top), (bottom, high) = a.extent(normal[None]), b.extent(normal[None])
        return bool(low - high > 1e-12 * (top - bottom))

    if apart(a.middle - b.middle):
        return True
    if min(len(a.points) + len(b.points), a.points.shape[1]) > _MOST_SPAN:
        return None
    # Coordinates for the points' span, in which a feature's unit does not matter.
    points = np.vstack([a.points, b.points])
    scale = np.ptp(points, axis=0)
    scale[scale == 0] = np.inf
    points = (points - points.mean(axis=0)) / scale
    wide = len(points) < points.shape[1]
    basis = np.linalg.qr(points.T)[0].T if wide else np.eye(points.shape[1])
    points, phi = points @ basis.T if wide else points, basis / scale
    # Fisher's direction settles most pairs, at a small share of a solve's cost.
    scatter = points.T @ points + 1e-9 * np.eye(len(phi))
    if apart(np.linalg.solve(scatter, points[: len(a.points)].sum(axis=0)) @ phi):
        return True
    found = split(phi, a, b, largest)
    return True if apart(found.dual @ phi) else False if found.touching else None
