"""The clearance or the separation ratio of every pair of classes.

Unlike a margin's, no pair can be screened out, since a loss needs the value of each.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import concatenate
from .._core.exact import rounded, widened
from .._jax.batching import in_batches, in_turn_on_cpu
from .._jax.derivative import with_derivative
from ..sets.classes import Classes, pair_labels, piece_at
from ..solvers.builtin import choose_solver
from ..solvers.limits import Limits
from ..solvers.solver import Solver
from .growth import Question, SaddlePoint, growth_and_saddle_point, growth_surrogate
from .result import Growth, ManyGrowth
from .screen import NO_PAIR, kernel_over_pairs, stack_pairs

_PAIRS_AT_ONCE = 256


class _Held(NamedTuple):
    """What the derivative needs."""

    blocks: list[tuple[tuple[Array, Array], SaddlePoint]]  # with each pair's index in two stacks
    nearest_pieces: Array  # for each pair of classes, among the pairs of all the blocks
    nearest_classes: Array


def _every_pair(
    method: str | Solver, question: Question, phi: Any, classes: Classes, delta: Any, limits: Limits
) -> tuple[ManyGrowth, _Held]:
    joined = [stack.joined(widened) for stack in classes.stacks]

    def solve_block(one: int, other: int) -> tuple[Any, Any]:
        stacks = classes.stacks[one], classes.stacks[other]
        solver = choose_solver(method, [stack.kind for stack in stacks])

        indices = index, other_index = stacks[0].pairs_with(stacks[1])

        @in_turn_on_cpu  # which goes by the size of its first argument
        def solve(phi: Any, pair: Array) -> tuple[Growth, SaddlePoint]:
            sets = [piece_at(joined[one], index[pair]), piece_at(joined[other], other_index[pair])]
            return growth_and_saddle_point(question, solver, phi, sets, delta, limits)

        growths, saddle_points = in_batches(partial(solve, phi), len(index), _PAIRS_AT_ONCE)
        owners, _, _ = pair_labels(stacks, indices)
        return (growths, owners), (indices, saddle_points)

    solved, blocks = zip(*(solve_block(*pair) for pair in stack_pairs(classes)), strict=True)
    growths, owners = concatenate(solved)

    count = classes.count
    first, second = owners.T
    place = first * (2 * count - first - 1) // 2 + (second - first - 1)  # in `triu_indices`
    endless = jnp.full(count * (count - 1) // 2, np.inf, limits.tol.dtype)
    lower, upper = (endless.at[place].min(end) for end in (growths.lower, growths.upper))
    numbers = jnp.where(growths.lower > lower[place], 0, jnp.arange(len(place), dtype=jnp.int32))
    nearest_pieces = jnp.zeros(len(lower), jnp.int32).at[place].max(numbers)

    nearest = jnp.argmin(lower).astype(jnp.int32)  # which is a NaN, if there is any
    least = Growth.between(lower[nearest], upper.min(), limits.tol)
    pair = jnp.where(jnp.isnan(least.lower), NO_PAIR, owners[nearest_pieces[nearest]])
    result = ManyGrowth(**vars(least), pair=pair, pairwise=lower, pairwise_upper=upper)
    return result, _Held(list(blocks), nearest_pieces, nearest)


def many_growth(
    method: str | Solver, question: Question, phi: Any, classes: Classes, delta: Any, limits: Limits
) -> ManyGrowth:
    """The counterpart of `any_growth`."""
    kernel = kernel_over_pairs(partial(_every_pair, method, question))
    result, held = kernel(phi, classes, delta, limits)

    narrow = partial(rounded, dtype=limits.tol.dtype)
    joined = [stack.joined(narrow) for stack in classes.stacks]

    def surrogate(stacks: tuple[int, int], indices: Any, saddle_point: SaddlePoint) -> Array:
        sets = [piece_at(joined[s], index) for s, index in zip(stacks, indices, strict=True)]
        return growth_surrogate(question, narrow(phi), sets, narrow(delta), saddle_point)

    blocks = zip(stack_pairs(classes), held.blocks, strict=True)
    of_pieces = [jax.vmap(partial(surrogate, stacks))(*block) for stacks, block in blocks]
    of_classes = jnp.concatenate(of_pieces)[held.nearest_pieces]
    return replace(
        result.varying_as(of_classes[held.nearest_classes]),
        pairwise=with_derivative(result.pairwise, of_classes),
        pairwise_upper=with_derivative(result.pairwise_upper, of_classes),
    )
