"""The proof, in float64, that two balls share no code in a box of cells.

A point of a ball is its centre plus radius·u, with ‖u‖ ≤ 1. Let s = Φ̂u be its shift along the unit
rows Φ̂, and let C = Φ̂Φ̂ᵀ. If diag(1/ρ) ⪰ C, then ‖u‖² − Σⱼ ρⱼsⱼ² is convex in u. It lies above its
tangent at Φ̂ᵀw, for any w, which says that

    ‖u‖²  ≥  T(w) + Σⱼ ρⱼ·(sⱼ − aⱼ)²,      where  a = Cw − w/ρ  and  T(w) = wᵀa.

Give each ball i its own wᵢ and a weight βᵢ, with β₁ + β₂ = 1. If two points share a code, then

    β₁‖u₁‖² + β₂‖u₂‖²  ≥  β₁T(w₁) + β₂T(w₂) + Σⱼ ρⱼ·(the least cost of a cell on row j),

where a cell costs Σᵢ βᵢ·(the distance from aᵢⱼ to the shifts that put ball i in it)². The left side
is at most 1. So if the right side exceeds 1, the balls share no code in the box. With noise,
the shifts that put a ball in a cell are those that bring it within the noise of that cell.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._jax.fusion import largest, total
from ..margins.proof import rounding
from .boxes import CellBox
from .candidates import sure_candidates
from .coupling import Coupling
from .lattice import Lattice

_MOST_SLACK = 0.25  # of a cell: what `sure_candidates` allows


class Multipliers(NamedTuple):
    """The free parameters of the bound. It holds for any values, and a search proposes good ones.

    Attributes:
        w: (2, m): wᵢ for each ball.
        log_odds: log(β₁/β₂).
    """

    w: Array
    log_odds: Array


def rules_out(
    lattice: Lattice, coupling: Coupling, box: CellBox, multipliers: Multipliers
) -> Array:
    """Whether the bound exceeds 1, with every rounding error counted against it."""
    box, (w, log_odds) = jax.tree.map(lambda x: x.astype(float), (box, multipliers))
    inverse_rho = coupling.inverse_rho[None]
    relative_error = rounding(coupling.rows.phi.shape)
    beta = jax.nn.sigmoid(jnp.stack([log_odds, -log_odds]))[:, None]
    beta /= total(beta)

    # No entry of C exceeds 1, so the terms of an entry of a add up to at most ‖w‖₁/ρ, twice.
    aim = coupling.rows.gram_product(w) - w * inverse_rho  # a
    w_size = jnp.sum(jnp.abs(w), axis=1, keepdims=True)
    tangent = jnp.sum(w * aim, axis=1, keepdims=True)  # T(w)
    tangent -= 2 * relative_error * largest(inverse_rho) * w_size**2

    # From here on lengths are positions: a shift s moves a ball's position by s times its reach.
    # Adding the error keeps the reach from being zero. Since |s| <= 1, that misplaces a point by
    # one error at most, and the lattice's own rounding by another: hence 2·error in the slack. Its
    # second term is the rounding of the target, whose a has the two terms counted above.
    reach = lattice.reach + lattice.error
    target = lattice.position + reach * aim
    target_size = lattice.plus_noise(jnp.abs(lattice.position) + reach * inverse_rho * w_size + 1)
    slack = 2 * lattice.error + 2 * relative_error * target_size
    price = beta / reach**2

    row_costs = _least_costs(lattice, box, target, price, slack)
    is_sharp = (slack < _MOST_SLACK).all(axis=0)  # or else the row counts for nothing
    cost = total(jnp.where(is_sharp, row_costs / coupling.inverse_rho, 0))
    # The cost's squares, quotients and sum round by less than these shares, and so does the 1:
    # the rows have unit length, and the weights add up to 1, only to rounding.
    bound = total(beta * tangent) + (1 - 4 * relative_error) * cost
    return bound > 1 + 4 * relative_error


def _least_costs(
    lattice: Lattice, box: CellBox, target: Array, price: Array, slack: Array
) -> Array:
    """For each row, the cost of the box's cheapest cell. Noise and `slack` widen every cell."""
    partition = lattice.partition
    first_weight = price[0] / price.sum(axis=0)
    cells = sure_candidates(partition, box, target, first_weight, lattice.widening)
    # The axes are now (candidate, class, row).
    lower_edge, upper_edge = partition.edges_of(cells)
    has_no_lower_edge, has_no_upper_edge = partition.endless(cells)
    below = jnp.where(has_no_lower_edge, 0, lower_edge - target[None])
    above = jnp.where(has_no_upper_edge, 0, target[None] - upper_edge)
    allowance = lattice.plus_noise(slack)
    distance = jnp.maximum(jnp.maximum(below, above) - allowance[None], 0)
    costs = jnp.sum(price[None] * distance**2, axis=1)
    return jnp.min(costs, axis=0)
