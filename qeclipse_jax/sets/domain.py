"""Domains: the standard sets, such as the unit ball, of which the classes are affine images.

A point of a domain is called u. The proofs trust a domain's supports, `repair`, `gauge`, `extent`
and `blur`. Its other methods only steer the solvers.

The interior-point method sees a domain through variables x of shape (1, k), where u = x, or (2, k),
where u = x₀ − x₁. It has two kinds of constraint: a *wall* bounds each variable alone, and a *cap*
bounds them together.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import cast
from .._jax.fusion import sums_and_maxima, total


class Wall(NamedTuple):
    """The constraint sign·x <= limit, for every variable."""

    sign: int
    limit: float


class Cap(NamedTuple):
    """A constraint g(x) <= 0, evaluated at one x.

    Attributes:
        value: g(x).
        gradient: The gradient of g at x.
        curvature: The Hessian of g is this times the identity.
    """

    value: Array
    gradient: Array
    curvature: int

    @classmethod
    def on_sum(cls, x: Array, limit: Array | float) -> "Cap":
        """The variables sum to at most `limit`."""
        return cls(value=total(x) - limit, gradient=jnp.ones_like(x), curvature=0)

    @classmethod
    def on_length(cls, x: Array) -> "Cap":
        """The variables have a Euclidean length of at most 1."""
        return cls(value=(total(x * x) - 1) / 2, gradient=x, curvature=1)


class Contact(NamedTuple):
    """Where the solution lies in one set, which a derivative holds fixed.

    Attributes:
        u: In the set's domain, or for an intersection in that of the uncut set.
        point: In the caller's coordinates.
        prices: For an intersection, each model's part of the normal, at a normal of length 1.
    """

    u: Array
    point: Array
    prices: Array | None = None


class Domain:
    """A closed convex set of about unit size, as a pytree.

    Attributes:
        adds: Whether two images of it with diagonal axes sum to one image, whose axes are their
            sum. Two balls make a ball in this way, and two boxes a box.
        symmetric: Whether −u lies in it whenever u does.
        is_valid: False if the domain turned out to be empty as it was made.
    """

    adds = False
    symmetric = False
    is_valid: Any = True

    def support(self, direction: Array) -> Array:
        """The largest ⟨direction, u⟩ over the domain."""
        raise NotImplementedError

    def rough_support(self, direction: Array) -> Array:
        """At least `support`. A domain whose support takes a search cuts that short."""
        return self.support(direction)

    def no_prices(self) -> Array | None:
        """Prices of zero, for a domain that has any (see `within.py`)."""
        return None

    def prices_along(self, direction: Array) -> Array | None:
        """Good prices, found by a search, for a domain that has any."""
        return None

    def priced_support(self, direction: Array, prices: Array | None) -> Array:
        """At least `support`, whatever prices a solver has proposed for a direction of length 1."""
        return self.support(direction)

    def project(self, u: Array) -> Array:
        """The point of the domain that is nearest to `u`."""
        raise NotImplementedError

    def repair(self, u: Array) -> Array:
        """A point of the domain, close to a `u` that is close to it. It need not be the nearest."""
        return self.project(u)

    def held(self, u: Array, rounding: Array) -> Array:
        """A u near this one, whose point stays in any signal model if it is rounded by so much.

        `rounding` has an entry for each coordinate, in units of the largest entry of the axes.
        """
        return u

    def gauge(self, u: Array, error: Array) -> Array:
        """For a signal model: a factor that makes the domain hold all within `error` of u."""
        raise NotImplementedError

    def contact(self, u: Array, point: Array, normal: Array, prices: Array | None) -> Contact:
        """What a derivative needs of a solution whose hyperplane has this `normal`."""
        return Contact(u, point)

    def extent(self, sizes: Array) -> Array:
        """For each row of numbers >= 0, a bound on its product with |u| over the whole domain.

        The proofs bound their rounding with it. This default is for a domain in the unit ball.
        """
        squares, top = sums_and_maxima([sizes * sizes], [sizes])
        return jnp.maximum(jnp.sqrt(squares), top)  # the squares may underflow

    def blur(self, sizes: Array) -> Array | float:
        """The error that a user's code may add along rows whose entries have these sizes."""
        return 0.0

    def safe_step(self, entries: Array) -> Array:
        """How far so many entries of u may all move from the centre, and stay inside.

        It only steers: whoever takes the step repairs the result.
        """
        return 1 / (2 * jnp.maximum(entries, 1).astype(float))

    def extended(self, count: int) -> Self | None:
        """The domain for so many axes, of which the new ones are zero. None if there is none."""
        return None

    def narrowed(self, dtype: np.dtype) -> Self:
        """The domain with its numbers rounded to the dtype that a solver works in."""
        return cast(self, dtype)

    def start(self, k: int, dtype: np.dtype) -> Array:
        """Variables for a u of k entries, well inside the domain, at the set's centre."""
        return jnp.zeros((1, k), dtype)

    def walls(self) -> list[Wall]:
        """The constraints on each variable alone."""
        return []

    def caps(self, x: Array) -> list[Cap]:
        """The constraints on the variables together, at x."""
        return []

    def support_bound(self, direction: Array, prices: list[Array]) -> Array:
        """At least `support`, and close to it when the caps' multipliers are nearly optimal.

        `prices` holds those Lagrange multipliers. A domain whose `support` needs a search uses them
        in its place.
        """
        return self.support(direction)
