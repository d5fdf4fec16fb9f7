"""A Gaussian Φ that is revealed only along a solver's queries, at a cost that does not depend on n.

The idea is Yue M. Lu's *Householder Dice* (IEEE Transactions on Information Theory 67(12), 2021).
Write Φ = [g, Φ′], where g is the column along the line between the centres. A solver only asks for
products ΦΦᵀw. Let u₁, u₂, … be the orthonormal basis that its queries w build up. At the k-th new
direction, one more column is drawn:

    ℓₖ = χ·uₖ + Pₖγ,      where χ² ~ χ²(n − k), γ ~ N(0, I), and Pₖ projects out u₁ to uₖ.

This is Bartlett's decomposition, in a basis that is chosen as it goes. With a Gaussian Γ that is
never drawn, [g, ℓ₁, …, ℓₖ, PₖΓ] has the law of Φ, up to a rotation that fixes the first axis. Any w
in the span of the u has wᵀPₖΓ = 0, so its products need only the revealed columns. After n − 1
columns there is no Γ left, and every w can be answered.

Call all this inside `wide`. Vectors are in float64, and the two stacks may be in float32.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import Leaf, dot
from . import draws
from .reduced import chi_square

BLOCK = 8  # vectors of a stack that are read together. A stack's room is a multiple of this


def _over_blocks(stack: Array, count: Array, fold: Callable[..., Any], start: Any) -> Any:
    """`fold(carry, block, first)` over the blocks that hold the first `count` vectors."""

    def step(index: Array, carry: Any) -> Any:
        first = BLOCK * index
        return fold(carry, lax.dynamic_slice_in_dim(stack, first, BLOCK), first)

    return lax.fori_loop(jnp.int32(0), (count + BLOCK - 1) // BLOCK, step, start)


def _combined(shares: Array, block: Array) -> Array:
    """Σ shareᵢ·blockᵢ in float64, written out so that the block is not widened into a copy."""
    terms = [shares[i] * block[i].astype(float) for i in range(BLOCK)]
    return sum(terms[1:], terms[0])


def _inner(block: Array, vector: Array) -> Array:
    """In the block's dtype, which is enough for whatever only steers."""
    return dot(block, vector.astype(block.dtype)).astype(float)


def _projected_out(basis: Array, count: Array, vector: Array) -> Array:
    def subtract(rest: Array, block: Array, _: Array) -> Array:
        return rest - _combined(_inner(block, rest), block)

    return _over_blocks(basis, count, subtract, vector)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LazyGaussian:
    """What has been revealed so far. Rows from m on are padding, and are zero.

    Attributes:
        words: the key.
        used: which rows are in use.
        first: g.
        basis: (room, rows): the u, followed by zeros.
        columns: (room, rows): the ℓ, followed by zeros.
        count: how many of each there are.
        n: the number of columns of the whole matrix.
    """

    words: Leaf
    used: Leaf
    first: Leaf
    basis: Leaf
    columns: Leaf
    count: Leaf
    n: int = field(metadata={"static": True})

    @classmethod
    def hidden(cls, words: Array, used: Array, n: int, room: int, dtype: Any) -> Self:
        """With only g revealed."""
        empty = jnp.zeros((room, len(used)), dtype)
        return cls(words, used, _normal_column(words, used, 0), empty, empty, jnp.int32(0), n)

    @property
    def is_whole(self) -> Array:
        return self.count >= min(self.n - 1, len(self.basis) + 1)

    def revealed_along(self, query: Array) -> Self:
        """With one more column, unless the query lies in the span already. There must be room."""
        basis, count = self.basis, self.count
        # One pass leaves a part along the basis that is large beside a small remainder.
        rest = _projected_out(basis, count, _projected_out(basis, count, query))
        length = jnp.sqrt(dot(rest, rest))
        resolution = 2 * float(jnp.finfo(basis.dtype).eps)
        is_new = (length > resolution * jnp.sqrt(dot(query, query))) & ~self.is_whole
        is_new &= count < self.used.sum()
        unit = jnp.where(is_new, rest / length, 0)

        gamma = _projected_out(basis, count, _normal_column(self.words, self.used, count + 1))
        chi = jnp.sqrt(chi_square(self.words, count, self.n - 1 - count.astype(float)))
        column = jnp.where(is_new, gamma + (chi - dot(unit, gamma)) * unit, 0)

        def stored(stack: Array, vector: Array) -> Array:
            return stack.at[count].set(vector.astype(stack.dtype), mode="drop")

        return replace(
            self,
            basis=stored(basis, unit),
            columns=stored(self.columns, column),
            count=count + is_new,
        )

    def gram_product(self, query: Array) -> Array:
        """ΦΦᵀw, for a w that has been revealed along."""

        def add(total: Array, block: Array, _: Array) -> Array:
            return total + _combined(_inner(block, query), block)

        return _over_blocks(self.columns, self.count, add, dot(self.first, query) * self.first)

    def in_span(self, weights: Array) -> tuple[Array, Array]:
        """Weights near these, for a proof, and how far they may lie from the span by rounding.

        They are Σ aₖuₖ as computed, for some floats a. The exact sum differs from them by at most
        the second result times ε, in the 1-norm. Once there is no Γ, any weights will do.
        """

        def add(carry: tuple[Array, Array], block: Array, _: Array) -> tuple[Array, Array]:
            total, size = carry
            shares = _inner(block, weights - total)
            lengths = jnp.abs(block).astype(float).sum(axis=1)
            return total + _combined(shares, block), size + dot(jnp.abs(shares), lengths)

        start = jnp.zeros_like(weights), jnp.zeros(())
        once = _over_blocks(self.basis, self.count, add, start)
        total, size = _over_blocks(self.basis, self.count, add, once)
        terms = 2 * (self.count + BLOCK)
        return jnp.where(self.is_whole, weights, total), jnp.where(self.is_whole, 0, terms * size)

    def completed(self, m: int) -> Array:
        """An (m, n) matrix in float64, with a Γ that is drawn here. For concrete numbers only."""
        count = int(self.count)
        known = jnp.vstack([self.first[None], self.columns[:count].astype(float)])[:, :m].T
        hidden = draws.normal(self.words, (self.n - 1 - count, m), row=1 + count).T.astype(float)
        frame, _ = jnp.linalg.qr(self.basis[:count, :m].astype(float).T)
        for _ in range(2):
            hidden -= dot(frame, dot(frame.T, hidden))
        return jnp.hstack([known, hidden])


def _normal_column(words: Array, used: Array, index: Array | int) -> Array:
    """Column `index` reads that row of the key's table, so it does not depend on the padding."""
    places = jnp.arange(len(used), dtype=jnp.uint32)
    numbers = draws.normal_from(draws.bits(words, jnp.uint32(index), places))
    return jnp.where(used, numbers.astype(float), 0)
