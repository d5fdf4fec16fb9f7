"""Array helpers for the kernels: one working dtype, full-precision products, safe scaling."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._jax.fusion import largest, total
from .._jax.loops import varying
from .._jax.products import dot as dot
from .._jax.rounding import as_stored
from .._jax.tracing import Tree as Tree
from .._jax.tracing import is_traced as is_traced

Numbers: TypeAlias = Array | np.ndarray | np.number | float | Sequence[Any]
# A field of a pytree holds what was put there: an array, a list, a tracer, or an axis for vmap.
Leaf: TypeAlias = Any


def is_sequence(node: Any) -> bool:
    """Whether `node` is a list of numbers that stands for one array, not a pytree of several."""
    if type(node) not in (list, tuple, range):
        return False
    try:
        if is_traced(node):
            jnp.asarray(node)
        else:
            np.asarray(node, complex)
    except (TypeError, ValueError):
        return False
    return True


def doubles(x: Any) -> np.ndarray:
    """Numbers on the host, in float64. An integer that this would round is refused."""
    result = np.asarray(x, np.float64)
    if getattr(x, "dtype", None) in (np.float32, np.float64):
        return result
    may_be_rounded = np.abs(result) >= 2**53
    if may_be_rounded.any():
        for given in np.asarray(x, object)[may_be_rounded]:
            if isinstance(given, int | np.integer) and int(given) != float(given):
                raise ValueError(
                    f"float64 cannot hold the integer {given}; subtract an origin first"
                )
    return result


def in_native_order(x: Any) -> Any:
    """The same numbers in this machine's byte order. JAX refuses the other, as FITS files have."""
    is_swapped = not getattr(getattr(x, "dtype", None), "isnative", True)
    return np.asarray(x, x.dtype.newbyteorder("=")) if is_swapped else x


def _is_complex(leaf: Any) -> bool:
    return isinstance(leaf, complex) or np.dtype(getattr(leaf, "dtype", float)).kind == "c"


def float_dtype(*trees: Any) -> np.dtype:
    """The widest float among the inputs, at least float32. Python numbers follow the arrays."""
    # A table of pandas has a dtype only once it is an array.
    leaves = [np.asarray(x) if hasattr(x, "to_numpy") else x for x in jax.tree.leaves(trees)]
    if any(map(_is_complex, leaves)):
        raise ValueError("inputs must be real, got complex numbers")
    if any(map(np.ma.is_masked, leaves)):
        raise ValueError("an input has masked entries, which would be used; fill or drop them")
    arrays = [in_native_order(x) for x in leaves if hasattr(x, "dtype")]
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.promote_types(jnp.result_type(float, *floats), jnp.float32)


def cast(tree: Any, dtype: np.dtype) -> Any:
    """Turn every array, number and nested list in a pytree into an array of `dtype`."""
    return jax.tree.map(lambda x: jnp.asarray(in_native_order(x), dtype), tree, is_leaf=is_sequence)


def as_array(x: Any, dtype: np.dtype) -> Any:
    """A number stays on the host unless it is traced, since even a cast is a program to compile."""
    return jnp.asarray(x, dtype) if is_traced(x) else np.asarray(x, dtype)


def library_of(tree: Any) -> Any:
    """NumPy for concrete numbers, so that they add no equation to a program, or else JAX's."""
    return jnp if is_traced(tree) else np


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of an array or of a nested list, which may hold tracers."""
    if is_traced(value) and not hasattr(value, "shape"):
        return jnp.asarray(value).shape
    return np.shape(value)


def peak(x: Array) -> Array:
    """The largest magnitude in `x`."""
    return largest(jnp.abs(x))


def binary_scale(x: Array) -> Array:
    """A power of two near the largest magnitude in `x`. Dividing by it rounds nothing."""
    return binary_floor(peak(lax.stop_gradient(x)))


def binary_floor(sizes: Array) -> Array:
    """For each size, the greatest power of two up to it that is safe to divide by, or 1 for 0."""
    info = jnp.finfo(sizes.dtype)
    # Both the power and its reciprocal must be normal numbers, which no device flushes to zero.
    sizes = jnp.where(sizes > 0, jnp.clip(sizes, info.tiny, 0.5 / info.tiny), 1)
    bits = lax.bitcast_convert_type(sizes, jnp.dtype(f"int{info.bits}"))
    without_fraction = (bits >> info.nmant) << info.nmant
    return lax.bitcast_convert_type(without_fraction, sizes.dtype)


def norm(x: Array) -> Array:
    """The Euclidean norm, without overflow or underflow, and with a zero gradient at zero."""
    scale = binary_scale(x)
    square = total(jnp.square(x / scale))
    is_zero = square == 0
    # The root's slope at zero is infinite, and would put NaN in the gradient even if unselected.
    safe_square = jnp.where(is_zero, 1, square)
    return jnp.where(is_zero, 0, jnp.sqrt(safe_square) * scale)


def shorten(x: Array, length: Array | float) -> Array:
    """The projection of `x` on the ball of radius `length` about the origin."""
    size = norm(x)
    return x * jnp.where(size > length, length / size, 1)


def next_power_of_two(count: int) -> int:
    """The least power of two that is at least `count`, for a positive count."""
    return 1 << (count - 1).bit_length()


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` of the indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def pairwise_sum(x: Array) -> Array:
    """The sum along the last axis, in an order that depends only on that axis's length."""
    length = x.shape[-1]
    other_axes = [(0, 0)] * (x.ndim - 1)
    x = jnp.pad(x, [*other_axes, (0, next_power_of_two(length) - length)])
    while x.shape[-1] > 1:
        first_half, second_half = jnp.split(as_stored(x), 2, axis=-1)
        x = lax.add(first_half, second_half)
    return x[..., 0]


def select(condition: Array, chosen: Tree, other: Tree) -> Tree:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), chosen, other)


def concatenate(pieces: Iterable[Tree]) -> Tree:
    """`jnp.concatenate` over pytrees of one structure."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *pieces)


def padded_rows(m: int) -> int:
    """The number of rows to which m is padded, so that many m share one program.

    Each shape takes seconds to compile, and below 64 rows a step's cost is constant.
    """
    return max(64, next_power_of_two(m))


def soft(x: Array, threshold: Array) -> Array:
    """Soft thresholding: each entry moves towards zero by `threshold`, and stops there."""
    return x - jnp.clip(x, -threshold, threshold)


def bisect(too_low: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The point between `low` and `high`, to rounding, from which `too_low` is false."""

    def halve(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        left, right = interval
        middle = (left + right) / 2
        return select(too_low(middle), (middle, right), (left, middle))

    # The result of `too_low` stands for the arrays that it closes over.
    interval = varying((low, high), inputs=(low, high, too_low(low)))
    halvings = jnp.finfo(high.dtype).nmant + 3
    _, right = lax.fori_loop(0, halvings, halve, interval)
    return right
