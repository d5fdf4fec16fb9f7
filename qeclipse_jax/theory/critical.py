"""Where p̄_δ crosses ½, as Gordon's min-max comparison predicts it, with no free constant:

    m* = (n − 1)·max sin²θ(a) / ψ(δ/a)  over a in (s − r, s + r).

θ(a) is the half-angle of the cap of the difference ball at distance a from the origin, and
ψ(t) = E(|g| − t)₊² for a standard normal g.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfcx

from .arguments import positive, two_balls
from .widths import cone_width


def _log_psi(t: np.ndarray) -> np.ndarray:
    near, far = np.minimum(t, 40), np.maximum(t, 40)
    direct = (1 + near**2) * erfcx(near / np.sqrt(2)) - near * np.sqrt(2 / np.pi)
    series = np.sqrt(8 / np.pi) / far**3 * (1 - 6 / far**2 + 45 / far**4)
    return np.log(np.where(t < 40, direct, series)) - t**2 / 2


def critical_measurements(*, n: ArrayLike, sigma: ArrayLike, radii: Any, delta: ArrayLike) -> Any:
    """m*, a prediction and no guarantee. `critical_applies` says where it is accurate.

    >>> critical_measurements(n=256, sigma=[1, 4, 16], radii=(1, 1), delta=1).round(1).tolist()
    [295.2, 38.0, 3.4]
    """
    arguments = *two_balls(n, sigma, radii), positive("delta", delta, or_zero=True)
    size, gap, radius, step = (x[..., None] for x in np.broadcast_arrays(*arguments))
    distance, low, high = gap + radius, np.zeros_like(gap), np.full_like(gap, 2)
    for _ in range(12):  # each round narrows the search eightfold
        t = low + (high - low) * np.linspace(0, 1, 17)
        a = gap + radius * t
        sine = (
            radius**2 * t * (2 - t) * (a + gap) * (a + distance + radius) / (2 * a * distance) ** 2
        )
        with np.errstate(divide="ignore"):
            value = np.log((size - 1) * sine) - _log_psi(step / a)
        best = np.clip(value.argmax(axis=-1, keepdims=True), 1, 15)
        low, high = np.take_along_axis(t, best - 1, -1), np.take_along_axis(t, best + 1, -1)
    with np.errstate(over="ignore"):
        return np.exp(value.max(axis=-1))


def critical_applies(*, n: ArrayLike, sigma: ArrayLike, radii: Any, delta: ArrayLike) -> Any:
    """Whether 50 < m* <= 2n and w² >= 25, where simulation put m* within 5% of the crossing."""
    rows = critical_measurements(n=n, sigma=sigma, radii=radii, delta=delta)
    wide = cone_width(n=n, sigma=sigma, radii=radii) ** 2 >= 25
    return (rows > 50) & (rows <= 2 * np.asarray(n)) & wide
