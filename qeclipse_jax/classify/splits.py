"""Two bodies under a matrix: the test that tells them apart, and whether any matrix has one."""

from itertools import count as count_from
from typing import NamedTuple

import jax
import numpy as np

from .._core import arrays
from ..margins.margin import margin
from ..sets import Ellipsoid, Hull
from .bodies import Body

_MOST_SPAN = 2048  # dimensions in which to look for an overlap
_GUESSES = 4
_PATIENCE = 8  # solves on few points, after which their number doubles


class Split(NamedTuple):
    dual: np.ndarray  # higher on the first image than on the second, if they are apart
    touching: bool  # whether the two images meet, to rounding


def padded_rows(m: int) -> int:
    """Each shape takes seconds to compile, so there are few: 64, 128, 256, then steps of 256."""
    return arrays.padded_rows(m) if m <= 256 else -(-m // 256) * 256


def _padded_points(count: int, largest: int) -> int:
    size = -(-largest // 192) * 192
    while size // 8 >= max(count, 192):
        size //= 8
    return size


def _solved(a: Body, b: Body, count: int) -> tuple[np.ndarray, float]:
    """The dual vector and the upper bound. Rows of zeros and repeated points fill the shapes."""
    m = len(a.middle)
    rows = padded_rows(m)

    def padded(image: Body) -> Hull | Ellipsoid:
        if image.center is None or image.axes is None:
            return Hull(np.resize(np.pad(image.points, ((0, 0), (0, rows - m))), (count, rows)))
        axes = np.pad(image.axes, ((0, rows - m), (0, rows - image.axes.shape[1])))
        return Ellipsoid(np.pad(image.center, (0, rows - m)), axes)

    with jax.enable_x64(True):
        result = jax.device_get(margin(np.eye(rows), padded(a), padded(b)))
    dual = np.nan_to_num(result.dual[:m])
    return dual / (np.abs(dual).sum() or 1), float(result.upper)


def _least(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(scores)[:count]


def _first_guess(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    """Fisher's direction, turned a few times towards that of the points nearest the other class."""
    normal = a.mean(axis=0) - b.mean(axis=0)
    for _ in range(_GUESSES):
        near, far = a[_least(a @ normal, count)], b[_least(-(b @ normal), count)]
        points = np.vstack([near, far])
        points -= points.mean(axis=0)
        scatter = points.T @ points
        ridge = (1e-3 * np.trace(scatter) / len(scatter) or 1) * np.eye(len(scatter))
        turned = np.linalg.solve(scatter + ridge, points[: len(near)].sum(axis=0))
        normal = sum(own / (np.linalg.norm(own) or 1) for own in (normal, turned))
    return normal


def _on_few_points(a: np.ndarray, b: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """About m points touch a margin. Solve on the likeliest, until no other lies beyond them."""
    dual = _first_guess(a, b, 2 * count)
    chosen = [_least(a @ dual, count), _least(-(b @ dual), count)]
    for attempt in count_from(1):
        dual, upper = _solved(Body(a[chosen[0]]), Body(b[chosen[1]]), count)
        scores = [a @ dual, -(b @ dual)]
        edges = [own[rows].min() for own, rows in zip(scores, chosen, strict=True)]
        slack = 1e-9 * max(map(np.ptp, scores))
        if all(own.min() >= edge - slack for own, edge in zip(scores, edges, strict=True)):
            break
        count *= 2 if attempt % _PATIENCE == 0 else 1
        # Those that were near the edge stay, so that the bound never rises and nothing cycles.
        for own, rows in zip(scores, chosen, strict=True):
            own[rows[_least(own[rows], 3 * count // 4)]] = -np.inf
        chosen = [_least(own, count) for own in scores]
    return dual, upper


def split(a: Body, b: Body, largest: int) -> Split:
    """Of two images. The solver only proposes. `largest` is the size of the largest class."""
    count, few = _padded_points(max(len(a.points), len(b.points)), largest), len(a.middle)
    few = max(padded_rows(few), 192)
    if a.center is None and count > 2 * few:
        dual, upper = _on_few_points(a.points, b.points, few)
    else:
        dual, upper = _solved(a, b, count)
    ends = np.array([a.box, b.box])
    return Split(dual, bool(upper <= 1e-7 * np.ptp(ends, axis=(0, 1)).max()))


def separator(a: Body, b: Body, largest: int) -> tuple[bool | None, np.ndarray | None]:
    """Whether the bodies are apart, or None if unsettled. If so, a normal that is higher on `a`."""

    def splits(normal: np.ndarray) -> bool:
        (low, top), (bottom, high) = a.extent(normal[None]), b.extent(normal[None])
        return bool(low - high > 1e-12 * (top - bottom))

    if splits(normal := a.middle - b.middle):
        return True, normal
    if a.axes is not None and a.axes.ndim == 0:
        return False, None
    if min(len(a.points) + len(b.points), a.points.shape[1]) > _MOST_SPAN:
        return None, None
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
    if splits(normal := np.linalg.solve(scatter, points[: len(a.points)].sum(axis=0)) @ phi):
        return True, normal
    found = split(a.under(phi), b.under(phi), largest)
    if splits(normal := found.dual @ phi):
        return True, normal
    return False if found.touching else None, None
