"""Chosen rows of circulant matrices, after a change of signs."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Leaf
from .base import Matrix


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CirculantMatrix(Matrix):
    """Row r of block b is number bn + r. It is the block's `taps`, rolled by r, times its signs."""

    taps: Leaf  # (blocks, n)
    signs: Leaf  # (blocks, n)
    rows: Leaf  # (m,)
    n: int = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[-1], self.n

    def row(self, index: Array) -> Array:
        block, shift = divmod(jnp.asarray(self.rows, jnp.int32)[index], self.n)
        rolled = lax.dynamic_slice(jnp.tile(self.taps, 2), (block, self.n - shift), (1, self.n))
        return rolled[0] * jnp.asarray(self.signs)[block]

    def images(self, points: Array) -> Array:
        # The bound in `error` is for a power of two, so any other length is padded to one.
        n = self.n
        size = n if n & (n - 1) == 0 else 1 << (2 * n - 1).bit_length()
        spectrum = jnp.fft.rfft(self.taps, size).conj()
        block, shift = divmod(self.rows.astype(jnp.int32), n)

        def image(x: Array) -> Array:
            signal = jnp.tile(self.signs * x[None], 1 if size == n else 2)
            return jnp.fft.irfft(jnp.fft.rfft(signal, size) * spectrum, size)[block, shift]

        return self._in_batches(image, points)

    def error(self, points: Array) -> tuple[Array, int]:
        """A fast convolution errs by about 15·log₂ n roundings of |taps|₂|x|₂ (Percival, 2003)."""
        size = jnp.abs(points).max(axis=1, keepdims=True) * self.n * jnp.abs(self.taps).max()
        return size, 32 * (self.n.bit_length() + 2)
