"""Chosen rows of circulant matrices, after a change of signs."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Leaf, next_power_of_two
from .base import Matrix


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CirculantMatrix(Matrix):
    """Chosen rows of a stack of circulant blocks, applied by the fast Fourier transform.

    Row r of block b has the number bn + r. It is the block's `taps`, rolled by r places, times the
    block's `signs`.

    Attributes:
        taps: The first row of each block, of shape (blocks, n).
        signs: The sign of each column in each block, of shape (blocks, n).
        rows: The numbers of the m chosen rows.
        n: The number of columns, which is static.
    """

    taps: Leaf
    signs: Leaf
    rows: Leaf
    n: int = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[-1], self.n

    def row(self, index: Array) -> Array:
        block, shift = divmod(jnp.asarray(self.rows, jnp.int32)[index], self.n)
        # A rolled copy is a window on the taps written twice over.
        twice = jnp.tile(self.taps, 2)
        rolled = lax.dynamic_slice(twice, (block, self.n - shift), (1, self.n))
        return rolled[0] * jnp.asarray(self.signs)[block]

    def images(self, points: Array) -> Array:
        n = self.n
        # The bound in `error` is for a transform whose length is a power of two. For any other n,
        # the signal is written twice over and padded, which gives the same cyclic correlation.
        copies = 1 if n == next_power_of_two(n) else 2
        length = next_power_of_two(copies * n)
        taps_spectrum = jnp.fft.rfft(self.taps, length).conj()
        block, shift = divmod(self.rows.astype(jnp.int32), n)

        def image(x: Array) -> Array:
            signal = jnp.tile(self.signs * x[None], copies)
            correlation = jnp.fft.irfft(jnp.fft.rfft(signal, length) * taps_spectrum, length)
            return correlation[block, shift]

        return self._in_batches(image, points)

    def error(self, points: Array) -> tuple[Array, int]:
        """A fast convolution errs by about 15·log₂ n roundings of |taps|₂|x|₂ (Percival, 2003)."""
        # Each 2-norm is at most √n times the largest entry.
        size = jnp.abs(points).max(axis=1, keepdims=True) * self.n * jnp.abs(self.taps).max()
        roundings = 32 * (self.n.bit_length() + 2)
        return size, roundings
