"""Φ as the engine for balls sees it: through products, whether it is an array or an `Operator`.

Each product is taken in the dtype of its vector. Bars denote entrywise absolute values.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import float_dtype, is_traced
from ..._core.exact import Computed, as_given, rounded, widened
from ..._jax import products
from ..._jax.derivative import finite_part
from ..._jax.products import dot

# With more entries than this, a structured Φ is solved faster through its products than formed.
MOST_FORMED = 2**20


class Operator:
    """A matrix that is never formed. It is a frozen dataclass, and a pytree.

    Attributes:
        FACTORS: The fields of floats. Each entry of the matrix is a product of one number of each.
    """

    FACTORS: ClassVar[tuple[str, ...]]

    @property
    def shape(self) -> tuple[int, int]:
        """(m, n)."""
        raise NotImplementedError

    def image(self, x: Array) -> Array:
        """Φx."""
        raise NotImplementedError

    def combination(self, weights: Array) -> Array:
        """Φᵀw."""
        raise NotImplementedError

    def row_norms(self) -> Array:
        """At least the length of each row, to rounding, in the dtype of the factors."""
        raise NotImplementedError

    def spread(self, x: Array) -> Array:
        """At least |Φ||x|, to rounding."""
        return self.row_norms() * jnp.sqrt(jnp.sum(x * x))

    def extra_roundings(self) -> Any:
        """How many roundings its products may err by, beyond those of a sum over m + n terms."""
        return 0

    def leading(self, size: int) -> Self:
        """Its first `size` rows."""
        raise NotImplementedError

    def is_valid(self) -> Array:
        """Whether its indices name a matrix. If not, its products mean nothing."""
        return jnp.array(True)

    def todense(self) -> Array:
        """The (m, n) array, in the dtype of the factors."""
        raise NotImplementedError

    def float64_entries(self) -> Array:
        """`todense` for float64 factors. Each entry is right to one rounding, or else is NaN."""
        raise NotImplementedError

    def formed(self) -> Computed:
        """Its entries for a proof, which the dtype of the factors may not hold."""
        dtype = float_dtype(self)
        given = self.with_factors(as_given)
        like: Any = np.zeros((), dtype)
        if is_traced(self):
            # A NaN in one factor would otherwise reach the gradient of the other.
            like = finite_part(given.with_factors(partial(rounded, dtype=dtype))).todense()
        return Computed.by(_float64_entries, (), (given,), like)

    def with_factors(self, change: Callable[[Any], Any]) -> Self:
        changed = {name: change(getattr(self, name)) for name in self.FACTORS}
        return replace(self, **changed)  # type: ignore[type-var]

    def astype(self, dtype: Any) -> Self:
        return self.with_factors(lambda factor: factor.astype(dtype))


def _float64_entries(given: Operator) -> Array:
    return given.with_factors(widened).float64_entries()


def image(phi: Any, x: Array) -> Array:
    """Φx."""
    return phi.image(x) if isinstance(phi, Operator) else dot(phi.astype(x.dtype), x)


def combination(weights: Array, phi: Any) -> Array:
    """Φᵀw."""
    if isinstance(phi, Operator):
        return phi.combination(weights)
    return dot(weights, phi.astype(weights.dtype))


def float64_products(phi: Any) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    """`combination` and `image` for a loop of float64 vectors. They copy no large array."""
    if isinstance(phi, Operator):
        return phi.combination, phi.image
    entries = products.prepared(phi)
    return partial(products.combination, phi=entries), partial(products.image, entries)


def spread(phi: Any, x: Array) -> Array:
    """At least |Φ||x|."""
    if isinstance(phi, Operator):
        return phi.astype(x.dtype).spread(x)
    return dot(jnp.abs(phi).astype(x.dtype), jnp.abs(x))


def leading(phi: Any, size: int) -> Any:
    """The first `size` rows."""
    return phi.leading(size) if isinstance(phi, Operator) else phi[:size]


def is_finite(phi: Any) -> Array:
    factors = [getattr(phi, name) for name in phi.FACTORS] if isinstance(phi, Operator) else [phi]
    return jnp.stack([jnp.isfinite(factor).all() for factor in factors]).all()
