"""The eclipse of many classes, or of unions: whether any two pieces of different classes collide.

Most pairs share no code on some row, which their intervals show (`margins/screen.py`). The others
are decided one at a time, from the most overlapping onward, until one has a witness.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import select
from .._jax.loops import varying
from ..margins.intervals import Intervals
from ..margins.screen import NO_PAIR, Block, Screen, kernel_over_pairs
from ..sensors.quantisers.converter import Converter
from ..sets.classes import Classes
from ..solvers.builtin import choose_solver
from .lattice import Lattice
from .pair import any_eclipse, scaled_converter
from .verdict import Eclipse, ManyEclipse, Reason


def _priority(converter: Converter, dtype: np.dtype, first: Intervals, second: Intervals) -> Array:
    """Infinite if one row separates the pair. Otherwise, the lower, the likelier a collision."""
    both = jax.tree.map(lambda *own: jnp.stack(own), first, second)
    lattice = Lattice.of(both, converter, dtype)
    overlap = jnp.nan_to_num(first.gaps(second).max())  # finite, whatever a user's set returned
    return jnp.where(lattice.common_cells().is_empty(), np.inf, overlap)


def _weight(verdict: Eclipse) -> Array:
    """Of two pairs' verdicts, the one with the greater weight is that of both together."""
    undecided = max(Reason).value + 1
    if_not_separated = jnp.where(verdict.collided, undecided + 1, undecided)
    return jnp.where(verdict.separated, verdict.reason, if_not_separated)


def _together(earlier: ManyEclipse, later: ManyEclipse) -> ManyEclipse:
    return select(_weight(later) > _weight(earlier), later, earlier)


def _swapped(verdict: Eclipse) -> Eclipse:
    """The same verdict, for the two sets in the other order."""
    points_swapped = replace(verdict, x1=verdict.x2, x2=verdict.x1)
    return replace(points_swapped, noise1=verdict.noise2, noise2=verdict.noise1)


class _BlockState(NamedTuple):
    tried: Array  # how many of the block's pairs
    verdict: ManyEclipse  # of those together


def _decide_block(
    phi: Any,
    block: Block,
    priority: Array,
    converter: Converter,
    effort: Array,
    is_needed: Array,
    least_tried: int,
) -> ManyEclipse:
    """The verdict of one block's pairs together. It is undecided unless it `is_needed`."""
    solver = choose_solver("auto", block.kinds)
    order = jnp.argsort(priority).astype(jnp.int32)
    to_try = jnp.maximum(jnp.sum(priority < np.inf), least_tried)
    owners, places, is_swapped = block.labels()

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def decide(pair: Array, may_search: Array) -> ManyEclipse:
        # Under `vmap`, problems that are finished ride along, with no search.
        own_effort = jnp.where(may_search, effort, 0)
        verdict = any_eclipse(solver, phi, block.sets(pair), converter, own_effort)
        verdict = select(is_swapped[pair], _swapped(verdict), verdict)
        return ManyEclipse(**vars(verdict), pair=owners[pair], pieces=places[pair])

    def is_pending(state: _BlockState) -> Array:
        return is_needed & (state.tried < to_try) & ~state.verdict.collided

    def decide_next(state: _BlockState) -> _BlockState:
        found = decide(order[jnp.minimum(state.tried, block.size - 1)], is_pending(state))
        verdict = select(state.tried == 0, found, _together(state.verdict, found))
        return _BlockState(state.tried + 1, verdict)

    undecided = jax.tree.map(_blank, decide.eval_shape(order[0], is_needed))
    undecided = replace(undecided, reason=jnp.int32(Reason.UNDECIDED.value))
    start = varying(
        _BlockState(jnp.int32(0), undecided), (phi, block, converter, effort, is_needed)
    )
    tried, verdict = lax.while_loop(is_pending, decide_next, start)

    by_row = replace(undecided, separated=jnp.array(True), reason=jnp.int32(Reason.ROW.value))
    verdict = select(is_needed & (to_try == 0), by_row, verdict)
    return select(tried < block.size, _together(verdict, by_row), verdict)


def _blank(shape: jax.ShapeDtypeStruct) -> Array:
    """NaN for a number, false for a flag, and −1 for an index."""
    if shape.dtype == jnp.bool:
        return jnp.zeros(shape.shape, bool)
    is_float = jnp.issubdtype(shape.dtype, jnp.floating)
    return jnp.full(shape.shape, np.nan if is_float else -1, shape.dtype)


def _decide(phi: Any, classes: Classes, converter: Converter, effort: Array) -> ManyEclipse:
    screen = Screen.of(phi, classes)
    # No image is much above 1 in the screen's unit.
    scaled, is_converter_valid = scaled_converter(converter, screen.image_exponent, jnp.ones(()))
    is_valid = screen.valid & is_converter_valid

    def decide(block: Block, is_needed: Array) -> ManyEclipse:
        priority = block.for_each_pair(partial(_priority, scaled, effort.dtype))
        # A lone pair is always tried, so that it has the very reason that `any_eclipse` gives.
        is_lone = len(screen.blocks) == 1 and block.size == 1
        return _decide_block(phi, block, priority, converter, effort, is_needed, int(is_lone))

    first, *others = screen.blocks
    verdict = decide(first, is_valid)
    for block in others:
        verdict = _together(verdict, decide(block, is_valid & ~verdict.collided))
    return replace(
        verdict,
        pair=jnp.where(verdict.separated, NO_PAIR, verdict.pair),
        pieces=jnp.where(verdict.separated, NO_PAIR, verdict.pieces),
    )


def many_eclipse(phi: Any, classes: Classes, converter: Converter, effort: Array) -> ManyEclipse:
    """The counterpart of `any_eclipse`. Each pair has the whole budget of `effort`."""
    return kernel_over_pairs(_decide)(phi, classes, converter, effort)
