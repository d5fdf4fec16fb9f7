"""Steer how XLA cuts a program into kernels, the functions that it compiles one by one.

On a CPU, compiling costs about the same for every kernel, however small. So a program with fewer
kernels gives its first answer sooner. Two habits of XLA matter:

- It turns a plain reduction over more than 32 entries into three kernels: one for the terms, and
  two for a tree of partial results. It leaves a reduction with several operands whole, and fuses
  the terms into it.
- It copies a chain of cheap operations into every kernel that reads the chain's result. It never
  copies a division.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# The sizes for which one kernel is best. Below them XLA builds no tree; above, its tree is faster.
_ONE_KERNEL_SIZES = range(33, 4097)


def _lowest(dtype: np.dtype) -> np.ndarray:
    """The value from which a maximum starts."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.array(-np.inf, dtype)
    if dtype == jnp.bool:
        return np.array(False)
    return np.array(np.iinfo(dtype).min, dtype)


def sums_and_maxima(terms: Sequence[Array], values: Sequence[Array]) -> list[Array]:
    """The sums of the `terms` and then the maxima of the `values`, along the last axis.

    All the arrays have one shape, and are reduced in one pass.
    """
    operands = [*terms, *values]
    starts = [np.zeros((), x.dtype) for x in terms] + [_lowest(x.dtype) for x in values]
    operations = [lax.add] * len(terms) + [lax.max] * len(values)

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        return [operation(x, y) for operation, x, y in zip(operations, left, right, strict=True)]

    last_axis = operands[0].ndim - 1
    return lax.reduce(operands, starts, combine, [last_axis])


def sums(*terms: Array) -> list[Array]:
    """Sums along the last axis, all in one pass."""
    return sums_and_maxima(terms, [])


def _paired_sum(x: Array) -> Array:
    # The second result is used, since XLA would otherwise drop it and leave a plain reduction.
    result, zero = sums(x, jnp.zeros_like(x))
    return lax.add(result, zero)


def _paired_maximum(x: Array) -> Array:
    result, again = sums_and_maxima([], [x, x])
    return lax.max(result, again)


def _is_best_in_one_kernel(x: Array) -> bool:
    # A loop over integers may be reordered, so it is vectorised, and beats the tree at any length.
    is_long_and_whole = x.size > _ONE_KERNEL_SIZES.start and jnp.issubdtype(x.dtype, jnp.integer)
    return x.size in _ONE_KERNEL_SIZES or is_long_and_whole


def _in_one_kernel(
    plain: Callable[[Array], Array], paired: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """The reduction `plain`, computed as `paired` where that saves kernels."""
    # JAX would differentiate a reduction with several operands through a long chain of slices.
    differentiable = jax.custom_jvp(paired)

    @differentiable.defjvp
    def derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        # The value must not come from `plain`. Under two `vmap`s the two forms order the batch's
        # axes differently, and JAX takes the rule's order to be the function's.
        _, tangent = jax.jvp(plain, primals, tangents)
        return differentiable(*primals), tangent

    @jax.jit
    def reduce(x: Any) -> Array:
        size_is_known = isinstance(x.size, int)  # under `jax.export` it may be symbolic
        if size_is_known and _is_best_in_one_kernel(x):
            return differentiable(x.ravel())
        return plain(x)

    return reduce


total = _in_one_kernel(jnp.sum, _paired_sum)  # `jnp.sum` over all axes
largest = _in_one_kernel(jnp.max, _paired_maximum)  # `jnp.max` over all axes


def place_of_largest(sizes: Array) -> Array:
    """`jnp.argmax` of float64 sizes, in which the last few bits of a size do not count.

    `jnp.argmax` is not vectorised on a CPU, and takes 5 ns for each entry. Sizes are in the order
    of their bits, so here each place is written over the last bits, and the integers are compared.
    """
    place_bits = 2 ** len(sizes).bit_length() - 1
    size_bits = lax.bitcast_convert_type(sizes, jnp.int64) & ~place_bits
    return largest(size_bits | jnp.arange(len(sizes))) & place_bits


def some(flags: Array) -> Array:
    """`jnp.any` in one kernel."""
    return largest(flags)


def every(flags: Array) -> Array:
    """`jnp.all` in one kernel."""
    return ~largest(~flags)


def packed(scalars: Sequence[Array]) -> Array:
    """`jnp.stack`, which on a CPU would compile a kernel for each of the scalars."""
    places = np.arange(len(scalars))
    vector = lax.broadcast(scalars[0], places.shape)
    for index, scalar in enumerate(scalars[1:], start=1):
        vector = jnp.where(places == index, scalar, vector)
    return vector


def divided_once(numerator: Array | int, denominator: Array) -> Array:
    """The quotient. A computation that ends with it is done once, for all that read its result.

    It is a plain division, which XLA never copies. The name marks one that must stay the last step:
    a random matrix that ended otherwise would be drawn again by every kernel that reads it.
    """
    return numerator / denominator


def computed_once(tree: Any) -> Any:
    """The same small arrays, each computed by one kernel for all that read it.

    This divides each array's bits by a 1 that XLA cannot see. A barrier alone will not do, since
    XLA removes barriers before it fuses.
    """

    def divided(x: Array) -> Array:
        if x.dtype == jnp.bool:
            return divided(x.astype(jnp.int32)) != 0
        bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
        one = lax.optimization_barrier(np.ones((), bits.dtype))
        return lax.bitcast_convert_type(lax.div(bits, one), x.dtype)

    return jax.tree.map(divided, tree)


def materialised(x: Array) -> Array:
    """`computed_once` for floats in a hot loop, where dividing integers would be too slow.

    It divides by ones that XLA cannot see, which is exact but may flush a subnormal to zero.
    """
    return divided_once(x, lax.optimization_barrier(jnp.ones(x.shape, x.dtype)))


def kept_apart(product: Array) -> Array:
    """The result of a matrix product, which XLA must compute as it is written.

    XLA would fold a later transposition into the product, which triples its time on a CPU.
    """
    return lax.optimization_barrier(product)
