"""Every pair of pieces from different classes, and what single rows of Φ say of them.

On one row, a convex piece covers an interval. Finding those takes one pass over Φ for each piece,
and a pair then needs only m comparisons. That settles most pairs with no solve. Call `Screen.of`
inside `wide`.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Tree
from .._core.exact import shifted, widened
from .._jax.batching import in_turn_on_cpu
from .._jax.rounding import as_stored
from .._jax.sharding import left_to_xla
from .._jax.wide import wide
from ..sets.base import LiftedSet
from ..sets.classes import Classes, Stack, piece_at
from .proof import UNDERFLOW, set_error
from .scaling import ScaledInputs

_ENTRIES_AT_ONCE = 2**16  # pairs times rows
NO_PAIR = np.full(2, -1, np.int32)


def kernel_over_pairs(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """The counterpart of `Solver.kernel`, for a function whose pairs have solvers of their own."""
    return left_to_xla(wide(in_turn_on_cpu(function)))


def stack_pairs(classes: Classes) -> list[tuple[int, int]]:
    """Each two stacks, or one stack twice, between which there is a pair of pieces."""
    owners = [set(stack.owners) for stack in classes.stacks]
    candidates = combinations_with_replacement(range(len(owners)), 2)
    return [(one, other) for one, other in candidates if len(owners[one] | owners[other]) > 1]


class Intervals(NamedTuple):
    """What a piece covers on each row. These are the first four arguments of `Lattice.of`."""

    middle: Array
    reach: Array  # half of the length
    error: Array  # a bound on the rounding of the image of any point of the piece
    term_sizes: Array  # a bound on the summed magnitudes of the terms of such an image

    @classmethod
    def of(cls, scaled: ScaledInputs) -> "Intervals":
        """For one set, in the unit of its own scaled images."""
        phi = scaled.phi
        center_image, (lift,) = scaled.difference()
        extent, error = set_error(center_image, [lift])
        upward = jax.vmap(lift.reach)(phi)
        downward = upward if lift.domain.symmetric else jax.vmap(lift.reach)(-phi)
        return cls(
            middle=center_image.image + (upward - downward) / 2,
            reach=jnp.abs(upward + downward) / 2,
            error=error,
            term_sizes=center_image.spread + extent,
        )

    def shrunk(self, exponent: Array) -> "Intervals":
        """Times 2^exponent, for an exponent <= 0. That is exact, unless it underflows."""
        moved = jax.tree.map(lambda x: shifted(x, exponent), self)
        return moved._replace(error=moved.error + jnp.where(self.error > 0, UNDERFLOW, 0))

    def gaps(self, other: "Intervals") -> Array:
        """On each row, a lower bound on the distance between the intervals, or a negative number.

        Each piece's error counts twice: the second time for the few roundings of `middle`, of
        `reach` and of this sum, whose terms are all below `term_sizes`.
        """
        distance = jnp.abs(self.middle - other.middle)
        return distance - (self.reach + other.reach) - 2 * (self.error + other.error)


class Side(NamedTuple):
    """One end of each pair of a block."""

    stack: Stack
    pieces: LiftedSet  # the stack's, joined in float64
    intervals: Intervals  # of each of them
    piece_index: Array  # for each pair


class Block(NamedTuple):
    """The pairs between two stacks, or within one. One piece of code serves them all."""

    first: Side
    second: Side

    @property
    def size(self) -> int:
        return len(self.first.piece_index)

    @property
    def kinds(self) -> list[type[LiftedSet]]:
        return [side.stack.kind for side in self]

    def sets(self, pair: Array) -> list[LiftedSet]:
        """The two pieces of one pair."""
        return [piece_at(side.pieces, side.piece_index[pair]) for side in self]

    def labels(self) -> tuple[Array, Array, Array]:
        """For each pair: its classes in ascending order, its pieces, and whether that swaps it."""
        owners = [jnp.array(side.stack.owners, jnp.int32)[side.piece_index] for side in self]
        places = [jnp.array(side.stack.places, jnp.int32)[side.piece_index] for side in self]
        first_owner, second_owner = owners
        is_swapped = first_owner > second_owner

        def in_order(both: list[Array]) -> Array:
            stacked = jnp.stack(both, axis=1)
            return jnp.where(is_swapped[:, None], stacked[:, ::-1], stacked)

        return in_order(owners), in_order(places), is_swapped

    def for_each_pair(self, function: Callable[[Intervals, Intervals], Tree]) -> Tree:
        """Stack `function` of the two pieces' intervals, a bounded number of pairs at a time."""
        m = self.first.intervals.middle.shape[1]
        at_once = min(self.size, max(_ENTRIES_AT_ONCE // m, 1))
        batches = -(-self.size // at_once)

        def of_pair(pair: Array) -> Tree:
            return function(*(_entry(side.intervals, side.piece_index[pair]) for side in self))

        # The last batch is filled up with the last pair.
        pairs = jnp.minimum(jnp.arange(batches * at_once), self.size - 1)
        results = lax.map(jax.vmap(of_pair), pairs.reshape(batches, at_once))
        return jax.tree.map(lambda x: x.ravel()[: self.size], results)


def _entry(intervals: Intervals, index: Array) -> Intervals:
    return jax.tree.map(lambda x: x[index], intervals)


def _pair_indices(first: Stack, second: Stack) -> tuple[Array, Array]:
    """For each pair of pieces from different classes, its index in each of the two stacks.

    The list is made inside the program, which would otherwise hold it as a constant.
    """
    # Sorted by class, a piece's partners are all of the second stack but for one run: its own
    # class, and within one stack the earlier classes too, so that no pair comes twice.
    by_class = np.argsort(second.owners, kind="stable")
    sorted_owners = np.array(second.owners)[by_class]
    run_end = np.searchsorted(sorted_owners, first.owners, side="right")
    run_start = np.searchsorted(sorted_owners, first.owners, side="left")
    if first is second:
        run_start = np.zeros_like(run_end)
    run_length = run_end - run_start
    partners = len(by_class) - run_length
    size = int(partners.sum())

    # Without a barrier XLA would work out the list as it compiles, which is slow.
    tables = [by_class, run_start, run_length, np.cumsum(partners) - partners]
    by_class, run_start, run_length, first_pair = as_stored([jnp.int32(x) for x in tables])
    pairs = jnp.arange(size, dtype=jnp.int32)
    index = jnp.searchsorted(first_pair, pairs, side="right") - 1
    partner = pairs - first_pair[index]
    partner = jnp.where(partner < run_start[index], partner, partner + run_length[index])
    return index, by_class[partner]


class _Measured(NamedTuple):
    """Each piece of a stack, in a unit of its own."""

    intervals: Intervals
    exponent: Array  # of that unit
    valid: Array


def _measured(phi: Any, pieces: LiftedSet, index: Array) -> _Measured:
    scaled = ScaledInputs.of(phi, [piece_at(pieces, index)])
    return _Measured(Intervals.of(scaled), scaled.image_exponent, scaled.valid)


class Screen(NamedTuple):
    """All pairs of pieces under one Φ."""

    blocks: list[Block]  # in the order of `stack_pairs`
    image_exponent: Array  # that of the unit of all the intervals
    valid: Array  # whether Φ and every piece are finite and well formed

    @classmethod
    def of(cls, phi: Any, classes: Classes) -> "Screen":
        """From Φ as `as_given` returns it."""
        stacks = classes.stacks
        joined = [stack.joined(widened) for stack in stacks]
        measured = [
            lax.map(partial(_measured, phi, pieces), jnp.arange(len(stack.owners)))
            for stack, pieces in zip(stacks, joined, strict=True)
        ]
        exponent = reduce(jnp.maximum, [one.exponent.max() for one in measured])
        valid = reduce(jnp.logical_and, [one.valid.all() for one in measured])
        intervals = [
            jax.vmap(Intervals.shrunk)(one.intervals, one.exponent - exponent) for one in measured
        ]

        def block(one: int, other: int) -> Block:
            index, other_index = _pair_indices(stacks[one], stacks[other])
            return Block(
                first=Side(stacks[one], joined[one], intervals[one], index),
                second=Side(stacks[other], joined[other], intervals[other], other_index),
            )

        return cls([block(*pair) for pair in stack_pairs(classes)], exponent, valid)
