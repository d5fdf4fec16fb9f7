"""The arguments that the formulas share, checked and made float64 arrays."""

from typing import Any

import numpy as np

from .._core.checks import check_positive, check_probability


def as_positive(name: str, value: Any, *, or_zero: bool = False) -> np.ndarray:
    check_positive(name, value, or_zero=or_zero)
    return np.asarray(value, float)


def as_whole(name: str, value: Any) -> np.ndarray:
    numbers = as_positive(name, value)
    is_fraction = numbers % 1 != 0
    if is_fraction.any():
        raise ValueError(f"{name} must be a whole number, got {numbers[is_fraction].flat[0]:g}")
    return numbers


def as_probability(name: str, value: Any) -> np.ndarray:
    check_probability(name, value)
    return np.asarray(value, float)


def as_two_balls(n: Any, sigma: Any, radii: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return n, σ and the sum r of the radii, broadcast against one another."""
    try:
        # A string of two digits, or a dict's two keys, would unpack as a pair.
        first, second = [] if isinstance(radii, str | bytes | dict) else radii
    except (TypeError, ValueError):
        raise ValueError(f"radii must be a pair, one for each ball, got {radii!r}") from None
    r = as_positive("radii", first, or_zero=True) + as_positive("radii", second, or_zero=True)
    n, sigma, r = np.broadcast_arrays(as_whole("n", n), as_positive("sigma", sigma), r)
    return n, sigma, r
