"""Φ and its image of the difference set's centre, from which every solver and proof starts.

All here is in float64, on numbers that have been scaled: entries of Φ and of the sets are below
about 2.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.fusion import sums, total
from ..sensors.matrices.products import Operator, leading
from .norms import MAX_NORM, Norm

_TINY = float(np.finfo(np.float64).tiny)


def length(x: Array) -> Array:
    """The Euclidean norm along the last axis, rounded up where its squares underflow."""
    squares = total(x * x) if x.ndim == 1 else jnp.sum(x * x, axis=-1)
    return jnp.sqrt(squares + x.shape[-1] * _TINY)


class CenterImage(NamedTuple):
    """Φ, and what it makes of the centre c of a set. Bars denote entrywise absolute values."""

    phi: Any  # an array or an `Operator`, in any dtype that holds it exactly
    center: Array  # c
    image: Array  # b = Φc
    spread: Array  # |Φ||c|: the summed sizes of b's terms, to which b's rounding is proportional
    norms: Array  # the Euclidean norm of each row of Φ
    may_underflow: Array  # whether an input is so small that a term of b may have been lost whole

    @classmethod
    def of(cls, phi: Any, center: Array, may_underflow: Array | bool = False) -> "CenterImage":
        if isinstance(phi, Operator):
            exact = phi.astype(float)
            products = exact.image(center), exact.spread(center), exact.row_norms()
            return cls(phi, center, *products, jnp.asarray(may_underflow))
        # All three sums take one pass over Φ.
        entries = phi.astype(float)
        terms = entries * center[None]
        image, spread, squares = sums(terms, jnp.abs(terms), entries * entries)
        return cls(phi, center, image, spread, jnp.sqrt(squares), jnp.asarray(may_underflow))

    def leading(self, size: int) -> "CenterImage":
        """For the first `size` rows of Φ."""
        return self._replace(
            phi=leading(self.phi, size),
            image=self.image[:size],
            spread=self.spread[:size],
            norms=self.norms[:size],
        )

    def used(self, m: Array) -> Array:
        """A mask of the leading m rows."""
        return jnp.arange(len(self.image)) < m

    def scale(self, used: Array | bool = True, norm: Norm = MAX_NORM) -> Array:
        """What `tol` is relative to, over the `used` rows.

        That is the norm of Φc, unless Φc is small only because its terms cancel.
        """
        sizes = jnp.maximum(jnp.abs(self.image), self.spread / 8)
        return norm.of_sizes(jnp.where(used, sizes, 0))

    def capped(self, radii: Array) -> Array:
        """Radii of balls about c, cut to 2‖c‖. Any ball that holds the origin has a margin of 0."""
        return jnp.minimum(radii, 2 * length(self.center))
