"""The convex stand-in for a cluster of low-rank matrices.

It is a sparse ball in the singular values. A computed singular value decomposition only steers:
`support` and `repair` bound their norms from its factors and its residual, whatever those are.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Leaf, binary_scale, dot, norm
from .._core.checks import check_count
from .ball import Ball
from .base import Lift, LiftedSet
from .domain import Domain


def _threshold(values: Array, rank: int, shortest: float) -> Array:
    """The θ at which v = (values − θ)₊ has |v|₁ = √rank·max(|v|₂, shortest), for falling values."""
    count = jnp.arange(1, len(values) + 1, dtype=values.dtype)
    kept = count[None] <= count[:, None]
    mean = jnp.sum(jnp.where(kept, values[None], 0), axis=1) / count
    scatter = jnp.sum(jnp.where(kept, values[None] - mean[:, None], 0) ** 2, axis=1)
    # The root, were just the first `count` values to stay above it.
    round_ = jnp.where(count > rank, jnp.sqrt(rank * scatter / (count * (count - rank))), jnp.inf)
    roots = mean - jnp.maximum(round_, rank**0.5 * shortest / count)
    following = jnp.append(values[1:], -jnp.inf)
    return jnp.maximum(
        jnp.where((roots >= following).any(), roots[jnp.argmax(roots >= following)], 0), 0
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UnitLowRank(Domain):
    """Flattened matrices with a Frobenius norm up to 1, and a nuclear norm up to √rank."""

    rank: int = field(metadata={"static": True})
    shape: tuple[int, int] = field(metadata={"static": True})
    adds = True
    symmetric = True

    def _factors(self, x: Array) -> tuple[Array, Array, Array]:
        matrix = lax.stop_gradient(jnp.where(jnp.isfinite(x), x, 0)).reshape(self.shape)
        left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
        return left, values, right

    def _rounding(self, dtype: jnp.dtype) -> float:
        """Of a product of the factors, relative to the matrix, in either norm."""
        return 2 * (sum(self.shape) + 4) * min(self.shape) * float(jnp.finfo(dtype).eps)

    def support(self, direction: Array) -> Array:
        """For any A it is at most √rank·|A|₂ + |direction − A|, in the Frobenius norm."""
        scale = binary_scale(direction)
        left, values, right = self._factors(d := direction / scale)
        level, eye = _threshold(values, self.rank, 0), jnp.eye(len(values), dtype=d.dtype)
        part = dot(left * jnp.clip(values, 0, level)[None], right).ravel()
        stretch = (1 + norm(dot(left.T, left) - eye)) * (1 + norm(dot(right, right.T) - eye))
        bound = level * jnp.sqrt(self.rank * stretch) + norm(d - part)
        return scale * bound * (1 + self._rounding(jnp.float64))

    def project(self, u: Array) -> Array:
        left, values, right = self._factors(u)
        kept = jnp.maximum(values - _threshold(values, self.rank, 1), 0)
        size = jnp.maximum(jnp.maximum(jnp.sum(kept) / self.rank**0.5, jnp.linalg.norm(kept)), 1)
        return dot(left * (kept / size)[None], right).ravel()

    def repair(self, u: Array) -> Array:
        left, values, right = self._factors(u)
        terms = jnp.abs(values) * jnp.linalg.norm(left, axis=0) * jnp.linalg.norm(right, axis=1)
        rest = len(values) ** 0.5 * norm(u - dot(left * values[None], right).ravel())
        nuclear = (jnp.sum(terms) + rest) * (1 + self._rounding(jnp.float64))
        return u / jnp.maximum(jnp.maximum(nuclear / self.rank**0.5, norm(u)), 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LowRankBall(LiftedSet):
    """center + radius·U, for U with a Frobenius norm up to 1 and a nuclear norm up to √rank.

    It holds every point of the ball that differs from `center` by a matrix of at most that rank.
    Points are matrices of this `shape`, flattened row by row. `rank` and `shape` are static.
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
        object.__setattr__(self, "shape", tuple(check_count("shape", k) for k in self.shape))
        object.__setattr__(self, "rank", check_count("rank", self.rank))

    def check(self, name: str) -> int:
        if (n := Ball(self.center, self.radius).check(name)) != math.prod(self.shape):
            raise ValueError(f"{name}.center has {n} entries, but its shape is {self.shape}")
        return n

    def valid(self) -> Array:
        return self.radius >= 0

    def held_support(self, direction: Array, u: Array, point: Array) -> Array:
        return self.support(direction)

    def lift(self) -> Lift:
        domain = UnitLowRank(min(self.rank, *self.shape), self.shape)
        return Ball(self.center, self.radius).lift()._replace(domain=domain)
