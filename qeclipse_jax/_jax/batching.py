"""Under vmap on a CPU, solve large problems one after another.

Together, every problem waits for the slowest, and their matrices leave the cache between steps.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.custom_batching import custom_vmap

from .._core.arrays import Tree

LARGE = 2**13  # entries of Φ; below this, the cost of launching each operation matters more


def in_turn_on_cpu(solve: Callable[..., Tree], shares_phi: bool = False) -> Callable[..., Tree]:
    """Φ is the first array among the arguments of `solve`.

    With `shares_phi`, problems under one Φ stay together, since their steps make one product.
    """
    solve = jax.jit(solve)  # so that it is traced once for both platforms
    single = custom_vmap(solve)

    @single.def_vmap
    def _(size: int, batched: list[Any], *problem: Any) -> tuple[Tree, Any]:
        def one(index: jax.Array) -> Tree:
            return single(
                *jax.tree.map(lambda x, own: x[index] if own else x, problem, (*batched,))
            )

        axes = jax.tree.map(lambda own: 0 if own else None, tuple(batched))
        together = jax.vmap(solve, axes)
        if shares_phi and not jax.tree.leaves(batched)[0]:
            results = in_turn_on_cpu(together, shares_phi)(*problem)
        else:
            results = lax.platform_dependent(
                cpu=lambda: lax.map(one, lax.iota("int32", size)),
                default=lambda: together(*problem),
            )
        return results, jax.tree.map(lambda _: True, results)

    return lambda *problem: (single if jax.tree.leaves(problem)[0].size >= LARGE else solve)(
        *problem
    )
