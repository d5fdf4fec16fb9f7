"""A matrix that lists its entries that are not zero."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.arrays import Leaf
from ..._core.exact import is_nonzero
from .listed import Listed
from .products import Operator
from .scatter import sums_at


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SparseMatrix(Operator):
    """Runs of entries, each of which lies in one row. No place holds two that are not zero.

    Attributes:
        values: (runs, width).
        columns: (runs, width): the column of each value.
        rows: (runs,): the row of each run. One from m on counts for nothing.
        size: (m, n), which is static.
    """

    values: Leaf
    columns: Leaf
    rows: Leaf
    size: tuple[int, int] = field(metadata={"static": True})
    FACTORS = ("values",)

    @classmethod
    def of(cls, listed: Listed) -> Self:
        """With a run for each listed entry."""
        columns = jnp.asarray(listed.columns[:, None])
        return cls(listed.summed(), columns, jnp.asarray(listed.rows), listed.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self.size

    def _row_sums(self, terms: Array) -> Array:
        m, n = self.size
        return sums_at(terms.sum(axis=1), self.rows, length=m, most_terms=n)

    def image(self, x: Array) -> Array:
        return self._row_sums(self.values.astype(x.dtype) * x.at[self.columns].get(mode="clip"))

    def combination(self, weights: Array) -> Array:
        of_runs = weights.at[self.rows].get(mode="fill", fill_value=0)
        terms = self.values.astype(weights.dtype) * of_runs[:, None]
        m, n = self.size
        return sums_at(terms, self.columns, length=n, most_terms=m)

    def row_norms(self) -> Array:
        return jnp.sqrt(self._row_sums(self.values * self.values))

    def spread(self, x: Array) -> Array:
        return self.with_factors(jnp.abs).image(jnp.abs(x))

    def leading(self, size: int) -> Self:
        return replace(self, size=(size, self.size[1]))

    def todense(self) -> Array:
        # Only zeros are added to an entry, so their order does not matter.
        empty = jnp.zeros(self.size, self.values.dtype)
        return empty.at[self.rows[:, None], self.columns].add(self.values, mode="drop")

    def float64_entries(self) -> Array:
        # Adding could flush a subnormal. So the zeros are dropped, and the others are copied.
        m, _ = self.size
        rows = jnp.where(is_nonzero(self.values), self.rows[:, None], m)
        return jnp.zeros(self.size).at[rows, self.columns].set(self.values, mode="drop")
