"""The standard sets of which the classes are affine images.

The interior-point method sees a domain through variables x of shape (1, k), where u = x, or (2, k),
where u = x₀ − x₁. Walls bound each variable, and caps bound them together.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import cast
from .._jax.kernels import sums_and_maxima, total


class Wall(NamedTuple):
    """sign·x <= limit, for every variable."""

    sign: int
    limit: float


class Cap(NamedTuple):
    """g(x) <= 0, for a g whose Hessian is `curvature` times the identity."""

    value: Array
    gradient: Array
    curvature: int

    @classmethod
    def on_sum(cls, x: Array, limit: Array | float) -> "Cap":
        return cls(total(x) - limit, jnp.ones_like(x), 0)

    @classmethod
    def on_length(cls, x: Array) -> "Cap":
        return cls((total(x * x) - 1) / 2, x, 1)


class Domain:
    adds = False  # whether two images with diagonal axes sum to one, whose axes are their sum
    symmetric = False  # about the origin
    extends = False  # whether more axes, all zero, may follow with no change to the domain

    def support(self, direction: Array) -> Array:
        raise NotImplementedError

    def project(self, u: Array) -> Array:
        raise NotImplementedError

    def repair(self, u: Array) -> Array:
        """A point of the domain, close to a `u` that is close to it."""
        return self.project(u)

    def extent(self, sizes: Array) -> Array:
        """For each row of numbers >= 0, a bound on its product with |u|. Here |u|₂ <= 1."""
        squares, top = sums_and_maxima([sizes * sizes], [sizes])
        return jnp.maximum(jnp.sqrt(squares), top)  # the squares may underflow

    def blur(self, sizes: Array) -> Array | float:
        """The error that a user's code may add along rows whose entries have these sizes."""
        return 0.0

    def narrowed(self, dtype: np.dtype) -> Self:
        return cast(self, dtype)

    def start(self, k: int, dtype: np.dtype) -> Array:
        """Variables well inside the domain, at the set's centre."""
        return jnp.zeros((1, k), dtype)

    def walls(self) -> list[Wall]:
        return []

    def caps(self, x: Array) -> list[Cap]:
        return []

    def support_bound(self, direction: Array, prices: list[Array]) -> Array:
        """At least `support`, and close to it when the caps' multipliers are nearly optimal."""
        return self.support(direction)
