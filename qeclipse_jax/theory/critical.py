"""Where p̄_δ crosses ½, as Gordon's min-max comparison predicts it, with no free constant:

    m* = (n − 1)·max sin²θ(a) / ψ(δ/a)  over a in (s − r, s + r).

The sphere of radius a about the origin cuts a cap out of the difference ball, and θ(a) is that
cap's half-angle. ψ(t) = E(|g| − t)₊² for a standard normal g: the mean square by which one row
takes a unit vector beyond t.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfcx

from .arguments import as_positive, as_two_balls
from .widths import cone_width

_SERIES_FROM = 40  # the t from which the closed form of ψ cancels too badly
_GRID_POINTS = 17  # a round keeps two of the 16 intervals, so it narrows the search eightfold
_ROUNDS = 12


def _log_psi(t: np.ndarray) -> np.ndarray:
    """log ψ(t). The factor exp(−t²/2) is kept apart, since it underflows."""
    small = np.minimum(t, _SERIES_FROM)
    closed_form = (1 + small**2) * erfcx(small / np.sqrt(2)) - small * np.sqrt(2 / np.pi)
    large = np.maximum(t, _SERIES_FROM)
    asymptotic_series = np.sqrt(8 / np.pi) / large**3 * (1 - 6 / large**2 + 45 / large**4)
    return np.log(np.where(t < _SERIES_FROM, closed_form, asymptotic_series)) - t**2 / 2


def _log_rows(
    depth: np.ndarray, n: np.ndarray, sigma: np.ndarray, r: np.ndarray, delta: np.ndarray
) -> np.ndarray:
    """The log of (n − 1)·sin²θ(a)/ψ(δ/a), at a = σ + r·depth for a depth between 0 and 2."""
    s = sigma + r
    a = sigma + r * depth
    # Heron's formula for the triangle with sides a, s and r. Unlike 1 − cos²θ, it does not cancel.
    sine_squared = r**2 * depth * (2 - depth) * (a + sigma) * (a + s + r) / (2 * a * s) ** 2
    with np.errstate(divide="ignore"):
        return np.log((n - 1) * sine_squared) - _log_psi(delta / a)


def critical_measurements(*, n: ArrayLike, sigma: ArrayLike, radii: Any, delta: ArrayLike) -> Any:
    """m*, the number of rows at which P[τ > δ] is predicted to cross ½.

    It is a prediction and no guarantee. `critical_applies` says where it is accurate.

    With r for the sum of the radii and s = σ + r, Gordon's min-max comparison gives

        m* = (n − 1) · max sin²θ(a) / ψ(δ/a),  over a from s − r to s + r.

    The sphere of radius a about the origin cuts a cap out of the difference ball, and θ(a) is its
    half-angle. ψ(t) is the mean of max(|g| − t, 0)² for a standard normal g.

    Args:
        n: the dimension.
        sigma: the gap σ between the balls.
        radii: the two radii.
        delta: the resolution δ, or 0 for the linear problem.

    Returns:
        m*, which is not rounded. It is infinite where it overflows.

    Examples:
        >>> critical_measurements(n=256, sigma=[1, 4, 16], radii=(1, 1), delta=1).round(1).tolist()
        [295.2, 38.0, 3.4]
    """
    balls = as_two_balls(n, sigma, radii)
    resolution = as_positive("delta", delta, or_zero=True)
    arguments = np.broadcast_arrays(*balls, resolution)
    with_grid_axis = [argument[..., None] for argument in arguments]

    # Maximise over the depth on a grid, and then on a finer one about its best point.
    low = np.zeros_like(with_grid_axis[0])
    high = np.full_like(low, 2)
    for _ in range(_ROUNDS):
        depths = low + (high - low) * np.linspace(0, 1, _GRID_POINTS)
        log_rows = _log_rows(depths, *with_grid_axis)
        best = np.clip(log_rows.argmax(axis=-1, keepdims=True), 1, _GRID_POINTS - 2)
        low = np.take_along_axis(depths, best - 1, axis=-1)
        high = np.take_along_axis(depths, best + 1, axis=-1)
    with np.errstate(over="ignore"):
        return np.exp(log_rows.max(axis=-1))


def critical_applies(*, n: ArrayLike, sigma: ArrayLike, radii: Any, delta: ArrayLike) -> Any:
    """Whether m* is in the range where simulation put it within 5% of the crossing.

    Args:
        n: the dimension.
        sigma: the gap σ between the balls.
        radii: the two radii.
        delta: the resolution δ, or 0 for the linear problem.

    Returns:
        True where 50 < m* <= 2n and the `cone_width` w has w² >= 25.
    """
    rows = critical_measurements(n=n, sigma=sigma, radii=radii, delta=delta)
    is_wide = cone_width(n=n, sigma=sigma, radii=radii) ** 2 >= 25
    return (rows > 50) & (rows <= 2 * np.asarray(n)) & is_wide
