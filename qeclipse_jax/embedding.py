"""The quantised embedding A(x) = δ·floor((Φx + ξ)/δ)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._core.arrays import Leaf, Numbers, cast, dot, float_dtype, is_traced, shape_of
from ._core.checks import check_count, check_positive, check_rank
from ._core.wide import as_given, wide, widened
from .quantisers import Quantiser
from .random import draws
from .random.ensembles import ENSEMBLES


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Embedding:
    """A matrix `phi` (m, n), a `dither` (m,) and a resolution `delta`.

    >>> Embedding([[1.0]], [0.0], 1.0).codes([-0.1]).tolist()
    [-1]
    """

    phi: Leaf
    dither: Leaf
    delta: Leaf

    def check(self) -> tuple[int, int]:
        """Refuse a malformed embedding, and return (m, n)."""
        m, n = check_rank("phi", self.phi, 2)
        if shape_of(self.dither) != (m,):
            raise ValueError(f"dither has shape {shape_of(self.dither)}, but phi has {m} rows")
        check_rank("delta", self.delta, 0)
        check_positive("delta", self.delta)
        return m, n

    def codes(self, x: Numbers) -> Array:
        """The integer cell indices (..., m) of the points `x` (..., n).

        From 2²³ cells out in float32, and 2⁵² in float64, neighbouring cells cannot be told
        apart. That, or a point that is not finite, is an error. Under jit such a code is the
        sentinel `jnp.iinfo(codes.dtype).min`, which names no cell.
        """
        cells = self._cells(x)
        integer = jnp.dtype(f"int{jnp.finfo(cells.dtype).bits}")
        return jnp.where(jnp.isnan(cells), jnp.iinfo(integer).min, cells.astype(integer))

    def __call__(self, x: Numbers) -> Array:
        """The signatures (..., m) of the points `x` (..., n); NaN where a code is the sentinel."""
        cells = self._cells(x)
        return cells * cast(self.delta, cells.dtype)

    def distance(self, codes1: Numbers, codes2: Numbers) -> Array:
        """Estimate |x₁ − x₂| from the `codes` (..., m) of two points. NaN if one is the sentinel.

        For Gaussian Φ and a uniform dither the estimate is unbiased, whatever δ.
        """
        m, _ = self.check()
        first, second = jnp.asarray(codes1), jnp.asarray(codes2)
        for name, codes in (("codes1", first), ("codes2", second)):
            if codes.shape[-1:] != (m,) or not jnp.issubdtype(codes.dtype, jnp.integer):
                raise ValueError(
                    f"{name} must be {m} integers for each point, as `codes` returns them; "
                    f"got {codes.dtype} of shape {codes.shape}"
                )
        dtype = float_dtype(self)
        first, second = jnp.broadcast_arrays(_known(first, dtype), _known(second, dtype))
        return math.sqrt(math.pi / 2) * cast(self.delta, dtype) * jnp.abs(first - second).mean(-1)

    def _cells(self, x: Numbers) -> Array:
        _, n = self.check()
        if shape_of(x)[-1:] != (n,):
            raise ValueError(f"x has shape {shape_of(x)}, but phi has {n} columns")
        dtype = float_dtype(self, x)
        cells = _cells(as_given(self), as_given(x), dtype)
        if not is_traced(cells) and jnp.isnan(cells).any():
            raise ValueError(
                f"x is not finite, or lies more than 2^{jnp.finfo(dtype).nmant} cells of "
                f"delta = {float(self.delta):g} from the origin, which {dtype} cannot resolve; "
                "centre the points, raise delta or use float64"
            )
        return cells


def _known(codes: Array, dtype: np.dtype) -> Array:
    sentinel = codes.dtype in (jnp.int32, jnp.int64) and codes == jnp.iinfo(codes.dtype).min
    return jnp.where(sentinel, math.nan, codes.astype(dtype))


@partial(jax.jit, static_argnums=2)
def _cells(emb: Embedding, x: Any, dtype: np.dtype) -> Array:
    """Computed in float64, and the same for a point whatever else is in its batch.

    A matrix product sums in an order that depends on its shape. Where no image is within rounding
    of an edge that cannot matter, and otherwise the terms are added again, one column at a time.
    """

    @wide
    def cells(emb: Embedding, x: Array) -> Array:
        (phi, dither, delta), x = widened((emb.phi, emb.dither, emb.delta)), widened(x)
        quantiser, points, n = Quantiser(dither, delta), x.reshape(-1, x.shape[-1]), x.shape[-1]
        image = dot(points, phi.T)
        size = jnp.outer(jnp.abs(points).sum(axis=1), jnp.abs(phi).max(axis=1))
        close = quantiser.near_an_edge(image, size, n).any()

        def add(column: Array, total: Array) -> Array:
            return total + jnp.outer(points[:, column], phi[:, column])

        found = quantiser.codes(lax.fori_loop(0, n * close, add, jnp.where(close, 0, image)))
        resolved = (jnp.abs(found) < 2.0 ** jnp.finfo(dtype).nmant) & (delta > 0)
        return jnp.where(resolved, found, math.nan).astype(dtype).reshape(*x.shape[:-1], len(phi))

    return cells(emb, x)


def draw_embedding(key: Array, m: int, n: int, delta: Numbers) -> Embedding:
    """Draw Φ with N(0, 1) entries and a dither uniform on [0, δ).

    Fewer rows give the leading rows of the same embedding, and another δ rescales the same dither.
    The dtype is that of `delta`, or JAX's default for a Python number.
    """
    m, n = check_count("m", m), check_count("n", n)
    check_rank("delta", delta, 0)
    check_positive("delta", delta)
    return _draw(draws.key_words(key), m, n, cast(delta, float_dtype(delta)))


@partial(jax.jit, static_argnums=(1, 2))
def _draw(words: Array, m: int, n: int, delta: Array) -> Embedding:
    phi = ENSEMBLES["gaussian"].draw(words, (m, n)).astype(delta.dtype)
    return Embedding(phi, delta * draws.unit_dither(words, m).astype(delta.dtype), delta)
