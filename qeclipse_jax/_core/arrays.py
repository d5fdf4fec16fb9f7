"""Array helpers for the kernels: one working dtype, full-precision products, safe scaling."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._jax.kernels import largest, total
from .._jax.loops import varying

Numbers: TypeAlias = Array | np.ndarray | np.number | float | Sequence[Any]
# A field of a pytree holds what was put there: an array, a list, a tracer, or an axis for vmap.
Leaf: TypeAlias = Any
Tree = TypeVar("Tree")


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_sequence(node: Any) -> bool:
    """Whether `node` is a list of numbers that stands for one array, not a pytree of several."""
    if type(node) not in (list, tuple, range):
        return False
    try:
        jnp.asarray(node) if is_traced(node) else np.asarray(node, complex)
    except (TypeError, ValueError):
        return False
    return True


def doubles(x: Any) -> np.ndarray:
    """Numbers on the host, in float64. An integer that this would round is refused."""
    result = np.asarray(x, np.float64)
    if (large := np.abs(result) >= 2**53).any():
        for given in np.asarray(x, object)[large]:
            if isinstance(given, int | np.integer) and int(given) != float(given):
                raise ValueError(
                    f"float64 cannot hold the integer {given}; subtract an origin first"
                )
    return result


def float_dtype(*trees: Any) -> np.dtype:
    """The widest float among the inputs, at least float32. Python numbers follow the arrays."""
    leaves = [np.asarray(x) if hasattr(x, "to_numpy") else x for x in jax.tree.leaves(trees)]
    if any(
        isinstance(x, complex) or np.dtype(getattr(x, "dtype", "f")).kind == "c" for x in leaves
    ):
        raise ValueError("inputs must be real, got complex numbers")
    if any(map(np.ma.is_masked, leaves)):
        raise ValueError("an input has masked entries, which would be used; fill or drop them")
    floats = [x for x in leaves if hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.promote_types(jnp.result_type(float, *floats), jnp.float32)


def cast(tree: Any, dtype: np.dtype) -> Any:
    """Turn every array, number and nested list in a pytree into an array of `dtype`."""
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), tree, is_leaf=is_sequence)


def as_array(x: Any, dtype: np.dtype) -> Any:
    """A number stays on the host unless it is traced, since even a cast is a program to compile."""
    return jnp.asarray(x, dtype) if is_traced(x) else np.asarray(x, dtype)


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of an array or of a nested list, which may hold tracers."""
    listed = is_traced(value) and not hasattr(value, "shape")
    return jnp.asarray(value).shape if listed else np.shape(value)


def dot(x: Array, y: Array) -> Array:
    """`x @ y` in full precision. A GPU's default is TF32, which would void the certificates.

    `Precision.HIGHEST` means the same, but JAX 0.12 runs it twenty times slower on a CPU.
    """
    wide = jnp.result_type(x, y) == jnp.float64  # which no device reduces
    return jnp.matmul(x, y, precision="default" if wide else "F32_F32_F32")


def peak(x: Array) -> Array:
    """The largest magnitude in `x`."""
    return largest(jnp.abs(x))


def binary_scale(x: Array) -> Array:
    """A power of two near the largest magnitude in `x`. Dividing by it rounds nothing."""
    info = jnp.finfo(x.dtype)
    top = peak(lax.stop_gradient(x))
    top = jnp.where(top > 0, jnp.clip(top, info.tiny, 0.5 / info.tiny), 1)
    bits = lax.bitcast_convert_type(top, jnp.dtype(f"int{info.bits}"))
    return lax.bitcast_convert_type(bits >> info.nmant << info.nmant, x.dtype)


def norm(x: Array) -> Array:
    """The Euclidean norm, without overflow or underflow, and with a zero gradient at zero."""
    scale = binary_scale(x)
    square = total(jnp.square(x / scale))
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)) * scale)


def shorten(x: Array, length: Array | float) -> Array:
    """The projection of `x` on the ball of radius `length` about the origin."""
    size = norm(x)
    return x * jnp.where(size > length, length / size, 1)


def pairwise_sum(x: Array) -> Array:
    """Along the last axis, in an order that depends only on its length."""
    length = x.shape[-1]
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, (1 << (length - 1).bit_length()) - length)])
    while x.shape[-1] > 1:
        x = lax.add(*jnp.split(lax.optimization_barrier(x), 2, axis=-1))
    return x[..., 0]


def select(condition: Array, chosen: Tree, other: Tree) -> Tree:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), chosen, other)


def concatenate(pieces: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *pieces)


def padded_rows(m: int) -> int:
    """Each shape takes seconds to compile, and below 64 rows a step's cost is constant."""
    return max(64, 1 << (m - 1).bit_length())


def soft(x: Array, threshold: Array) -> Array:
    return x - jnp.clip(x, -threshold, threshold)


def bisect(too_low: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The point between `low` and `high`, to rounding, from which `too_low` is false."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        return select(too_low(middle), (middle, ends[1]), (ends[0], middle))

    ends = varying((low, high), (low, high, too_low(low)))
    return lax.fori_loop(0, jnp.finfo(high.dtype).nmant + 3, halve, ends)[1]
