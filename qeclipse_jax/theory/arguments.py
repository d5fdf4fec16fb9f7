"""The arguments that the formulas share, checked and made float64 arrays."""

from typing import Any

import numpy as np

from .._core.checks import check_positive, check_probability


def positive(name: str, value: Any, *, or_zero: bool = False) -> np.ndarray:
    check_positive(name, value, or_zero=or_zero)
    return np.asarray(value, float)


def whole(name: str, value: Any) -> np.ndarray:
    numbers = positive(name, value)
    if (broken := numbers % 1 != 0).any():
        raise ValueError(f"{name} must be a whole number, got {numbers[broken].flat[0]:g}")
    return numbers


def chance(eta: Any) -> np.ndarray:
    check_probability("eta", eta)
    return np.asarray(eta, float)


def two_balls(n: Any, sigma: Any, radii: Any) -> tuple[np.ndarray, ...]:
    """Return n, σ and r."""
    try:
        # A string of two digits, or a dict's two keys, would unpack as a pair.
        first, second = [] if isinstance(radii, str | bytes | dict) else radii
    except (TypeError, ValueError):
        raise ValueError(f"radii must be a pair, one for each ball, got {radii!r}") from None
    radius = positive("radii", first, or_zero=True) + positive("radii", second, or_zero=True)
    return np.broadcast_arrays(whole("n", n), positive("sigma", sigma), radius)
