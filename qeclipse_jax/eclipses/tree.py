"""Depth-first branch and bound over boxes of cells, within a budget of steps.

A witness may lie far from the branch in hand, so a third of the steps go to dives from the root.
Each is slower than the last and damped differently, and so ends in another local optimum.

The bound gains only on rows that are torn between cells, and ρ can be larger on those if it is
smaller on the others. So the search runs in stages of doubling length, and reweighs between them.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import select
from .._jax.kernels import every, largest
from .._jax.loops import varying, when
from .bound import Coupling, Node, least_bound, rules_out
from .lattice import Lattice
from .relax import Plan, relax

_DEPTH = 96
_ROOT_STEPS, _NODE_STEPS, _DIVE_STEPS = 24, 6, 40
_DIVE_EVERY = 16  # branchings
_RESTART_STEPS = 120  # more in each dive from the root than in the last
_STIFFNESS, _DIVE_STIFFNESS = 2.0, 1.0
_STAGE_STEPS = 100
_TORN = 0.2  # rows with this share of the greatest doubt get the greatest ρ,
_LEAST_RHO = 0.15  # and no row gets less than this share of it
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
    doubt: Array  # summed over the boxes so far


def _reweighed(coupling: Coupling, doubt: Array, needed: Array) -> Array:
    share = jnp.fmin(jnp.sqrt(doubt / (_TORN * largest(doubt))), 1)
    share = jnp.where(needed, jnp.maximum(share, _LEAST_RHO), 1)
    return least_bound(coupling.rows, jnp.sqrt(share).astype(float))


def search(
    lattice: Lattice, coupling: Coupling, room: Array, cells: Array, budget: Array
) -> Outcome:
    """Search the box from `cells[0]` to `cells[1]`, steering in their dtype.

    A part closes only if `rules_out` agrees, in float64.
    """
    steering, narrow = lattice.narrowed(room.dtype), coupling.narrowed(room.dtype)

    def advance(coupling: Coupling, s: _State) -> _State:
        steps = jnp.where(s.dive, _DIVE_STEPS, jnp.where(s.steps == 0, _ROOT_STEPS, _NODE_STEPS))
        leaf = every(s.node.first == s.node.last)
        steps = jnp.where(leaf, _DIVE_STEPS << s.rounds, steps)
        turn = s.restarts + 1
        restart = s.steps >= _RESTART_STEPS * (3 * turn * s.restarts + 2) // 2
        damping = _DIVE_STIFFNESS * 2 ** (1 + jnp.sin(2.4 * turn.astype(room.dtype)))
        anew = root, Plan(restart, _RESTART_STEPS * turn, damping)
        stiffness = jnp.where(s.dive, _DIVE_STIFFNESS, _STIFFNESS).astype(room.dtype)
        onward = s.node, Plan(s.dive, steps, stiffness)
        guide = narrow._replace(bound=coupling.bound.astype(room.dtype))
        run = relax(steering, guide, room, *select(restart, anew, onward))
        check = partial(rules_out, lattice, coupling)
        closed = when(run.pruned, lambda on: check(select(on, run.node, root)), run.pruned, run)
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
            doubt=s.doubt + jnp.where(restart | s.dive, 0, run.doubt),
        )

    def running(s: _State) -> Array:
        return (s.depth >= 0) & ~s.found & (s.steps < budget)

    def stage(state: tuple[Array, _State]) -> tuple[Array, _State]:
        bound, s = state
        begun, length = s.steps, jnp.where(s.steps > 0, s.steps + _STAGE_STEPS, 1)
        onward = partial(advance, coupling._replace(bound=bound))
        s = lax.while_loop(lambda s: running(s) & (s.steps - begun < length), onward, s)
        return when(running(s), partial(_reweighed, coupling, s.doubt), bound, s), s

    zero, count, no = jnp.zeros((), room.dtype), jnp.int32(0), jnp.array(False)
    middle = steering.position.mean(axis=0) - 0.5
    root = Node(cells[0], cells[1], middle, jnp.zeros_like(steering.position), zero)
    waiting = jax.tree.map(lambda x: jnp.broadcast_to(x, (_DEPTH + 1, *x.shape)), root)
    start = _State(root, waiting, count, no, count, no, no, count, count, count, 0 * middle)
    first = varying((coupling.bound, start), (lattice, coupling, room, budget))
    _, end = lax.while_loop(lambda state: running(state[1]), stage, first)
    return Outcome((end.depth < 0) & ~end.dropped, end.found, end.node.w, end.branchings, end.steps)
