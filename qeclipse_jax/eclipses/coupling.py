"""How much the rows of Φ overlap, which sets the weights ρ of the bound in `bound.py`.

Φ̂ is Φ with rows of unit length, and C = Φ̂Φ̂ᵀ. The bound needs diag(1/ρ) − C to be positive
semidefinite, and gains from a large ρ. Orthogonal rows would allow ρ = 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import dot
from .._jax.fusion import every, total
from .._jax.linalg import cholesky
from .._jax.loops import varying
from ..margins.proof import rounding
from ..solvers.gram.rows import Rows

_POWER_STEPS = 20
_GROWTH = 1.05  # of a bound on the largest eigenvalue, each time that its proof fails


class Coupling(NamedTuple):
    """The unit rows, with weights that are proved valid for them.

    Attributes:
        rows: Φ̂ and C.
        inverse_rho: 1/ρ for each row. It is at least 1.
    """

    rows: Rows
    inverse_rho: Array

    @classmethod
    def of(cls, phi: Array, norms: Array) -> "Coupling":
        """With one ρ for all the rows, given their Euclidean `norms`."""
        unit_rows = phi * jnp.where(norms > 0, 1 / norms, 0)[:, None]
        rows = Rows.of(unit_rows)
        return cls(rows, proved_inverse_rho(rows, jnp.ones_like(norms)))

    def narrowed(self, dtype: np.dtype) -> "Coupling":
        """A copy in `dtype`, for a search to steer by."""
        return jax.tree.map(lambda x: x.astype(dtype), self)


def proved_inverse_rho(rows: Rows, scale: Array) -> Array:
    """1/ρ for nearly the largest valid ρ that is proportional to `scale`², which lies in (0, 1].

    With S = diag(scale), ρ = scale²/μ is valid if μ is at least the largest eigenvalue of SCS.
    """
    if rows.gram is None:  # for a tall Φ, the small Gram matrix has the same largest eigenvalue
        scaled_rows = scale[:, None] * rows.phi
        matrix = dot(scaled_rows.T, scaled_rows)
    else:
        matrix = scale[:, None] * rows.gram * scale[None]
    bound = _eigenvalue_bound(matrix, _eigenvalue_estimate(matrix))
    # A computed Cholesky factor is exact for a matrix whose entries each differ by a share
    # `rounding` of the diagonal, and that moves an eigenvalue by at most m times as much.
    allowance = 1 + 2 * len(scale) * rounding(rows.phi.shape)
    return bound * allowance / scale**2


def _eigenvalue_estimate(matrix: Array) -> Array:
    """The largest eigenvalue, from below, by the power method."""

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, _ = state
        image = dot(vector, matrix)
        growth = jnp.sqrt(total(image * image))
        return image / growth, growth

    # The cosines make a start with no pattern. Under `shard_map`, a loop's state must depend on
    # its input from the outset, hence a zero that is computed.
    start = jnp.diagonal(matrix) * jnp.cos(jnp.arange(len(matrix), dtype=float))
    _, estimate = lax.fori_loop(0, _POWER_STEPS, step, (start, 0 * start[0]))
    return estimate


class _Attempt(NamedTuple):
    bound: Array
    is_final: Array


def _eigenvalue_bound(matrix: Array, estimate: Array) -> Array:
    """Raise the estimate until bound·I − matrix has a Cholesky factor, which proves the bound."""

    def raised(attempt: _Attempt) -> _Attempt:
        bound = _GROWTH * attempt.bound
        factor = cholesky(bound * jnp.eye(len(matrix)) - matrix, symmetrise=True)
        is_proved = every(jnp.isfinite(factor))
        return _Attempt(bound, is_proved | ~jnp.isfinite(bound))  # the latter ends on bad input

    start = varying(_Attempt(jnp.fmax(estimate, 1), is_final=jnp.array(False)), estimate)
    return lax.while_loop(lambda attempt: ~attempt.is_final, raised, start).bound
