"""Gaussian widths, w(K) = E sup gᵀx over x in K."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike
from scipy.special import poch

from .._core.arrays import cast, dot, float_dtype
from .._core.checks import check_count
from .._jax.guest import kernel
from .._jax.tracing import node_types
from ..sensors.random import draws
from ..sets.base import ConvexSet, LiftedSet
from ..sets.custom import check_set, lifted
from .arguments import as_two_balls

_QUADRATURE_NODES = 96
_BATCH = 64  # directions at a time, which bounds the memory


def cone_width(*, n: ArrayLike, sigma: ArrayLike, radii: Any) -> Any:
    """The Gaussian width of the unit vectors in the cone of the difference ball.

    Args:
        n: the dimension.
        sigma: the gap σ between the balls.
        radii: the two radii, whose sum is r.

    Returns:
        The width w, which is close to √n·r/(σ + r). It is 0 at n = 1.
    """
    # The cone is circular, with half-angle α = arcsin ρ. For g at an angle θ to its axis, the
    # supremum is |g|·cos(θ − α) outside the cone, and |g| inside it. So w is the mean of the first
    # expression over all g, plus the mean of |g|·(1 − cos(α − θ)) over the inside.
    dimension, gap, r = as_two_balls(n, sigma, radii)
    rho = r / (gap + r)
    at_least_two = np.maximum(dimension, 2)

    # |g|·cos θ has mean 0, and |g|·sin θ has the χ law with n − 1 degrees of freedom.
    mean_chi = np.sqrt(2) * poch((at_least_two - 1) / 2, 0.5)
    over_all = rho * mean_chi

    # θ has a density in proportion to sinⁿ⁻²θ, which is negligible more than 12/√n inside the rim.
    alpha = np.arcsin(rho)[..., None]
    span = np.minimum(alpha, 12 / np.sqrt(at_least_two)[..., None])
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
    depth = span * (nodes + 1) / 2  # α − θ
    one_less_cosine = 2 * np.sin(depth / 2) ** 2
    density = np.sin(alpha - depth) ** (at_least_two[..., None] - 2)
    integral = (one_less_cosine * density * span / 2) @ weights
    # The factor is E|g| over the integral of sinⁿ⁻²θ from 0 to π.
    over_inside = (at_least_two - 1) / np.sqrt(2 * np.pi) * integral

    return np.where(dimension > 1, over_all + over_inside, 0)[()]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Width:
    """The answer of `mean_width`.

    Attributes:
        value: the estimated width.
        standard_error: the standard error of that estimate.
    """

    value: Array
    standard_error: Array


@kernel
def mean_width(key: Array, a: ConvexSet, *, samples: int = 1000) -> Width:
    """Estimate the Gaussian mean width of any set: E sup gᵀx over its points x.

    Args:
        key: a JAX key.
        a: the set.
        samples: how many standard normal vectors g to average over, at least 2.

    Returns:
        The estimate and its standard error.
    """
    check_set("a", a)
    samples = check_count("samples", samples, least=2)
    a = cast(a, float_dtype(a))
    known_by = node_types(a), jax.tree.structure(lifted(a))
    return _mean_width(draws.key_words(key), a, samples, known_by)


@partial(jax.jit, static_argnums=(2, 3))
def _mean_width(words: Array, a: Any, samples: int, known_by: Hashable) -> Width:
    """`known_by` only keeps apart the programs of sets with the same fields and other code."""
    center = jnp.asarray(a.center)

    def reach(index: Array) -> Array:
        """sup gᵀ(x − center). The term gᵀ·center averages to zero, and would only add variance."""
        sample_words = draws.trial_words(words, index)
        g = draws.normal(sample_words, (1, center.size))[0].astype(center.dtype)
        if isinstance(a, LiftedSet) and a.uncut is a:
            return a.lift().reach(g)
        return a.support(g) - dot(g, center)

    reaches = lax.map(reach, jnp.arange(samples), batch_size=min(samples, _BATCH))
    return Width(reaches.mean(), reaches.std(ddof=1) / samples**0.5)
