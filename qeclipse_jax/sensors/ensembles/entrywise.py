"""Matrices whose entries are independent."""

import math
from dataclasses import dataclass
from numbers import Real

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..matrices import SparseMatrix
from ..random import draws
from .base import BuiltInEnsemble

_LEAST_DENSITY = 2.0**-24  # a smaller density would be rounded by up to 1 part in 256, or more


@dataclass(frozen=True)
class Gaussian(BuiltInEnsemble):
    """Independent standard normal entries, as in the paper. Its name is "gaussian"."""

    name = "gaussian"
    entrywise = True
    rotation_invariant = True

    def draw(self, words: Array, m: int, n: int) -> Array:
        return draws.normal(words, (m, n))

    def mean_projection(self, n: int) -> float:
        return math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Signs(BuiltInEnsemble):
    """Independent entries of ±1, each as likely (the Rademacher law). Its name is "signs"."""

    name = "signs"
    entrywise = True

    def draw(self, words: Array, m: int, n: int) -> Array:
        return draws.signs(draws.block(words, (m, n)))


@dataclass(frozen=True)
class Sparse(BuiltInEnsemble):
    """Independent entries that are mostly zero. Its name is "sparse", or such as "sparse:0.1".

    Attributes:
        density: The probability that an entry is not zero, from 2⁻²⁴ to 1. Such an entry is
            ±1/√density.
    """

    density: float = 1 / 16
    name = "sparse"
    entrywise = True

    def __post_init__(self) -> None:
        if not (isinstance(self.density, Real) and 0 < float(self.density) <= 1):
            raise ValueError(f"density must lie in (0, 1], got {self.density!r}")
        if self.density < _LEAST_DENSITY:
            raise ValueError(f"density must be at least {_LEAST_DENSITY:.3g}, got {self.density!r}")
        object.__setattr__(self, "density", float(self.density))

    def draw(self, words: Array, m: int, n: int) -> Array:
        return self._entries(draws.block(words, (m, n)))

    def _entries(self, bits: Array) -> Array:
        magnitude = np.float32(self.density**-0.5)
        return jnp.where(self._is_nonzero(bits), magnitude * draws.signs(bits), 0)

    def _is_nonzero(self, bits: Array) -> Array:
        # The last bit gives the sign, and the other 31 say whether the entry is zero.
        return (bits >> 1) < np.uint32(round(self.density * 2**31))

    def _room(self, n: int) -> int:
        """For a row's entries that are not zero. By Bernstein, under 10⁻²⁰ of rows have more."""
        mean = self.density * n
        return min(n, math.ceil(mean + 10 * math.sqrt(mean) + 32))

    def operator_numbers(self, m: int, n: int) -> int | None:
        return 2 * m * self._room(n) if 8 * self._room(n) <= n else None

    def operator(self, words: Array, m: int, n: int) -> SparseMatrix:
        room = self._room(n)
        # Columns go in groups of 32, each of which gets one word with a bit for every column.
        places = jnp.arange(32, dtype=jnp.uint32)[:, None]
        columns = 32 * jnp.arange(math.ceil(n / 32), dtype=jnp.uint32)[None] + places

        def draw_row(row: Array) -> tuple[Array, Array]:
            key = words if words.ndim == 1 else words[:, row % words.shape[1], 0]
            is_nonzero = self._is_nonzero(draws.bits(key, row, columns)) & (columns < n)
            marks = jnp.where(is_nonzero, 1 << places, 0).sum(axis=0, dtype=jnp.uint32)
            found, count = _places_of_ones(marks, room)
            values = self._entries(draws.bits(key, row, found.astype(jnp.uint32)))
            values = jnp.where(jnp.arange(room) < count, values, 0)
            # A row with no room for its entries voids the trial, and never gives a wrong margin.
            return jnp.where(count <= room, values, jnp.nan), jnp.minimum(found, n - 1)

        values, found = lax.map(draw_row, jnp.arange(m, dtype=jnp.uint32))
        return SparseMatrix(values, found, jnp.arange(m, dtype=jnp.int32), (m, n))


def _places_of_ones(marks: Array, room: int) -> tuple[Array, Array]:
    """The places of the first `room` bits that are set in a vector of words, and how many are set.

    `jnp.nonzero` would take several passes over every bit.
    """
    counts = lax.population_count(marks).astype(jnp.int32)
    ends = jnp.cumsum(counts, dtype=jnp.int32)
    wanted = jnp.arange(room, dtype=jnp.int32)
    word = jnp.cumsum(jnp.zeros(room, jnp.int32).at[ends].add(1, mode="drop"), dtype=jnp.int32)
    word = jnp.minimum(word, len(marks) - 1)
    bits = marks[word]
    ones_before = wanted - (ends - counts)[word]

    # Bisect for the most low bits that hold no more ones than come before this one.
    place = jnp.zeros(room, jnp.uint32)
    for width in (16, 8, 4, 2, 1):
        further = place + np.uint32(width)
        ones = lax.population_count(bits & ((1 << further) - 1)).astype(jnp.int32)
        place = jnp.where(ones <= ones_before, further, place)
    return 32 * word + place.astype(jnp.int32), ends[-1]
