"""Float64 inside a program whatever JAX's x64 setting is, and exact ways into it and out.

Numbers are taken apart and scaled through their bits, because a device may flush subnormals to zero
in any floating-point operation, a conversion included.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from .._core.arrays import Tree, doubles, is_sequence, is_traced
from .kernels import computed_once, largest, some
from .rounding import as_stored

_FAINT = 2.0**-400  # above this, no product of two differences of entries underflows
_NOT_FINITE = 1100  # above the exponent of any number
_NO_EXPONENT = -1100  # of zero, below that of any number


def _evaluate(*leaves: Array, jaxpr: ClosedJaxpr) -> list[Array]:
    with jax.enable_x64(True):
        # Every proof runs inside `wide`, so this is the one way in and out for its numbers.
        return as_stored(jaxpr_as_fun(jaxpr)(*as_stored(leaves)))


def _lower(context: Any, *leaves: Any, jaxpr: ClosedJaxpr) -> Any:
    with jax.enable_x64(True):
        if sizes := context.dim_var_values:
            # `jax.export` passes its symbolic sizes to every function, as integers of the default
            # width. So they are widened, and no function is shared with the program outside.
            long = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
            module = context.module_context.replace(
                lowering_cache={}, cached_primitive_lowerings={}
            )
            sizes = [stablehlo.convert(long, size) for size in sizes]
            context = context.replace(module_context=module, dim_var_values=sizes)
        return mlir.lower_fun(_evaluate)(context, *leaves, jaxpr=jaxpr)


# JAX traces some operations again as it lowers them, and by then the caller's setting is back.
_wide = Primitive("wide")
_wide.multiple_results = True
_wide.def_impl(_evaluate)
_wide.def_effectful_abstract_eval(lambda *_, jaxpr: (jaxpr.out_avals, jaxpr.effects))
mlir.register_lowering(_wide, _lower)


def wide(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, run with 64-bit types on. It has no derivative.

    Left to itself, `vmap` would trace it again with the caller's setting, and silently narrow it.
    """

    def call(*arguments: Any) -> Tree:
        arguments = lax.stop_gradient(arguments)
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        unflatten = partial(jax.tree.unflatten, jax.tree.structure(shapes))
        if is_traced(jaxpr.consts):  # a user's set may close over tracers, which become arguments
            opened = wide(partial(jax.core.eval_jaxpr, jaxpr.jaxpr))
            return unflatten(opened(jaxpr.consts, *jax.tree.leaves(arguments)))
        run = custom_vmap(lambda *own: unflatten(_wide.bind(*jax.tree.leaves(own), jaxpr=jaxpr)))

        @run.def_vmap
        def _(size: int, batched: list[Any], *arguments: Any) -> tuple[Tree, Any]:
            axes = jax.tree.map(lambda own: 0 if own else None, tuple(batched))
            if size == 0:
                results = jax.tree.map(lambda x: jnp.zeros((0, *x.shape), x.dtype), shapes)
            else:
                results = wide(jax.vmap(function, axes))(*arguments)
            return results, jax.tree.map(lambda _: True, results)

        return run(*arguments)

    return call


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
        return Double(np.ascontiguousarray(doubles(x)[..., None]).view(np.uint32))

    return jax.tree.map(enter, tree, is_leaf=lambda node: is_sequence(node) or _is_double(node))


def _opened(x: Any) -> Array:
    if isinstance(x, Double):
        return lax.bitcast_convert_type(x.words, jnp.float64)
    if x.dtype == jnp.bfloat16:
        bits = lax.bitcast_convert_type(x, jnp.uint16).astype(jnp.uint32)
        return lax.bitcast_convert_type(bits << 16, jnp.float32)
    if x.dtype in (jnp.int64, jnp.uint64):
        return jnp.where(x.astype(float).astype(x.dtype) == x, x.astype(float), np.nan)
    return x if x.dtype == jnp.float32 else x.astype(float)


def _widened(x: Array) -> Array:
    if x.dtype == jnp.float64:
        return x
    bits = lax.bitcast_convert_type(x, jnp.int32)
    subnormal = jnp.where(bits < 0, -(bits & 0x7FFFFF), bits).astype(jnp.float64) * 2.0**-149
    return jnp.where(bits & 0x7F800000 == 0, subnormal, x.astype(jnp.float64))


def widened(tree: Any) -> Any:
    """What `as_given` returned, exactly, in float64."""
    return jax.tree.map(lambda x: _widened(_opened(x)), tree, is_leaf=_is_double)


def rounded(tree: Any, dtype: np.dtype) -> Any:
    """What `as_given` returned, as plain arrays of `dtype`. Derivatives pass through."""
    narrow = wide(lambda x: _opened(x).astype(dtype))
    return jax.tree.map(
        lambda x: narrow(x) if _is_double(x) else jnp.asarray(x, dtype), tree, is_leaf=_is_double
    )


@jax.jit
def shifted(x: Array, exponent: Array | int) -> Array:
    """x·2^exponent for a float64 x: exact, or else zero or infinite."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    field = bits >> 52 & 0x7FF
    moved = lax.bitcast_convert_type(bits + (jnp.int64(exponent) << 52), jnp.float64)
    moved = jnp.where(field + exponent < 0x7FF, moved, x * np.inf)
    return jnp.where(field == 0x7FF, x, jnp.where((field > 0) & (field + exponent > 0), moved, 0))


@jax.jit
def _exponent(x: Array) -> Array:
    """That of the largest entry, or `_NOT_FINITE` if an entry is not finite."""
    info = jnp.finfo(x.dtype)
    top = largest(lax.bitcast_convert_type(x, f"int{info.bits}") & 2 ** (info.bits - 1) - 1)
    exponent = jnp.maximum(top >> info.nmant, 1).astype(jnp.int32) + info.minexp - 1
    exponent = jnp.where(exponent < info.maxexp, exponent, _NOT_FINITE)
    return jnp.where(top == 0, _NO_EXPONENT, exponent)


def _power_of_two(exponent: Array) -> Array:
    """For an exponent from −1022 to 1023."""
    return lax.bitcast_convert_type((exponent + 1023).astype(jnp.int64) << 52, jnp.float64)


@jax.jit  # so that leaves of one shape are traced once
def _scaled(x: Array, exponent: Array) -> tuple[Array, Array]:
    """x·2^exponent in float64, and whether an entry became faint. Zero if x is not finite."""
    finite = exponent != -_NOT_FINITE
    if x.dtype == jnp.float32:
        value = _widened(x) * _power_of_two(jnp.clip(exponent, -1022, 1022))
        return jnp.where(finite, value, 0), (exponent < -250) & (_exponent(x) > _NO_EXPONENT)
    bits = lax.bitcast_convert_type(x, jnp.int64)
    subnormal = bits >> 52 & 0x7FF == 0
    digits = jnp.sign(bits) * (bits & 2**52 - 1)
    whole = jnp.where(subnormal, digits.astype(jnp.float64), x)
    value = shifted(whole, jnp.where(subnormal, exponent - 1074, exponent))
    return jnp.where(finite, value, 0), some((jnp.abs(value) < _FAINT) & (whole != 0))


class Normalised(NamedTuple, Generic[Tree]):
    """A pytree is `value`·2^`exponent`. The entries of `value` are float64, below 2 in size."""

    value: Tree
    exponent: Array
    finite: Array  # if not, all entries are zero
    faint: Array  # whether some entry is so far below the largest that underflow may lose it


def normalised(tree: Tree) -> Normalised[Tree]:
    leaves, structure = jax.tree.flatten(tree, is_leaf=_is_double)
    leaves = list(map(_opened, leaves))
    exponent = computed_once(reduce(jnp.maximum, map(_exponent, leaves)))
    values, faint = zip(*(_scaled(x, -exponent) for x in leaves), strict=True)
    value = jax.tree.unflatten(structure, [x if x.ndim > 1 else computed_once(x) for x in values])
    return Normalised(value, exponent, exponent != _NOT_FINITE, reduce(operator.or_, faint))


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
