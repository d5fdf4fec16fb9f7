"""Run an iterative method on many ball problems that share one Φ and one centre.

A trial of a sweep has one such problem for each m and σ. There are two schedules:

- Called alone, the problems run one after another, each starting from the last one's answer. That
  suits a CPU.
- Under `vmap` over trials, all problems of all trials step together, so that a step is one matrix
  product. Most end in a few steps and some take a hundred, so the steps come in blocks. Each block
  takes the problems that are furthest from done, in a batch that narrows as they end. A problem's
  own steps never depend on the others.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ..._jax.loops import varying
from .problems import BallProblem, MarginProblem, SharedTerms

State = TypeVar("State")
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


@dataclass(frozen=True)
class GramIteration(Generic[State]):
    """An iterative method for balls that share one Gram matrix. Give it to `Solver` as `solve`.

    It is written as functions of one `BallProblem` and of a state, which is any pytree of arrays
    whose shapes and dtypes do not change. The package runs the loops: one problem after another on
    a CPU, and many together under `vmap`.

    Attributes:
        start: `start(shared, problem, previous, same_rows)` gives the first state. `previous` is
            None, or the last state of another problem. That is a good place to start from where
            the boolean array `same_rows` is true, and must not be used elsewhere.
        step: `step(shared, problem, state)` gives the next state. It is also called after the run
            has ended, and must then leave the answer and the open gap as they are.
        open_gap: `open_gap(state)` is positive until the run ends, and larger the more is left to
            do. `BallProblem.open_gap` computes it.
        least_norm: `least_norm(state)` is the least `Bounds.norm` so far.
        answer: `answer(state)` gives the multipliers w, and the steps taken as an int32.
    """

    start: Callable[[SharedTerms, BallProblem, State | None, Array | bool], State]
    step: Callable[[SharedTerms, BallProblem, State], State]
    open_gap: Callable[[State], Array]
    least_norm: Callable[[State], Array]
    answer: Callable[[State], tuple[Array, Array]]

    def solve(
        self, shared: SharedTerms, problems: BallProblem, pooled: bool = False
    ) -> tuple[Array, Array]:
        """Each problem's answer. Those with the same rows should come in order of rising radius.

        `pooled` says that a `vmap` runs over trials, of which only the least margin is wanted.
        """
        run = custom_vmap(self._in_turn)

        @run.def_vmap
        def _(
            trials: int, is_batched: list[Any], shared: SharedTerms, problems: BallProblem
        ) -> tuple[Any, Any]:
            shared_varies, problems_vary = is_batched
            problems = jax.tree.map(
                lambda x, varies: x if varies else lax.broadcast(x, [trials]),
                problems,
                problems_vary,
            )
            return self._together(shared, shared_varies, problems, pooled), (True, True)

        return run(shared, problems)

    def _cold_start(self, shared: SharedTerms, problem: BallProblem) -> State:
        return self.start(shared, problem, None, False)

    def _in_turn(self, shared: SharedTerms, problems: BallProblem) -> tuple[Array, Array]:
        def finish(problem: BallProblem, start: State) -> State:
            step = partial(self.step, shared, problem)
            return lax.while_loop(lambda state: self.open_gap(state) > 0, step, start)

        def solve_next(previous: State, entry: tuple[BallProblem, Array]) -> tuple[State, Any]:
            problem, same_rows = entry
            end = finish(problem, self.start(shared, problem, previous, same_rows))
            return end, self.answer(end)

        first = jax.tree.map(itemgetter(0), problems)
        if len(problems.m) == 1:
            start = varying(self._cold_start(shared, first), (shared, problems))
            return jax.tree.map(lambda x: x[None], self.answer(finish(first, start)))

        same_rows = jnp.diff(problems.m, prepend=jnp.zeros(1, problems.m.dtype)) == 0
        # The first problem has no predecessor, so it gets a state of zeros that it will not use.
        shapes = jax.eval_shape(self._cold_start, shared, first)
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        _, answers = lax.scan(solve_next, varying(blank, (shared, problems)), (problems, same_rows))
        return answers

    def _together(
        self, shared: SharedTerms, shared_varies: SharedTerms, problems: BallProblem, pooled: bool
    ) -> tuple[Array, Array]:
        """`problems` is over (trials, problems). `shared_varies` marks the terms over trials."""
        shared_axes = jax.tree.map(lambda varies: 0 if varies else None, shared_varies)
        open_gaps = jax.vmap(jax.vmap(self.open_gap))
        uppers = jax.vmap(jax.vmap(self.least_norm))
        # The inner `jit` lets every stage use one trace of the step. Without the `partial`, JAX
        # would keep that trace for the next program too, whatever a user's step computes by then.
        step = jax.jit(partial(self.step))
        step_all = jax.vmap(jax.vmap(step, (None, 0, 0)), (shared_axes, 0, 0))
        start_all = jax.vmap(jax.vmap(self._cold_start, (None, 0)), (shared_axes, 0))

        if pooled:
            problems = _wanting_only_least(problems)

        def advance(shared: SharedTerms, problems: BallProblem, state: State, steps: int) -> State:
            def step(state: State, _: None) -> tuple[State, None]:
                return step_all(shared, problems, state), None

            state, _ = lax.scan(step, state, length=steps)
            return state

        def block(stage: _Stage, state: State) -> State:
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

        def too_much_for(stage: _Stage, state: State) -> Array:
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
        return jax.vmap(jax.vmap(self.answer))(state)
