"""Every pair of pieces from different classes, and what single rows of Φ say of them.

On one row, a convex piece covers an interval. Finding those takes one pass over Φ for each piece,
and a pair then needs only m comparisons. That settles most pairs with no solve. Call `Screen.of`
inside `wide`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations_with_replacement
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Tree
from .._core.exact import widened
from .._jax.batching import in_batches, in_turn_on_cpu
from .._jax.sharding import left_to_xla
from .._jax.wide import wide
from ..sets.base import LiftedSet
from ..sets.classes import Classes, Stack, pair_labels, piece_at
from .intervals import Intervals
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
        return pair_labels([side.stack for side in self], [side.piece_index for side in self])

    def for_each_pair(self, function: Callable[[Intervals, Intervals], Tree]) -> Tree:
        intervals = self.first.intervals, self.second.intervals
        return for_each_pair(function, intervals, (self.first.piece_index, self.second.piece_index))


def for_each_pair(
    function: Callable[[Intervals, Intervals], Tree],
    intervals: Sequence[Intervals],
    indices: Sequence[Array],
) -> Tree:
    """Stack `function` of two pieces' intervals, a bounded number of pairs at a time.

    For each end of a pair, `intervals` has a line for each piece, and `indices` an entry for each
    pair.
    """
    count = len(indices[0])
    m = intervals[0].middle.shape[1]

    def of_pair(pair: Array) -> Tree:
        ends = zip(intervals, indices, strict=True)
        return function(*(jax.tree.map(itemgetter(index[pair]), own) for own, index in ends))

    return in_batches(of_pair, count, at_once=max(_ENTRIES_AT_ONCE // m, 1))


class _Measured(NamedTuple):
    """Each piece of a stack, in a unit of its own."""

    intervals: Intervals
    exponent: Array  # of that unit
    valid: Array


def _measured(phi: Any, pieces: LiftedSet, index: Array) -> _Measured:
    scaled = ScaledInputs.of(phi, [piece_at(pieces, index)])
    center_image, (lift,) = scaled.difference()
    return _Measured(Intervals.of(center_image, lift), scaled.image_exponent, scaled.valid)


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
            index, other_index = stacks[one].pairs_with(stacks[other])
            return Block(
                first=Side(stacks[one], joined[one], intervals[one], index),
                second=Side(stacks[other], joined[other], intervals[other], other_index),
            )

        return cls([block(*pair) for pair in stack_pairs(classes)], exponent, valid)
