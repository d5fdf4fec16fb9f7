"""Sums of terms by their places, which give the same bits each time on every device.

A CPU adds colliding terms one after another. A GPU adds them in whatever order its threads arrive,
and a sum of floats depends on the order. One of integers does not. So there each term is cut into
digits of a unit near its place's largest term, and the digits are added as integers.

Cutting takes less than one rounding of the largest term from each term. So a sum of N terms errs by
about N roundings of their summed sizes, as it does in floats.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import binary_floor
from ..._core.checks import check_count

# A digit of k bits is below 2^(k + 1), so fewer than 2^(30 − k) of them fit in an int32.
_ROOM = 30


def sums_at(terms: Array, places: Array, length: int, most_terms: int) -> Array:
    """For each place below `length`, the sum of its terms. The terms of other places are dropped.

    No place has more than `most_terms` terms that are not zero.
    """
    most_terms = min(most_terms, terms.size)
    check_count("the entries in a row or column of phi", most_terms, most=2 ** (_ROOM - 1) - 1)
    digit_bits = _ROOM - most_terms.bit_length()
    return lax.platform_dependent(
        terms, places, cpu=partial(_added, length), default=partial(_by_digits, length, digit_bits)
    )


def _added(length: int, terms: Array, places: Array) -> Array:
    return jnp.zeros(length, terms.dtype).at[places].add(terms, mode="drop")


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _by_digits(length: int, digit_bits: int, terms: Array, places: Array) -> Array:
    sizes = jnp.where(jnp.isnan(terms), np.inf, jnp.abs(terms))
    largest = jnp.zeros(length, terms.dtype).at[places].max(sizes, mode="drop")
    unit = binary_floor(largest)
    base = 2.0**digit_bits

    rest = terms / unit.at[places].get(mode="clip")
    digit_sums = []
    for _ in range(math.ceil((jnp.finfo(terms.dtype).nmant + 1) / digit_bits)):
        digits = jnp.trunc(rest * base)
        rest = rest * base - digits
        digit_sums.append(_added(length, digits.astype(jnp.int32), places))

    total = jnp.zeros_like(unit)
    for digit_sum in reversed(digit_sums):
        total = (total + digit_sum.astype(terms.dtype)) / base
    digits_fit = largest < 2 * unit
    return jnp.where(digits_fit, total * unit, np.nan)


@_by_digits.defjvp
def _linear(length: int, digit_bits: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Digits have no derivative. In reverse mode this sum becomes a gather, which has no order."""
    terms, places = primals
    term_tangents, _ = tangents
    return _by_digits(length, digit_bits, terms, places), _added(length, term_tangents, places)
