"""The reduced sampler: a Gaussian Φ and a direction, in law, at a cost that does not depend on n.

Write Φ = LQ with L lower triangular and orthonormal rows in Q. A ball sees only L and v = Qu.
By Bartlett's decomposition L is N(0, 1) below the diagonal and L[j, j]² ~ χ²(n − j), and v holds
the first coordinates of a uniform unit vector. Leading blocks nest, as leading rows of Φ do.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from . import draws

# Each proposal is accepted with probability above 0.95, so all ten fail less than once in 1e13.
_PROPOSALS = 10


def _chi_square(freedom: Any, normal: Array, uniform: Array) -> Array:
    """One χ² draw for each row of proposals, by Marsaglia and Tsang's gamma sampler.

    With d = freedom/2 − 1/3, a standard normal g and t = g/√(9d), it proposes 2d(1 + t)³. It
    accepts if a uniform number's logarithm is at most 3d·(log(1 + t) − t + t²/2 − t³/3).

    Args:
        freedom: The degrees of freedom of each draw, which may be 0 or 1.
        normal: Standard normal numbers, one row for each draw and one column for each proposal.
        uniform: Uniform numbers of the same shape.
    """
    xp = freedom.__array_namespace__()
    d = (xp.maximum(freedom, 2) / 2 - 1 / 3).astype(normal.dtype)[:, None]
    t = normal / xp.sqrt(9 * d)

    # The direct form cancels for the tiny t of a large n, so there the series takes its place.
    series = -(t**4) * (1 / 4 - t / 5 + t**2 / 6 - t**3 / 7)
    is_small = jnp.abs(t) < 0.1
    direct = jnp.log1p(t) - t + t**2 / 2 - t**3 / 3
    remainder = jnp.where(is_small, series, direct)

    accepted = (t > -1) & (jnp.log1p(-uniform) <= 3 * d * remainder)
    first_accepted = jnp.argmax(accepted, axis=1, keepdims=True)
    proposals = 2 * d * (1 + t) ** 3
    sampled = jnp.take_along_axis(proposals, first_accepted, axis=1)[:, 0]

    # The sampler needs two degrees of freedom. With one, χ² is the square of a normal number.
    below_two = jnp.where(freedom == 1, normal[:, 0] ** 2, 0)
    return jnp.where(freedom >= 2, sampled, below_two)


def chi_square(words: Array, row: Array, freedom: Array) -> Array:
    """One draw, from the spare columns of this row of the key's table. Both may be traced."""
    columns = np.uint32(draws.SPARE_COLUMNS) + jnp.arange(2 * _PROPOSALS, dtype=jnp.uint32)
    for_normal, for_uniform = draws.bits(words, row.astype(jnp.uint32), columns).reshape(2, 1, -1)
    normal = draws.normal_from(for_normal).astype(freedom.dtype)
    return _chi_square(freedom[None], normal, draws.uniform_from(for_uniform))[0]


def _leading_coordinates(normal: Array, rest: Array) -> Array:
    """The first coordinates of a uniform unit vector in n dimensions, by stick-breaking.

    Coordinate j takes the share normal²/(normal² + rest) of the squared length that is left. Since
    rest[j] ~ χ²(n − 1 − j), that share has the law Beta(1/2, (n − 1 − j)/2).
    """
    log_shrinkage = jnp.cumsum(jnp.log1p(normal[:-1] ** 2 / rest[:-1]))
    none_before_first = jnp.zeros(1, log_shrinkage.dtype)
    left = jnp.exp(-jnp.concatenate([none_before_first, log_shrinkage]))
    return normal * jnp.sqrt(left / (normal**2 + rest))


def draw_reduced(words: Array, m: int, n: int) -> tuple[Array, Array]:
    """Return (L, v) in float32, with shapes (m, k) and (k,) for k = min(m, n)."""
    k = min(m, n)
    # Row j needs one normal number for v, and proposals for two χ² numbers.
    normal = draws.normal(words, (k, 2 * _PROPOSALS + 1), column=draws.SPARE_COLUMNS)
    uniform = draws.uniform(words, (k, 2 * _PROPOSALS), column=draws.SPARE_COLUMNS + 128)
    freedom = float(n) - np.arange(k)
    squares = _chi_square(
        np.stack([freedom, freedom - 1], axis=1).ravel(),
        normal[:, 1:].reshape(2 * k, _PROPOSALS),
        uniform.reshape(2 * k, _PROPOSALS),
    ).reshape(k, 2)

    below_diagonal = jnp.tril(draws.normal(words, (m, k)), -1)
    diagonal = jnp.sqrt(squares[:, 0])
    factor = jnp.where(jnp.eye(m, k, dtype=bool), diagonal[None], below_diagonal)
    return factor, _leading_coordinates(normal[:, 0], rest=squares[:, 1])
