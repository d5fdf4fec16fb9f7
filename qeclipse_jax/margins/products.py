"""Float64 products of a vector with a large float32 Φ, which is widened a few rows at a time.

Left to itself, XLA would first copy all of Φ into float64. On a CPU that copy, and the fresh memory
for it, cost more than the few products that a trial needs.
"""

import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot

_LARGE = 2**20  # entries; a smaller Φ stays in the cache, and is best widened once
_BLOCK = 8  # rows


def prepared(phi: Array) -> Array:
    """Φ in the dtype that suits the two products below."""
    return phi if phi.size >= _LARGE else phi.astype(float)


def combination(weights: Array, phi: Array) -> Array:
    """Φᵀw."""
    if phi.dtype == jnp.float64:
        return dot(weights, phi)

    def add_block(block: Array, total: Array) -> Array:
        for offset in range(_BLOCK):
            row = _BLOCK * block + offset
            total += weights[row] * phi[row].astype(float)
        return total

    blocks = len(phi) // _BLOCK
    rest = dot(weights[_BLOCK * blocks :], phi[_BLOCK * blocks :].astype(float))
    return lax.fori_loop(0, blocks, add_block, rest) if blocks else rest


def image(phi: Array, x: Array) -> Array:
    """Φx."""
    if phi.dtype == jnp.float64:
        return dot(phi, x)
    return lax.map(lambda row: dot(row.astype(float), x), phi, batch_size=_BLOCK)
