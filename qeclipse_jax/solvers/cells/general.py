"""Decide one eclipse of any two sets, with the arguments that need only their margins.

After the single rows, one question is asked repeatedly: how near does each class come to a box of
cells? Asked of the box that holds every common cell, it can prove a separation. Asked of one cell,
it proposes a witness, and the two nearest points choose the next cell.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import dot, norm, varying
from ...geometry.embedding import Embedding
from ...geometry.sets.base import ConvexSet, Lift
from ...geometry.sets.custom import lift_of
from ...margins.general.bracket import lifted_margin
from ...margins.result import checked_limits
from ..verdict import Reason, first_reason
from .lattice import Lattice

_CELLS = 8  # tried for a witness, at an effort of 1


def _point(lift: Lift, u: Array) -> tuple[Array, Array]:
    """The point, drawn in by more than rounding can push it out, and the size of its terms."""
    move, eps = lift.move(u), jnp.finfo(u.dtype).eps
    room = jnp.fmax(1 - eps * (16 + norm(lift.center) / norm(move)), 0)
    return lift.center + room * move, jnp.abs(lift.center) + jnp.abs(move) + lift.move_noise(u)


def decide_sets(
    emb: Embedding, a: ConvexSet, b: ConvexSet, nearest: list[Array], apart: Array, effort: Array
) -> tuple[Array, Array]:
    """Return the reason and two points, given each set's u at the margin, and whether τ > δ."""
    phi, size, delta = emb.phi, jnp.abs(emb.phi), emb.delta
    lifts = [lift_of(one, phi.dtype) for one in (a, b)]
    centers = jnp.stack([lift.center for lift in lifts])
    up, down = (jnp.stack([jax.vmap(lift.reach)(side) for lift in lifts]) for side in (phi, -phi))
    noise = jnp.stack([jax.vmap(lift.reach_noise)(size) for lift in lifts])
    middle, spread = dot(centers, phi.T) + (up - down) / 2, dot(jnp.abs(centers), size.T) + noise
    lattice = Lattice.of(middle, spread, (up + down) / 2, emb.dither, delta)
    first, last = lattice.common_cells()
    limits = checked_limits("dual", None, None, phi.dtype)

    def witness(us: list[Array]) -> tuple[Array, Array]:
        points, terms = map(jnp.stack, zip(*map(_point, lifts, us), strict=True))
        seen = Lattice.of(dot(points, phi.T), dot(terms, size.T), 0 * up, emb.dither, delta)
        return seen.share_a_cell(), points

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, points, turn = state
        where = lattice.position + (dot(points, phi.T) - middle) / delta
        lean = (1 + jnp.sin(2.4 * (turn - 1).astype(phi.dtype))) / 2
        cell = jnp.clip(jnp.floor(lean * where[0] + (1 - lean) * where[1]), first, last)
        low, high = jnp.where(turn == 0, first, cell), jnp.where(turn == 0, last, cell) + 1
        half = delta * ((high - low) / 2 + 2 * lattice.guard.sum(axis=0))
        aim = (middle[1] + delta * ((low + high) / 2 - lattice.position[1])) / half
        found = [lifted_margin(phi / half[:, None], [one], limits, "dual", aim) for one in lifts]
        collided, proposed = witness([us[0] for _, us in found])
        beyond = (turn == 0) & (jnp.fmax(found[0][0].lower, found[1][0].lower) > 1)
        reason = first_reason((beyond, Reason.BOUND), (collided, Reason.WITNESS))
        return reason, jnp.where((turn == 0) & ~collided, points, proposed), turn + 1

    def running(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] == Reason.UNDECIDED.value) & (effort > 0) & (state[2] <= _CELLS * effort)

    collided, points = witness(nearest)
    settled = first_reason(
        (apart, Reason.MARGIN), (lattice.apart_on_a_row(), Reason.ROW), (collided, Reason.WITNESS)
    )
    start = varying((settled, points, jnp.int32(0)), (emb, lifts, effort))
    return lax.while_loop(running, attempt, start)[:2]
