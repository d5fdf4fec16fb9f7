"""Exact ways into float64 and out of it, for the code that runs inside `wide`.

A proof is about the caller's very numbers, whatever their dtype and scale. They take this way:

1. `as_given` brings them into a program unrounded, even if JAX's x64 setting is off.
2. `widened` turns them into float64. `normalised` also scales them by a power of two.
3. `rounded_down` and `rounded_up` turn a bound back into the caller's dtype and scale.

Numbers are taken apart and scaled through their bits, because a device may flush subnormals to zero
in any floating-point operation, a conversion included.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._jax.derivative import with_tangent_of
from .._jax.fusion import computed_once, largest, some
from .._jax.programs import PROGRAMS
from .._jax.sharding import left_to_xla
from .._jax.wide import wide
from .arrays import Tree, doubles, is_sequence, is_traced, select

# A float64 is a sign bit, an exponent field of 11 bits, and a fraction of 52 bits. The field is 0
# for zero and the subnormals, all ones for infinity and NaN, and otherwise the exponent plus 1023.
_FRACTION_BITS = 52
_FRACTION_MASK = 2**_FRACTION_BITS - 1
_FULL_FIELD = 0x7FF
_BIAS = 1023
_LEAST_EXPONENT = -1074  # a subnormal is its fraction, as an integer, times 2 to this power

# The same for a float32.
_FRACTION_MASK_32 = 0x007FFFFF
_FIELD_MASK_32 = 0x7F800000
_LEAST_EXPONENT_32 = -149

LEAST_MAGNITUDE = 2.0**-900  # one rounding of it is far above every subnormal
_FAINT = 2.0**-400  # above this, no product of two differences of entries underflows
_FAINTING_SHIFT_32 = -250  # no float32 becomes faint unless it is scaled by a lower power of two
_MOST_COPIED = 2**18  # entries of a float64 matrix that is scaled once, into a copy
_NOT_FINITE = 1100  # stands for the exponent of infinity and NaN: above that of any number
_NO_EXPONENT = -1100  # stands for the exponent of zero: below that of any number


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Double:
    """Float64 numbers as pairs of 32-bit words, which enter a program whole with x64 off."""

    words: Array | np.ndarray  # the numbers' shape, and then an axis of length 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Computed(Double):
    """Numbers that were computed from the caller's in float64, and stand for an array of theirs.

    Attributes:
        like: It gives them their dtype and their derivative. Its values are never read.
    """

    like: Any

    @classmethod
    def by(
        cls, function: Callable[..., Array], static: tuple, arguments: tuple, like: Any
    ) -> "Computed":
        """`function(*static, *arguments)`, which runs inside `wide`."""
        return cls(PROGRAMS.run(_words_of, (function, static), arguments), like)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.words.shape[:-1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        numbers = np.ascontiguousarray(self.words).view(np.float64)
        return np.array(numbers[..., 0], dtype, copy=copy)


def _words_of(function: Callable[..., Array], static: tuple, *arguments: Any) -> Array:
    def in_words(*arguments: Any) -> Array:
        return lax.bitcast_convert_type(function(*static, *arguments), jnp.uint32)

    return left_to_xla(wide(in_words))(*arguments)


def _is_double(node: Any) -> bool:
    return isinstance(node, Double)


def as_given(tree: Any) -> Any:
    """Turn every array, number and nested list in a pytree into an array or a `Double`, exactly."""

    def enter(x: Any) -> Any:
        if isinstance(x, Double):
            return x
        if isinstance(x, Array) or is_traced(x):
            return jnp.asarray(x)
        if getattr(x, "dtype", None) == np.float32:
            return np.asarray(x)
        numbers = np.ascontiguousarray(doubles(x)[..., None])
        return Double(numbers.view(np.uint32))

    return jax.tree.map(enter, tree, is_leaf=lambda node: is_sequence(node) or _is_double(node))


def _as_float(x: Any) -> Array:
    """A leaf of what `as_given` returned, as a float32 or float64 array of the same numbers."""
    if isinstance(x, Double):
        return lax.bitcast_convert_type(x.words, jnp.float64)
    if x.dtype == jnp.bfloat16:  # it is the upper half of a float32
        bits = lax.bitcast_convert_type(x, jnp.uint16).astype(jnp.uint32)
        return lax.bitcast_convert_type(bits << 16, jnp.float32)
    if x.dtype in (jnp.int64, jnp.uint64):
        is_exact = x.astype(float).astype(x.dtype) == x
        return jnp.where(is_exact, x.astype(float), np.nan)
    if x.dtype == jnp.float32:
        return x
    return x.astype(float)


def _as_float64(x: Array) -> Array:
    """A float32 or float64 array in float64. A plain conversion could lose the subnormals."""
    if x.dtype == jnp.float64:
        return x
    bits = lax.bitcast_convert_type(x, jnp.int32)
    signed_fraction = jnp.where(bits < 0, -(bits & _FRACTION_MASK_32), bits)
    if_subnormal = signed_fraction.astype(jnp.float64) * 2.0**_LEAST_EXPONENT_32
    is_subnormal = (bits & _FIELD_MASK_32) == 0
    return jnp.where(is_subnormal, if_subnormal, x.astype(jnp.float64))


def widened(tree: Any) -> Any:
    """What `as_given` returned, exactly, in float64."""
    return jax.tree.map(lambda x: _as_float64(_as_float(x)), tree, is_leaf=_is_double)


def rounded(tree: Any, dtype: np.dtype) -> Any:
    """What `as_given` returned, as plain arrays of `dtype`. Derivatives pass through."""
    round_double = wide(lambda x: _as_float(x).astype(dtype))

    def round_leaf(x: Any) -> Array:
        if isinstance(x, Computed):
            like = jnp.broadcast_to(jnp.asarray(x.like, dtype), x.shape)
            return with_tangent_of(round_double(Double(x.words)), like)
        return round_double(x) if _is_double(x) else jnp.asarray(x, dtype)

    return jax.tree.map(round_leaf, tree, is_leaf=_is_double)


def is_nonzero(x: Array) -> Array:
    """For a float64 x. A comparison alone could take a subnormal for zero.

    So could a test of all the bits but the sign, which the compiler turns into that comparison.
    """
    fraction = lax.bitcast_convert_type(x, jnp.int64) & _FRACTION_MASK
    return (x != 0) | (fraction != 0)


def row_sizes(x: Array, reduction: Callable[..., Array]) -> Array:
    """The sum or the maximum of the magnitudes in each row of a float64 x.

    It is raised until one rounding of it exceeds all that a flush can take from the row. It is 0
    only for a row of zeros.
    """
    sizes = reduction(jnp.abs(x), axis=1)
    return jnp.where(is_nonzero(x).any(axis=1), jnp.maximum(sizes, LEAST_MAGNITUDE), 0)


def unflushed_product(x: Array, y: Array) -> Array:
    """x·y in float64, even if one of them is subnormal and the other is large enough to show it."""
    tiny = np.finfo(np.float64).tiny
    # Every step depends on y, or a loop over y would have XLA copy x several times beforehand.
    first, second = select(jnp.abs(y) < tiny, (y, x), (x, y))
    fraction = _signed_fraction(lax.bitcast_convert_type(first, jnp.int64))
    half = _LEAST_EXPONENT // 2
    if_subnormal = shifted(fraction, half) * shifted(second, half)
    return jnp.where(jnp.abs(first) < tiny, if_subnormal, x * y)


def _signed_fraction(bits: Array) -> Array:
    """As a float64. A subnormal is this times 2^`_LEAST_EXPONENT`."""
    return (jnp.sign(bits) * (bits & _FRACTION_MASK)).astype(jnp.float64)


def _exponent_field(bits: Array) -> Array:
    return (bits >> _FRACTION_BITS) & _FULL_FIELD


@jax.jit
def shifted(x: Array, exponent: Array | int) -> Array:
    """x·2^exponent for a float64 x. It is exact, or else zero or infinite."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    field = _exponent_field(bits)
    moved_bits = bits + (jnp.int64(exponent) << _FRACTION_BITS)
    moved = lax.bitcast_convert_type(moved_bits, jnp.float64)

    does_not_overflow = field + exponent < _FULL_FIELD
    moved = jnp.where(does_not_overflow, moved, x * np.inf)
    is_not_finite = field == _FULL_FIELD
    stays_normal = (field > 0) & (field + exponent > 0)
    return jnp.where(is_not_finite, x, jnp.where(stays_normal, moved, 0))


@jax.jit
def _largest_exponent(x: Array) -> Array:
    """The exponent of the largest entry, or `_NOT_FINITE`, or `_NO_EXPONENT` if all are zero."""
    info = jnp.finfo(x.dtype)
    # Without their signs, floats have the same order as their bits.
    all_but_sign = 2 ** (info.bits - 1) - 1
    top_bits = largest(lax.bitcast_convert_type(x, f"int{info.bits}") & all_but_sign)
    # A subnormal is given the exponent of the least normal number.
    field = jnp.maximum(top_bits >> info.nmant, 1).astype(jnp.int32)
    exponent = field + info.minexp - 1
    exponent = jnp.where(exponent < info.maxexp, exponent, _NOT_FINITE)
    return jnp.where(top_bits == 0, _NO_EXPONENT, exponent)


def _power_of_two(exponent: Array) -> Array:
    """In float64, for an exponent from −1022 to 1023."""
    field = (exponent + _BIAS).astype(jnp.int64)
    return lax.bitcast_convert_type(field << _FRACTION_BITS, jnp.float64)


@jax.jit  # so that leaves of one shape are traced once
def _scaled(x: Array, exponent: Array) -> tuple[Array, Array]:
    """x·2^exponent in float64, and whether an entry became faint.

    The exponent is −`_NOT_FINITE` if some input is not finite, and then the result is zero.
    """
    is_finite = exponent != -_NOT_FINITE
    if x.dtype == jnp.float32:
        # A float32 has room to spare in a float64, so one product does it.
        value = _as_float64(x) * _power_of_two(jnp.clip(exponent, 1 - _BIAS, _BIAS - 1))
        value = jnp.where(is_finite, value, 0)
        may_be_faint = (exponent < _FAINTING_SHIFT_32) & (_largest_exponent(x) > _NO_EXPONENT)
        return value, may_be_faint

    # `shifted` takes only normal numbers, so a subnormal enters as its fraction, an integer.
    bits = lax.bitcast_convert_type(x, jnp.int64)
    is_subnormal = _exponent_field(bits) == 0
    normal = jnp.where(is_subnormal, _signed_fraction(bits), x)
    value = shifted(normal, jnp.where(is_subnormal, exponent + _LEAST_EXPONENT, exponent))
    value = jnp.where(is_finite, value, 0)
    if isinstance(x.size, int) and x.size <= _MOST_COPIED:  # or every reader would repeat all that
        value = computed_once(value)
    return value, some((jnp.abs(value) < _FAINT) & is_nonzero(x))


class Normalised(NamedTuple, Generic[Tree]):
    """A pytree of numbers, written as `value`·2^`exponent`.

    Attributes:
        value: The pytree in float64, with every entry below 2 in size.
        exponent: One integer for all the leaves.
        finite: Whether every entry was finite. If not, all entries of `value` are zero.
        faint: Whether some entry is so far below the largest that underflow may lose it.
    """

    value: Tree
    exponent: Array
    finite: Array
    faint: Array


def normalised(tree: Tree) -> Normalised[Tree]:
    """What `as_given` returned, in float64 and scaled to about unit size by one power of two."""
    leaves, structure = jax.tree.flatten(tree, is_leaf=_is_double)
    leaves = [_as_float(leaf) for leaf in leaves]
    exponent = computed_once(reduce(jnp.maximum, map(_largest_exponent, leaves)))

    scaled = [_scaled(leaf, -exponent) for leaf in leaves]
    # A float32 or large matrix is left for XLA to fuse into its readers: a copy would cost more.
    values = [value if value.ndim > 1 else computed_once(value) for value, _ in scaled]
    return Normalised(
        value=jax.tree.unflatten(structure, values),
        exponent=exponent,
        finite=exponent != _NOT_FINITE,
        faint=reduce(operator.or_, [faint for _, faint in scaled]),
    )


def rounded_down(x: Array, exponent: Array | int, dtype: np.dtype) -> Array:
    """A number of `dtype` from 0 to x·2^exponent, with a unit to spare for x's last rounding."""
    info = jnp.finfo(dtype)
    below = shifted(x * (1 - float(info.eps)), exponent)
    is_normal = below >= float(info.tiny)
    return jnp.where(is_normal, jnp.minimum(below, float(info.max)), 0).astype(dtype)


def rounded_up(x: Array, exponent: Array | int, dtype: np.dtype) -> Array:
    """A number of `dtype` that is at least x·2^exponent, for x >= 0. Zero stays zero."""
    info = jnp.finfo(dtype)
    above = shifted(x * (1 + float(info.eps)), exponent)
    above = jnp.maximum(above, float(info.tiny))
    return jnp.where(x == 0, 0, above).astype(dtype)
