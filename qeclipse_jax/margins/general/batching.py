"""Under vmap on a CPU, solve large problems one after another.

Together, every problem waits for the slowest, and their matrices leave the cache between steps.
"""

from collections.abc import Callable

import jax
from jax import lax
from jax.custom_batching import custom_vmap

from .problem import Best, Problem

LARGE = 2**13  # entries of Φ; below this, the cost of launching each operation matters more


def in_turn_on_cpu(solve: Callable[[Problem], Best]) -> Callable[[Problem], Best]:
    solve = jax.jit(solve)  # so that it is traced once for both platforms
    single = custom_vmap(solve)

    @single.def_vmap
    def _(size: int, batched: list[Problem], problem: Problem) -> tuple[Best, Best]:
        def one(index: jax.Array) -> Best:
            return single(jax.tree.map(lambda x, own: x[index] if own else x, problem, batched[0]))

        axes = jax.tree.map(lambda own: 0 if own else None, tuple(batched))
        best = lax.platform_dependent(
            cpu=lambda: lax.map(one, lax.iota("int32", size)),
            default=lambda: jax.vmap(solve, axes)(problem),
        )
        return best, jax.tree.map(lambda _: True, best)

    return lambda problem: (single if problem.phi.size >= LARGE else solve)(problem)
