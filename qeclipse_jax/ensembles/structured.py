"""Random signs, a fast transform, then rows chosen without replacement.

When a transform's rows run out, an independent block follows.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from ..matrices import CirculantMatrix, HadamardMatrix
from ..random import draws
from .base import Ensemble
from .entrywise import Gaussian

# Block b takes its signs from row b of the draws, and the rest from this many rows further on.
_ORDER, _TAPS = 2**30, 2**31


def _signs_and_rows(words: Array, m: int, n: int, size: int) -> tuple[Array, Array]:
    blocks = -(-m // size)
    order = jnp.argsort(draws.block(words, (blocks, size), _ORDER), axis=1).astype(jnp.int32)
    rows = order + size * jnp.arange(blocks, dtype=jnp.int32)[:, None]
    return draws.signs(draws.block(words, (blocks, n))), rows.ravel()[:m]


@dataclass(frozen=True)
class Hadamard(Ensemble):
    """The Walsh-Hadamard transform, with n padded to a power of two."""

    name = "hadamard"
    by_columns = True

    def stored_numbers(self, m: int, n: int) -> int:
        return m + n

    def draw(self, words: Array, m: int, n: int) -> HadamardMatrix:
        return HadamardMatrix(*_signs_and_rows(words, m, n, self.period(n)), n)

    def period(self, n: int) -> int:
        return 1 << (n - 1).bit_length()


@dataclass(frozen=True)
class Circulant(Ensemble):
    """A cyclic convolution with Gaussian taps. Each row, taken alone, is Gaussian."""

    name = "circulant"
    by_columns = True

    def stored_numbers(self, m: int, n: int) -> int:
        return m + 2 * n

    def draw(self, words: Array, m: int, n: int) -> CirculantMatrix:
        signs, rows = _signs_and_rows(words, m, n, n)
        return CirculantMatrix(draws.normal(words, (len(signs), n), _TAPS), signs, rows, n)

    def period(self, n: int) -> int:
        return n

    def mean_projection(self, n: int) -> float:
        return Gaussian().mean_projection(n)
