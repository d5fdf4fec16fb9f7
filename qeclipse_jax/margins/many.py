"""The least margin over many pairs of pieces, with a λ for every pair.

Each pair starts with the bound of its best row (`screen.py`), which holds in every norm. The pairs
are then solved from the lowest of those bounds upward, each only until it is shown to lie above the
nearest pair so far.
Once the next row bound lies above that too, so do all the rest, and they keep their row as their λ.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import concatenate, select
from .._core.exact import rounded, rounded_down
from .._jax.derivative import guarded
from .._jax.loops import varying
from ..sets.classes import Classes, piece_at
from ..sets.domain import Contact
from ..solvers.builtin import choose_solver
from ..solvers.limits import Limits, Wanted
from ..solvers.solver import Solver
from .intervals import RowBound
from .pair import margin_and_contacts, surrogate
from .result import Bracket, ManyMargin, Margin, PairCertificates, voided
from .screen import NO_PAIR, Block, Screen, kernel_over_pairs, stack_pairs

MAX_HELD_NUMBERS = 2**24  # in the λ of the pairs that their rows do not settle


def room_for_duals(pairs: int, m: int) -> int:
    """How many pairs' λ a result holds."""
    return min(pairs, max(MAX_HELD_NUMBERS // m, 1))


class _Progress(NamedTuple):
    """What the pairs that have been solved so far have shown, in any block."""

    upper: Array  # their least upper bound
    converged_lower: Array  # the least lower bound of those that converged
    steps: Array
    solves: Array
    duals: Array  # their λ, in the order of solving, while there is room

    @property
    def cutoff(self) -> Array:
        """A pair that is at least this far apart cannot change the answer beyond the tolerance."""
        return jnp.minimum(self.upper, self.converged_lower)

    def wanted(self, by_caller: Wanted | None) -> Wanted:
        """What is still to be learnt of the next pair."""
        wanted = Wanted.value((), self.upper.dtype) if by_caller is None else by_caller
        wanted = wanted.given(self.upper)
        return wanted._replace(least=jnp.minimum(wanted.least, self.converged_lower))

    def after(self, result: Margin, dual: Array) -> "_Progress":
        converged_lower = jnp.where(result.converged, result.lower, np.inf)
        return _Progress(
            upper=jnp.minimum(self.upper, result.upper),
            converged_lower=jnp.minimum(self.converged_lower, converged_lower),
            steps=self.steps + result.steps.astype(jnp.int32),
            solves=self.solves + 1,
            duals=self.duals.at[self.solves].set(dual, mode="drop"),
        )


class _Nearest(NamedTuple):
    """The pair of a block with the least upper bound, as the solver saw it: never swapped."""

    pair: Array
    result: Margin
    contacts: list[Contact]


class _BlockState(NamedTuple):
    progress: _Progress
    solved: Array  # how many of this block's pairs
    lower: Array  # for each pair
    slot: Array  # for each pair, the line of `duals` with its λ, or −1 if it was not solved
    nearest: _Nearest


class _BlockCertificates(NamedTuple):
    """The fields of `PairCertificates` that have an entry for each pair."""

    pair: Array
    pieces: Array
    lower: Array
    row: Array
    sign: Array
    slot: Array


class _Candidate(NamedTuple):
    """A block's nearest pair, in the order of the classes."""

    pair: Array
    pieces: Array
    upper: Array
    z: Array
    dual: Array


class HeldPair(NamedTuple):
    """What the derivative holds fixed of a block's nearest pair."""

    indices: list[Array]  # of its two pieces in their stacks
    contacts: list[Contact]
    is_swapped: Array


class _SolvedBlock(NamedTuple):
    certificates: _BlockCertificates
    candidate: _Candidate
    held: HeldPair


def _solve_block(
    solver: Solver, phi: Any, screen: Screen, block: Block, limits: Limits, progress: _Progress
) -> tuple[_Progress, _SolvedBlock]:
    """Solve those pairs of one block that their rows do not settle."""
    bounds = block.for_each_pair(RowBound.of)
    row_lower = rounded_down(bounds.gap, screen.image_exponent, limits.tol.dtype)
    order = jnp.argsort(bounds.gap).astype(jnp.int32)
    owners, places, is_swapped = block.labels()
    has_rivals = len(screen.blocks) > 1 or block.size > 1

    def next_pair(state: _BlockState) -> Array:
        return order[jnp.minimum(state.solved, block.size - 1)]

    def is_pending(state: _BlockState) -> Array:
        bound = row_lower[next_pair(state)]
        wanted = state.progress.wanted(limits.wanted)
        is_settled = wanted.is_settled_by(bound, upper=jnp.full_like(bound, np.inf))
        is_settled |= bound >= state.progress.cutoff
        needs_a_point = state.progress.solves == 0  # only a solve gives a z
        return screen.valid & (state.solved < block.size) & (needs_a_point | ~is_settled)

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def solve(pair: Array, is_needed: Array, wanted: Wanted) -> _Nearest:
        # Under `vmap`, problems that are finished ride along, with no steps.
        max_steps = jnp.where(is_needed, limits.max_steps, 0)
        own_limits = limits._replace(
            max_steps=max_steps, wanted=wanted if has_rivals else limits.wanted
        )
        return _Nearest(pair, *margin_and_contacts(solver, phi, block.sets(pair), own_limits))

    def solve_next(state: _BlockState) -> _BlockState:
        pair = next_pair(state)
        found = solve(pair, is_pending(state), state.progress.wanted(limits.wanted))
        result = found.result
        dual = jnp.where(is_swapped[pair], -result.dual, result.dual)
        is_nearer = (state.solved == 0) | (result.upper < state.nearest.result.upper)
        return _BlockState(
            progress=state.progress.after(result, dual),
            solved=state.solved + 1,
            lower=state.lower.at[pair].set(result.lower),
            slot=state.slot.at[pair].set(state.progress.solves),
            nearest=select(is_nearer, found, state.nearest),
        )

    shapes = solve.eval_shape(order[0], screen.valid, progress.wanted(limits.wanted))
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    no_slot = jnp.full(block.size, -1, jnp.int32)
    start = _BlockState(progress, jnp.int32(0), row_lower, no_slot, blank)
    end = lax.while_loop(is_pending, solve_next, varying(start, (phi, screen, limits)))

    sign = jnp.where(is_swapped, -bounds.sign, bounds.sign)
    sign = jnp.where(row_lower > 0, sign, 0)  # λ = 0 proves τ >= 0
    pair, result, contacts = end.nearest
    z, dual = select(is_swapped[pair], (-result.z, -result.dual), (result.z, result.dual))
    upper = jnp.where(end.solved > 0, result.upper, np.inf)
    return end.progress, _SolvedBlock(
        certificates=_BlockCertificates(owners, places, end.lower, bounds.row, sign, end.slot),
        candidate=_Candidate(owners[pair], places[pair], upper, z, dual),
        held=HeldPair([side.piece_index[pair] for side in block], contacts, is_swapped[pair]),
    )


def _least_margin(
    method: str | Solver, holds_duals: bool, phi: Any, classes: Classes, limits: Limits
) -> tuple[ManyMargin, Array, list[HeldPair]]:
    """The result, the block of its nearest pair, and for each block what the derivative needs."""
    dtype = limits.tol.dtype
    screen = Screen.of(phi, classes)
    m = screen.blocks[0].first.intervals.middle.shape[1]
    pair_count = sum(block.size for block in screen.blocks)
    slots = room_for_duals(pair_count, m) if holds_duals else 1
    progress = _Progress(
        upper=jnp.array(np.inf, dtype),
        converged_lower=jnp.array(np.inf, dtype),
        steps=jnp.int32(0),
        solves=jnp.int32(0),
        duals=jnp.zeros((slots, m), dtype),
    )
    blocks = []
    for block in screen.blocks:
        solver = choose_solver(method, block.kinds, limits.norm.order)
        progress, solved = _solve_block(solver, phi, screen, block, limits, progress)
        blocks.append(solved)

    candidates = jax.tree.map(lambda *own: jnp.stack(own), *(one.candidate for one in blocks))
    nearest_block = jnp.argmin(candidates.upper).astype(jnp.int32)
    nearest = jax.tree.map(lambda x: x[nearest_block], candidates)
    for_each_pair = concatenate(one.certificates for one in blocks)
    lower = for_each_pair.lower.min()
    margin = Margin(
        tau=lower,
        lower=lower,
        upper=nearest.upper,
        steps=progress.steps,
        # The bracket then lies within that of a pair which converged.
        converged=lower >= progress.converged_lower,
        z=nearest.z,
        dual=jnp.where(lower > 0, nearest.dual, 0),
    )
    for_each_pair = for_each_pair._replace(lower=voided(for_each_pair.lower, screen.valid))
    result = ManyMargin(
        **vars(voided(margin, screen.valid)),
        pair=jnp.where(screen.valid, nearest.pair, NO_PAIR),
        pieces=jnp.where(screen.valid, nearest.pieces, NO_PAIR),
        certificates=PairCertificates(**for_each_pair._asdict(), solved_duals=progress.duals),
    )
    return result, nearest_block, [one.held for one in blocks]


def many_bracket(
    method: str | Solver, phi: Any, classes: Classes, limits: Limits
) -> tuple[Bracket, Array]:
    """Bounds on the least margin, and its pair of classes. No certificate is held."""

    def bracket_and_pair(*arguments: Any) -> tuple[Bracket, Array]:
        result, _, _ = _least_margin(method, False, *arguments)
        return result.bracket(), result.pair

    return kernel_over_pairs(bracket_and_pair)(phi, classes, limits)


def many_margin(method: str | Solver, phi: Any, classes: Classes, limits: Limits) -> ManyMargin:
    """The counterpart of `margin_with_derivative`, with the nearest pair's derivative."""
    kernel = kernel_over_pairs(partial(_least_margin, method, True))
    return with_nearest_derivative(phi, classes, *kernel(phi, classes, limits))


def with_nearest_derivative(
    phi: Any,
    classes: Classes,
    result: ManyMargin,
    nearest_block: Array,
    held_by_block: list[HeldPair],
) -> ManyMargin:
    """`result`, whose τ now has the derivative of the nearest pair's."""
    narrow = partial(rounded, dtype=result.tau.dtype)
    phi = narrow(phi)
    joined = [stack.joined(narrow) for stack in classes.stacks]
    total = jnp.zeros_like(result.tau)
    for block, (stacks, held) in enumerate(zip(stack_pairs(classes), held_by_block, strict=True)):
        # Another block may have solved nothing, and its derivative may then be NaN.
        counts = (nearest_block == block) & ~jnp.isnan(result.tau)
        sets = [piece_at(joined[s], i) for s, i in zip(stacks, held.indices, strict=True)]
        dual, z = select(held.is_swapped, (-result.dual, -result.z), (result.dual, result.z))
        total += guarded(counts, surrogate, phi, sets, dual, z, held.contacts)
    return result.varying_as(total)
