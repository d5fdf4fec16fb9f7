"""The entries that a sparse matrix of SciPy or of JAX lists, and the sums of their duplicates.

An entry that is listed several times is the exact sum of its terms. Those may cancel, as 2³⁰, 1 and
−2³⁰ do, so neither library's own sum will serve a proof. Nor is a matrix's word taken that it has
no duplicates.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import Leaf, float_dtype, is_traced, library_of, select
from ..._core.exact import LEAST_MAGNITUDE, Computed, as_given, is_nonzero, widened
from ..._jax.loops import varying

_ROUNDOFF = 2.0**-53
_BEYOND = 2**62  # every place in a matrix has a lower number


class Listed(NamedTuple):
    """A value for each listed place. One outside the matrix has the row m, and the column 0."""

    values: Leaf
    rows: Leaf
    columns: Leaf
    shape: tuple[int, int]

    @classmethod
    def of(cls, phi: Any) -> Self | None:
        """It is None unless `phi` is such a matrix."""
        found = _coordinates(phi)
        if found is None:
            return None
        values, rows, columns = found
        float_dtype(values)  # which refuses complex numbers
        if not len(values):
            values = np.zeros(1, values.dtype)
            rows, columns = np.zeros((2, 1), np.int32)

        xp = library_of((rows, columns))
        m, n = phi.shape
        rows, row_exists = _positions(xp.asarray(rows), m)
        columns, column_exists = _positions(xp.asarray(columns), n)
        exists = row_exists & column_exists
        return cls(values, xp.where(exists, rows, m), xp.where(exists, columns, 0), (m, n))

    def may_have_duplicates(self) -> bool:
        if is_traced((self.rows, self.columns)):
            return True
        places = _places(self.rows, self.columns, self.shape[0])
        return not (_ascends(places) or _ascends(np.sort(places)))

    def summed(self) -> Any:
        """The values as a column. Of those in one place, one is now their sum and the others 0."""
        column = self.values[:, None]
        if not self.may_have_duplicates():
            return column
        arguments = as_given(self.values), self.rows, self.columns
        like = column if is_traced(column) else np.zeros((), column.dtype)
        return Computed.by(_summed, (self.shape[0],), arguments, like)


def _coordinates(phi: Any) -> tuple[Any, Any, Any] | None:
    """The values, their rows and their columns."""
    if hasattr(phi, "tocoo"):  # SciPy's
        phi = phi.tocoo()
    if hasattr(phi, "to_bcoo"):  # JAX's BCSR
        phi = phi.to_bcoo()
    if hasattr(phi, "update_layout"):  # JAX's BCOO
        phi = phi.update_layout(n_batch=0, n_dense=0)
        indices = library_of(phi.indices).asarray(phi.indices)
        return phi.data, indices[:, 0], indices[:, 1]
    if hasattr(phi, "nse") and hasattr(phi, "indptr"):  # JAX's CSR and CSC
        xp = library_of(phi.indptr)
        lines = xp.searchsorted(phi.indptr, xp.arange(phi.nse), side="right") - 1
        by_columns = type(phi).__name__ == "CSC"
        return (phi.data, phi.indices, lines) if by_columns else (phi.data, lines, phi.indices)
    if hasattr(phi, "todense") and hasattr(phi, "col"):  # the COO of either
        return phi.data, phi.row, phi.col
    return None


def _positions(given: Any, length: int) -> tuple[Any, Any]:
    """Indices as int32 from 0 on, and whether each is in range.

    JAX counts a negative index from the end, and pads a list with indices that are out of range.
    """
    if not jnp.issubdtype(given.dtype, jnp.integer):
        raise ValueError(f"the indices of a sparse phi must be integers, got {given.dtype}")
    indices = given.astype(np.int32)
    fits = (indices.astype(given.dtype) == given) & ((indices < 0) == (given < 0))
    is_in_range = (indices >= -length) & (indices < length)
    from_start = library_of(given).where(indices < 0, indices + length, indices)
    return from_start, fits & is_in_range


def _places(rows: Any, columns: Any, m: int) -> Any:
    """A number for each place, ascending along the rows. Those outside the matrix all differ."""
    xp = library_of((rows, columns))
    inside = (rows.astype(np.int64) << 31) + columns
    return xp.where(rows < m, inside, _BEYOND + xp.arange(len(rows), dtype=np.int64))


def _ascends(places: Any) -> Any:
    return (places[1:] > places[:-1]).all()


class _Sum(NamedTuple):
    """A sum that lies within `doubt` of `high` + `low`."""

    high: Array
    low: Array
    doubt: Array

    def plus(self, other: "_Sum") -> "_Sum":
        high, carry = _two_sum(self.high, other.high)
        low, first_loss = _two_sum(self.low, other.low)
        low, second_loss = _two_sum(low, carry)
        loss = jnp.abs(first_loss) + jnp.abs(second_loss)
        return _Sum(high, low, self.doubt + other.doubt + loss)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact error (Knuth, *Seminumerical Algorithms*, section 4.2.2)."""
    total = a + b
    from_b = total - a
    from_a = total - from_b
    return total, (a - from_a) + (b - from_b)


def _summed(m: int, given: Any, rows: Array, columns: Array) -> Array:
    values = widened(given)
    places = _places(rows, columns, m)

    def by_sorting() -> Array:
        order = jnp.argsort(places)
        return values.at[order].set(_run_sums(values[order], places[order]), unique_indices=True)

    # Most lists are in order, and a sort would take longer than the whole solve.
    return lax.cond(_ascends(places), lambda: varying(values, places), by_sorting)[:, None]


def _run_sums(values: Array, places: Array) -> Array:
    """For sorted places: the sum of each run of equal ones at its start, and zeros after that.

    A sum is NaN unless it is shown to be right within two roundings of its own size.
    """
    positions = jnp.arange(len(places))

    def ahead(x: Array, distance: Array | int) -> Array:
        return x.at[positions + distance].get(mode="fill", fill_value=-1)

    def doubled(state: tuple[_Sum, Array]) -> tuple[_Sum, Array]:
        """Each partial sum covers `span` terms from its own position on."""
        sums, span = state
        longer = sums.plus(_Sum(*(ahead(part, span) for part in sums)))
        return select(ahead(places, span) == places, longer, sums), 2 * span

    def unfinished(state: tuple[_Sum, Array]) -> Array:
        _, span = state
        return (ahead(places, span) == places).any()

    # No sum of larger terms is subnormal, and nor is its rounding error.
    may_be_flushed = is_nonzero(values) & (jnp.abs(values) < LEAST_MAGNITUDE)
    doubt = jnp.where(may_be_flushed, 2 * LEAST_MAGNITUDE, 0)
    single = _Sum(values, jnp.zeros_like(values), doubt)
    start = varying((single, jnp.int64(1)), (values, places))
    sums, _ = lax.while_loop(unfinished, doubled, start)

    total = sums.high + sums.low
    total = jnp.where(sums.doubt <= _ROUNDOFF * jnp.abs(total), total, np.nan)
    is_last = ahead(places, 1) != places
    is_first = jnp.roll(is_last, 1)
    return jnp.where(is_first, jnp.where(is_last, values, total), 0)
