"""The convex stand-in for a cluster of sparse signals."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Leaf, binary_scale, bisect, norm, peak, soft
from .._core.checks import check_positive, check_rank
from .._jax.kernels import sums
from .ball import Ball
from .base import Lift, LiftedSet
from .domain import Cap, Domain, Wall


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class UnitSparse(Domain):
    """|u|₂ <= 1 and |u|₁ <= limit. The variables are u's positive and negative parts."""

    limit: Array
    symmetric = True

    def _threshold(self, v: Array, shortest: float) -> Array:
        """The θ at which soft(v, θ)/max(its length, shortest) meets the ℓ₁ limit."""
        v, limit = lax.stop_gradient((v, self.limit))

        def too_low(threshold: Array) -> Array:
            rest = jnp.maximum(jnp.abs(v) - threshold, 0)
            size, square = sums(rest, rest * rest)
            return size > limit * jnp.maximum(jnp.sqrt(square), shortest)

        return bisect(too_low, 0 * peak(v), peak(v))

    def support(self, direction: Array) -> Array:
        top = peak(direction)
        unit = lax.stop_gradient(direction / binary_scale(direction))
        # As a share of the peak, θ has the right derivative where it stops at the peak.
        share = jnp.where(top > 0, self._threshold(unit, 0) / peak(unit), 0)
        return self.support_bound(direction, [share * top])

    def support_bound(self, direction: Array, prices: list[Array]) -> Array:
        return prices[0] * self.limit + norm(soft(direction, prices[0]))

    def project(self, u: Array) -> Array:
        return self.repair(soft(u, self._threshold(u, 1)))

    def repair(self, u: Array) -> Array:
        size, square = sums(jnp.abs(u), u * u)
        return u / jnp.maximum(jnp.maximum(size / self.limit, jnp.sqrt(square)), 1)

    def start(self, k: int, dtype: np.dtype) -> Array:
        return jnp.full((2, k), jnp.minimum(self.limit, k**0.5) / (2 * k + 1), dtype)

    def walls(self) -> list[Wall]:
        return [Wall(-1, 0)]

    def caps(self, x: Array) -> list[Cap]:
        return [Cap.on_sum(x, self.limit), Cap.on_length(x)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SparseBall(LiftedSet):
    """center + radius·u for |u|₂ <= 1 and |u|₁ <= √sparsity.

    It holds every point of the ball that differs from `center` in at most `sparsity` coordinates.
    """

    center: Leaf
    radius: Leaf
    sparsity: Leaf
    UNITLESS: ClassVar[tuple[str, ...]] = ("sparsity",)

    def check(self, name: str) -> int:
        check_rank(f"{name}.sparsity", self.sparsity, 0)
        check_positive(f"{name}.sparsity", self.sparsity)
        return Ball(self.center, self.radius).check(name)

    def valid(self) -> Array:
        return (self.radius >= 0) & (self.sparsity > 0)

    def held_support(self, direction: Array, u: Array, point: Array) -> Array:
        return self.support(direction)

    def lift(self) -> Lift:
        limit = jnp.sqrt(jnp.minimum(self.sparsity, 4 * self.center.size))  # no limit from n on
        return Ball(self.center, self.radius).lift()._replace(domain=UnitSparse(limit))
