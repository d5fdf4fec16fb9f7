"""Float64 inside a program whatever JAX's x64 setting is, and exact ways into it and out.

Numbers are taken apart and scaled through their bits, because a device may flush subnormals to zero
in any floating-point operation, a conversion included.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .arrays import Tree, is_sequence, is_traced

_FAINT = 2.0**-400  # above this, no product of two differences of entries underflows
_NO_EXPONENT = -1100  # of zero, below that of any number


def wide(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, run with 64-bit types on. It has no derivative, and returns none of those types.

    Left to itself, `vmap` would trace it again with the caller's setting, and silently narrow it.
    Lowering does use that setting, and fails on an `argmax` whose index is not int32.
    """

    @custom_vmap
    def run(*arguments: Any) -> Tree:
        with jax.enable_x64(True):
            return function(*arguments)

    @run.def_vmap
    def _(size: int, batched: list[Any], *arguments: Any) -> tuple[Tree, Any]:
        axes = jax.tree.map(lambda own: 0 if own else None, tuple(batched))
        results = wide(jax.vmap(function, axes))(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *arguments: run(*lax.stop_gradient(arguments))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Double:
    """Float64 numbers as pairs of 32-bit words, which enter a program whole with x64 off."""

    words: Array | np.ndarray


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
        return Double(np.array(np.asarray(x)[..., None], np.float64, order="C").view(np.uint32))

    return jax.tree.map(enter, tree, is_leaf=lambda node: is_sequence(node) or _is_double(node))


def _opened(x: Any) -> Array:
    if isinstance(x, Double):
        return lax.bitcast_convert_type(x.words, jnp.float64)
    return x if x.dtype == jnp.float32 else x.astype(jnp.float64)


def rounded(tree: Any, dtype: np.dtype) -> Any:
    """What `as_given` returned, as plain arrays of `dtype`. Derivatives pass through."""
    narrow = wide(lambda x: _opened(x).astype(dtype))
    return jax.tree.map(
        lambda x: narrow(x) if _is_double(x) else jnp.asarray(x, dtype), tree, is_leaf=_is_double
    )


def shifted(x: Array, exponent: Array | int) -> Array:
    """x·2^exponent for a float64 x: exact, or else zero or infinite."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    field = bits >> 52 & 0x7FF
    moved = lax.bitcast_convert_type(bits + (jnp.int64(exponent) << 52), jnp.float64)
    moved = jnp.where(field + exponent < 0x7FF, moved, x * np.inf)
    return jnp.where(field == 0x7FF, x, jnp.where((field > 0) & (field + exponent > 0), moved, 0))


def _parts(x: Array) -> tuple[Array, Array]:
    """A float64 below 2 in size, and the exponent that scales it to x."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{info.bits}"))
    field = (bits >> info.nmant & (1 << info.nexp) - 1).astype(jnp.int32)
    fraction = (bits & (1 << info.nmant) - 1).astype(jnp.float64) * 2.0**-info.nmant + (field > 0)
    fraction = jnp.where(jnp.isfinite(x), jnp.where(bits < 0, -fraction, fraction), np.nan)
    return fraction, jnp.where(fraction == 0, _NO_EXPONENT, jnp.maximum(field, 1) + info.minexp - 1)


class Normalised(NamedTuple, Generic[Tree]):
    """A pytree is `value`·2^`exponent`. The entries of `value` are float64, below 2 in size."""

    value: Tree
    exponent: Array
    finite: Array  # entries that are not are replaced by zeros
    faint: Array  # whether some entry is so far below the largest that underflow may lose it


def normalised(tree: Tree) -> Normalised[Tree]:
    leaves, structure = jax.tree.flatten(tree, is_leaf=_is_double)
    parts = [_parts(_opened(leaf)) for leaf in leaves]
    top = jnp.stack([jnp.max(exponent) for _, exponent in parts]).max()
    values = [shifted(fraction, exponent - top) for fraction, exponent in parts]
    faint = [(abs(x) < _FAINT) & (part[0] != 0) for x, part in zip(values, parts, strict=True)]
    return Normalised(
        jax.tree.unflatten(structure, [jnp.where(jnp.isnan(x), 0, x) for x in values]),
        top,
        jnp.stack([jnp.isfinite(x).all() for x in values]).all(),
        jnp.stack([x.any() for x in faint]).any(),
    )


def rounded_down(x: Array, exponent: Array | int, dtype: np.dtype) -> Array:
    """A number of `dtype` from 0 to x·2^exponent, with a unit to spare for x's last rounding."""
    info = jnp.finfo(dtype)
    x = shifted(x * (1 - float(info.eps)), exponent)
    return jnp.where(x >= float(info.tiny), jnp.minimum(x, float(info.max)), 0).astype(dtype)


def rounded_up(x: Array, exponent: Array | int, dtype: np.dtype) -> Array:
    """The same from above, for x >= 0. Zero stays zero."""
    info = jnp.finfo(dtype)
    above = jnp.maximum(shifted(x * (1 + float(info.eps)), exponent), float(info.tiny))
    return jnp.where(x == 0, 0, above).astype(dtype)
