"""Two balls seen from the lattice, in units of one cell, and what each row settles alone."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import dot
from ...margins.rows import Rows


class Lattice(NamedTuple):
    """Arrays of shape (2, m): one line for each class."""

    position: Array  # (Φc + ξ)/δ, less a whole number common to both classes
    reach: Array  # how far the class extends from there
    guard: Array  # a bound on the rounding error of a position anywhere in the class

    @classmethod
    def of(
        cls, image: Array, spread: Array, reach: Array, dither: Array, delta: Array
    ) -> "Lattice":
        """From Φc, |Φ||c| and the reach along each row, for both classes.

        A row on which nothing varies cannot tell the classes apart, and is parked in mid-cell.
        """
        eps = jnp.finfo(image.dtype).eps
        live = ((spread > 0) | (reach > 0)).any(axis=0, keepdims=True)
        position = (image + dither[None]) / delta
        position -= jnp.floor(position[1:])
        guard = eps * ((2 * (spread + jnp.abs(dither)[None]) + 4 * reach) / delta + 2)
        return cls(jnp.where(live, position, 0.5), reach / delta, jnp.where(live, guard, eps))

    def common_cells(self) -> tuple[Array, Array]:
        """On each row, the first and the last cell that both classes may reach."""
        extent = self.reach + self.guard
        first, last = jnp.floor(self.position - extent), jnp.floor(self.position + extent)
        return first.max(axis=0), last.min(axis=0)

    def apart_on_a_row(self) -> Array:
        first, last = self.common_cells()
        return (first > last).any()

    def share_a_cell(self, shift: Array | float = 0.0, slack: Array | float = 0.0) -> Array:
        """Whether the centres, moved by `shift`, are in one cell however the rounding fell."""
        point, guard = self.position + shift, self.guard + slack
        first, last = jnp.floor(point - guard), jnp.floor(point + guard)
        return ((first[0] == last[1]) & (first[1] == last[0])).all()


class Coupling(NamedTuple):
    """C, the Gram matrix of the rows scaled to unit length, and a proven bound on its norm."""

    rows: Rows
    inverse_norms: Array
    bound: Array

    @classmethod
    def of(cls, rows: Rows, needed: Array) -> "Coupling":
        """The bound is infinite unless it is `needed`."""
        inverse = jnp.where(rows.norms > 0, 1 / rows.norms, 0)
        if rows.gram is None:  # a tall Φ: the small Gram matrix has the same norm
            unit = rows.phi * inverse[:, None]
            matrix = dot(unit.T, unit)
        else:
            matrix = rows.gram * jnp.outer(inverse, inverse)
        return cls(rows, inverse, _norm_bound(matrix, sum(rows.phi.shape), needed))

    def product(self, w: Array) -> Array:
        return self.inverse_norms * self.rows.gram_product(self.inverse_norms * w)


def _norm_bound(matrix: Array, terms: int, needed: Array) -> Array:
    """Raise an estimate of λ_max until a Cholesky factor of λI − matrix proves it."""
    size, eps = len(matrix), jnp.finfo(matrix.dtype).eps

    def power_step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        image = dot(state[0], matrix)
        growth = jnp.sqrt(jnp.sum(image * image))
        return image / growth, growth

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        bound = 1.05 * state[0]
        factor = lax.linalg.cholesky(bound * jnp.eye(size, dtype=matrix.dtype) - matrix)
        return bound, jnp.isfinite(factor[-1, -1]) | ~jnp.isfinite(bound)

    start = jnp.diagonal(matrix) * jnp.cos(jnp.arange(size, dtype=matrix.dtype))
    _, estimate = lax.fori_loop(0, jnp.where(needed, 20, 0), power_step, (start, 0 * start[0]))
    first = jnp.fmax(estimate, 1), ~needed & (estimate == 0)
    bound, _ = lax.while_loop(lambda state: ~state[1], attempt, first)
    # The factor is exact for a matrix within rounding of this one.
    return jnp.where(needed, bound * (1 + 4 * eps * terms * size**0.5), jnp.inf)
