"""The columns of a lazy Gaussian matrix that have been revealed, as the proofs take them.

The symbols are those of `sensors/random/lazy.py`. A bracket holds for every *completion*, which is
any choice of hidden columns that are orthogonal to the stored u:

- The point z of the upper bound is zero in the hidden coordinates, so Φz does not depend on them.
- The λ of the lower bound is Σ aᵢuᵢ for some floats aᵢ. In exact arithmetic no hidden column meets
  that sum, however large the column is and whether or not the u are exactly orthonormal. So Φᵀλ is
  known from the revealed columns.
- The computed sum differs from the exact one by rounding. The proof bounds that difference in the
  1-norm, and charges it to every row as if it were the largest.
"""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import Leaf, dot
from ..random.lazy import LazyGaussian
from .products import Operator


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RevealedMatrix(Operator):
    """[g, ℓ₁, …, ℓₖ], and then columns of zeros. Its products are for float64 vectors.

    A bracket under these columns holds under every completion: its z is zero in the hidden
    coordinates, and its λ stands for an exact one that no hidden column meets. The two λ differ by
    rounding, which could fall on any row. So every row is given the size of the largest.

    Attributes:
        lazy: the matrix.
        largest_norm: of a row of the revealed columns.
        doubt: the 1-norm of the difference of the two λ is at most this many roundings.
    """

    lazy: LazyGaussian
    largest_norm: Leaf
    doubt: Leaf
    FACTORS = ()

    @classmethod
    def of(cls, lazy: LazyGaussian, doubt: Array) -> Self:
        def add(index: Array, squares: Array) -> Array:
            return squares + lazy.columns[index].astype(float) ** 2

        squares = lax.fori_loop(jnp.int32(0), lazy.count, add, lazy.first**2)
        return cls(lazy, jnp.sqrt(squares.max()), doubt)

    @property
    def shape(self) -> tuple[int, int]:
        room, rows = self.lazy.columns.shape
        return rows, 1 + room

    def image(self, x: Array) -> Array:
        def add(index: Array, total: Array) -> Array:
            return total + x[1 + index] * self.lazy.columns[index].astype(float)

        return lax.fori_loop(jnp.int32(0), self.lazy.count, add, x[0] * self.lazy.first)

    def combination(self, weights: Array) -> Array:
        def record(index: Array, found: Array) -> Array:
            return found.at[1 + index].set(dot(self.lazy.columns[index].astype(float), weights))

        start = jnp.zeros(self.shape[1]).at[0].set(dot(self.lazy.first, weights))
        return lax.fori_loop(jnp.int32(0), self.lazy.count, record, start)

    def row_norms(self) -> Array:
        return jnp.full_like(self.lazy.first, self.largest_norm)

    def spread(self, x: Array) -> Array:
        along_first = jnp.abs(x[0]) * jnp.abs(self.lazy.first).max()
        return along_first + self.row_norms() * jnp.sqrt(dot(x[1:], x[1:]))

    def extra_roundings(self) -> Any:
        """The other λ moves both the gap that it leaves and its own norm, and so counts twice."""
        return 2 * self.doubt
