"""Propose the dual vector between two images: from the margin solver, in few compiled shapes.

The solver knows no noise, so its proposal is turned afterwards, in NumPy.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import Bounds, minimize, nnls

from ..._core.arrays import padded_rows
from ..._core.exact import as_given
from ...margins.calls import run_unpadded
from ...margins.pair import margin_without_derivative
from ...sets import Ellipsoid
from ...sets.hull import Hull
from ...solvers.builtin import solver_for
from ..class_sets import ClassSet

_LEAST_POINTS = 192  # in a hull that the solver is given
_TOUCHING = 1e-7  # a margin below this share of the images' width counts as none
_SOFTNESSES = (3e-2, 3e-3, 3e-4)  # of a hull's least score, as shares of the margin without noise
_SUM_WEIGHT = 1e3  # on the equations that make each hull's weights add up to 1


class DualProposal(NamedTuple):
    dual: np.ndarray  # λ, higher on the first image than on the second if they are apart
    touching: bool  # whether the two images meet, to rounding


def solver_rows(m: int) -> int:
    """Each shape takes seconds to compile, so there are few: 64, 128, 256, then steps of 256."""
    return padded_rows(m) if m <= 256 else 256 * math.ceil(m / 256)


def propose_dual(a: ClassSet, b: ClassSet, largest_class: int) -> DualProposal:
    """For two images. The size of the `largest_class` lets all pairs share a few shapes."""
    point_count = _solver_points(max(len(a.points), len(b.points)), largest_class)
    dual, upper = _solve_padded(a, b, point_count)
    corners = np.array([*a.bounding_box, *b.bounding_box])
    width = np.ptp(corners, axis=0).max()
    return DualProposal(dual, touching=bool(upper <= _TOUCHING * width))


def turned_from_noise(
    dual: np.ndarray, a: ClassSet, b: ClassSet, noise_axes: np.ndarray
) -> np.ndarray:
    """From the best λ for two images, one that is better if each point may move by noise_axes·u.

    It climbs (gap − 2·‖noise_axesᵀλ‖)/‖λ‖₁, with λ as a difference of two non-negative vectors.
    """
    unit = float(a.extent(dual[None]).low.item() - b.extent(dual[None]).high.item())
    if not unit > 0:  # noise can only lower the margin
        return dual

    def objective(parts: np.ndarray, softness: float) -> tuple[float, np.ndarray]:
        positive, negative = np.split(parts, 2)
        dual = positive - negative
        low_a, point_a = _soft_lowest(a, dual, softness * unit)
        low_b, point_b = _soft_lowest(b, -dual, softness * unit)
        shift = noise_axes @ _unit(dual @ noise_axes)  # the worst move of one image
        norm = parts.sum() or 1
        margin = (low_a + low_b - 2 * dual @ shift) / norm
        by_dual = point_a - point_b - 2 * shift
        gradient = (np.append(by_dual, -by_dual) - margin) / norm
        return -margin / unit, -gradient / unit

    for softness in _SOFTNESSES:
        start = np.append(dual.clip(min=0), (-dual).clip(min=0))
        # With each part at most 1, the climb cannot sharpen the soft minimum by growing λ for ever.
        found = minimize(
            objective,
            start,
            (softness,),
            "L-BFGS-B",
            True,
            bounds=Bounds(0, 1),
            options={"maxiter": 200},
        )
        positive, negative = np.split(found.x, 2)
        dual = (positive - negative) / (np.abs(positive - negative).sum() or 1)
    return dual


def _soft_lowest(image: ClassSet, dual: np.ndarray, softness: float) -> tuple[float, np.ndarray]:
    """The least of λ·y over an image, softened if it is a hull, and the gradient in λ."""
    if image.center is not None and image.axes is not None:
        point = image.center - image.axes @ _unit(dual @ image.axes)
        return float(dual @ point), point
    scores = image.points @ dual
    lowest = scores.min()
    terms = np.exp((lowest - scores) / softness)
    return lowest - softness * np.log(terms.sum()), terms @ image.points / terms.sum()


def nearest_gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A point of the first hull less one of the second, which are about the nearest two."""
    points = np.vstack([a, b])
    middle = points.mean(axis=0)
    width = np.abs(points - middle).max() or 1
    is_of_a = np.arange(len(points)) < len(a)
    signed = np.where(is_of_a[:, None], points - middle, middle - points)
    equations = np.vstack([signed.T / width, _SUM_WEIGHT * is_of_a, _SUM_WEIGHT * ~is_of_a])
    targets = np.append(np.zeros(points.shape[1]), [_SUM_WEIGHT, _SUM_WEIGHT])
    weights, _ = nnls(equations, targets, maxiter=30 * len(points))
    weights_a, weights_b = np.split(weights, [len(a)])
    shares = np.append(weights_a / weights_a.sum(), weights_b / weights_b.sum())
    return shares @ signed


def _solver_points(count: int, largest_class: int) -> int:
    """The largest class's size, rounded up, and divided by 8 as often as `count` still fits."""
    size = _LEAST_POINTS * math.ceil(largest_class / _LEAST_POINTS)
    while size // 8 >= max(count, _LEAST_POINTS):
        size //= 8
    return size


def _solve_padded(a: ClassSet, b: ClassSet, point_count: int) -> tuple[np.ndarray, float]:
    """The dual vector, of ℓ₁ norm 1 or else zero, and an upper bound on the margin."""
    m = len(a.middle)
    rows = solver_rows(m)
    sets: list[Any] = [as_given(_padded(image, rows, point_count)) for image in (a, b)]
    # A fit solves hundreds of these, which would be slow in the draft that `margin` compiles.
    with jax.enable_x64(True):
        solver = solver_for("auto", sets)
        arguments = as_given(np.eye(rows)), sets, solver.limits(np.dtype("float64"))
        result = jax.device_get(run_unpadded(margin_without_derivative, (solver,), arguments))
    dual = np.nan_to_num(result.dual[:m])
    return dual / (np.abs(dual).sum() or 1), float(result.upper)


def _padded(image: ClassSet, rows: int, point_count: int) -> Hull | Ellipsoid:
    """Coordinates of zero, and points with no weight, fill the shapes and change no margin."""
    extra_rows = rows - len(image.middle)
    if image.center is None or image.axes is None:
        points = np.pad(image.points, ((0, 0), (0, extra_rows)))
        return Hull(points).padded(point_count)
    extra_axes = rows - image.axes.shape[1]
    axes = np.pad(image.axes, ((0, extra_rows), (0, extra_axes)))
    return Ellipsoid(np.pad(image.center, (0, extra_rows)), axes)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)
