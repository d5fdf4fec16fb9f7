"""The norms in which a margin is measured, and their duals.

Every bound rests on one inequality: ‖y‖ >= λᵀy whenever the dual norm of λ is at most 1.
"""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import bisect, peak, soft
from .._jax.fusion import largest, total

_TINY = 2.0**-1022


@dataclass(frozen=True)
class Norm:
    """A norm of the images, as a pytree.

    Attributes:
        order: 1, 2 or infinity.
    """

    order: float = field(metadata={"static": True})

    def of_sizes(self, sizes: Array) -> Array:
        """The norm of a vector with no negative entry."""
        raise NotImplementedError

    def dual(self, multipliers: Array) -> Array:
        """The dual norm."""
        raise NotImplementedError

    def subgradient(self, y: Array) -> Array:
        """A λ of dual norm 1 for which λᵀy is the norm of y."""
        raise NotImplementedError

    def dual_step(self, multipliers: Array, lengths: Array, balance: Array) -> Array:
        """The end of an ascent in λ by steps of balance·lengths: a projection on the dual ball."""
        raise NotImplementedError

    def value(self, y: Array) -> Array:
        """What a solver minimises: the norm of y, unless there is a dead zone."""
        return self.of_sizes(jnp.abs(y))

    def cost(self, multipliers: Array) -> Array | int:
        """By how much `value` may lie below λᵀy, for a λ of dual norm 1."""
        return 0

    def of_constant(self, size: Any, like: Array) -> Any:
        """The norm of a vector that is shaped `like` this one, and has this size in every entry."""
        return size * self.of_sizes(jnp.ones_like(like))

    def rounded_up(self, norm: Any, theta: Any) -> Array:
        """A computed norm, with room for the relative rounding θ of a sum."""
        return norm * (1 + theta)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MaxNorm(Norm):
    """The largest magnitude, in which τ > δ separates the signatures."""

    order: float = field(default=math.inf, metadata={"static": True})

    def of_sizes(self, sizes: Array) -> Array:
        return largest(sizes)

    def dual(self, multipliers: Array) -> Array:
        return total(jnp.abs(multipliers))

    def subgradient(self, y: Array) -> Array:
        return jnp.where(jnp.arange(y.size) == jnp.argmax(jnp.abs(y)), jnp.sign(y), 0)

    def dual_step(self, multipliers: Array, lengths: Array, balance: Array) -> Array:
        def too_low(level: Array) -> Array:
            return self.dual(soft(multipliers, level * lengths)) > 1

        highest = peak(multipliers / lengths)  # this level leaves only zeros
        level = bisect(too_low, 0 * highest, highest)
        return soft(multipliers, level * lengths)

    def of_constant(self, size: Any, like: Array) -> Any:
        return size

    def rounded_up(self, norm: Any, theta: Any) -> Array:
        return norm  # a maximum rounds nothing


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OneNorm(Norm):
    """The sum of the magnitudes, as in the paper's quasi-isometry.

    Attributes:
        dead_zone: Each magnitude counts only by what it exceeds this, which has the unit of τ.
    """

    order: float = field(default=1, metadata={"static": True})
    dead_zone: Any = None

    @property
    def width(self) -> Array | int:
        """Of the dead zone."""
        return 0 if self.dead_zone is None else self.dead_zone

    def of_sizes(self, sizes: Array) -> Array:
        return total(sizes)

    def dual(self, multipliers: Array) -> Array:
        return peak(multipliers)

    def subgradient(self, y: Array) -> Array:
        return jnp.sign(y)

    def dual_step(self, multipliers: Array, lengths: Array, balance: Array) -> Array:
        return jnp.clip(soft(multipliers, self.width * balance * lengths), -1, 1)

    def value(self, y: Array) -> Array:
        return total(jnp.maximum(jnp.abs(y) - self.width, 0))

    def cost(self, multipliers: Array) -> Array:
        return self.width * total(jnp.abs(multipliers))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TwoNorm(Norm):
    """The Euclidean norm."""

    order: float = field(default=2, metadata={"static": True})

    def of_sizes(self, sizes: Array) -> Array:
        # Each square that underflows is replaced by a larger number.
        squares = jnp.where(sizes > 0, jnp.maximum(sizes * sizes, _TINY), sizes)
        return jnp.sqrt(total(squares))

    def dual(self, multipliers: Array) -> Array:
        return self.value(multipliers)

    def subgradient(self, y: Array) -> Array:
        return y / self.value(y)

    def dual_step(self, multipliers: Array, lengths: Array, balance: Array) -> Array:
        def too_low(level: Array) -> Array:
            return self.dual(multipliers / (1 + level * lengths)) > 1

        highest = self.dual(multipliers / lengths)
        level = bisect(too_low, 0 * highest, highest)
        return multipliers / (1 + level * lengths)


MAX_NORM = MaxNorm()
NORMS = {norm.order: norm for norm in (OneNorm(), TwoNorm(), MAX_NORM)}


def checked_norm(order: Any) -> Norm:
    """The norm that a `norm` argument stands for."""
    if isinstance(order, bool) or not isinstance(order, Real) or float(order) not in NORMS:
        raise ValueError(f"norm must be 1, 2 or math.inf, and not traced; got {order!r}")
    return NORMS[float(order)]
