"""Run an iterative method on many ball problems that share one Φ and one centre.

A trial of a sweep has one such problem for each m and σ. There are three schedules:

- `fused` runs on an NVIDIA card, as one Triton kernel. It is used wherever it can be.
- `in_turn` is XLA's for one trial, and suits a CPU.
- `together` is XLA's under a `vmap` over trials.
"""

from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ..._jax.cuda import kernel_or_xla
from .in_turn import in_turn
from .iteration import GramIteration
from .problems import BallProblem, SharedTerms
from .rows import Rows
from .together import together

MOST_FUSED_ROWS = 1024  # at which XLA's products have drawn level with the kernel's


def suits_the_kernel(rows: Rows) -> bool:
    size = rows.norms.size
    size_is_known = isinstance(size, int)  # under `jax.export` it may be symbolic
    return rows.gram is not None and size_is_known and size <= MOST_FUSED_ROWS


def solve(
    iteration: GramIteration,
    shared: SharedTerms,
    problems: BallProblem,
    width: int = 1,
    pooled: bool = False,
) -> tuple[Array, Array]:
    """Each problem's weights, and its steps.

    Args:
        iteration: the method.
        shared: the terms of one trial.
        problems: every leaf has a first axis over them.
        width: they come in runs of so many with the same m, each in order of rising radius.
        pooled: whether a `vmap` runs over trials, of which only the least margin is wanted.
    """
    by_xla = partial(_by_xla, iteration, pooled)
    if not suits_the_kernel(shared.rows):
        return by_xla(shared, problems)
    return kernel_or_xla(partial(_by_kernel, iteration, width), by_xla, shared, problems)


def _by_kernel(*arguments: Any) -> tuple[Array, Array]:
    from . import fused  # which imports Triton

    return fused.solve(*arguments)


def _by_xla(
    iteration: GramIteration, pooled: bool, shared: SharedTerms, problems: BallProblem
) -> tuple[Array, Array]:
    run = custom_vmap(partial(in_turn, iteration))

    @run.def_vmap
    def run_batch(
        trials: int, is_batched: list[Any], shared: SharedTerms, problems: BallProblem
    ) -> tuple[Any, Any]:
        shared_varies, problems_vary = is_batched
        problems = jax.tree.map(
            lambda x, varies: x if varies else lax.broadcast(x, [trials]), problems, problems_vary
        )
        return together(iteration, shared, shared_varies, problems, pooled), (True, True)

    return run(shared, problems)
