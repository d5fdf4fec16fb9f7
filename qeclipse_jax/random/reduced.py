"""The reduced sampler: a Gaussian Φ and a direction, in law, at a cost that does not depend on n.

Write Φ = LQ with L lower triangular and orthonormal rows in Q. A ball sees only L and v = Qu.
By Bartlett's decomposition L is N(0, 1) below the diagonal and L[j, j]² ~ χ²(n − j), and v holds
the first coordinates of a uniform unit vector. Leading blocks nest, as leading rows of Φ do.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from . import draws

# Each proposal is accepted with probability above 0.95, so all ten fail less than once in 1e13.
_PROPOSALS = 10


def _chi_square(freedom: np.ndarray, normal: Array, uniform: Array) -> Array:
    """One χ² draw for each row of proposals, by Marsaglia and Tsang's gamma sampler."""
    d = (np.maximum(freedom, 2) / 2 - 1 / 3).astype(np.float32)[:, None]
    t = normal / np.sqrt(9 * d)
    # log(1 + t) less its cubic. The direct form cancels for the tiny t of a large n.
    series = -(t**4) * (1 / 4 - t / 5 + t**2 / 6 - t**3 / 7)
    excess = jnp.where(jnp.abs(t) < 0.1, series, jnp.log1p(t) - t + t**2 / 2 - t**3 / 3)
    accepted = (t > -1) & (jnp.log1p(-uniform) <= 3 * d * excess)
    first = jnp.argmax(accepted, axis=1, keepdims=True)
    value = jnp.take_along_axis(2 * d * (1 + t) ** 3, first, axis=1)[:, 0]
    return jnp.where(freedom >= 2, value, jnp.where(freedom == 1, normal[:, 0] ** 2, 0))


def draw_reduced(words: Array, m: int, n: int) -> tuple[Array, Array]:
    """Return (L, v) in float32, with shapes (m, k) and (k,) for k = min(m, n)."""
    k = min(m, n)
    left = float(n) - np.arange(k)
    normal = draws.normal(words, (k, 2 * _PROPOSALS + 1), column=draws.SPARE_COLUMNS)
    uniform = draws.uniform(words, (k, 2 * _PROPOSALS), column=draws.SPARE_COLUMNS + 128)
    squares = _chi_square(
        np.stack([left, left - 1], axis=1).ravel(),
        normal[:, 1:].reshape(2 * k, _PROPOSALS),
        uniform.reshape(2 * k, _PROPOSALS),
    ).reshape(k, 2)
    below = jnp.tril(draws.normal(words, (m, k)), -1)
    factor = jnp.where(jnp.eye(m, k, dtype=bool), jnp.sqrt(squares[:, 0])[None], below)

    # Stick-breaking: coordinate j takes a Beta(1/2, (n − 1 − j)/2) share of what is left.
    head, rest = normal[:, 0], squares[:, 1]
    spent = jnp.cumsum(jnp.log1p(head[:-1] ** 2 / rest[:-1]))
    remaining = jnp.exp(-jnp.concatenate([jnp.zeros(1, spent.dtype), spent]))
    return factor, head * jnp.sqrt(remaining / (head**2 + rest))
