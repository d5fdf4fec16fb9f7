"""The schedule that suits a CPU: one problem after another, each from the last one's answer."""

from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._jax.loops import varying
from .iteration import GramIteration
from .problems import BallProblem, SharedTerms


def in_turn(
    iteration: GramIteration, shared: SharedTerms, problems: BallProblem
) -> tuple[Array, Array]:
    def finish(problem: BallProblem, start: Any) -> Any:
        step = partial(iteration.step, shared, problem)
        return lax.while_loop(lambda state: iteration.open_gap(state) > 0, step, start)

    def solve_next(previous: Any, entry: tuple[BallProblem, Array]) -> tuple[Any, Any]:
        problem, same_rows = entry
        end = finish(problem, iteration.start(shared, problem, previous, same_rows))
        return end, iteration.answer(end)

    first = jax.tree.map(itemgetter(0), problems)
    if len(problems.m) == 1:
        start = varying(iteration.cold_start(shared, first), (shared, problems))
        return jax.tree.map(lambda x: x[None], iteration.answer(finish(first, start)))

    same_rows = jnp.diff(problems.m, prepend=jnp.zeros(1, problems.m.dtype)) == 0
    # The first problem has no predecessor, so it gets a state of zeros that it will not use.
    shapes = jax.eval_shape(iteration.cold_start, shared, first)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    _, answers = lax.scan(solve_next, varying(blank, (shared, problems)), (problems, same_rows))
    return answers
