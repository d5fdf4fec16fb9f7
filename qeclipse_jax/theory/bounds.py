"""Numbers of rows that follow from the Gaussian width of the cone of the difference ball."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arguments import as_positive, as_probability, as_two_balls
from .widths import cone_width

_FIXED_POINT_STEPS = 100


def gordon_measurements(*, width: ArrayLike, eta: ArrayLike) -> Any:
    """Rows that guarantee p₀ >= 1 − η, by Gordon's theorem of escape through a mesh.

    The guarantee is for the linear problem. It says nothing once there is a quantiser.

    Args:
        width: the Gaussian width w of the cone of differences, as `cone_width` gives for balls.
        eta: the probability of failure η that is accepted.

    Returns:
        (w + √(2 log(1/η)))² + 1, rounded up to an integer.
    """
    deviation = np.sqrt(-2 * np.log(as_probability("eta", eta)))
    rows = (as_positive("width", width, or_zero=True) + deviation) ** 2 + 1
    return np.ceil(rows).astype(np.int64)


def proposition_measurements(
    *,
    n: ArrayLike,
    sigma: ArrayLike,
    radii: Any,
    delta: ArrayLike,
    eta: ArrayLike,
    constant: ArrayLike = 1.0,
) -> Any:
    """The smallest m that meets the condition of the paper's Proposition 1.

    With w for the `cone_width` and r for the sum of the radii, the condition is

        m >= constant · (w² + nδ²/σ²) · (1 + log(1 + rm/(δn)) + log(1/η)/w²).

    This is not a guarantee: the paper gives neither the constant nor a proof.

    Args:
        n: the dimension.
        sigma: the gap σ between the balls.
        radii: the two radii.
        delta: the resolution δ of the quantiser.
        eta: the probability of failure η that is accepted.
        constant: the factor that the paper leaves open.

    Returns:
        A whole number of rows, as a float, since it can exceed every integer type.

    Raises:
        ValueError: where the condition is undefined: at δ = 0, and where the cone has no width,
            which is at r = 0 and at n = 1.
    """
    dimension, gap, r = as_two_balls(n, sigma, radii)
    resolution = as_positive("delta", delta, or_zero=True)
    width_squared = cone_width(n=n, sigma=sigma, radii=radii) ** 2
    if (resolution == 0).any() or (width_squared == 0).any():
        raise ValueError("Proposition 1 is undefined at delta = 0, at zero radii and at n = 1")

    # The condition is m >= factor · (offset + log(1 + rate · m)).
    quantiser_term = dimension * (resolution / gap) ** 2
    factor = as_positive("constant", constant) * (width_squared + quantiser_term)
    offset = 1 - np.log(as_probability("eta", eta)) / width_squared
    rate = r / (resolution * dimension)

    # The right side is concave in m and positive at 0, so iterating climbs to its one fixed point.
    rows = factor * offset
    for _ in range(_FIXED_POINT_STEPS):
        rows = factor * (offset + np.log1p(rate * rows))
    return np.ceil(rows)
