"""Rows that are a scale times integers of a few bits.

The integers of b bits run from −(2ᵇ⁻¹ − 1) to 2ᵇ⁻¹ − 1, and those of one bit are ±1.
"""

import numpy as np

MOST_WEIGHT_BITS = 24
_SCALE_BITS = 24  # in a scale's significand, so that its product with an integer is exact
_LIMIT_SHARES = np.linspace(1, 0.1, 19)  # of a row's largest entry, at which it may be clipped


def largest_integer(weight_bits: int) -> int:
    return max(2 ** (weight_bits - 1) - 1, 1)


def integer_form(rows: np.ndarray, weight_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The nearest integers and each row's scale. What `rounded` returns is their product exactly.

    A row's largest entry takes the largest integer. At one bit, the scale is the mean size.
    """
    sizes = np.abs(rows)
    largest = largest_integer(weight_bits)
    scales = sizes.mean(axis=1) if weight_bits == 1 else sizes.max(axis=1) / largest
    significands, exponents = np.frexp(scales)
    scales = np.ldexp(np.round(significands * 2**_SCALE_BITS), exponents - _SCALE_BITS)
    integers = _nearest_integers(rows, scales[:, None], weight_bits)
    return integers.astype(np.min_scalar_type(-largest)), scales


def rounded(rows: np.ndarray, weight_bits: int | None) -> np.ndarray:
    """The rows as a scale times integers, or as they are if no width is given."""
    if weight_bits is None:
        return rows
    integers, scales = integer_form(rows, weight_bits)
    return scales[:, None] * integers


def rounded_within(rows: np.ndarray, limits: np.ndarray, weight_bits: int) -> np.ndarray:
    """The rows rounded so that the largest integer stands for their `limits`, a column."""
    scales = limits / largest_integer(weight_bits)
    return scales * _nearest_integers(rows, scales, weight_bits)


def best_limits(rows: np.ndarray, weight_bits: int) -> np.ndarray:
    """The limits that change each row least. A lower one clips more, and resolves more finely."""
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    errors = [
        np.square(rounded_within(rows, share * peaks, weight_bits) - rows).sum(axis=1)
        for share in _LIMIT_SHARES
    ]
    return _LIMIT_SHARES[np.argmin(errors, axis=0), None] * peaks


def _nearest_integers(rows: np.ndarray, scales: np.ndarray, weight_bits: int) -> np.ndarray:
    if weight_bits == 1:
        return np.where(rows < 0, -1.0, 1.0)
    largest = largest_integer(weight_bits)
    return np.round(rows / np.where(scales > 0, scales, 1)).clip(-largest, largest)
