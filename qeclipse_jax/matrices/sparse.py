"""A matrix that lists its entries that are not zero."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf
from .products import Operator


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
    def of(cls, phi: Any) -> Self | None:
        """From a sparse matrix of SciPy or of JAX. It is None for anything else."""
        if hasattr(phi, "tocoo"):
            entries = phi.tocoo(copy=True)
            entries.sum_duplicates()
            values, rows, columns = entries.data, entries.row, entries.col
        elif getattr(phi, "n_sparse", None) == 2:
            entries = phi.to_bcoo() if hasattr(phi, "to_bcoo") else phi
            if not entries.unique_indices:
                entries = entries.sum_duplicates(nse=entries.nse)
            rows, columns = entries.indices.T
            # JAX pads the list with places that lie outside the matrix.
            values = jnp.where(columns < phi.shape[1], entries.data, 0)
            columns = jnp.minimum(columns, phi.shape[1] - 1)
        else:
            return None
        if not len(values):
            values, rows, columns = np.zeros((3, 1), np.float32)
        indices = jnp.asarray(columns[:, None], jnp.int32), jnp.asarray(rows, jnp.int32)
        return cls(values[:, None], *indices, tuple(phi.shape))

    @property
    def shape(self) -> tuple[int, int]:
        return self.size

    def _row_sums(self, terms: Array) -> Array:
        return jax.ops.segment_sum(terms.sum(axis=1), self.rows, self.size[0])

    def image(self, x: Array) -> Array:
        return self._row_sums(self.values.astype(x.dtype) * x.at[self.columns].get(mode="clip"))

    def combination(self, weights: Array) -> Array:
        of_runs = weights.at[self.rows].get(mode="fill", fill_value=0)
        terms = self.values.astype(weights.dtype) * of_runs[:, None]
        return jnp.zeros(self.size[1], weights.dtype).at[self.columns].add(terms)

    def row_norms(self) -> Array:
        return jnp.sqrt(self._row_sums(self.values * self.values))

    def spread(self, x: Array) -> Array:
        return self.with_factors(jnp.abs).image(jnp.abs(x))

    def leading(self, size: int) -> Self:
        return replace(self, size=(size, self.size[1]))

    def todense(self) -> Array:
        empty = jnp.zeros(self.size, self.values.dtype)
        return empty.at[self.rows[:, None], self.columns].add(self.values, mode="drop")
