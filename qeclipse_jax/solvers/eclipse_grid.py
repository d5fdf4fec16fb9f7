"""The true eclipses of one trial of a grid, over (m, σ, δ).

Only entries that the margin and the single rows leave open are searched. Rows nest, so a
separation carries over to more rows and a witness to fewer.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..margins.rows import Frame
from .cells.decide import decide, screen, step_budget
from .cells.lattice import Coupling, Lattice
from .grid import Grid, Layout
from .verdict import Reason


class Search(NamedTuple):
    delta: Array
    effort: Array


def _lattice(frame: Frame, radii: Array, dither: Array, distance: Array, delta: Array) -> Lattice:
    """The first ball lies at `distance` along the frame's centre, and the second at the origin."""
    where = jnp.stack([distance, 0 * distance])
    image, spread = jnp.outer(where, frame.image), jnp.outer(where, frame.spread)
    return Lattice.of(image, spread, jnp.outer(radii, frame.rows.norms), delta * dither, delta)


def settle(
    frame: Frame,
    radii: Array,
    dither: Array,
    cases: tuple[Array, Array],
    apart: Array,
    budget: Array,
) -> Array:
    """The reason for each case (|c|, δ). Those known to be `apart` are not searched."""

    def first_look(case: tuple[Array, ...]) -> Array:
        return screen(_lattice(frame, radii, dither, *case[:2]), case[2])

    reasons = lax.map(first_look, (*cases, apart), batch_size=min(apart.size, 64))
    is_open = (reasons == Reason.UNDECIDED.value) & (budget > 0)
    coupling = Coupling.of(frame.rows, is_open.any())

    def search_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
        reasons, is_open = state
        index = jnp.argmax(is_open)
        distance, delta = cases[0][index], cases[1][index]
        centers = jnp.stack([distance * frame.center, 0 * frame.center])
        lattice = _lattice(frame, radii, dither, distance, delta)
        # Under vmap, a trial with nothing left to search rides along with the others.
        allowed = jnp.where(is_open[index], budget, 0)
        reason, _ = decide(lattice, coupling, centers, radii, delta, allowed)
        return reasons.at[index].set(reason), is_open.at[index].set(False)

    return lax.while_loop(lambda state: state[1].any(), search_next, (reasons, is_open))[0]


def trial_eclipses(
    layout: Layout, grid: Grid, search: Search, frame: Frame, dither: Array, lower: Array
) -> tuple[Array, Array]:
    """Return (separated, collided), given the unit dither and the margins' lower bounds."""
    distance, delta = jnp.meshgrid(grid.sigma + grid.radii.sum(), search.delta, indexing="ij")
    cases = distance.ravel(), delta.ravel()

    def solve(size: int, separated: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
        m, lower = entry
        # Equality counts: δ was rounded to this dtype, and τ is strictly above a positive bound.
        apart = separated | (lower[:, None] >= delta).ravel()
        budget = step_budget(search.effort, m)
        reasons = settle(frame.leading(size, m), grid.radii, dither[:size], cases, apart, budget)
        return reasons > Reason.WITNESS.value, reasons.reshape(delta.shape)

    reasons = layout.over_rows(solve, (grid.m, lower), jnp.zeros(delta.size, bool))
    witnessed = (reasons == Reason.WITNESS.value).astype(jnp.int32)
    return reasons > Reason.WITNESS.value, lax.cummax(witnessed, reverse=True) > 0
