"""Numbers of rows that follow from a width."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arguments import chance, positive, two_balls
from .widths import cone_width


def gordon_measurements(*, width: ArrayLike, eta: ArrayLike) -> Any:
    """Rows that guarantee p₀ >= 1 − η, by Gordon's theorem, for a cone of this width.

    The guarantee is for the linear problem. It says nothing once there is a quantiser.
    """
    margin = np.sqrt(-2 * np.log(chance(eta)))
    return np.ceil((positive("width", width, or_zero=True) + margin) ** 2 + 1).astype(np.int64)


def proposition_measurements(
    *,
    n: ArrayLike,
    sigma: ArrayLike,
    radii: Any,
    delta: ArrayLike,
    eta: ArrayLike,
    constant: ArrayLike = 1.0,
) -> Any:
    """The smallest m, as a float, that meets the condition of the paper's Proposition 1:

        m >= constant · (w² + nδ²/σ²) · (1 + log(1 + rm/(δn)) + log(1/η)/w²).

    This is not a guarantee: the paper gives neither the constant nor a proof. It is undefined at
    δ = 0, and where the cone has no width, which is at r = 0 and at n = 1.
    """
    size, gap, radius = two_balls(n, sigma, radii)
    step = positive("delta", delta, or_zero=True)
    square = cone_width(n=n, sigma=sigma, radii=radii) ** 2
    if (step == 0).any() or (square == 0).any():
        raise ValueError("Proposition 1 is undefined at delta = 0, at zero radii and at n = 1")
    scale = positive("constant", constant) * (square + size * (step / gap) ** 2)
    base, rate = 1 - np.log(chance(eta)) / square, radius / (step * size)
    # The right side is concave in m and positive at 0, so iterating climbs to its one fixed point.
    rows = scale * base
    for _ in range(100):
        rows = scale * (base + np.log1p(rate * rows))
    return np.ceil(rows)
