"""The least margin of a list of balls under all the rows of Φ, with a λ for every pair.

Each pair starts with the bound of its best row. The pairs then go to `nearest.py` from the lowest
of those bounds upward, so the level soon falls, and most pairs keep their row as their λ.
"""

import math
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.exact import normalised, rounded_down, shifted, widened
from .._jax.loops import varying
from ..margins.intervals import Intervals, RowBound
from ..margins.many import HeldPair, room_for_duals, with_nearest_derivative
from ..margins.result import ManyMargin, Margin, PairCertificates, voided
from ..margins.screen import NO_PAIR, for_each_pair
from ..sets.classes import Classes, pair_labels
from ..sets.domain import Contact
from ..solvers.gram.rows import Rows
from ..solvers.limits import Limits, Wanted
from ..solvers.solver import Solver
from .nearest import BLOCK, BlockBounds, BlockSearch, Certificates, NearestPair, ProjectedBalls
from .scaled import Balls


def listed_margin(solver: Solver, phi: Any, classes: Classes, limits: Limits) -> ManyMargin:
    """The counterpart of `many_margin`, for a solver that `shares_gram`."""
    result, held = solver.kernel(_least_margin)(phi, classes, limits)
    return with_nearest_derivative(phi, classes, result, jnp.int32(0), [held])


def _best_rows(projected: ProjectedBalls, pairs: Array) -> RowBound:
    def intervals_of(center: Array, image: Array, spread: Array, radius: Array) -> Intervals:
        return Intervals.of_ball(projected.center_image(center, image, spread), radius)

    (pattern,) = projected.balls.pattern
    (radii,) = projected.covering_radii
    intervals = jax.vmap(intervals_of)(pattern, projected.images, projected.spreads, radii)
    return for_each_pair(RowBound.of, (intervals, intervals), tuple(pairs.T))


def _settled(
    solver: Solver, projected: ProjectedBalls, pairs: Array, by_row: RowBound, limits: Limits
) -> BlockBounds:
    """With all the pairs as one block, though they are searched in smaller ones."""
    m, n = projected.phi.shape
    size = min(BLOCK, len(pairs))
    blocks = math.ceil(len(pairs) / size)
    order = jnp.argsort(by_row.gap).astype(jnp.int32)
    # The last block is filled up with pairs that are infinitely far apart.
    padding = 0, blocks * size - len(pairs)
    numbers = jnp.pad(order, padding).reshape(blocks, size)
    row_lower = jnp.pad(jnp.fmax(by_row.gap[order], 0), padding, constant_values=jnp.inf)
    no_slot = jnp.full(size, -1, jnp.int32)

    def settle_block(known: tuple, block: tuple[Array, Array]) -> tuple[tuple, tuple]:
        nearest, certificates = known
        numbers, lower = block
        all_rows = jnp.int32(m)
        search = BlockSearch(solver.iteration, projected, pairs[numbers], numbers, all_rows, limits)
        start = BlockBounds(lower[None], nearest, certificates._replace(slot=no_slot))
        end = search.settle(varying(start, (projected, limits)))
        assert end.certificates is not None
        return (end.nearest, end.certificates), (end.lower[0], end.certificates.slot)

    duals = jnp.zeros((room_for_duals(len(pairs), m), m), limits.tol.dtype)
    blank = Certificates(jnp.zeros(n), jnp.zeros(m), duals, jnp.int32(0), no_slot)
    start = NearestPair.none_yet((1,)), blank
    (nearest, certificates), in_order = lax.scan(
        settle_block,
        varying(start, (projected, limits)),
        (numbers, row_lower.reshape(blocks, size)),
    )
    place = jnp.argsort(order)
    lower, slot = (x.ravel()[place] for x in in_order)
    return BlockBounds(
        lower, jax.tree.map(itemgetter(0), nearest), certificates._replace(slot=slot)
    )


def _least_margin(
    solver: Solver, phi: Any, classes: Classes, limits: Limits
) -> tuple[ManyMargin, HeldPair]:
    dtype = limits.tol.dtype
    (stack,) = classes.stacks
    given: Any = stack.joined(widened)
    balls = Balls.of(given.center[None], given.radius[None], share_a_pattern=False)
    matrix = normalised(phi)
    (exponent,) = balls.exponent
    image_exponent = matrix.exponent + exponent
    valid = matrix.finite & balls.valid[0]

    projected = ProjectedBalls.of(matrix.value, Rows.of(matrix.value.astype(dtype)), balls)
    indices = stack.pairs_with(stack)
    pairs = jnp.stack(indices, axis=1)
    by_row = _best_rows(projected, pairs)
    limits = Limits(limits.tol, jnp.where(valid, limits.max_steps, 0), Wanted.value((1,), float))
    lower, nearest, held = _settled(solver, projected, pairs, by_row, limits)
    assert held is not None

    owners, places, is_swapped = pair_labels([stack, stack], indices)
    lower = rounded_down(lower, image_exponent, dtype)
    sign = jnp.where(is_swapped, -by_row.sign, by_row.sign)
    # The search takes a pair in the order of the stack, and the result in that of the classes.
    lines_swapped = jnp.where(is_swapped & (held.slot >= 0), held.slot, len(held.duals))
    is_line_swapped = jnp.zeros(len(held.duals), bool).at[lines_swapped].set(True, mode="drop")
    certificates = PairCertificates(
        pair=owners,
        pieces=places,
        lower=voided(lower, valid),
        row=by_row.row,
        sign=jnp.where(lower > 0, sign, 0),  # λ = 0 proves τ >= 0
        slot=held.slot,
        solved_duals=jnp.where(is_line_swapped[:, None], -held.duals, held.duals),
    )

    bracket = nearest.proof.bracket(nearest.steps, limits.tol, image_exponent)
    z = shifted(jnp.where(is_swapped[nearest.pair], -held.z, held.z), exponent).astype(dtype)
    dual = jnp.where(is_swapped[nearest.pair], -held.dual, held.dual)
    dual = jnp.where(bracket.lower > 0, dual, 0).astype(dtype)
    result = ManyMargin(
        **vars(voided(Margin(**vars(bracket), z=z, dual=dual), valid)),
        pair=jnp.where(valid, owners[nearest.pair], NO_PAIR),
        pieces=jnp.where(valid, places[nearest.pair], NO_PAIR),
        certificates=certificates,
    )
    unused = Contact(u=z, point=z)  # a ball has no flat face, so its derivative needs no contact
    return result, HeldPair(list(pairs[nearest.pair]), [unused, unused], is_swapped[nearest.pair])
