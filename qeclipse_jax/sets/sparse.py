"""The convex stand-in for a cluster of sparse signals."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Leaf, binary_scale, bisect, norm, peak, soft
from .._core.checks import check_positive, check_rank
from .._jax.fusion import sums
from .ball import Ball
from .base import Lift, LiftedSet
from .domain import Cap, Contact, Domain, Wall


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class UnitSparse(Domain):
    """The points with |u|₂ <= 1 and |u|₁ <= limit.

    For the interior-point method, the variables are u's positive and negative parts.
    """

    limit: Array
    symmetric = True

    def _threshold(self, v: Array, least_length: float) -> Array:
        """The least θ at which w = soft(v, θ) has |w|₁ <= limit·max(|w|₂, least_length).

        With a least length of 0, w points to where the support of v is attained. With 1, w is the
        projection of v once it has been shortened to the unit ball.
        """
        v, limit = lax.stop_gradient((v, self.limit))

        def too_low(threshold: Array) -> Array:
            magnitudes = jnp.maximum(jnp.abs(v) - threshold, 0)
            one_norm, square = sums(magnitudes, magnitudes * magnitudes)
            return one_norm > limit * jnp.maximum(jnp.sqrt(square), least_length)

        return bisect(too_low, 0 * peak(v), peak(v))

    def support(self, direction: Array) -> Array:
        """It is the least `support_bound` over θ, so an inexact θ still gives an upper bound."""
        top = peak(direction)
        scaled = lax.stop_gradient(direction / binary_scale(direction))
        # As a share of the peak, θ has the right derivative where it stops at the peak.
        share = jnp.where(top > 0, self._threshold(scaled, least_length=0) / peak(scaled), 0)
        return self.support_bound(direction, [share * top])

    def support_bound(self, direction: Array, prices: list[Array]) -> Array:
        """Split the direction into a part with entries up to θ, and the rest, and bound each."""
        threshold = prices[0]  # the multiplier of the cap on |u|₁
        return threshold * self.limit + norm(soft(direction, threshold))

    def project(self, u: Array) -> Array:
        return self.repair(soft(u, self._threshold(u, least_length=1)))

    def repair(self, u: Array) -> Array:
        """Scale u down until it meets both limits."""
        return u / jnp.maximum(self.gauge(u, 0), 1)

    def gauge(self, u: Array, error: Array | int) -> Array:
        sizes = jnp.abs(u) + error
        one_norm, square = sums(sizes, sizes * sizes)
        return jnp.maximum(one_norm / self.limit, jnp.sqrt(square))

    def start(self, k: int, dtype: np.dtype) -> Array:
        # Equal parts make u zero, and 2k of this size are strictly inside both caps.
        part = jnp.minimum(self.limit, k**0.5) / (2 * k + 1)
        return jnp.full((2, k), part, dtype)

    def walls(self) -> list[Wall]:
        return [Wall(sign=-1, limit=0)]

    def caps(self, x: Array) -> list[Cap]:
        return [Cap.on_sum(x, self.limit), Cap.on_length(x)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SparseBall(LiftedSet):
    """The convex stand-in for a cluster of sparse signals.

    Its points are center + radius·u, for ‖u‖₂ ≤ 1 and ‖u‖₁ ≤ √sparsity. So it holds every point of
    the ball that differs from `center` in at most `sparsity` coordinates.

    Attributes:
        center: A vector of shape (n,).
        radius: A scalar, zero or more.
        sparsity: A positive scalar, which need not be whole. From n on, the set is the whole ball.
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

    def held_support(self, direction: Array, contact: Contact) -> Array:
        return self.support(direction)

    def lift(self) -> Lift:
        # A sparsity of n or more sets no limit. A huge one would only upset the solvers' scaling.
        limit = jnp.sqrt(jnp.minimum(self.sparsity, 4 * self.center.size))
        ball = Ball(self.center, self.radius).lift()
        return ball._replace(domain=UnitSparse(limit))
