"""Matrix products that keep their precision, and that do not copy a large Φ.

Given a float32 Φ and a float64 vector, XLA would first copy all of Φ into float64. On a CPU that
copy, and the fresh memory for it, cost more than the few products that a trial needs. So
`combination` and `image` widen a large Φ a few rows at a time.
"""

import jax.numpy as jnp
from jax import Array, lax

_LARGE = 2**20  # entries; a smaller Φ stays in the cache, and is best widened once
_BLOCK = 8  # rows that are widened together


def dot(x: Array, y: Array) -> Array:
    """`x @ y` in full precision. A GPU's default is TF32, which would void the certificates."""
    if jnp.result_type(x, y) == jnp.float64:  # no device lowers the precision of float64
        return jnp.matmul(x, y, precision="default")
    # `Precision.HIGHEST` means the same, but JAX 0.12 runs it twenty times slower on a CPU.
    return jnp.matmul(x, y, precision="F32_F32_F32")


def prepared(phi: Array) -> Array:
    """Φ in the dtype that suits `combination` and `image`: float64, unless it is large."""
    return phi if phi.size >= _LARGE else phi.astype(float)


def combination(weights: Array, phi: Array) -> Array:
    """Φᵀw in float64, for float64 weights w."""
    if phi.dtype == jnp.float64:
        return dot(weights, phi)

    def add_block(block: Array, total: Array) -> Array:
        for offset in range(_BLOCK):
            row = _BLOCK * block + offset
            total += weights[row] * phi[row].astype(float)
        return total

    blocks = len(phi) // _BLOCK
    covered = _BLOCK * blocks
    from_last_rows = dot(weights[covered:], phi[covered:].astype(float))
    if blocks == 0:
        return from_last_rows
    return lax.fori_loop(0, blocks, add_block, from_last_rows)


def image(phi: Array, x: Array) -> Array:
    """Φx in float64, for a float64 vector x."""
    if phi.dtype == jnp.float64:
        return dot(phi, x)
    return lax.map(lambda row: dot(row.astype(float), x), phi, batch_size=_BLOCK)
