"""The paper's Problem 1, without a quantiser, solved exactly for two balls.

The kernel of Φ misses the difference ball when the row space holds more than a share ρ² of the
centre's squared length, and that share is Beta(m/2, (n − m)/2).
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincc

from .arguments import chance, two_balls, whole


def _tail(m: np.ndarray, n: np.ndarray, sigma: np.ndarray, radius: np.ndarray, apart: bool) -> Any:
    """p₀ if `apart`, and otherwise 1 − p₀, each to full relative accuracy."""
    distance = sigma + radius
    share, rest = (radius / distance) ** 2, (sigma / distance) * (1 + radius / distance)
    a, b = m / 2, np.maximum(n - m, 1) / 2
    direct, mirrored = (betaincc, betainc) if apart else (betainc, betaincc)
    tail = np.where(share < 0.5, direct(a, b, share), mirrored(b, a, rest))
    return np.where(m >= n, float(apart), tail)[()]


def linear_probability(*, m: ArrayLike, n: ArrayLike, sigma: ArrayLike, radii: Any) -> Any:
    """p₀, the probability that Φ keeps the balls apart."""
    rows, balls = whole("m", m), two_balls(n, sigma, radii)
    return _tail(rows, balls[0], balls[1], balls[2], apart=True)


def linear_failure(*, m: ArrayLike, n: ArrayLike, sigma: ArrayLike, radii: Any) -> Any:
    """1 − p₀, however small."""
    rows, balls = whole("m", m), two_balls(n, sigma, radii)
    return _tail(rows, balls[0], balls[1], balls[2], apart=False)


def linear_measurements(*, n: ArrayLike, sigma: ArrayLike, radii: Any, eta: ArrayLike) -> Any:
    """The smallest m with p₀ >= 1 − η. No quantised embedding does with fewer rows.

    >>> linear_measurements(n=256, sigma=[1, 4, 16], radii=(1, 1), eta=0.05).tolist()
    [133, 42, 9]
    """
    size, gap, radius, risk = np.broadcast_arrays(*two_balls(n, sigma, radii), chance(eta))
    fails, works = np.zeros(size.shape, np.int64), size.astype(np.int64)
    while (works - fails > 1).any():
        middle = (fails + works + 1) // 2
        good = _tail(middle, size, gap, radius, apart=False) <= risk
        fails, works = np.where(good, fails, middle), np.where(good, middle, works)
    return works[()]
