"""The paper's Problem 1, without a quantiser, solved exactly for two balls.

Φ keeps the balls apart when its null space misses the difference ball. That happens when the row
space holds more than a share ρ² of the squared length of that ball's centre. The row space is
uniformly random, so for m < n the share follows the law Beta(m/2, (n − m)/2).
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincc

from .arguments import as_probability, as_two_balls, as_whole


def _beta_tail(m: np.ndarray, n: np.ndarray, sigma: np.ndarray, r: np.ndarray, upper: bool) -> Any:
    """The chance that the share is above ρ², or else below it, each to full relative accuracy."""
    s = sigma + r
    rho_squared = (r / s) ** 2
    complement = (sigma / s) * (1 + r / s)  # 1 − ρ², in a form that does not cancel
    a = m / 2
    b = np.maximum(n - m, 1) / 2

    # If X is Beta(a, b), then 1 − X is Beta(b, a). Use whichever has the smaller argument.
    if upper:
        direct = betaincc(a, b, rho_squared)
        mirrored = betainc(b, a, complement)
    else:
        direct = betainc(a, b, rho_squared)
        mirrored = betaincc(b, a, complement)
    tail = np.where(rho_squared < 0.5, direct, mirrored)

    # From n rows on there is no null space, and the share is 1.
    return np.where(m >= n, 1.0 if upper else 0.0, tail)[()]


def linear_probability(*, m: ArrayLike, n: ArrayLike, sigma: ArrayLike, radii: Any) -> Any:
    """p₀, the exact probability that Φ keeps the balls apart when there is no quantiser.

    With r for the sum of the radii, and for m < n, it is P[Beta(m/2, (n − m)/2) > r²/(σ + r)²].

    Args:
        m: the rows of Φ.
        n: the dimension.
        sigma: the gap σ between the balls.
        radii: the two radii.

    Returns:
        The probability, in the shape that the arguments broadcast to.
    """
    rows = as_whole("m", m)
    return _beta_tail(rows, *as_two_balls(n, sigma, radii), upper=True)


def linear_failure(*, m: ArrayLike, n: ArrayLike, sigma: ArrayLike, radii: Any) -> Any:
    """1 − p₀, however small. The arguments are those of `linear_probability`."""
    rows = as_whole("m", m)
    return _beta_tail(rows, *as_two_balls(n, sigma, radii), upper=False)


def linear_measurements(*, n: ArrayLike, sigma: ArrayLike, radii: Any, eta: ArrayLike) -> Any:
    """The smallest m with p₀ >= 1 − η. No quantised embedding does with fewer rows.

    Args:
        n: the dimension.
        sigma: the gap σ between the balls.
        radii: the two radii.
        eta: the probability of failure η that is accepted.

    Returns:
        An integer between 1 and n, in the shape that the arguments broadcast to.

    Examples:
        >>> linear_measurements(n=256, sigma=[1, 4, 16], radii=(1, 1), eta=0.05).tolist()
        [133, 42, 9]
    """
    balls = as_two_balls(n, sigma, radii)
    dimension, gap, r, accepted = np.broadcast_arrays(*balls, as_probability("eta", eta))

    # Bisect between no rows, which always fail, and n rows, which never do.
    too_few = np.zeros(dimension.shape, np.int64)
    enough = dimension.astype(np.int64)
    while (enough - too_few > 1).any():
        middle = (too_few + enough + 1) // 2
        suffices = _beta_tail(middle, dimension, gap, r, upper=False) <= accepted
        too_few = np.where(suffices, too_few, middle)
        enough = np.where(suffices, middle, enough)
    return enough[()]
