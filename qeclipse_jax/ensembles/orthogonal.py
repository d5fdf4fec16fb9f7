"""Rows of Haar matrices, as products of random reflections (Stewart, 1980).

These are the reflections that the QR factorisation of a Gaussian matrix would find, drawn directly.
Row j needs only the first j of them, so rows nest, to the last bit or so.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import dot
from .._jax.wide import wide
from ..random import draws
from .base import Ensemble


def _triangle(gram: Array) -> Array:
    """T with H₁H₂… = I − VᵀTV, for Hⱼ = I − 2vⱼvⱼᵀ and the Gram matrix of the unit rows vⱼ of V.

    Neighbouring blocks are joined, all at once. LAPACK's threads would fight those of a sweep.
    """
    count, size = len(gram), 1 << (len(gram) - 1).bit_length()
    gram, blocks = jnp.pad(gram, (0, size - count)), jnp.full((size, 1, 1), 2.0)
    while len(blocks) > 1:
        pairs, first, second = jnp.arange(len(blocks) // 2), blocks[::2], blocks[1::2]
        cut = len(pairs), 2, blocks.shape[1]
        cross = gram.reshape(*cut, *cut)[pairs, 0, :, pairs, 1]
        blocks = jnp.block([[first, -dot(dot(first, cross), second)], [0 * first, second]])
    return blocks[0, :count, :count]


def _haar_rows(normal: Array) -> Array:
    """From (k, n) normal numbers. In float64, so that k hardly shows."""
    (k, n), vectors = normal.shape, jnp.triu(normal).astype(float)
    image = -jnp.sign(jnp.diagonal(vectors)) * jnp.linalg.norm(vectors, axis=1)
    mirrors = vectors - image[:, None] * jnp.eye(k, n)
    mirrors /= jnp.linalg.norm(mirrors, axis=1, keepdims=True)
    rows = jnp.eye(k, n) - dot(dot(_triangle(dot(mirrors, mirrors.T)), mirrors[:, :k]).T, mirrors)
    return (rows * (jnp.sign(image) * n**0.5)[:, None]).astype(jnp.float32)


@dataclass(frozen=True)
class Orthogonal(Ensemble):
    """Orthogonal rows of length √n, in independent blocks of n."""

    name = "orthogonal"
    rotation_invariant = True

    def draw(self, words: Array, m: int, n: int) -> Array:
        blocks, size = -(-m // n), min(m, n)
        normal = draws.normal(words, (blocks * size, n)).reshape(blocks, size, n)
        return wide(jax.vmap(_haar_rows))(normal).reshape(-1, n)[:m]

    def period(self, n: int) -> int:
        return n

    def mean_projection(self, n: int) -> float:
        return math.sqrt(n / math.pi) * math.exp(math.lgamma(n / 2) - math.lgamma((n + 1) / 2))
