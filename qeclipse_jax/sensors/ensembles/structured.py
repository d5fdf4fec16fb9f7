"""Random signs, a fast transform, then rows chosen without replacement.

When a transform's rows run out, an independent block follows.
"""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from ..._core.arrays import next_power_of_two
from ..matrices import CirculantMatrix, HadamardMatrix
from ..random import draws
from .base import BuiltInEnsemble
from .entrywise import Gaussian

# Block b takes its signs from row b of the table of draws. It takes the order of its rows, and its
# taps, from row b after these.
_ORDER_ROW = 2**30
_TAPS_ROW = 2**31


def _signs_and_rows(words: Array, m: int, n: int, block_size: int) -> tuple[Array, Array]:
    """The columns' signs in each block, and the numbers of the m chosen rows."""
    blocks = math.ceil(m / block_size)
    # Sorting random numbers shuffles each block's rows, and a smaller m takes the first of them.
    sort_keys = draws.block(words, (blocks, block_size), row=_ORDER_ROW)
    order = jnp.argsort(sort_keys, axis=1).astype(jnp.int32)
    rows = order + block_size * jnp.arange(blocks, dtype=jnp.int32)[:, None]
    signs = draws.signs(draws.block(words, (blocks, n)))
    return signs, rows.ravel()[:m]


@dataclass(frozen=True)
class Hadamard(BuiltInEnsemble):
    """Random signs, the Walsh-Hadamard transform, then random rows. Its name is "hadamard".

    The entries are ±1. A point is padded with zeros to a power of two, and is embedded in about
    n·log n operations. The embedding does not form the matrix.
    """

    name = "hadamard"
    by_columns = True

    def stored_numbers(self, m: int, n: int) -> int:
        return m + n

    def operator_numbers(self, m: int, n: int) -> int:
        return m + 2 * next_power_of_two(n)

    def operator(self, words: Array, m: int, n: int) -> HadamardMatrix:
        return self.draw(words, m, n)

    def draw(self, words: Array, m: int, n: int) -> HadamardMatrix:
        signs, rows = _signs_and_rows(words, m, n, block_size=self.block_rows(n))
        return HadamardMatrix(signs, rows, n)

    def block_rows(self, n: int) -> int:
        return next_power_of_two(n)


@dataclass(frozen=True)
class Circulant(BuiltInEnsemble):
    """Random signs, a convolution with Gaussian taps, then random rows. Its name is "circulant".

    The convolution is cyclic. Each row, taken alone, is Gaussian. A point is embedded in about
    n·log n operations, and the embedding does not form the matrix.
    """

    name = "circulant"
    by_columns = True

    def stored_numbers(self, m: int, n: int) -> int:
        return m + 2 * n

    def operator_numbers(self, m: int, n: int) -> int:
        return m + 4 * next_power_of_two(n)

    def operator(self, words: Array, m: int, n: int) -> CirculantMatrix:
        return self.draw(words, m, n)

    def draw(self, words: Array, m: int, n: int) -> CirculantMatrix:
        signs, rows = _signs_and_rows(words, m, n, block_size=n)
        taps = draws.normal(words, (len(signs), n), row=_TAPS_ROW)
        return CirculantMatrix(taps, signs, rows, n)

    def block_rows(self, n: int) -> int:
        return n

    def mean_projection(self, n: int) -> float:
        return Gaussian().mean_projection(n)
