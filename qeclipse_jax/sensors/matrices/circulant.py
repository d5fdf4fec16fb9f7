"""Chosen rows of circulant matrices, after a change of signs."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import Leaf, next_power_of_two
from ..._core.exact import LEAST_MAGNITUDE, row_sizes
from .chosen import ChosenRows


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CirculantMatrix(ChosenRows):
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
    FACTORS = ("taps", "signs")

    @property
    def block_size(self) -> int:
        return self.n

    def _block_row(self, block: Array, row_in_block: Array) -> Array:
        # A rolled copy is a window on the taps written twice over.
        twice = jnp.tile(self.taps, 2)
        rolled = lax.dynamic_slice(twice, (block, self.n - row_in_block), (1, self.n))
        return rolled[0] * jnp.asarray(self.signs)[block]

    @property
    def _copies(self) -> int:
        """The bounds on rounding are for a transform whose length is a power of two.

        For any other n, the signal is written twice over and padded, which has the same effect.
        """
        return 1 if self.n == next_power_of_two(self.n) else 2

    @property
    def _length(self) -> int:
        return next_power_of_two(self._copies * self.n)

    def _correlated(self, x: Array, taps_spectrum: Array) -> Array:
        signal = jnp.tile(self.signs * x[None], self._copies)
        spectrum = jnp.fft.rfft(signal, self._length) * taps_spectrum.conj()
        return jnp.fft.irfft(spectrum, self._length)[divmod(self.rows.astype(jnp.int32), self.n)]

    def image(self, x: Array) -> Array:
        return self._correlated(x, jnp.fft.rfft(self.taps.astype(x.dtype), self._length))

    def _images(self, points: Array) -> Array:
        taps_spectrum = jnp.fft.rfft(self.taps, self._length)
        return self._in_batches(lambda x: self._correlated(x, taps_spectrum), points)

    def combination(self, weights: Array) -> Array:
        blocks, n = self.taps.shape
        spectrum = jnp.fft.rfft(self._on_every_row(weights), self._length)
        spectrum *= jnp.fft.rfft(self.taps.astype(weights.dtype), self._length)
        convolution = jnp.fft.irfft(spectrum, self._length)[:, : self._copies * n]
        cyclic = convolution.reshape(blocks, self._copies, n).sum(axis=1)
        return (self.signs * cyclic).sum(axis=0)

    def row_norms(self) -> Array:
        lengths = jnp.sqrt((self.taps * self.taps).sum(axis=1))
        return (lengths * jnp.abs(self.signs).max(axis=1))[self.rows // self.n]

    def extra_roundings(self) -> int:
        """In units of ‖taps‖₂‖x‖₂, for the 2-norm of the error of a whole fast convolution.

        A transform of length L errs by under 4·log₂ L roundings of its result's 2-norm (Higham,
        *Accuracy and Stability of Numerical Algorithms*, section 24.1). That error is multiplied by
        the other spectrum, no entry of which exceeds √L times that signal's 2-norm. There are three
        transforms, and a signal that is written twice over is √2 times as long.
        """
        return 20 * self._length.bit_length() * math.ceil(math.sqrt(self._length))

    def error(self, points: Array) -> tuple[Array, int]:
        """A fast convolution errs by about 15·log₂ n roundings of |taps|₂|x|₂ (Percival, 2003).

        Here x is the point times the signs. Each 2-norm is at most √n times the largest entry.
        """
        point_sizes = row_sizes(points, jnp.max)[:, None]
        signal_sizes = point_sizes * row_sizes(self.signs, jnp.max)[None]
        tap_sizes = row_sizes(self.taps, jnp.max)[None]
        # A signal that underflows can still count, once it is multiplied by the taps.
        sizes = self.n * jnp.maximum(signal_sizes, LEAST_MAGNITUDE) * tap_sizes
        sizes = jnp.where(point_sizes > 0, sizes, 0)
        roundings = 32 * (self.n.bit_length() + 2)
        return sizes[:, self._blocks()], roundings
