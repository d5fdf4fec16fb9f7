"""Decide one eclipse of any two sets, with the arguments that need only their margins.

After the single rows, one question is asked repeatedly: how near does each class come to a box of
cells? Asked of the box that holds every common cell, it proposes a direction along which a class
misses the box. Asked of one cell, it proposes a witness, and those two points choose the next cell.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import binary_scale, dot, peak
from .._jax.loops import varying
from .._jax.programs import signature
from ..margins.proof import CenterImage, certify, evidence_for, length, set_error
from ..margins.scaling import ScaledInputs
from ..quantisers.converter import Converter
from ..sets.base import Lift
from ..sets.domain import Domain
from ..solvers import Solver
from .lattice import Lattice
from .verdict import Reason, first_reason

_MOST_PADDED = 256  # axes
_CELLS = 8  # tried for a witness, at an effort of 1


def image_size(inputs: ScaledInputs) -> Array:
    """A length of about the size of the classes' images and of their distance."""
    first, second = inputs.lifts
    sizes = first.center - second.center, first.axes, second.axes
    size = binary_scale(jnp.stack(list(map(peak, sizes)))) * binary_scale(length(inputs.phi))
    return jnp.maximum(size, 2.0**-200)


def _stacked(lifts: list[Lift]) -> tuple[Array, Array, Domain] | None:
    """The centres, axes and domains of two lifts of one kind, so that they can share their code."""
    first, second = lifts
    widths = [lift.axes.shape[-1] for lift in lifts]
    # Padding a much smaller set would cost more in every step than it saves once.
    fit = widths[0] == widths[1] or (first.domain.extends and max(widths) <= _MOST_PADDED)
    alike = signature(first.domain) == signature(second.domain)
    if not (fit and alike and first.axes.ndim == second.axes.ndim):
        return None

    def padded(lift: Lift) -> tuple[Array, Array, Domain]:
        more = [(0, 0)] * (lift.axes.ndim - 1) + [(0, max(widths) - lift.axes.shape[-1])]
        return lift.center, jnp.pad(lift.axes, more), lift.domain

    return jax.tree.map(lambda *own: jnp.stack(own), *map(padded, lifts))


def seen(
    inputs: ScaledInputs, quantiser: Converter, dtype: np.dtype, points: Array | None = None
) -> Lattice:
    """The two classes on the lattice, or else one point of each."""
    phi, size = inputs.phi, jnp.abs(inputs.phi)

    def line(lift: Lift, point: Array | None) -> Array:
        # Adding the origin back rounds in proportion to the two parts, whatever their sum.
        view = CenterImage.of(phi, jnp.abs(inputs.origin) + jnp.abs(lift.center), inputs.faint)
        extent, error = set_error(view, [lift])
        if point is not None:
            point += inputs.origin
            return jnp.stack([dot(phi, point), 0 * extent, error, dot(size, jnp.abs(point))])
        up = jax.vmap(lift.reach)(phi)
        down = up if lift.domain.symmetric else jax.vmap(lift.reach)(-phi)
        middle = dot(phi, inputs.origin + lift.center) + (up - down) / 2
        return jnp.stack([middle, jnp.abs(up + down) / 2, error, view.spread + extent])

    both = _stacked(inputs.lifts)
    if both is None:
        lines = jnp.stack(list(map(line, inputs.lifts, [None, None] if points is None else points)))
    else:
        lines = jax.vmap(lambda own, point: line(Lift(*own), point))(both, points)
    image, reach, error, terms = lines.swapaxes(0, 1)
    return Lattice.of(image, reach, error, terms, quantiser, dtype)


def _for_both(
    approach: Callable[[Lift, Array, Array], tuple[Array, Array]], lifts: list[Lift], *lines: Array
) -> list[tuple[Array, Array]]:
    """`approach` for each class. Two of one kind go through a loop, which compiles one solver."""
    both = _stacked(lifts)
    if both is None:
        return list(map(approach, lifts, *lines))
    misses, us = lax.map(lambda own: approach(Lift(*own[0]), *own[1:]), (both, *lines))
    return [(misses[k], us[k, : lift.axes.shape[-1]]) for k, lift in enumerate(lifts)]


def settle(
    inputs: ScaledInputs,
    lattice: Lattice,
    apart: Array,
    effort: Array,
    solver: Solver,
    quantiser: Converter,
    nearest: list[Array],
    searching: bool,
) -> tuple[Array, Array]:
    """The reason and two points of the inputs, given each set's u at the margin."""
    phi, dtype, eps = inputs.phi / quantiser.delta, effort.dtype, jnp.finfo(effort.dtype).eps
    centers = jnp.stack([lift.center for lift in inputs.lifts])
    first, last = lattice.common_cells()
    # Where the centres are on the lattice, whose cells are numbered from the second middle's.
    reaches = [jax.vmap(lift.reach)(inputs.phi) for lift in inputs.lifts]
    homes = lattice.position + lattice.reach - jnp.stack(reaches) / quantiser.delta

    def witness(us: list[Array]) -> tuple[Array, Array]:
        """Each point is drawn in by more than rounding can push it out."""
        moves = jnp.stack(list(map(Lift.move, inputs.lifts, us)))
        room = jnp.fmax(1 - eps * (16 + length(inputs.origin[None] + centers) / length(moves)), 0)
        points = centers + room[:, None] * moves
        return seen(inputs, quantiser, dtype, points).share_a_cell(), points

    def approach(lift: Lift, offset: Array, half: Array) -> tuple[Array, Array]:
        """Whether the set misses the box that is `offset` from its centre, and its nearest u."""
        unit = binary_scale(phi / half[:, None])
        view = CenterImage.of(phi / (unit * half[:, None]), lift.center, inputs.faint)
        view = view._replace(
            image=offset / (unit * half), spread=(jnp.abs(offset) / half + 1) / unit
        )
        proposal = solver.method(view, [lift], solver.limits(dtype))
        evidence, (u,) = evidence_for(view, [lift], proposal, dtype)
        return certify(view, True, evidence, dtype).lower * unit > 1, u

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, points, turn = state
        where, lean = homes + dot(points - centers, phi.T), (1 + jnp.sin(2.4 * (turn - 1))) / 2
        cell = jnp.clip(jnp.floor(lean * where[0] + (1 - lean) * where[1]), first, last)
        low, high = jnp.where(turn == 0, first, cell), jnp.where(turn == 0, last, cell) + 1
        # An end cell goes on for as far as the class does.
        extent = lattice.reach + lattice.guard
        (no_floor, _), (_, no_roof) = lattice.endless(low[None]), lattice.endless(high[None] - 1)
        low = jnp.minimum(low[None], jnp.where(no_floor, lattice.position - 2 * extent, np.inf))
        high = jnp.maximum(high[None], jnp.where(no_roof, lattice.position + 2 * extent, -np.inf))
        half = (high - low) / 2 + 2 * lattice.guard.sum(axis=0, keepdims=True)
        found = _for_both(approach, inputs.lifts, homes - (low + high) / 2, half)
        collided, proposed = witness([u for _, u in found])
        beyond = (turn == 0) & (found[0][0] | found[1][0])
        reason = first_reason((beyond, Reason.BOUND), (collided, Reason.WITNESS))
        return reason, jnp.where((turn == 0) & ~collided, points, proposed), turn + 1

    def running(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] == Reason.UNDECIDED.value) & (effort > 0) & (state[2] <= _CELLS * effort)

    collided, points = witness(nearest)
    settled = lattice.screen(apart, collided)
    if not searching:
        return settled, points
    start = settled, points, jnp.int32(0)
    return lax.while_loop(running, attempt, varying(start, (inputs, lattice, effort)))[:2]
