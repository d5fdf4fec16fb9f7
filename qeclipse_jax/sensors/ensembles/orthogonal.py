"""Rows of Haar matrices, as products of random reflections (Stewart, 1980).

These are the reflections that the QR factorisation of a Gaussian matrix would find, drawn directly.
Row j needs only the first j of them, so rows nest, to the last bit or so.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.arrays import dot, next_power_of_two
from ..._jax.wide import wide
from ..random import draws
from .base import BuiltInEnsemble


def _triangular_factor(gram: Array) -> Array:
    """T with H₁H₂… = I − VᵀTV, for Hⱼ = I − 2vⱼvⱼᵀ and the Gram matrix of the unit rows vⱼ of V.

    One reflection has T = 2. Two neighbouring groups with T₁ and T₂ join to make

        T = [[T₁, −T₁·V₁V₂ᵀ·T₂], [0, T₂]].

    All the pairs of groups are joined at once, so this takes log₂ k rounds. A triangular solve
    would give T too, but LAPACK's threads would fight those of a sweep.
    """
    count = len(gram)
    padded = next_power_of_two(count)
    gram = jnp.pad(gram, (0, padded - count))
    blocks = jnp.full((padded, 1, 1), 2.0)
    while len(blocks) > 1:
        pairs = jnp.arange(len(blocks) // 2)
        first = blocks[::2]
        second = blocks[1::2]
        # Each side of the Gram matrix is indexed by (pair, group in the pair, row in the group).
        side = (len(pairs), 2, blocks.shape[1])
        between_groups = gram.reshape(*side, *side)[pairs, 0, :, pairs, 1]
        corner = -dot(dot(first, between_groups), second)
        blocks = jnp.block([[first, corner], [0 * first, second]])
    return blocks[0, :count, :count]


def _haar_rows(normal: Array) -> Array:
    """k orthogonal rows of length √n, from (k, n) normal numbers.

    The work is done in float64, so that a row hardly depends on how many follow it.
    """
    k, n = normal.shape
    # Reflection j sends a Gaussian vector in the last n − j coordinates to a multiple of axis j.
    vectors = jnp.triu(normal).astype(float)
    # That multiple has the opposite sign to the vector's own entry, so nothing cancels below.
    multiples = -jnp.sign(jnp.diagonal(vectors)) * jnp.linalg.norm(vectors, axis=1)
    mirrors = vectors - multiples[:, None] * jnp.eye(k, n)
    mirrors /= jnp.linalg.norm(mirrors, axis=1, keepdims=True)

    # These are the first k columns of I − VᵀTV, as rows.
    triangle = _triangular_factor(dot(mirrors, mirrors.T))
    rows = jnp.eye(k, n) - dot(dot(triangle, mirrors[:, :k]).T, mirrors)
    # The law is Haar's only if the QR factorisation is the one whose R has a positive diagonal.
    scales = jnp.sign(multiples) * n**0.5
    return (rows * scales[:, None]).astype(jnp.float32)


@dataclass(frozen=True)
class Orthogonal(BuiltInEnsemble):
    """Orthogonal rows of length √n. Its name is "orthogonal".

    They are the rows of a uniformly random (Haar) rotation. After every n rows, an independent
    rotation follows.
    """

    name = "orthogonal"
    rotation_invariant = True

    def draw(self, words: Array, m: int, n: int) -> Array:
        blocks = math.ceil(m / n)
        rows_per_block = min(m, n)
        normal = draws.normal(words, (blocks * rows_per_block, n))
        rows = wide(jax.vmap(_haar_rows))(normal.reshape(blocks, rows_per_block, n))
        return rows.reshape(-1, n)[:m]

    def block_rows(self, n: int) -> int:
        return n

    def mean_projection(self, n: int) -> float:
        # √n times the mean size of one coordinate of a uniform unit vector.
        return math.sqrt(n / math.pi) * math.exp(math.lgamma(n / 2) - math.lgamma((n + 1) / 2))
