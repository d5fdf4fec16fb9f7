"""A Gaussian Φ, drawn so that two balls are likely to eclipse, and the weight that undoes that.

Write Φ = [g | H], with the line between the centres as the first axis. The balls eclipse when g
lies in the sum of an ellipsoid, whose shape is HHᵀ, and a cube, whose side is about δ. With
B = (1 − ridge)·HHᵀ/(n − 1) + ridge·I for that sum, g is drawn in proportion to
exp(−|g|²/2 − strength·gᵀB⁻¹g/2). H keeps its law, and enters by its triangular factor.
"""

import jax.numpy as jnp
from jax import Array

from ..._core.arrays import dot
from ..._jax.linalg import cholesky, solve_factored, solve_lower
from ..._jax.wide import wide
from . import draws
from .reduced import draw_reduced


@wide
def _first_column(
    factor: Array, normal: Array, used: Array, strength: Array, ridge: Array
) -> tuple[Array, Array]:
    """The column g, and the log of its true density over the drawn one.

    Args:
        factor: A matrix F with FFᵀ = HHᵀ/(n − 1).
        normal: Two columns of standard normal numbers.
        used: Which rows count. The others are padding, and do not change the weight.
        strength: How hard g is pulled towards the eclipse. The results take its dtype.
        ridge: The cube's share of B.
    """
    dtype = strength.dtype
    identity = jnp.eye(len(used))
    factor = factor.astype(float)
    normal = normal.astype(float)
    strength = strength.astype(float)
    ridge = ridge.astype(float)

    factor = jnp.where(used[:, None], factor, 0)
    b = (1 - ridge) * dot(factor, factor.T) + jnp.diag(jnp.where(used, ridge, 1))
    b_plus_strength = b + strength * identity
    root = cholesky(b, symmetrise=True)
    shifted_root = cholesky(b_plus_strength, symmetrise=True)

    # g must have the covariance B/(B + strength). It is drawn as (B + strength)⁻¹ times a vector
    # whose covariance is B² + strength·B, since that takes no difference which could cancel.
    numerator = dot(b, normal[:, 0]) + jnp.sqrt(strength) * dot(root, normal[:, 1])
    column = solve_factored(shifted_root, numerator)

    # The log weight is strength·gᵀB⁻¹g/2 + log(det B / det(B + strength))/2, one term to a row.
    quadratic = strength / 2 * solve_lower(root, column) ** 2
    log_determinant = jnp.log(jnp.diagonal(root) / jnp.diagonal(shifted_root))
    log_weight = jnp.sum(jnp.where(used, quadratic + log_determinant, 0))
    return column.astype(dtype), log_weight.astype(dtype)


def draw_tilted(
    words: Array, size: int, m: Array, n: int, strength: Array, ridge: Array
) -> tuple[Array, Array]:
    """Φ with `size` rows, and the log of the true density over the drawn one, for the first m."""
    other_columns = max(n - 1, 1)
    factor, _ = draw_reduced(words, size, other_columns)
    factor = factor.astype(strength.dtype)
    if n == 1:  # H has no column, and one of zeros stands for it
        factor = jnp.zeros_like(factor)

    normal = draws.normal(words, (size, 2), column=draws.SPARE_COLUMNS + 64)
    used = jnp.arange(size) < m
    column, log_weight = _first_column(factor / other_columns**0.5, normal, used, strength, ridge)
    return jnp.concatenate([column[:, None], factor], axis=1), log_weight
