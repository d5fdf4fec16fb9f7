"""The proof, in float64, that two balls share no cell of a box of cells.

Class i sits at its centre plus rᵢuᵢ. Let e = Φ̂u be the shift along the unit rows Φ̂, and C = Φ̂Φ̂ᵀ.
If diag(1/ρ) ⪰ C, then |u|² − Σⱼ ρⱼeⱼ² is convex, and its tangent at u = Φ̂ᵀw gives, for any w,

    |u|² >= wᵀCw − Σⱼ wⱼ²/ρⱼ + Σⱼ ρⱼ(eⱼ − aⱼ)²,      where a = Cw − w/ρ.

The sum splits by rows, so its least value over all the cells of the box is found row by row. If the
right side, averaged over the classes with any weights θ, then exceeds 1, no cell is shared.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import dot
from .._jax.kernels import every, largest, total
from ..margins.proof import rounding
from ..solvers.rows import Rows
from .lattice import Lattice


class Node(NamedTuple):
    """A box of cells, and the search's iterate within it."""

    first: Array  # (m,)
    last: Array
    cell: Array  # (m,), fractional where two cells are blended
    w: Array  # (2, m)
    balance: Array  # log(θ₁/θ₂)


class Coupling(NamedTuple):
    rows: Rows  # Φ̂ and C
    bound: Array  # 1/ρ for each row, at least 1

    @classmethod
    def of(cls, phi: Array, norms: Array) -> "Coupling":
        rows = Rows.of(phi * jnp.where(norms > 0, 1 / norms, 0)[:, None])
        return cls(rows, least_bound(rows, jnp.ones_like(norms)))

    def narrowed(self, dtype: np.dtype) -> "Coupling":
        return jax.tree.map(lambda x: x.astype(dtype), self)


def least_bound(rows: Rows, scale: Array) -> Array:
    """1/ρ for ρ in proportion to `scale`², which lies in (0, 1].

    An estimate of the largest eigenvalue is raised until a Cholesky factor proves it.
    """
    if rows.gram is None:  # for a tall Φ, the small Gram matrix has the same norm
        scaled = scale[:, None] * rows.phi
        matrix = dot(scaled.T, scaled)
    else:
        matrix = scale[:, None] * rows.gram * scale[None]

    def power_step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        image = dot(state[0], matrix)
        growth = jnp.sqrt(total(image * image))
        return image / growth, growth

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        bound = 1.05 * state[0]
        factor = lax.linalg.cholesky(bound * jnp.eye(len(matrix)) - matrix)
        return bound, every(jnp.isfinite(factor)) | ~jnp.isfinite(bound)

    start = jnp.diagonal(matrix) * jnp.cos(jnp.arange(len(matrix), dtype=float))
    _, estimate = lax.fori_loop(0, 20, power_step, (start, 0 * start[0]))
    first = jnp.fmax(estimate, 1), estimate < 0
    bound, _ = lax.while_loop(lambda state: ~state[1], attempt, first)
    # The factor is exact for a matrix that differs by a share θ of the diagonal in each entry.
    return bound * (1 + 2 * len(scale) * rounding(rows.phi.shape)) / scale**2


def cheapest_cell(point: Array, pull: Array) -> Array:
    """The start of the unit interval whose weighted squared distances to two points are least."""
    return point[1] + pull * (point[0] - point[1]) - jnp.where(point[0] > point[1], pull, 1 - pull)


def rules_out(lattice: Lattice, coupling: Coupling, node: Node) -> Array:
    first, last, _, w, balance = (x.astype(float) for x in node)
    bound, error = coupling.bound[None], rounding(coupling.rows.phi.shape)
    theta = jax.nn.sigmoid(jnp.stack([balance, -balance]))[:, None]
    theta /= total(theta)
    image, weight = coupling.rows.gram_product(w), jnp.sum(jnp.abs(w), axis=1, keepdims=True)
    tangent = jnp.sum(w * (image - w * bound), axis=1, keepdims=True)
    tangent -= 2 * error * largest(bound) * weight**2

    # A reach that is one guard longer is never zero, and moves a point by at most one more guard.
    reach = lattice.reach + lattice.guard
    point = lattice.position + reach * (image - w * bound)
    slack = 2 * lattice.guard + 2 * error * (jnp.abs(lattice.position) + reach * bound * weight + 1)
    price = theta / reach**2
    # The cost is convex in the cell, and least within one cell of this while slack is small.
    near = jnp.floor(cheapest_cell(point, price[0] / price.sum(axis=0)))
    cells = jnp.clip(near[None] + jnp.arange(-1.0, 3)[:, None], first[None], last[None])
    if lattice.ends is not None:  # but an end cell may cost less than that
        cells = jnp.concatenate([cells, jnp.stack([first, last])])
    (no_floor, no_roof), within = lattice.endless(cells[:, None]), point[None] - cells[:, None]
    under, over = jnp.where(no_floor, 0, -within), jnp.where(no_roof, 0, within - 1)
    distance = jnp.maximum(jnp.maximum(under, over) - slack[None], 0)
    cost = jnp.min(jnp.sum(price[None] * distance**2, axis=1), axis=0)
    cost = total(jnp.where((slack < 0.25).all(axis=0), cost / coupling.bound, 0))
    return total(theta * tangent) + (1 - 4 * error) * cost > 1 + 4 * error
