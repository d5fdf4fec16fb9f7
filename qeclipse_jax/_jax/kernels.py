"""Sums and maxima that compile to one kernel each.

On a CPU, compiling costs about the same for every kernel, however small. XLA turns a plain
reduction over more than 32 entries into three: one for the terms, and two for a tree of partial
results. It leaves a reduction with several operands whole, and fuses the terms into it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_SHORT = range(33, 4097)  # entries; below, XLA builds no tree, and above, its tree runs faster


def sums_and_maxima(terms: Sequence[Array], values: Sequence[Array]) -> list[Array]:
    """The sums of the `terms` and then the maxima of the `values`, along the last axis."""
    starts = [np.zeros((), x.dtype) for x in terms] + [_lowest(x.dtype) for x in values]
    operations = [lax.add] * len(terms) + [lax.max] * len(values)

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        return [operation(x, y) for operation, x, y in zip(operations, left, right, strict=True)]

    operands = [*terms, *values]
    return lax.reduce(operands, starts, combine, [operands[0].ndim - 1])


def sums(*terms: Array) -> list[Array]:
    """Sums along the last axis, all in one pass."""
    return sums_and_maxima(terms, [])


def _lowest(dtype: np.dtype) -> np.ndarray:
    if jnp.issubdtype(dtype, jnp.floating):
        return np.array(-np.inf, dtype)
    return np.array(False if dtype == jnp.bool else np.iinfo(dtype).min, dtype)


def _in_one_kernel(
    plain: Callable[[Array], Array], paired: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """`plain`, computed as `paired` where that saves kernels. Its derivative is `plain`'s."""
    short = jax.custom_jvp(paired)
    short.defjvp(partial(jax.jvp, plain))

    @jax.jit
    def reduce(x: Any) -> Array:
        return short(x.ravel()) if isinstance(x.size, int) and x.size in _SHORT else plain(x)

    return reduce


total = _in_one_kernel(jnp.sum, lambda x: lax.add(*sums(x, jnp.zeros_like(x))))
largest = _in_one_kernel(jnp.max, lambda x: lax.max(*sums_and_maxima([], [x, x])))


def some(flags: Array) -> Array:
    return largest(flags)


def every(flags: Array) -> Array:
    return ~largest(~flags)


def packed(scalars: Sequence[Array]) -> Array:
    """`jnp.stack`, which on a CPU would compile a kernel for each of the scalars."""
    place = np.arange(len(scalars))
    vector = lax.broadcast(scalars[0], place.shape)
    for index, scalar in enumerate(scalars[1:], 1):
        vector = jnp.where(place == index, scalar, vector)
    return vector


def computed_once(tree: Any) -> Any:
    """The same small arrays, each computed by one kernel for all that read it.

    On a CPU, XLA copies a chain of cheap operations into every kernel that reads its result, and
    compiles each copy. It never copies a division, so this divides the bits by a 1 it cannot see.
    """

    def divided(x: Array) -> Array:
        if x.dtype == jnp.bool:
            return divided(x.astype(jnp.int32)) != 0
        bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
        one = lax.optimization_barrier(np.ones((), bits.dtype))
        return lax.bitcast_convert_type(lax.div(bits, one), x.dtype)

    return jax.tree.map(divided, tree)
