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

from ..._core.arrays import varying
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
    m: Array  # the rows in use
    radius: Array
    ceiling: Array  # the upper bound that needs no solver
    target: Array  # the gap at which to stop
    below: Array  # or stop with an upper bound under this,
    above: Array  # or a lower bound over this
    max_steps: Array

    def used(self, size: int) -> Array:
        return jnp.arange(size, dtype=jnp.int32) < self.m

    def backlog(self, lower: Array, upper: Array, steps: Array | int) -> Array:
        """The gap between these bounds, or zero if they end the run."""
        undecided = (upper > self.below) & (lower < self.above)
        running = (upper - lower > self.target) & undecided & (steps < self.max_steps)
        return jnp.where(running, upper - lower, 0)


def _stages(trials: int, lanes: int) -> list[tuple[int, int]]:
    """The shapes of the batch, from the widest to the narrowest."""
    if not isinstance(trials, int):  # symbolic, under `jax.export`: no share of it is known
        return [(trials, lanes)]
    widths = sorted({-(-lanes // share) for share in (1, 2, 5)}, reverse=True)
    fewer = [trials // share for share in (4, 32) if trials >= 8 * share]
    return [(trials, width) for width in widths] + [(count, widths[-1]) for count in fewer]


class Method(NamedTuple, Generic[State]):
    """An iteration, as functions of one lane."""

    start: Callable[[Shared, Lane, State | None, Array | bool], State]  # after another, if related
    step: Callable[[Shared, Lane, State], State]  # leaves the answer of a run that has ended
    backlog: Callable[[State], Array]  # positive while it runs, and larger the more is left
    answer: Callable[[State], tuple[Array, Array]]

    def solve(self, shared: Shared, lanes: Lane) -> tuple[Array, Array]:
        """Each lane's answer. Lanes with the same rows should come in order of rising radius."""
        run = custom_vmap(self._in_turn)

        @run.def_vmap
        def _(size: int, batched: list[Any], shared: Shared, lanes: Lane) -> tuple[Any, Any]:
            lanes = jax.tree.map(
                lambda x, own: x if own else lax.broadcast(x, [size]), lanes, batched[1]
            )
            return self._together(shared, batched[0], lanes), (True, True)

        return run(shared, lanes)

    def _in_turn(self, shared: Shared, lanes: Lane) -> tuple[Array, Array]:
        def advance(last: State, entry: tuple[Lane, Array]) -> tuple[State, Any]:
            end = lax.while_loop(
                lambda state: self.backlog(state) > 0,
                partial(self.step, shared, entry[0]),
                self.start(shared, entry[0], last, entry[1]),
            )
            return end, self.answer(end)

        related = jnp.diff(lanes.m, prepend=jnp.zeros(1, lanes.m.dtype)) == 0
        shapes = jax.eval_shape(self.start, shared, jax.tree.map(itemgetter(0), lanes), None, False)
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        return lax.scan(advance, varying(blank, (shared, lanes)), (lanes, related))[1]

    def _together(self, shared: Shared, batched: Shared, lanes: Lane) -> tuple[Array, Array]:
        """`lanes` is (trials, lanes), and `batched` says which of `shared` vary with the trial."""
        axes = jax.tree.map(lambda own: 0 if own else None, batched)
        backlog = jax.vmap(jax.vmap(self.backlog))
        step = jax.vmap(jax.vmap(jax.jit(self.step), (None, 0, 0)), (axes, 0, 0))

        def steps(shared: Shared, lanes: Lane, state: State) -> State:
            return lax.scan(lambda s, _: (step(shared, lanes, s), None), state, length=_BLOCK)[0]

        def block(trials: int, width: int, state: State) -> State:
            if (trials, width) == lanes.m.shape:
                return steps(shared, lanes, state)
            left, own, which = backlog(state), shared, lax.iota(jnp.int32, trials)
            if trials < len(left):
                which = lax.top_k(left.max(axis=1), trials)[1]
                own = jax.tree.map(lambda x, varies: x[which] if varies else x, shared, batched)
            index = which[:, None], lax.top_k(left[which], width)[1]
            after = steps(own, *jax.tree.map(itemgetter(index), (lanes, state)))
            return jax.tree.map(lambda x, y: x.at[index].set(y, unique_indices=True), state, after)

        def crowded(room: int, state: State) -> Array:
            return jnp.sum(backlog(state) > 0, dtype=jnp.int32) > _OVERFLOW * room

        cold = jax.vmap(lambda shared, lane: self.start(shared, lane, None, False), (None, 0))
        state = varying(jax.vmap(cold, (axes, 0))(shared, lanes), (shared, lanes))
        stages = _stages(*lanes.m.shape)
        for shape, following in zip(stages, [*stages[1:], (0, 0)], strict=True):
            room = following[0] * following[1]
            state = lax.while_loop(partial(crowded, room), partial(block, *shape), state)
        return jax.vmap(jax.vmap(self.answer))(state)
