"""Φ as a `GramIteration` sees it: in the working precision, with its Gram matrix G = ΦΦᵀ.

wᵀGw cancels when G is ill-conditioned, and can show a separation that is not there. So these
numbers only guide a search, and no proof rests on them. Φ must be of moderate size: the callers
normalise it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._core.arrays import dot
from ...sensors.matrices.products import Operator, leading


class Rows(NamedTuple):
    """The rows of Φ, their inner products and their lengths."""

    phi: Any  # an array or an `Operator`
    gram: Array | None  # G, or None where it is not worth forming
    norms: Array

    @classmethod
    def of(cls, phi: Any) -> "Rows":
        """G is left out where two products with Φ cost less than one with G."""
        if isinstance(phi, Operator):
            return cls(phi, None, phi.row_norms())
        m, n = phi.shape
        if m > 2 * n:
            return cls(phi, None, jnp.sqrt(jnp.sum(phi * phi, axis=1)))
        gram = dot(phi, phi.T)
        return cls(phi, gram, jnp.sqrt(jnp.diagonal(gram)))

    def leading(self, size: int) -> "Rows":
        """The first `size` rows."""
        gram = None if self.gram is None else self.gram[:size, :size]
        return Rows(leading(self.phi, size), gram, self.norms[:size])

    def gram_product(self, w: Array) -> Array:
        """Gw."""
        if isinstance(self.phi, Operator):
            return self.phi.image(self.phi.combination(w))
        if self.gram is None:
            return dot(dot(w, self.phi), self.phi.T)
        return dot(w, self.gram)
