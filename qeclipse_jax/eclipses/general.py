"""One eclipse of any two sets, by the arguments that need only a margin's solver.

After the single rows, one question is asked repeatedly: how near does each class come to a box of
cells? Scaled so that the box is the cube [−1, 1]ᵐ, that is a margin, and the class misses the box
if the margin exceeds 1.

The first attempt asks it of the box of all common cells, and can prove a separation. Each later one
asks it of a single cell. The two nearest points are tried as a witness, and if they fail, the next
cell is chosen between them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import binary_scale, dot, peak, select
from .._jax.loops import varying
from ..margins.proof import evidence_for, prove_bounds
from ..margins.scaling import ScaledInputs
from ..sensors.quantisers.converter import Converter
from ..sets.base import Lift
from ..solvers import Solver
from ..solvers.center import CenterImage, length
from ..solvers.problem import has_models
from .boxes import CellBox
from .candidates import candidate_between
from .constants import GOLDEN_ANGLE, WITNESS_ROOM
from .lattice import Lattice
from .placement import place, solve_for_both
from .verdict import Finding, Reason, first_reason

_CELLS_TRIED = 8  # for a witness, at an effort of 1


class _State(NamedTuple):
    finding: Finding  # with the last pair of points that was tried
    attempts: Array


def decide_sets(
    inputs: ScaledInputs,
    lattice: Lattice,
    is_apart: Array,
    effort: Array,
    solver: Solver,
    converter: Converter,
    nearest: list[Array],
    with_search: bool,
) -> Finding:
    """Decide any two sets. The points are in the units of `inputs`.

    `is_apart` is whether the margin separates. `nearest` is each set's u at which the margin is
    attained, and those points are the first to be tried as a witness.
    """
    dtype = effort.dtype
    is_witness, points, noise = _witness(inputs, converter, nearest, dtype)
    screened = Finding(lattice.screen(is_apart, is_witness), points, noise)
    if not with_search:
        return screened

    phi = inputs.phi / converter.delta  # which maps a move to a change of position
    common = lattice.common_cells()
    centers = jnp.stack([lift.center for lift in inputs.lifts])
    assert lattice.skew is not None
    center_positions = lattice.position - lattice.skew

    def approach(lift: Lift, offset: Array, half_width: Array) -> tuple[Array, Array]:
        """Whether the set misses a box, and its nearest u. Its centre is `offset` off the box's."""
        unit = binary_scale(phi / half_width[:, None])  # the proof needs entries of about 1
        rows = phi / (unit * half_width[:, None])
        center_image = CenterImage.of(rows, lift.center, inputs.may_underflow)._replace(
            image=offset / (unit * half_width),
            spread=(jnp.abs(offset) / half_width + 1) / unit,
        )
        proposal = solver.propose(center_image, [lift], solver.limits(dtype))
        evidence, (u,) = evidence_for(center_image, [lift], proposal, dtype)
        margin = prove_bounds(center_image, True, evidence, dtype).lower * unit
        return margin > 1, u

    def attempt(state: _State) -> _State:
        is_first = state.attempts == 0
        positions = center_positions + dot(state.finding.points - centers, phi.T)
        # Start half way between the points.
        first_weight = (1 + jnp.sin(GOLDEN_ANGLE * (state.attempts - 1))) / 2
        cell = candidate_between(lattice.partition, common, positions, first_weight)
        box = select(is_first, common, CellBox(cell, cell))

        middle, half_width = _covering(lattice, box)
        answers = solve_for_both(approach, inputs.lifts, center_positions - middle, half_width)
        (first_misses, first_u), (second_misses, second_u) = answers
        is_witness, points, noise = _witness(inputs, converter, [first_u, second_u], dtype)
        is_separated = is_first & (first_misses | second_misses)
        reason = first_reason((is_separated, Reason.BOUND), (is_witness, Reason.WITNESS))
        # The points nearest to the whole box say less about a good cell than the margin's do.
        points = jnp.where(is_first & ~is_witness, state.finding.points, points)
        return _State(Finding(reason, points, noise), state.attempts + 1)

    def is_running(state: _State) -> Array:
        has_budget = (effort > 0) & (state.attempts <= _CELLS_TRIED * effort)
        return (state.finding.reason == Reason.UNDECIDED.value) & has_budget

    start = varying(_State(screened, jnp.int32(0)), (inputs, lattice, effort))
    return lax.while_loop(is_running, attempt, start).finding


def _witness(
    inputs: ScaledInputs, converter: Converter, us: list[Array], dtype: np.dtype
) -> tuple[Array, Array, Array | None]:
    """Whether the points of the two `us` collide, those points, and their noise."""
    points = points_inside(inputs, us, dtype)
    is_witness, noise = place(inputs, converter, dtype, points).try_witness()
    return is_witness, points, noise


def points_inside(inputs: ScaledInputs, us: list[Array], dtype: np.dtype) -> Array:
    """The points of the two `us`, drawn in by more than rounding to `dtype` can push them out."""
    centers = jnp.stack([lift.center for lift in inputs.lifts])
    moves = jnp.stack([lift.move(u) for lift, u in zip(inputs.lifts, us, strict=True)])
    remoteness = length(inputs.origin[None] + centers) / length(moves)
    room = jnp.fmax(1 - jnp.finfo(dtype).eps * (WITNESS_ROOM + remoteness), 0)
    points = centers + room[:, None] * moves
    if not has_models(inputs.lifts):
        return points
    # The centre may lie on a signal model's boundary, so drawing towards it is not enough.
    rounding = jnp.finfo(dtype).eps * jnp.abs(inputs.origin[None] + points)
    return centers + jnp.stack(list(map(_held_move, inputs.lifts, us, room, rounding)))


def _held_move(lift: Lift, u: Array, room: Array, rounding: Array) -> Array:
    size = peak(lift.axes)
    return lift.move(lift.domain.held(room * u, jnp.where(size > 0, rounding / size, 0)))


def _covering(lattice: Lattice, box: CellBox) -> tuple[Array, Array]:
    """For each class and row, the middle and the half-width of an interval that covers the box.

    With noise, it covers every position from which the box can be entered.
    """
    partition = lattice.partition
    low, _ = partition.edges_of(box.first)
    _, high = partition.edges_of(box.last)
    # An end cell goes on for ever, so it is taken to end well beyond the class.
    has_no_lower_edge, _ = partition.endless(box.first)
    _, has_no_upper_edge = partition.endless(box.last)
    beyond = 2 * (lattice.reach + lattice.error)
    low = jnp.minimum(low, jnp.where(has_no_lower_edge, lattice.position - beyond, np.inf))
    high = jnp.maximum(high, jnp.where(has_no_upper_edge, lattice.position + beyond, -np.inf))
    allowance = lattice.plus_noise(2 * lattice.error.sum(axis=0, keepdims=True))
    return (low + high) / 2, (high - low) / 2 + allowance
