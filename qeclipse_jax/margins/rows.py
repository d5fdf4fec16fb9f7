"""Φ as the solvers see it: in the working precision, with its Gram matrix.

wᵀGw cancels when G = ΦΦᵀ is ill-conditioned, and can show a separation that is not there. So these
numbers only steer. Φ must be of moderate size: the callers normalise it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.arrays import dot


class Rows(NamedTuple):
    """A matrix whose trailing rows can be switched off without a change of shape."""

    phi: Array
    gram: Array | None  # left out for a tall Φ, where two products with Φ cost less than one with G
    norms: Array  # of the rows; zero for a row that is switched off

    @classmethod
    def of(cls, phi: Array) -> "Rows":
        m, n = phi.shape
        if m > 2 * n:
            return cls(phi, None, jnp.sqrt(jnp.sum(phi * phi, axis=1)))
        gram = dot(phi, phi.T)
        return cls(phi, gram, jnp.sqrt(jnp.diagonal(gram)))

    def leading(self, size: int, m: Array | int) -> "Rows":
        """The first `m` rows, held in arrays of `size` rows."""
        gram = None if self.gram is None else self.gram[:size, :size]
        return Rows(self.phi[:size], gram, jnp.where(jnp.arange(size) < m, self.norms[:size], 0))

    def gram_product(self, w: Array) -> Array:
        """Gw. Entries of rows that are switched off are not zeroed."""
        return dot(self.phi, dot(w, self.phi)) if self.gram is None else dot(w, self.gram)


class Frame(NamedTuple):
    rows: Rows
    center: Array  # c
    image: Array  # Φc
    spread: Array  # |Φ||c|, which sets the size of the rounding errors in Φc

    @classmethod
    def of(cls, phi: Array, center: Array) -> "Frame":
        return cls(Rows.of(phi), center, dot(phi, center), dot(jnp.abs(phi), jnp.abs(center)))

    def leading(self, size: int, m: Array) -> "Frame":
        used = jnp.arange(size) < m
        image, spread = (jnp.where(used, x[:size], 0) for x in (self.image, self.spread))
        return Frame(self.rows.leading(size, m), self.center, image, spread)
