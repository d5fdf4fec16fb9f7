"""A reverse derivative for the search that finds an intersection's centre. All is in float64.

The search is a loop of projections, and some of those bisect or decompose, which hides their
derivative from JAX. But a projection on a convex set is the gradient of a convex function, so its
Jacobian is symmetric. One central difference along the cotangent therefore pulls that back, for any
domain, to about six digits.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import binary_scale, dot
from .._jax.derivative import with_tangent_of
from .._jax.reversible import reversible_loop
from .domain import Domain
from .within import Cut, Within

_STEP = 2.0**-20


@jax.custom_vjp
def _projection(domain: Domain, u: Array) -> Array:
    return domain.project(u)


def _projection_forward(domain: Domain, u: Array) -> tuple[Array, tuple[Domain, Array]]:
    return domain.project(u), (domain, u)


def _projection_backward(saved: tuple[Domain, Array], cotangent: Array) -> tuple[Any, Array]:
    """A domain here has at most one number, which is positive: the limit of a sparse ball."""
    domain, u = saved
    size = binary_scale(cotangent)

    def nearby(move: Array, growth: Array) -> Array:
        grown = jax.tree.map(lambda x: x if x.dtype == bool else x * (1 + growth), domain)
        return grown.project(u + move * cotangent / size)

    steps = _STEP * jnp.array([[1.0, -1, 0, 0], [0, 0, 1, -1]])
    ahead, behind, larger, smaller = jax.vmap(nearby)(*steps)
    by_growth = dot(cotangent, larger - smaller) / (2 * _STEP)
    by_domain = jax.tree.map(lambda x: None if x.dtype == bool else by_growth / x, domain)
    return by_domain, size * (ahead - behind) / (2 * _STEP)


_projection.defvjp(_projection_forward, _projection_backward)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Reversible(Domain):
    """A domain with the same values, and a derivative of all that the search asks of it."""

    domain: Domain

    def project(self, u: Array) -> Array:
        return _projection(self.domain, u)

    def repair(self, u: Array) -> Array:
        # The search repairs only the results of projections, which that moves by a rounding.
        domain, point = lax.stop_gradient((self.domain, u))
        return with_tangent_of(domain.repair(point), u)

    def support(self, direction: Array) -> Array:
        return self.domain.support(direction)

    def gauge(self, u: Array, error: Array) -> Array:
        return self.domain.gauge(u, error)

    def extent(self, sizes: Array) -> Array:
        return self.domain.extent(sizes)


def reversible_within(base: Domain, axes: Array, cuts: list[Cut], is_valid: Array) -> Within:
    """`Within.of`, whose `origin` now has a reverse derivative."""
    cuts = [cut._replace(domain=_Reversible(cut.domain)) for cut in cuts]
    return Within.of(_Reversible(base), axes, cuts, is_valid, loop=reversible_loop)
