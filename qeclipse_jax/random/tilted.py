"""A Gaussian Φ, drawn so that two balls are likely to eclipse, and the weight that undoes that.

Write Φ = [g | H], with the line between the centres as the first axis. The balls eclipse when g
lies in the sum of an ellipsoid, whose shape is HHᵀ, and a cube, whose side is about δ. With
B = (1 − ridge)·HHᵀ/(n − 1) + ridge·I for that sum, g is drawn in proportion to
exp(−|g|²/2 − strength·gᵀB⁻¹g/2). H keeps its law, and enters by its triangular factor.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from .._core.arrays import dot
from .._jax.wide import wide
from . import draws
from .reduced import draw_reduced


@wide
def _first_column(
    factor: Array, normal: Array, used: Array, strength: Array, ridge: Array
) -> tuple:
    dtype, eye = strength.dtype, jnp.eye(len(used))
    factor, normal, strength, ridge = (x.astype(float) for x in (factor, normal, strength, ridge))
    factor = jnp.where(used[:, None], factor, 0)
    shape = (1 - ridge) * dot(factor, factor.T) + jnp.diag(jnp.where(used, ridge, 1))
    root, wider = (lax.linalg.cholesky(x) for x in (shape, shape + strength * eye))
    # Its covariance is (B² + strength·B)/(B + strength)², with no difference that could cancel.
    mixed = dot(shape, normal[:, 0]) + jnp.sqrt(strength) * dot(root, normal[:, 1])
    column = cho_solve((wider, True), mixed)
    terms = strength / 2 * solve_triangular(root, column, lower=True) ** 2
    terms += jnp.log(jnp.diagonal(root) / jnp.diagonal(wider))
    return column.astype(dtype), jnp.sum(jnp.where(used, terms, 0)).astype(dtype)


def draw_tilted(
    words: Array, size: int, m: Array, n: int, strength: Array, ridge: Array
) -> tuple[Array, Array]:
    """Φ with `size` rows, and the log of the true density over the drawn one, for the first m."""
    others = max(n - 1, 1)
    factor = draw_reduced(words, size, others)[0].astype(strength.dtype) * (n > 1)
    normal = draws.normal(words, (size, 2), column=draws.SPARE_COLUMNS + 64)
    used = jnp.arange(size) < m
    column, log_weight = _first_column(factor / others**0.5, normal, used, strength, ridge)
    return jnp.concatenate([column[:, None], factor], axis=1), log_weight
