"""Run an iterative method on many lanes: balls of several radii under leading rows of one Φ.

Called alone, the lanes run one after another, each starting from the last one's answer, which suits
a CPU. Under `vmap` all trials and lanes step together, so that a step is one matrix product. Most
lanes end in a few steps and some take a hundred, so the steps then come in blocks: each block takes
the lanes that are furthest from done, in a batch that narrows as they end. A lane's own steps never
depend on the others.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .._jax.loops import varying
from .limits import Limits
from .rows import Rows

State = TypeVar("State")
_BLOCK = 6  # steps between looks at which lanes are left; a GPU's host waits for each look
_OVERFLOW = 1.6  # a batch narrows when this many times its new room holds the lanes that are left


class Shared(NamedTuple):
    """What all lanes of a trial have in common."""

    rows: Rows
    image: Array  # b = Φc
    inverse: Array  # of G's diagonal, or zero


class Lane(NamedTuple):
    """One ball under some rows. Its lengths are in `unit`, but those of `limits` are not."""

    m: Array  # the rows in use
    radius: Array
    ceiling: Array  # the upper bound that needs no solver
    target: Array  # the gap at which to stop
    scale: Array  # what the tolerance is relative to
    unit: Array
    limits: Limits

    def used(self, size: int) -> Array:
        return jnp.arange(size, dtype=jnp.int32) < self.m

    def backlog(self, lower: Array, upper: Array, steps: Array | int) -> Array:
        """The gap between these bounds, or zero if they end the run."""
        told = self.limits.may_stop(*(self.unit * x for x in (lower, upper, self.scale)))
        running = (upper - lower > self.target) & ~told & (steps < self.limits.max_steps)
        return jnp.where(running, upper - lower, 0)

    def below(self, upper: Array) -> "Lane":
        """Of lanes over (trials, lanes): each now wants only the least margin of its column."""
        wanted = self.limits.wanted
        assert wanted is not None
        least = jnp.fmin(wanted.least, jnp.nanmin(self.unit * upper, axis=0, keepdims=True))
        return self._replace(limits=self.limits._replace(wanted=wanted._replace(least=least)))


class _Stage(NamedTuple):
    """A shape of the batch, and the steps in each of its blocks."""

    trials: int
    width: int  # lanes of each trial
    steps: int


def _stages(shape: tuple[int, ...], stop_early: bool) -> list[_Stage]:
    """From the widest to the narrowest. Lanes that may stop early mostly do in a step or two."""
    trials, lanes = shape
    if not isinstance(trials, int):  # symbolic, under `jax.export`: no share of it is known
        return [_Stage(trials, lanes, _BLOCK)]
    shares = (1, 5) if stop_early else (1, 2, 5)
    widths = sorted({-(-lanes // share) for share in shares}, reverse=True)
    first = [_Stage(trials, width, _BLOCK // 2 if stop_early else _BLOCK) for width in widths]
    fewer = [trials // share for share in (4, 32) if trials >= 8 * share]
    return first + [_Stage(count, widths[-1], _BLOCK) for count in fewer]


class BallIteration(NamedTuple, Generic[State]):
    """An iteration, as functions of one lane."""

    start: Callable[[Shared, Lane, State | None, Array | bool], State]  # after another, if related
    step: Callable[[Shared, Lane, State], State]  # leaves the answer of a run that has ended
    backlog: Callable[[State], Array]  # positive while it runs, and larger the more is left
    upper: Callable[[State], Array]  # the least upper bound so far
    answer: Callable[[State], tuple[Array, Array]]

    def solve(self, shared: Shared, lanes: Lane, pooled: bool = False) -> tuple[Array, Array]:
        """Each lane's answer. Lanes with the same rows should come in order of rising radius.

        `pooled` says that a `vmap` runs over trials, of which only the least margin is wanted.
        """
        run = custom_vmap(self._in_turn)

        @run.def_vmap
        def _(size: int, batched: list[Any], shared: Shared, lanes: Lane) -> tuple[Any, Any]:
            lanes = jax.tree.map(
                lambda x, own: x if own else lax.broadcast(x, [size]), lanes, batched[1]
            )
            return self._together(shared, batched[0], lanes, pooled), (True, True)

        return run(shared, lanes)

    def _in_turn(self, shared: Shared, lanes: Lane) -> tuple[Array, Array]:
        def finish(lane: Lane, start: State) -> State:
            step = partial(self.step, shared, lane)
            return lax.while_loop(lambda state: self.backlog(state) > 0, step, start)

        def advance(last: State, entry: tuple[Lane, Array]) -> tuple[State, Any]:
            lane, related = entry
            end = finish(lane, self.start(shared, lane, last, related))
            return end, self.answer(end)

        first = jax.tree.map(itemgetter(0), lanes)
        if len(lanes.m) == 1:
            start = varying(self.start(shared, first, None, False), (shared, lanes))
            return jax.tree.map(lambda x: x[None], self.answer(finish(first, start)))

        related = jnp.diff(lanes.m, prepend=jnp.zeros(1, lanes.m.dtype)) == 0
        shapes = jax.eval_shape(self.start, shared, first, None, False)
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        return lax.scan(advance, varying(blank, (shared, lanes)), (lanes, related))[1]

    def _together(
        self, shared: Shared, batched: Shared, lanes: Lane, pooled: bool
    ) -> tuple[Array, Array]:
        """`lanes` is (trials, lanes), and `batched` says which of `shared` vary with the trial."""
        axes = jax.tree.map(lambda own: 0 if own else None, batched)
        backlog = jax.vmap(jax.vmap(self.backlog))
        step = jax.vmap(jax.vmap(jax.jit(self.step), (None, 0, 0)), (axes, 0, 0))

        if pooled:
            lanes = lanes.below(lanes.ceiling)

        def steps(shared: Shared, lanes: Lane, state: State, length: int) -> State:
            return lax.scan(lambda s, _: (step(shared, lanes, s), None), state, length=length)[0]

        def block(stage: _Stage, state: State) -> State:
            trials, width, length = stage
            now = lanes.below(jax.vmap(jax.vmap(self.upper))(state)) if pooled else lanes
            if (trials, width) == lanes.m.shape:
                return steps(shared, now, state, length)
            left, own, which = backlog(state), shared, lax.iota(jnp.int32, trials)
            if trials < len(left):
                which = lax.top_k(left.max(axis=1), trials)[1]
                own = jax.tree.map(lambda x, varies: x[which] if varies else x, shared, batched)
            index = which[:, None], lax.top_k(left[which], width)[1]
            chosen, before = jax.tree.map(itemgetter(index), (now, state))
            after = steps(own, chosen, before, length)
            return jax.tree.map(lambda x, y: x.at[index].set(y, unique_indices=True), state, after)

        def crowded(following: _Stage, state: State) -> Array:
            """Whether too much is left for the following stage, in lanes or in trials."""
            left = backlog(state) > 0
            room = _OVERFLOW * following.trials
            too_many = jnp.sum(left, dtype=jnp.int32) > room * following.width
            return too_many | (jnp.sum(left.any(axis=1), dtype=jnp.int32) > room)

        cold = jax.vmap(lambda shared, lane: self.start(shared, lane, None, False), (None, 0))
        state = varying(jax.vmap(cold, (axes, 0))(shared, lanes), (shared, lanes))
        stages = _stages(lanes.m.shape, stop_early=lanes.limits.wanted is not None)
        for stage, following in zip(stages, [*stages[1:], _Stage(0, 0, 0)], strict=True):
            state = lax.while_loop(partial(crowded, following), partial(block, stage), state)
        return jax.vmap(jax.vmap(self.answer))(state)
