"""Depth-first branch and bound over boxes of cells, within a budget of steps.

A witness may lie far from the branch in hand, so a third of the steps go to dives from the root.
Each is slower than the last and damped differently, and so ends in another local optimum.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import select, varying, when
from .bound import Coupling, Node
from .lattice import Lattice
from .relax import Plan, relax

_DEPTH = 96
_ROOT_STEPS, _NODE_STEPS, _DIVE_STEPS = 24, 6, 40
_DIVE_EVERY = 16  # branchings
_RESTART_STEPS = 160  # more in each dive from the root than in the last
_STIFFNESS = 4.0
_LEAF_ROUNDS = 8  # of doubling length, after which a single cell counts as a tie


class Outcome(NamedTuple):
    separated: Array
    found: Array
    w: Array  # the witness, if found
    branchings: Array
    steps: Array


class _State(NamedTuple):
    node: Node
    waiting: Node  # a stack
    depth: Array  # of the stack; −1 once the last box is closed
    dive: Array
    rounds: Array  # spent on the present cell, if the box is a single one
    dropped: Array  # a box was left unresolved
    found: Array
    branchings: Array
    steps: Array
    restarts: Array


def search(
    lattice: Lattice,
    coupling: Coupling,
    room: Array,
    cells: Array,
    budget: Array,
    rules_out: Callable[[Node], Array],
) -> Outcome:
    """Search the box from `cells[0]` to `cells[1]`. A part closes only if `rules_out` agrees."""

    def advance(s: _State) -> _State:
        steps = jnp.where(s.dive, _DIVE_STEPS, jnp.where(s.steps == 0, _ROOT_STEPS, _NODE_STEPS))
        leaf = (s.node.first == s.node.last).all()
        steps = jnp.where(leaf, _DIVE_STEPS << s.rounds, steps)
        turn = s.restarts + 1
        restart = s.steps >= _RESTART_STEPS * (3 * turn * s.restarts + 1) // 2
        damping = _STIFFNESS * 2 ** (1 + 1.5 * jnp.sin(2.4 * turn.astype(room.dtype)))
        anew = root, Plan(restart, _RESTART_STEPS * turn, damping)
        onward = s.node, Plan(s.dive, steps, jnp.asarray(_STIFFNESS, room.dtype))
        run = relax(lattice, coupling, room, *select(restart, anew, onward))
        closed = when(run.pruned, lambda on: rules_out(select(on, run.node, root)), run.pruned, run)
        run = run._replace(pruned=closed)
        node = select((restart | s.dive & ~leaf) & ~run.found, s.node, run.node)

        row = jnp.argmax(jnp.where(node.first < node.last, run.doubt, -1))
        split = jnp.arange(node.first.size) == row
        low = node._replace(last=jnp.where(split, run.lower_cell, node.last))
        high = node._replace(first=jnp.where(split, run.lower_cell + 1, node.first))
        near, far = select(node.cell[row] - run.lower_cell[row] < 0.5, (low, high), (high, low))

        unresolved = ~run.pruned & ~run.found & ~restart
        branch = unresolved & ~leaf & ~s.dive
        push = branch & (s.depth < _DEPTH)
        tie = unresolved & leaf & (s.rounds >= _LEAF_ROUNDS)
        close = run.pruned | tie
        # The slot above the top is free, so writing it needs no condition.
        waiting = jax.tree.map(lambda stack, x: stack.at[s.depth].set(x), s.waiting, far)
        top = jax.tree.map(lambda stack: stack[jnp.maximum(s.depth - 1, 0)], waiting)
        settled = (run.doubt[row] <= 0) & (run.size < 1)
        dive = jnp.where(leaf, run.size < 1, branch & (settled | (s.branchings % _DIVE_EVERY == 0)))
        return _State(
            node=select(close, top, select(branch, near, node)),
            waiting=waiting,
            depth=s.depth + push - close,
            dive=jnp.where(restart, s.dive, dive & ~close),
            rounds=jnp.where(leaf & ~close, s.rounds + ~restart, 0),
            dropped=s.dropped | tie | (branch & ~push),
            found=run.found,
            branchings=s.branchings + branch,
            steps=s.steps + run.steps,
            restarts=s.restarts + restart,
        )

    def running(s: _State) -> Array:
        return (s.depth >= 0) & ~s.found & (s.steps < budget)

    zero, count, no = jnp.zeros((), room.dtype), jnp.int32(0), jnp.array(False)
    middle = lattice.position.mean(axis=0) - 0.5
    root = Node(cells[0], cells[1], middle, jnp.zeros_like(lattice.position), zero)
    waiting = jax.tree.map(lambda x: jnp.broadcast_to(x, (_DEPTH + 1, *x.shape)), root)
    start = _State(root, waiting, count, no, count, no, no, count, count, count)
    end = lax.while_loop(running, advance, varying(start, (lattice, coupling, room, budget)))
    return Outcome((end.depth < 0) & ~end.dropped, end.found, end.node.w, end.branchings, end.steps)
