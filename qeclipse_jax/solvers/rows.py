"""Φ as the solvers see it: in the working precision, with its Gram matrix.

wᵀGw cancels when G = ΦΦᵀ is ill-conditioned, and can show a separation that is not there. So these
numbers only steer. Φ must be of moderate size: the callers normalise it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.arrays import dot


class Rows(NamedTuple):
    phi: Array
    gram: Array | None  # left out for a tall Φ, where two products with Φ cost less than one with G
    norms: Array

    @classmethod
    def of(cls, phi: Array) -> "Rows":
        m, n = phi.shape
        if m > 2 * n:
            return cls(phi, None, jnp.sqrt(jnp.sum(phi * phi, axis=1)))
        gram = dot(phi, phi.T)
        return cls(phi, gram, jnp.sqrt(jnp.diagonal(gram)))

    def leading(self, size: int) -> "Rows":
        gram = None if self.gram is None else self.gram[:size, :size]
        return Rows(self.phi[:size], gram, self.norms[:size])

    def gram_product(self, w: Array) -> Array:
        return dot(dot(w, self.phi), self.phi.T) if self.gram is None else dot(w, self.gram)
