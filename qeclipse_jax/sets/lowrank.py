"""The convex stand-in for a cluster of low-rank matrices.

It is a sparse ball in the singular values. A computed decomposition only steers: `support` and
`repair` bound their norms from its factors and its residual, whatever those are.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Leaf, binary_scale, dot, norm
from .._core.checks import check_count
from .._jax.derivative import with_derivative
from .._jax.linalg import eigh
from .ball import Ball
from .base import Lift, LiftedSet
from .domain import Contact, Domain


def _threshold(values: Array, rank: int, least_length: float) -> Array:
    """The θ >= 0 at which v = (values − θ)₊ has |v|₁ = √rank·max(|v|₂, least_length).

    The values are in falling order. Suppose that just the first c of them stay above θ. With their
    mean μ and their sum S of squared deviations,

        |v|₁ = c·(μ − θ)    and    |v|₂² = S + c·(μ − θ)²,

    so θ has a closed form. The true c is the first whose θ is not below the next value.
    """
    count = jnp.arange(1, len(values) + 1, dtype=values.dtype)
    is_kept = count[None] <= count[:, None]  # one row for each c
    mean = jnp.sum(jnp.where(is_kept, values[None], 0), axis=1) / count
    scatter = jnp.sum(jnp.where(is_kept, values[None] - mean[:, None], 0) ** 2, axis=1)

    # These are μ − θ for each side of the max. Up to `rank` values never exceed the first side.
    gap_for_length = jnp.where(
        count > rank, jnp.sqrt(rank * scatter / (count * (count - rank))), jnp.inf
    )
    gap_for_least_length = rank**0.5 * least_length / count
    candidates = mean - jnp.maximum(gap_for_length, gap_for_least_length)

    next_values = jnp.append(values[1:], -jnp.inf)
    is_consistent = candidates >= next_values
    threshold = jnp.where(is_consistent.any(), candidates[jnp.argmax(is_consistent)], 0)
    return jnp.maximum(threshold, 0)


def _shortened(rows: Array, lengths: Array, new_lengths: Array) -> Array:
    return rows * (new_lengths / jnp.where(lengths > 0, lengths, 1))[:, None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UnitLowRank(Domain):
    """Flattened matrices with a Frobenius norm up to 1, and a nuclear norm up to √rank."""

    rank: int = field(metadata={"static": True})
    shape: tuple[int, int] = field(metadata={"static": True})
    adds = True
    symmetric = True

    def _wide(self, x: Array) -> Array:
        """A flattened matrix, turned so that it has no more rows than columns."""
        matrix = x.reshape(self.shape)
        return matrix.T if self.shape[0] > self.shape[1] else matrix

    def _flattened(self, matrix: Array) -> Array:
        return (matrix.T if self.shape[0] > self.shape[1] else matrix).ravel()

    def _decomposed(self, x: Array) -> tuple[Array, Array, Array]:
        """The wide matrix as left·rows: `left` is orthogonal, and so are the `rows` to each other.

        It also returns the rows' lengths, which are the singular values, in falling order. A GPU
        takes a batch of SVDs one at a time if a side exceeds 32, but not a batch of eigenproblems.
        """
        finite = jnp.where(jnp.isfinite(x), x, 0)  # the decomposition needs finite numbers
        matrix = self._wide(lax.stop_gradient(finite))
        # Squaring halves the digits of small singular values, so it is done in the widest float.
        scaled = (matrix / binary_scale(matrix)).astype(float)
        _, ascending = eigh(dot(scaled, scaled.T))
        left = ascending[:, ::-1].astype(x.dtype)
        rows = dot(left.T, matrix)
        return left, jax.vmap(norm)(rows), rows

    @property
    def _rounding(self) -> float:
        """The relative error of a float64 product of the factors, in either norm."""
        return 2 * (sum(self.shape) + 4) * min(self.shape) * float(jnp.finfo(jnp.float64).eps)

    def support(self, direction: Array) -> Array:
        """For any matrix A, it is at most √rank·(A's spectral norm) + |direction − A|.

        The best A is the direction with its singular values clipped at a threshold. The derivative
        is that of the point where the support is attained: the bound's own is lost in rounding if
        singular values tie, as they often do at a solver's answer.
        """
        scale = binary_scale(direction)
        scaled = lax.stop_gradient(direction) / scale
        left, values, rows = self._decomposed(scaled)
        threshold = _threshold(values, self.rank, least_length=0)
        clipped_rows = _shortened(rows, values, jnp.minimum(values, threshold))
        clipped = self._flattened(dot(left, clipped_rows))

        # The factors are not quite orthogonal. These bound the squares of their spectral norms.
        identity = jnp.eye(len(values), dtype=scaled.dtype)
        left_square = 1 + norm(dot(left.T, left) - identity)
        products = dot(clipped_rows, clipped_rows.T)
        rows_square = jnp.diagonal(products).max() + norm(jnp.where(identity > 0, 0, products))
        bound = jnp.sqrt(self.rank * left_square * rows_square) + norm(scaled - clipped)

        weights = self._attaining_values(values, threshold)
        point = self._flattened(dot(left, _shortened(rows, values, weights)))
        return with_derivative(scale * bound * (1 + self._rounding), dot(point, direction))

    def _attaining_values(self, values: Array, threshold: Array) -> Array:
        """The singular values of the point that attains the support, given the direction's."""
        excess = jnp.maximum(values - threshold, 0)
        gauge = jnp.maximum(jnp.sum(excess) / self.rank**0.5, norm(excess))
        usual = excess / jnp.where(gauge > 0, gauge, 1)
        # If more than `rank` values tie for the top, the excess is all rounding, and any will do.
        level = (jnp.arange(len(values)) < self.rank).astype(values.dtype) / self.rank**0.5
        return jnp.where(dot(usual, values) > dot(level, values), usual, level)

    def project(self, u: Array) -> Array:
        """Project the singular values, as `UnitSparse` does a vector's entries."""
        left, values, rows = self._decomposed(u)
        kept = jnp.maximum(values - _threshold(values, self.rank, least_length=1), 0)
        gauge = jnp.maximum(jnp.sum(kept) / self.rank**0.5, jnp.linalg.norm(kept))
        projected = kept / jnp.maximum(gauge, 1)
        return self._flattened(dot(left, _shortened(rows, values, projected)))

    def repair(self, u: Array) -> Array:
        """Scale u down until it meets both limits."""
        return u / jnp.maximum(self.gauge(u, 0 * u), 1)

    def gauge(self, u: Array, error: Array) -> Array:
        """By an upper bound on the nuclear norm."""
        left, _, _ = self._decomposed(u)
        rows = dot(left.T, self._wide(u))  # unlike those of `_decomposed`, they have a derivative
        values = jax.vmap(norm)(rows)
        # u is a sum of matrices of rank one, whose nuclear norms are these, and a residual.
        terms = values * jnp.linalg.norm(left, axis=0)
        residual = u - self._flattened(dot(left, rows))
        residual_bound = len(values) ** 0.5 * (norm(residual) + norm(error))
        nuclear_bound = (jnp.sum(terms) + residual_bound) * (1 + self._rounding)
        return jnp.maximum(nuclear_bound / self.rank**0.5, norm(u) + norm(error))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LowRankBall(LiftedSet):
    """The convex stand-in for a cluster of low-rank matrices.

    Its points are center + radius·U, for matrices U with a Frobenius norm up to 1 and a nuclear
    norm up to √rank. So it holds every point of the ball that differs from `center` by a matrix of
    at most that rank. Matrices are flattened row by row.

    Attributes:
        center: A flattened matrix, of shape (rows·columns,).
        radius: A scalar, zero or more.
        rank: A positive whole number. It is static, so each value compiles its own program.
        shape: The matrices' (rows, columns), which is static too.
    """

    center: Leaf
    radius: Leaf
    rank: int = field(metadata={"static": True})
    shape: tuple[int, int] = field(metadata={"static": True})
    UNITLESS: ClassVar[tuple[str, ...]] = ("rank", "shape")
    BARRIER: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not hasattr(self.shape, "__len__") or len(self.shape) != 2:
            raise ValueError(f"shape must be (rows, columns), got {self.shape!r}")
        # Static fields must be hashable, so a list or an array becomes a tuple of ints.
        shape = tuple(check_count("shape", side) for side in self.shape)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "rank", check_count("rank", self.rank))

    def check(self, name: str) -> int:
        n = Ball(self.center, self.radius).check(name)
        if n != math.prod(self.shape):
            raise ValueError(f"{name}.center has {n} entries, but its shape is {self.shape}")
        return n

    def valid(self) -> Array:
        return self.radius >= 0

    def held_support(self, direction: Array, contact: Contact) -> Array:
        return self.support(direction)

    def lift(self) -> Lift:
        domain = UnitLowRank(min(self.rank, *self.shape), self.shape)
        ball = Ball(self.center, self.radius).lift()
        return ball._replace(domain=domain)
