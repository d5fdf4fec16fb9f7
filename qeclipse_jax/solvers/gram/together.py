"""XLA's schedule for a batch: all problems of all trials step together, as one matrix product.

Most problems end in a few steps and some take a hundred, so the steps come in blocks. Each block
takes the problems that are furthest from done, in a batch that narrows as they end. A problem's own
steps never depend on the others.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._jax.loops import varying
from .iteration import GramIteration
from .problems import BallProblem, MarginProblem, SharedTerms

_BLOCK = 6  # steps between looks at which problems are left; a GPU's host waits for each look
_OVERFLOW = 1.6  # a batch narrows when this many times its new room holds the problems left


def _wanting_only_least(problems: BallProblem, upper: Array | None = None) -> MarginProblem:
    """Problems over (trials, problems), given an upper bound on each margin, or else its ceiling.

    A margin above some other trial's upper bound is not the least, so its value is not needed.
    """
    wanted = problems.limits.wanted
    assert isinstance(problems, MarginProblem) and wanted is not None
    upper = problems.ceiling if upper is None else upper
    least_upper = jnp.nanmin(problems.unit * upper, axis=0, keepdims=True)
    wanted = wanted._replace(least=jnp.fmin(wanted.least, least_upper))
    return replace(problems, limits=problems.limits._replace(wanted=wanted))


class _Stage(NamedTuple):
    """A shape of the batch, and the number of steps in each of its blocks."""

    trials: int
    width: int  # problems of each trial
    steps: int


_NO_ROOM = _Stage(trials=0, width=0, steps=0)  # follows the last stage, which so runs to the end


def _stages(shape: tuple[int, ...], stop_early: bool) -> list[_Stage]:
    """From the widest to the narrowest: first fewer problems of each trial, then fewer trials."""
    trials, width = shape
    if not isinstance(trials, int):  # symbolic, under `jax.export`: no share of it is known
        return [_Stage(trials, width, _BLOCK)]

    # Problems that may stop early mostly do so in a step or two.
    divisors = (1, 5) if stop_early else (1, 2, 5)
    steps = _BLOCK // 2 if stop_early else _BLOCK
    widths = sorted({math.ceil(width / divisor) for divisor in divisors}, reverse=True)
    all_trials = [_Stage(trials, narrower, steps) for narrower in widths]

    counts = [trials // divisor for divisor in (4, 32) if trials >= 8 * divisor]
    return all_trials + [_Stage(count, widths[-1], _BLOCK) for count in counts]


def together(
    iteration: GramIteration,
    shared: SharedTerms,
    shared_varies: SharedTerms,
    problems: BallProblem,
    pooled: bool,
) -> tuple[Array, Array]:
    """`problems` is over (trials, problems). `shared_varies` marks the terms over trials."""
    shared_axes = jax.tree.map(lambda varies: 0 if varies else None, shared_varies)
    open_gaps = jax.vmap(jax.vmap(iteration.open_gap))
    uppers = jax.vmap(jax.vmap(iteration.least_norm))
    # The inner `jit` lets every stage use one trace of the step. Without the `partial`, JAX
    # would keep that trace for the next program too, whatever a user's step computes by then.
    step = jax.jit(partial(iteration.step))
    step_all = jax.vmap(jax.vmap(step, (None, 0, 0)), (shared_axes, 0, 0))
    start_all = jax.vmap(jax.vmap(iteration.cold_start, (None, 0)), (shared_axes, 0))

    if pooled:
        problems = _wanting_only_least(problems)

    def advance(shared: SharedTerms, problems: BallProblem, state: Any, steps: int) -> Any:
        def step(state: Any, _: None) -> tuple[Any, None]:
            return step_all(shared, problems, state), None

        state, _ = lax.scan(step, state, length=steps)
        return state

    def block(stage: _Stage, state: Any) -> Any:
        """Advance as many problems as the stage has room for, the largest gaps first."""
        current = _wanting_only_least(problems, uppers(state)) if pooled else problems
        if (stage.trials, stage.width) == problems.m.shape:
            return advance(shared, current, state, stage.steps)

        gaps = open_gaps(state)
        trials = lax.iota(jnp.int32, stage.trials)
        their_terms = shared
        if stage.trials < len(gaps):
            _, trials = lax.top_k(gaps.max(axis=1), stage.trials)
            their_terms = jax.tree.map(
                lambda x, varies: x[trials] if varies else x, shared, shared_varies
            )
        _, columns = lax.top_k(gaps[trials], stage.width)
        index = trials[:, None], columns

        chosen, before = jax.tree.map(itemgetter(index), (current, state))
        after = advance(their_terms, chosen, before, stage.steps)
        return jax.tree.map(
            lambda whole, part: whole.at[index].set(part, unique_indices=True), state, after
        )

    def too_much_for(stage: _Stage, state: Any) -> Array:
        """Whether too many problems are left for the stage, or too many trials."""
        is_open = open_gaps(state) > 0
        room = _OVERFLOW * stage.trials
        too_many_problems = jnp.sum(is_open, dtype=jnp.int32) > room * stage.width
        too_many_trials = jnp.sum(is_open.any(axis=1), dtype=jnp.int32) > room
        return too_many_problems | too_many_trials

    state = varying(start_all(shared, problems), (shared, problems))
    stages = _stages(problems.m.shape, stop_early=problems.limits.wanted is not None)
    for stage, following in pairwise([*stages, _NO_ROOM]):
        state = lax.while_loop(partial(too_much_for, following), partial(block, stage), state)
    return jax.vmap(jax.vmap(iteration.answer))(state)
