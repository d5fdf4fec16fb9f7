"""What Hadamard and circulant matrices share: their rows are chosen from a stack of blocks.

An optimiser or a checkpoint may have put any numbers in their leaves. So signs need not be ±1, an
entry is the exact product of its factors, and a number that names no row stands for a row of NaN.
"""

import math
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import Leaf, in_native_order, library_of, shape_of
from ..._core.exact import is_nonzero
from .base import Matrix
from .products import Operator

_NO_ROW = -1


class ChosenRows(Matrix, Operator):
    """Row r of block b has the number b·`block_size` + r.

    The products of `Operator` are for `rows` that are drawn, or that `with_checked_rows` has made.
    The methods of `Matrix` take any.
    """

    signs: Leaf
    rows: Leaf
    n: int

    def __post_init__(self) -> None:
        for name in (*self.FACTORS, "rows"):
            object.__setattr__(self, name, in_native_order(getattr(self, name)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[-1], self.n

    @property
    def block_size(self) -> int:
        """The rows in each block."""
        raise NotImplementedError

    def _block_row(self, block: Array, row_in_block: Array) -> Array:
        raise NotImplementedError

    def _images(self, points: Array) -> Array:
        """`images`, with any numbers on the rows that do not exist."""
        raise NotImplementedError

    def _row_numbers(self) -> Array:
        """`rows` as int32, with `_NO_ROW` for each that is not the number of a row."""
        expected = len(self.signs), self.n
        for name in self.FACTORS:
            shape = shape_of(getattr(self, name))
            if shape != expected:
                raise ValueError(f"phi.{name} must have shape {expected}, got {shape}")
        xp = library_of(self.rows)
        rows = xp.asarray(self.rows)
        with np.errstate(invalid="ignore"):  # the cast of a NaN is caught just below
            numbers = rows.astype(np.int32)
        is_whole = numbers.astype(rows.dtype) == rows
        is_in_range = (numbers >= 0) & (numbers < len(self.signs) * self.block_size)
        return jnp.asarray(xp.where(is_whole & is_in_range, numbers, _NO_ROW))

    def with_checked_rows(self) -> Self:
        """The same matrix, for the products of `Operator`. They count only if it `is_valid`."""
        return replace(self, rows=self._row_numbers())  # type: ignore[type-var]

    def is_valid(self) -> Array:
        return (self._row_numbers() != _NO_ROW).all()

    def _blocks(self) -> Array:
        """The block of each row."""
        return self._row_numbers() // self.block_size

    def row(self, index: Array) -> Array:
        number = self._row_numbers()[index]
        entries = self._block_row(*divmod(number, self.block_size))
        return jnp.where(number == _NO_ROW, np.nan, entries)

    def images(self, points: Array) -> Array:
        is_missing = self._row_numbers() == _NO_ROW
        return jnp.where(is_missing[None], np.nan, self._images(points))

    def float64_entries(self) -> Array:
        def least_size(factor: Array) -> Array:
            return jnp.where(is_nonzero(factor), jnp.abs(factor), np.inf).min()

        least_entry = math.prod(least_size(getattr(self, name)) for name in self.FACTORS)
        cannot_underflow = least_entry >= np.finfo(np.float64).tiny
        return jnp.where(cannot_underflow, self.todense(), np.nan)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if dtype == np.float64:  # `todense` would first round each product to the factors' dtype
            return np.array(self.with_checked_rows().formed())
        return np.array(self.todense(), dtype)

    def _on_every_row(self, weights: Array) -> Array:
        """(blocks, block_size): the weights of the chosen rows, and zero on the others."""
        # Drawn rows are distinct, so nothing here depends on the order in which a GPU adds.
        zeros = jnp.zeros(len(self.signs) * self.block_size, weights.dtype)
        return zeros.at[self.rows].add(weights).reshape(-1, self.block_size)

    def leading(self, size: int) -> Self:
        return replace(self, rows=self.rows[:size])  # type: ignore[type-var]
