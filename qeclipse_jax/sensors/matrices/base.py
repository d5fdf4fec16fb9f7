"""What an embedding needs of its matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from ..._core.arrays import Leaf, dot, in_native_order, is_traced
from ..._core.exact import row_sizes
from ..._core.memory import check_fits

_BATCH = 2**16  # numbers that are transformed together, few enough to stay in a cache


class Matrix:
    """A pytree that stands for an (m, n) array, and turns into it when it is used as one.

    `phi @ x` uses the matrix's structure. `phi.todense()`, `np.asarray(phi)` and indexing form it.
    """

    @property
    def shape(self) -> tuple[int, int]:
        """(m, n)."""
        raise NotImplementedError

    def row(self, index: Array) -> Array:
        """One row, for an index that may be traced."""
        raise NotImplementedError

    def images(self, points: Array) -> Array:
        """Φx for each row x of `points`, as the rows of the result."""
        raise NotImplementedError

    def error(self, points: Array) -> tuple[Array, int]:
        """A bound on the error of `images` in float64, with what it loses of subnormal factors.

        Returns:
            A size that is at least |Φ||x| for each point and row, and the number of roundings of
            that size by which `images` may be off.
        """
        raise NotImplementedError

    def _in_batches(self, image: Callable[[Array], Array], points: Array) -> Array:
        """`image` of each point, for as many points at a time as fit in a cache."""
        count = points.shape[0]
        if is_symbolic_dim(count):  # `lax.map` cannot cut an unknown length into batches
            return lax.map(image, points)
        size = min(_BATCH // max(self.shape), count)
        return lax.map(image, points, batch_size=size if size > 1 else None)

    def todense(self) -> Array:
        """The (m, n) array. It is refused if it would not fit in memory."""
        check_formable(self)
        return jax.vmap(self.row)(jnp.arange(self.shape[0]))

    def __jax_array__(self) -> Array:
        return self.todense()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        return self.todense()[index]

    def __matmul__(self, x: Any) -> Array:
        """For a vector (n,) or a matrix (n, k)."""
        x = jnp.asarray(in_native_order(x))
        m, n = self.shape
        if x.ndim not in (1, 2) or len(x) != n:
            raise ValueError(f"x has shape {x.shape}, but phi has {n} columns")
        points = x.reshape(n, -1).T
        return self.images(points).T.reshape(m, *x.shape[1:])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Dense(Matrix):
    """A plain array, with the interface of a structured matrix."""

    entries: Leaf

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape

    def row(self, index: Array) -> Array:
        return self.entries[index]

    def images(self, points: Array) -> Array:
        return dot(points, self.entries.T)

    def error(self, points: Array) -> tuple[Array, int]:
        # Hölder's inequality gives |φ||x| <= |x|₁·|φ|∞, and each image is a sum of n terms.
        point_sizes = row_sizes(points, jnp.sum)
        entry_sizes = row_sizes(self.entries, jnp.max)
        _, n = self.shape
        return jnp.outer(point_sizes, entry_sizes), n


def check_formable(phi: Any) -> None:
    """Refuse a structured or sparse Φ whose entries would not fit in memory."""
    itemsize = np.dtype(getattr(phi, "dtype", np.float32)).itemsize
    remedy = "this call has to form it in full, so use fewer rows or columns"
    check_fits(phi.shape, math.prod(phi.shape) * itemsize, remedy, traced=is_traced(phi))


def dense(phi: Any) -> Any:
    """A structured or sparse Φ, JAX's or SciPy's, as an array. Anything else stays as it is.

    The entries are rounded to Φ's own dtype, so a proof about Φ takes `formed` instead.
    """
    for method in ("toarray", "todense"):  # SciPy's `todense` may give an `np.matrix`
        if hasattr(phi, method):
            check_formable(phi)
            return getattr(phi, method)()
    if hasattr(phi, "matvec"):
        raise ValueError(
            "phi must be an array or a sparse matrix, since a LinearOperator does not show its "
            "entries; form them with phi @ np.eye(phi.shape[1])"
        )
    return phi
