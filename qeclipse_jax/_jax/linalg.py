"""Factors and triangular solves that cannot hang under `vmap` on a CPU.

There JAX hands a batch that is enough work to its pool of threads, and waits on a thread of that
same pool. If every thread does so at once, as when each core is a device of `shard_map`, none is
left to do the work. So such a batch is run one matrix at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .batching import all_batched, batch_axes, by_a_loop
from .tracing import Tree

_MOST_WORK = 100_000  # operations in one batch: half of that at which JAX turns to the pool


def _off_the_pool(function: Callable[..., Tree], work: Any) -> Callable[..., Tree]:
    """`function`, which takes this many operations."""
    guarded = custom_vmap(function)

    @guarded.def_vmap
    def run_batch(size: Any, batched: list[Any], *arguments: Array) -> tuple[Tree, Any]:
        together = jax.vmap(function, batch_axes(batched))
        batch_work = size * work
        # Under `jax.export` the size may be symbolic.
        if isinstance(batch_work, int) and batch_work <= _MOST_WORK:
            results = _off_the_pool(together, batch_work)(*arguments)
        else:
            results = lax.platform_dependent(
                cpu=lambda: by_a_loop(guarded, size, batched, arguments),
                default=lambda: together(*arguments),
            )
        return results, all_batched(results)

    return guarded


def cholesky(matrix: Array, symmetrise: bool = False) -> Array:
    """The lower factor. Unless it is told to symmetrise, it reads only the lower triangle."""
    factor = partial(lax.linalg.cholesky, symmetrize_input=symmetrise)
    return _off_the_pool(factor, len(matrix) ** 3 // 3)(matrix)


def solve_lower(factor: Array, right: Array, transposed: bool = False) -> Array:
    """L⁻¹·right or L⁻ᵀ·right, for a lower triangular L."""
    solve = partial(jax.scipy.linalg.solve_triangular, lower=True, trans=int(transposed))
    return _off_the_pool(solve, len(factor) * right.size)(factor, right)


def solve_factored(factor: Array, right: Array) -> Array:
    """(LLᵀ)⁻¹·right."""
    return solve_lower(factor, solve_lower(factor, right), transposed=True)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns."""

    def decompose(matrix: Array) -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
        return values, vectors

    return _off_the_pool(decompose, 10 * len(matrix) ** 3)(matrix)
