"""Under `vmap` on a CPU, solve large problems one after another.

If they are solved together, every problem waits for the slowest, and their matrices leave the cache
between steps.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from .tracing import Tree

LARGE = 2**13  # entries of Φ; below this, the cost of launching each operation matters more


def batch_axes(batched: list[Any]) -> tuple[Any, ...]:
    """The `in_axes` for `vmap`, from the flags that a rule of `custom_vmap` is given."""
    return jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))


def all_batched(results: Any) -> Any:
    """The flags that a rule of `custom_vmap` returns if every result has the batch's axis."""
    return jax.tree.map(lambda _: True, results)


def by_a_loop(function: Callable[..., Tree], size: Any, batched: list[Any], arguments: Any) -> Tree:
    """What `vmap` would give, by a loop. It is for a rule of `custom_vmap`, given its arguments."""

    def of_entry(index: jax.Array) -> Tree:
        entry = jax.tree.map(
            lambda x, is_batched: x[index] if is_batched else x, arguments, tuple(batched)
        )
        return function(*entry)

    return lax.map(of_entry, lax.iota("int32", size))


def in_turn_on_cpu(solve: Callable[..., Tree], shares_phi: bool = False) -> Callable[..., Tree]:
    """`solve`, changed so that `vmap` runs a loop over large problems on a CPU.

    Args:
        solve: A function of one problem. Φ is the first array among its arguments.
        shares_phi: Whether problems under one Φ stay together. That pays if their steps then
            make one matrix product.
    """
    solve = jax.jit(solve)  # so that it is traced once for both platforms
    solve_large = custom_vmap(solve)

    @solve_large.def_vmap
    def solve_batch(size: int, batched: list[Any], *problem: Any) -> tuple[Tree, Any]:
        solve_together = jax.vmap(solve, batch_axes(batched))
        phi_is_batched = jax.tree.leaves(batched)[0]
        if shares_phi and not phi_is_batched:
            # An outer `vmap` may still run over Φ, so the rule is applied again.
            results = in_turn_on_cpu(solve_together, shares_phi)(*problem)
        else:
            # The platform is known only when the program is lowered, as under `jax.export`.
            results = lax.platform_dependent(
                cpu=lambda: by_a_loop(solve_large, size, batched, problem),
                default=lambda: solve_together(*problem),
            )
        return results, all_batched(results)

    def solve_any(*problem: Any) -> Tree:
        phi = jax.tree.leaves(problem)[0]
        if phi.size >= LARGE:
            return solve_large(*problem)
        return solve(*problem)

    return solve_any


def in_batches(function: Callable[[jax.Array], Tree], count: int, at_once: int) -> Tree:
    """Stack `function` of each number below `count`, so many at a time, which bounds the memory."""
    together = jax.vmap(function)
    if count <= at_once:
        return together(jnp.arange(count))
    # The last batch is filled up with the last number, so that all share their code.
    batches = -(-count // at_once)
    numbers = jnp.minimum(jnp.arange(batches * at_once), count - 1)
    results = lax.map(together, numbers.reshape(batches, at_once))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)
