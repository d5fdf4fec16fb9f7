"""Decide one eclipse of two balls: the cheap arguments, the search, and the witness's check."""

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.arrays import dot, norm
from ..verdict import Reason, first_reason
from .lattice import Coupling, Lattice
from .tree import search


def screen(lattice: Lattice, margin_exceeds_delta: Array) -> Array:
    """What is settled without a search. The centres are the witness, if there is one."""
    return first_reason(
        (margin_exceeds_delta, Reason.MARGIN),
        (lattice.apart_on_a_row(), Reason.ROW),
        (lattice.share_a_cell(), Reason.WITNESS),
    )


def step_budget(effort: Array, m: Array | int) -> Array:
    """Steps cost more as m grows, so fewer are allowed."""
    return jnp.minimum(effort * jnp.maximum(2**18 / (m + 8), 1000), 2**30).astype(jnp.int32)


def decide(
    lattice: Lattice, coupling: Coupling, centers: Array, radii: Array, delta: Array, budget: Array
) -> tuple[Array, Array]:
    """Search, and return the reason and the two points (2, n)."""
    eps, phi, used = jnp.finfo(radii.dtype).eps, coupling.rows.phi, coupling.inverse_norms > 0
    # What is left of each radius once the points have been rounded.
    room = jnp.fmax(1 - eps * (16 + jax.vmap(norm)(centers) / radii), 0)
    outcome = search(lattice, coupling, room, budget)

    # The search saw only G. The witness is rebuilt from Φ, and checked on its own.
    unit = dot(outcome.w * coupling.inverse_norms[None], phi)
    fit = jnp.fmin(room / jnp.sqrt(jnp.sum(unit * unit, axis=1)), 1)
    moves = unit * (radii * fit)[:, None]
    shift = jnp.where(used[None], dot(moves, phi.T) / delta, 0)
    reason = first_reason(
        (outcome.found & lattice.share_a_cell(shift), Reason.WITNESS),
        (outcome.separated & (outcome.branchings == 0), Reason.BOUND),
        (outcome.separated, Reason.BRANCHING),
    )
    return reason, centers + moves
