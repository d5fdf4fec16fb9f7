"""Where p̄_δ crosses ½, as Gordon's min-max comparison predicts it, with no free constant.

Let h be a standard normal vector, z the projection of μh on the difference set, and a² = E‖z‖².
Then

    m* = max (E hᵀz)² / (a²·ψ(δ/a))  over μ > 0.

ψ(t) = E(|g| − t)₊² for a standard normal g: the mean square by which one row takes a unit vector
beyond t. For two balls that has a closed form:

    m* = (n − 1)·max sin²θ(a) / ψ(δ/a)  over a in (s − r, s + r).

The sphere of radius a about the origin cuts a cap out of the difference ball, and θ(a) is that
cap's half-angle.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfcx, log_ndtr

from ..sets.base import ConvexSet
from .arguments import as_positive, as_two_balls
from .projections import Difference, Projections
from .widths import cone_width

LEAST_ROWS = 50  # of the range in which m* is accurate
_LEAST_SQUARED_WIDTH = 25  # likewise, for the 5% of balls
_LEAST_LINEAR_ROWS = 10  # and for the 10% of any sets
_SERIES_FROM = 40  # the t from which the closed form of ψ cancels too badly
_GRID_POINTS = 17  # a round keeps two of the 16 intervals, so it narrows the search eightfold
_ROUNDS = 12
_MOST_SEARCHED = 40  # values of μ
_NEAR_THE_TOP = 0.005  # in log μ, where m* is flat
_DAMPING = 1.5  # where hᵀz grows as μ does, an undamped search would swing for ever
_SAMPLING_ERROR = 0.01  # the standard error of log m* at which no more vectors are drawn
_MOST_BATCHES = 64
_LOG_OF_OVERFLOW = 710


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


def _log_estimate(found: Projections, delta: float) -> tuple[float, float]:
    """The log of the quotient that m* maximises, and κ = P(|g| > t)/ψ(t) at t = δ/a.

    That log changes by 2·dw/w − κ·da²/a², where w = E hᵀz.
    """
    square = found.square.mean()
    t = np.array(delta / np.sqrt(square))
    log_psi = _log_psi(t)
    kappa = 2 * np.exp(log_ndtr(-t) - log_psi)
    return 2 * np.log(found.reach.mean()) - np.log(square) - log_psi, kappa


def rows_for_difference(difference: Difference, delta: float) -> float:
    """m* for any sets. One batch of vectors finds μ, and more are drawn until m* has settled."""
    if difference.distance == 0 or not difference.excludes_origin():
        return np.inf
    if difference.n == 1:
        return 0.0
    delta /= difference.unit

    # As μ changes, da² = 2μ·dw. So the quotient is greatest where μ = a²/(κw).
    mu = difference.distance / np.sqrt(difference.n)
    for _ in range(_MOST_SEARCHED):
        found = difference.projections(mu, batch=0)
        if found.reach.mean() <= 1e-12 * difference.distance:  # the sets have no width
            return 0.0
        log_rows, kappa = _log_estimate(found, delta)
        if log_rows > _LOG_OF_OVERFLOW:
            return np.inf
        log_error = np.log(mu * kappa * found.reach.mean() / found.square.mean())
        if abs(log_error) < _NEAR_THE_TOP:
            break
        mu *= np.exp(-log_error / _DAMPING)

    for batch in range(1, _MOST_BATCHES):
        changes = 2 * found.reach / found.reach.mean() - kappa * found.square / found.square.mean()
        if changes.std(ddof=1) <= _SAMPLING_ERROR * np.sqrt(len(changes)):
            break
        more = difference.projections(mu, batch)
        found = Projections(*map(np.append, found, more))
    log_rows, _ = _log_estimate(found, delta)
    with np.errstate(over="ignore"):
        return float(np.exp(log_rows))


def applies_to_difference(difference: Difference, rows: float) -> bool:
    """Whether this m* of these sets is in its accurate range. At δ = 0, m* is the squared width."""
    has_usual_rows = bool(_are_usual(rows, difference.n))
    return has_usual_rows and rows_for_difference(difference, 0.0) >= _LEAST_LINEAR_ROWS


def _are_usual(rows: Any, n: ArrayLike) -> Any:
    return (rows > LEAST_ROWS) & (rows <= 2 * np.asarray(n))


def _check_one_kind(sets: Any, **balls: Any) -> None:
    for name, value in balls.items():
        if sets is None and value is None:
            raise ValueError(
                f"give n, sigma and radii for two balls, or else sets; {name} is missing"
            )
        if sets is not None and value is not None:
            raise ValueError(f"sets gives the classes itself, so it cannot go with {name}")


def _for_each_delta(difference: Difference, delta: ArrayLike) -> np.ndarray:
    deltas = as_positive("delta", delta, or_zero=True)
    rows = [rows_for_difference(difference, float(one)) for one in deltas.flat]
    return np.reshape(rows, deltas.shape)


def critical_measurements(
    *,
    n: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    radii: Any = None,
    sets: Sequence[ConvexSet] | None = None,
    delta: ArrayLike,
) -> Any:
    """m*, the number of Gaussian rows at which P[τ > δ] is predicted to cross ½.

    It is a prediction and no guarantee. `critical_applies` says where it is accurate.

    Let h be a standard normal vector, and z the point of the difference of the two classes that is
    nearest to μh. With a² for the mean of ‖z‖², Gordon's min-max comparison gives

        m* = max (mean of hᵀz)² / (a² · ψ(δ/a)),  over μ > 0.

    ψ(t) is the mean of max(|g| − t, 0)² for a standard normal g. For two balls the means have a
    closed form. For `sets` they are taken over fixed draws of h, until the standard error of m* is
    1% or 1,024 have been drawn.

    Args:
        n: the dimension of two balls.
        sigma: the gap σ between them.
        radii: their two radii.
        sets: in place of those three, any two convex sets, where they lie.
        delta: the resolution δ, or 0 for the linear problem.

    Returns:
        m*, which is not rounded. It is infinite where it overflows, and for sets that meet.

    Examples:
        >>> critical_measurements(n=256, sigma=[1, 4, 16], radii=(1, 1), delta=1).round(1).tolist()
        [295.2, 38.0, 3.4]
        >>> from qeclipse_jax import Ball
        >>> balls = [Ball(np.full(256, 6 / 16), 1), Ball(np.zeros(256), 1)]
        >>> round(float(critical_measurements(sets=balls, delta=1)), 1)
        38.0
    """
    _check_one_kind(sets, n=n, sigma=sigma, radii=radii)
    if sets is not None:
        return _for_each_delta(Difference.of(sets), delta)[()]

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


def critical_applies(
    *,
    n: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    radii: Any = None,
    sets: Sequence[ConvexSet] | None = None,
    delta: ArrayLike,
) -> Any:
    """Whether m* is in the range where simulation put it near the crossing.

    That was within 5% for balls, and within 10% for other sets.

    Args:
        n: the dimension of two balls.
        sigma: the gap σ between them.
        radii: their two radii.
        sets: in place of those three, any two convex sets.
        delta: the resolution δ, or 0 for the linear problem.

    Returns:
        True where 50 < m* <= 2n and the `cone_width` w has w² >= 25. For `sets`, m* at δ = 0 stands
        for w², and must be at least 10.
    """
    _check_one_kind(sets, n=n, sigma=sigma, radii=radii)
    if sets is not None:
        difference = Difference.of(sets)
        applies = np.vectorize(partial(applies_to_difference, difference), otypes=[bool])
        return applies(_for_each_delta(difference, delta))[()]
    assert n is not None and sigma is not None
    rows = critical_measurements(n=n, sigma=sigma, radii=radii, delta=delta)
    is_wide = cone_width(n=n, sigma=sigma, radii=radii) ** 2 >= _LEAST_SQUARED_WIDTH
    return _are_usual(rows, n) & is_wide
