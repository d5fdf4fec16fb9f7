"""Depth-first branch and bound over boxes of cells, within a budget of steps.

Each visit runs the iteration of `relax.py` on the box in hand. If the bound rules the box out, the
next one is taken from a stack. If not, the box is split on its most fractional row: the search goes
on in the nearer part, and the other waits. The balls are separated once the stack is empty.

Dives look for a witness along the way. One may lie far from the branch in hand, so a third of the
steps go to *restarts*, which are dives from the whole box. Each is slower than the last and is
damped differently, so it ends in another local optimum.

Branching gains only on fractional rows, and ρ can be larger on those if it is smaller on the
others. So the search runs in stages of doubling length, and chooses ρ again between them.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import select
from .._jax.fusion import largest
from .._jax.loops import varying, when
from ..sensors.quantisers.partition import Partition
from .blend import Doubt
from .bound import Multipliers, rules_out
from .boxes import CellBox
from .constants import GOLDEN_ANGLE
from .coupling import Coupling, proved_inverse_rho
from .lattice import Lattice
from .relax import Node, Relaxation, Schedule, relax

_STACK_SIZE = 96
_ROOT_STEPS = 24  # for the first bound, on the whole box
_NODE_STEPS = 6  # for each later bound, which starts from its parent's multipliers
_DIVE_STEPS = 40
_BRANCHINGS_PER_DIVE = 48
_RESTART_STEPS = 120  # each restart takes this many more than the last
_BOUND_DAMPING = 2.0
_DIVE_DAMPING = 1.0
_STAGE_STEPS = 100  # each stage takes this many more than all before it
_FULLY_FRACTIONAL = 0.2  # a row with this share of the greatest fractionality gets the greatest ρ
_LEAST_RHO = 0.15  # as a share of the greatest
_LEAST_RHO_IF_TALL = 0.6  # the same share, over the ρ that all rows have at first
_LEAF_VISITS = 8  # of doubling length, after which a box of one cell is given up as a tie


class SearchResult(NamedTuple):
    """How a search ended. With neither flag set, it ran out of steps or met a tie.

    Attributes:
        is_separated: Every part of the box was ruled out, in float64.
        has_witness: `w` seems to give one. The caller must check it.
        w: (2, m): the points are uᵢ = Φ̂ᵀwᵢ.
        branchings: How many boxes were split.
    """

    is_separated: Array
    has_witness: Array
    w: Array
    branchings: Array


class _State(NamedTuple):
    node: Node  # the one in hand
    stack: Node  # those that wait, along a leading axis
    waiting: Array  # how many do; −1 once the last box is closed
    is_dive: Array  # whether the next visit to the node is a dive
    leaf_visits: Array  # to the node so far, if its box is a single cell
    has_abandoned_box: Array  # so a separation can no longer be proved
    has_witness: Array
    branchings: Array
    steps: Array
    restarts: Array
    fractionality: Array  # in the box's shape, summed over the bounds so far


class _Stage(NamedTuple):
    inverse_rho: Array
    state: _State


def search(
    lattice: Lattice, coupling: Coupling, room: Array, box: CellBox, budget: Array
) -> SearchResult:
    """Search the `box` for about `budget` steps, steering in the dtype of `box` and `room`.

    `room` (2,) is the share of each radius that a witness may use.
    """
    dtype = room.dtype
    narrow_lattice = lattice.narrowed(dtype)
    narrow_rows = coupling.narrowed(dtype).rows
    root = _root(narrow_lattice, box)

    def visit(inverse_rho: Array, state: _State) -> _State:
        is_leaf = state.node.box.is_single()
        is_restart, restart_schedule = _restart(state, dtype)
        node, schedule = select(
            is_restart, (root, restart_schedule), (state.node, _schedule(state, is_leaf, dtype))
        )
        narrow_coupling = Coupling(narrow_rows, inverse_rho.astype(dtype))
        result = relax(narrow_lattice, narrow_coupling, room, node, schedule)

        def check(needed: Array) -> Array:
            checked = select(needed, result.node, root)  # `when` asks that `needed` be used
            proved = Coupling(coupling.rows, inverse_rho)
            return rules_out(lattice, proved, checked.box, checked.multipliers)

        is_ruled_out = when(result.seems_ruled_out, check, result.seems_ruled_out, result)
        return _advanced(state, result, is_ruled_out, is_restart, is_leaf, narrow_lattice.partition)

    def is_running(state: _State) -> Array:
        return (state.waiting >= 0) & ~state.has_witness & (state.steps < budget)

    def run_stage(stage: _Stage) -> _Stage:
        steps_before = stage.state.steps
        # The first stage is one visit, which shows the rows that are fractional at the root.
        length = jnp.where(steps_before > 0, steps_before + _STAGE_STEPS, 1)

        def is_in_stage(state: _State) -> Array:
            return is_running(state) & (state.steps - steps_before < length)

        state = lax.while_loop(is_in_stage, partial(visit, stage.inverse_rho), stage.state)
        reweigh = partial(_reweighed, coupling, state.fractionality)
        return _Stage(when(is_running(state), reweigh, stage.inverse_rho, state), state)

    first = varying(_Stage(coupling.inverse_rho, _start(root)), (lattice, coupling, room, budget))
    end = lax.while_loop(lambda stage: is_running(stage.state), run_stage, first).state
    return SearchResult(
        is_separated=(end.waiting < 0) & ~end.has_abandoned_box,
        has_witness=end.has_witness,
        w=end.node.multipliers.w,
        branchings=end.branchings,
    )


def _root(lattice: Lattice, box: CellBox) -> Node:
    """The whole box, with both points at their centres and each anchor on the middle of them."""
    position = lattice.position
    middle = position if lattice.partition.is_periodic else position.mean(axis=0, keepdims=True)
    anchor = lattice.partition.fractional_cell(middle) - 0.5
    return Node(box, anchor, Multipliers(jnp.zeros_like(position), jnp.zeros((), position.dtype)))


def _start(root: Node) -> _State:
    zero = jnp.int32(0)
    false = jnp.array(False)
    return _State(
        node=root,
        stack=jax.tree.map(lambda x: jnp.broadcast_to(x, (_STACK_SIZE + 1, *x.shape)), root),
        waiting=zero,
        is_dive=false,
        leaf_visits=zero,
        has_abandoned_box=false,
        has_witness=false,
        branchings=zero,
        steps=zero,
        restarts=zero,
        fractionality=0 * root.anchor,
    )


def _schedule(state: _State, is_leaf: Array, dtype: jnp.dtype) -> Schedule:
    """For the next visit to the node in hand."""
    bound_steps = jnp.where(state.steps == 0, _ROOT_STEPS, _NODE_STEPS)
    steps = jnp.where(state.is_dive, _DIVE_STEPS, bound_steps)
    # A single cell cannot be split, so it is visited again, for twice as long.
    steps = jnp.where(is_leaf, _DIVE_STEPS << state.leaf_visits, steps)
    damping = jnp.where(state.is_dive, _DIVE_DAMPING, _BOUND_DAMPING)
    return Schedule(state.is_dive, steps, damping.astype(dtype))


def _restart(state: _State, dtype: jnp.dtype) -> tuple[Array, Schedule]:
    """Whether a restart is due, and its schedule."""
    number = state.restarts + 1
    spent = _RESTART_STEPS * number * state.restarts // 2  # 1 + 2 + ... + restarts, times as many
    is_due = state.steps >= 3 * spent + _RESTART_STEPS
    damping = _DIVE_DAMPING * 2 ** (1 + jnp.sin(GOLDEN_ANGLE * number.astype(dtype)))
    return is_due, Schedule(is_dive=is_due, max_steps=_RESTART_STEPS * number, damping=damping)


def _advanced(
    state: _State,
    result: Relaxation,
    is_ruled_out: Array,
    is_restart: Array,
    is_leaf: Array,
    partition: Partition,
) -> _State:
    """The state after a visit: the node in hand is closed, or split, or kept for another visit."""
    # A dive that fails leaves the node as it was. On a single cell it has nowhere to stray.
    is_detour = is_restart | (state.is_dive & ~is_leaf)
    node = select(is_detour & ~result.has_witness, state.node, result.node)
    near, far, fractionality = _children(node, result.doubt, partition)

    is_open = ~is_ruled_out & ~result.has_witness & ~is_restart
    is_split = is_open & ~is_leaf & ~state.is_dive
    is_pushed = is_split & (state.waiting < _STACK_SIZE)
    is_tie = is_open & is_leaf & (state.leaf_visits >= _LEAF_VISITS)
    is_closed = is_ruled_out | is_tie

    # The slot above the top of the stack is free, so writing it needs no condition.
    stack = jax.tree.map(lambda slots, x: slots.at[state.waiting].set(x), state.stack, far)
    top = jax.tree.map(lambda slots: slots[jnp.maximum(state.waiting - 1, 0)], stack)

    # Dive now and then, and whenever the points are in their balls with nothing left to choose.
    is_inside = result.square_norm < 1
    is_whole = fractionality <= 0
    is_dive_due = state.branchings % _BRANCHINGS_PER_DIVE == 0
    dives_after_split = is_split & ((is_whole & is_inside) | is_dive_due)
    dives_next = jnp.where(is_leaf, is_inside & ~state.is_dive, dives_after_split) & ~is_closed

    # With more rows than columns, a cell may hold no image at all. A dive into it fails with both
    # points inside their balls, and may leave no weight on the ball that is at fault. So a failed
    # dive on a single cell is followed by a bound, with equal weights.
    is_failed_leaf_dive = is_open & is_leaf & state.is_dive
    log_odds = jnp.where(is_failed_leaf_dive, 0, node.multipliers.log_odds)
    node = node._replace(multipliers=Multipliers(node.multipliers.w, log_odds))

    leaf_visits = jnp.where(is_restart, state.leaf_visits, state.leaf_visits + 1)
    was_bound = ~is_restart & ~state.is_dive
    return _State(
        node=select(is_closed, top, select(is_split, near, node)),
        stack=stack,
        waiting=state.waiting + is_pushed.astype(jnp.int32) - is_closed.astype(jnp.int32),
        is_dive=jnp.where(is_restart, state.is_dive, dives_next),
        leaf_visits=jnp.where(is_leaf & ~is_closed, leaf_visits, 0),
        has_abandoned_box=state.has_abandoned_box | is_tie | (is_split & ~is_pushed),
        has_witness=result.has_witness,
        branchings=state.branchings + is_split.astype(jnp.int32),
        steps=state.steps + result.steps,
        restarts=state.restarts + is_restart.astype(jnp.int32),
        fractionality=state.fractionality + jnp.where(was_bound, result.doubt.fractionality, 0),
    )


def _children(node: Node, doubt: Doubt, partition: Partition) -> tuple[Node, Node, Array]:
    """Split the most fractional range.

    Returns:
        The child that is nearer to the anchor, the farther one, and the range's fractionality.
    """
    box = node.box
    scores = jnp.where(box.first < box.last, doubt.fractionality, -1)
    index = jnp.argmax(scores.ravel())
    place = jnp.arange(scores.size).reshape(scores.shape) == index
    cut = jnp.clip(jnp.floor(doubt.middle), box.first, box.last - 1)
    is_low_nearer = (node.anchor < doubt.middle).ravel()[index]
    near, far = box.split(place, cut, is_low_nearer, partition)
    return node._replace(box=near), node._replace(box=far), doubt.fractionality.ravel()[index]


def _reweighed(coupling: Coupling, fractionality: Array, needed: Array) -> Array:
    """1/ρ, with a larger ρ on the rows that have been more fractional."""
    by_row = fractionality.sum(axis=0)
    share = jnp.fmin(jnp.sqrt(by_row / (_FULLY_FRACTIONAL * largest(by_row))), 1)
    # In a tall Φ many rows compete for the weight, so those that are not in doubt get less still.
    least_share = jnp.minimum(_LEAST_RHO_IF_TALL / coupling.inverse_rho, _LEAST_RHO)
    share = jnp.where(needed, jnp.maximum(share, least_share), 1)
    return proved_inverse_rho(coupling.rows, jnp.sqrt(share).astype(float))
