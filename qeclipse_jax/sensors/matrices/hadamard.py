"""Chosen rows of Hadamard matrices, after a change of signs."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import Leaf, dot, next_power_of_two
from ..._core.exact import row_sizes
from .chosen import ChosenRows

_RADIX = 16  # the size of the small Hadamard matrix that each stage of the transform applies


def _entry(row: Array, column: Array) -> Array:
    """An entry of Sylvester's Hadamard matrix: −1 if the indices share an odd number of bits."""
    parity = lax.population_count(row & column) & 1
    return 1 - 2 * parity


def _transform(x: Array) -> Array:
    """The Walsh-Hadamard transform along the last axis, whose length is a power of two.

    Sylvester's matrix is a Kronecker product of small ones. So the index is read as digits in base
    `_RADIX`, and each stage multiplies along one digit by a small matrix.
    """
    length = x.shape[-1]
    transformed = 1  # the product of the radices of the stages so far
    while transformed < length:
        radix = min(_RADIX, length // transformed)
        digits = np.arange(radix, dtype=np.int32)
        small_matrix = _entry(*jnp.meshgrid(digits, digits)).astype(x.dtype)
        # This takes the leading digit and leaves it last, so all come back to their places.
        leading_digit_last = x.reshape(-1, radix, length // radix).mT
        x = dot(leading_digit_last, small_matrix).reshape(x.shape)
        transformed *= radix
    return x


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class HadamardMatrix(ChosenRows):
    """Chosen rows of a stack of Hadamard blocks, applied by the fast Walsh-Hadamard transform.

    Each block has N rows, for the least power of two N that is at least n. It is the first n
    columns of Sylvester's matrix, times the block's `signs`. Its row r has the number bN + r, if it
    is block b.

    Attributes:
        signs: The sign of each column in each block, of shape (blocks, n).
        rows: The numbers of the m chosen rows.
        n: The number of columns, which is static.
    """

    signs: Leaf
    rows: Leaf
    n: int = field(metadata={"static": True})
    FACTORS = ("signs",)

    @property
    def block_size(self) -> int:
        return next_power_of_two(self.n)

    def _block_row(self, block: Array, row_in_block: Array) -> Array:
        entries = _entry(row_in_block, jnp.arange(self.n, dtype=jnp.int32))
        signs = jnp.asarray(self.signs)[block]
        return signs * entries.astype(signs.dtype)

    def image(self, x: Array) -> Array:
        padded = jnp.pad(self.signs * x[None], ((0, 0), (0, self.block_size - self.n)))
        every_row = _transform(padded).ravel()
        return every_row[self.rows.astype(jnp.int32)]

    def _images(self, points: Array) -> Array:
        return self._in_batches(self.image, points)

    def combination(self, weights: Array) -> Array:
        """Sylvester's matrix is symmetric. Like `image`, this is a tree of sums of signed terms."""
        by_block = _transform(self._on_every_row(weights))[:, : self.n]
        return (self.signs * by_block).sum(axis=0)

    def row_norms(self) -> Array:
        return jnp.sqrt((self.signs * self.signs).sum(axis=1))[self.rows // self.block_size]

    def spread(self, x: Array) -> Array:
        return dot(jnp.abs(self.signs), jnp.abs(x))[self.rows // self.block_size]

    def extra_roundings(self) -> int:
        """Each stage of the transform sums 16 terms, and covers 4 bits of N."""
        return 4 * self.block_size.bit_length() + _RADIX

    def error(self, points: Array) -> tuple[Array, int]:
        # Hölder's inequality gives |φ||x| <= |x|₁·|φ|∞, and a row's entries are ± its signs.
        point_sizes = row_sizes(points, jnp.sum)
        entry_sizes = row_sizes(self.signs, jnp.max)[self._blocks()]
        return jnp.outer(point_sizes, entry_sizes), self.extra_roundings()
