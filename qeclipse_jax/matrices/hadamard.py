"""Chosen rows of Hadamard matrices, after a change of signs."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Leaf, dot
from .base import Matrix

_RADIX = 16


def _entry(row: Array, column: Array) -> Array:
    """Of Sylvester's matrix, of any size."""
    return 1 - 2 * (lax.population_count(row & column) & 1)


def _transform(x: Array) -> Array:
    """Along the last axis. The matrix is a Kronecker product, so each digit is a small product."""
    done, size = 1, x.shape[-1]
    while done < size:
        radix = min(_RADIX, size // done)
        digits = np.arange(radix, dtype=np.int32)
        factor = _entry(*jnp.meshgrid(digits, digits)).astype(x.dtype)
        # This takes the leading digit and leaves it last, so all come back to their places.
        x = dot(x.reshape(-1, radix, size // radix).mT, factor).reshape(x.shape)
        done *= radix
    return x


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class HadamardMatrix(Matrix):
    """Blocks of N rows, for the power of two N from n up. Row r of block b is number bN + r."""

    signs: Leaf  # (blocks, n)
    rows: Leaf  # (m,)
    n: int = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[-1], self.n

    @property
    def _size(self) -> int:
        return 1 << (self.n - 1).bit_length()

    def row(self, index: Array) -> Array:
        block, own = divmod(jnp.asarray(self.rows, jnp.int32)[index], self._size)
        entries = _entry(own, jnp.arange(self.n, dtype=jnp.int32))
        return jnp.asarray(self.signs)[block] * entries.astype(self.signs.dtype)

    def images(self, points: Array) -> Array:
        def image(x: Array) -> Array:
            padded = jnp.pad(self.signs * x[None], ((0, 0), (0, self._size - self.n)))
            return _transform(padded).ravel()[self.rows.astype(jnp.int32)]

        return self._in_batches(image, points)

    def error(self, points: Array) -> tuple[Array, int]:
        return jnp.abs(points).sum(axis=1, keepdims=True), 4 * self._size.bit_length() + _RADIX
