"""Gaussian widths, w(K) = E sup gᵀx over x in K."""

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
from ..random import draws
from ..sets.base import ConvexSet, LiftedSet
from ..sets.custom import check_set
from .arguments import two_balls


def cone_width(*, n: ArrayLike, sigma: ArrayLike, radii: Any) -> Any:
    """The width of the unit vectors in the cone of the difference ball. It is close to ρ√n.

    The cone is circular, with half-angle α = arcsin ρ. For g at an angle θ to its axis the supremum
    is |g|·cos(θ − α), except inside the cone, where it is |g|.
    """
    size, gap, radius = two_balls(n, sigma, radii)
    ratio, plane = radius / (gap + radius), np.maximum(size, 2)
    mean_chi = np.sqrt(2) * poch((plane - 1) / 2, 0.5)  # with n − 1 degrees of freedom
    nodes, weights = np.polynomial.legendre.leggauss(96)
    angle = np.arcsin(ratio)[..., None]
    # θ has density ∝ sinⁿ⁻²θ, which is negligible more than 12/√n below the rim.
    span = np.minimum(angle, 12 / np.sqrt(plane)[..., None])
    depth = span * (nodes + 1) / 2
    excess = 2 * np.sin(depth / 2) ** 2 * np.sin(angle - depth) ** (plane[..., None] - 2)
    inside = (plane - 1) / np.sqrt(2 * np.pi) * ((excess * span / 2) @ weights)
    return np.where(size > 1, ratio * mean_chi + inside, 0)[()]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Width:
    value: Array
    standard_error: Array


def mean_width(key: Array, a: ConvexSet, *, samples: int = 1000) -> Width:
    """Estimate the width of any set from `samples` Gaussian directions."""
    check_set("a", a)
    samples = check_count("samples", samples, least=2)
    return _mean_width(draws.key_words(key), cast(a, float_dtype(a)), samples)


@partial(jax.jit, static_argnums=2)
def _mean_width(words: Array, a: Any, samples: int) -> Width:
    center = jnp.asarray(a.center)

    def half_extent(index: Array) -> Array:
        g = draws.normal(draws.trial_words(words, index), (1, center.size))[0].astype(center.dtype)
        # gᵀ·center averages to zero, and would only add variance.
        return a.lift().reach(g) if isinstance(a, LiftedSet) else a.support(g) - dot(g, center)

    values = lax.map(half_extent, jnp.arange(samples), batch_size=min(samples, 64))
    return Width(values.mean(), values.std(ddof=1) / samples**0.5)
