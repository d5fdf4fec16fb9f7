"""The quantised embedding A(x) = δ·floor((Φx + ξ)/δ)."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._core.arrays import (
    Leaf,
    Numbers,
    cast,
    float_dtype,
    is_traced,
    padded_rows,
    pairwise_sum,
    shape_of,
)
from ._core.checks import check_count, check_positive, check_rank
from ._core.sharding import axes_of, left_to_xla
from ._core.wide import as_given, wide, widened
from ._jax.programs import SMALL_PROGRAMS, eager_device
from .ensembles import ENSEMBLES, Ensemble, Law, named
from .matrices import Dense, Matrix, dense
from .quantisers import Quantiser, checked_bits
from .random import draws

_MOST_SHARED = 2**16  # entries of a Φ that is drawn with more rows, and cut on the host


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Embedding:
    """A matrix `phi` (m, n), a `dither` (m,) and a resolution `delta`.

    With `bits`, codes are clipped to [−2^(bits − 1), 2^(bits − 1) − 1]. `ensemble` names the law of
    `phi`, which only `distance` asks. Both are static.

    >>> Embedding([[1.0], [90.0]], [0.0, 0.0], 1.0, bits=3).codes([-0.1]).tolist()
    [-1, -4]
    """

    phi: Leaf
    dither: Leaf
    delta: Leaf
    bits: int | None = field(default=None, metadata={"static": True})
    _: KW_ONLY
    ensemble: str = field(default="gaussian", metadata={"static": True})

    def check(self) -> tuple[int, int]:
        """Refuse a malformed embedding, and return (m, n)."""
        m, n = check_rank("phi", self.phi, 2)
        if shape_of(self.dither) != (m,):
            raise ValueError(f"dither has shape {shape_of(self.dither)}, but phi has {m} rows")
        check_rank("delta", self.delta, 0)
        check_positive("delta", self.delta)
        checked_bits("bits", self.bits)
        return m, n

    @property
    def _quantiser(self) -> Quantiser:
        return Quantiser.of(self.dither, self.delta, self.bits)

    def codes(self, x: Numbers) -> Array:
        """The integer cell indices (..., m) of the points `x` (..., n).

        From 2²³ cells out in float32, and 2⁵² in float64, neighbouring cells cannot be told
        apart. Without `bits` that is an error, as a point that is not finite always is. Under jit
        such a code is the sentinel `jnp.iinfo(codes.dtype).min`, which names no cell.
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

        With a uniform dither the estimate is unbiased, whatever δ. That needs an unbounded range,
        and Gaussian, orthogonal or circulant rows; other embeddings are refused.
        """
        m, n = self.check()
        if self.bits is not None:
            raise ValueError("distance needs an unbounded range: clipped codes hide distances")
        if not (mean := ENSEMBLES.get(self.ensemble, Ensemble)().mean_projection(n)):
            raise ValueError(
                f"distance cannot go with the {self.ensemble} ensemble, under which the codes' "
                "mean difference may depend on the direction between the points"
            )
        first, second = jnp.asarray(codes1), jnp.asarray(codes2)
        for name, codes in (("codes1", first), ("codes2", second)):
            if codes.shape[-1:] != (m,) or not jnp.issubdtype(codes.dtype, jnp.integer):
                raise ValueError(
                    f"{name} must be {m} integers for each point, as `codes` returns them; "
                    f"got {codes.dtype} of shape {codes.shape}"
                )
        dtype = float_dtype(self)
        first, second = jnp.broadcast_arrays(_known(first, dtype), _known(second, dtype))
        return cast(self.delta, dtype) / mean * jnp.abs(first - second).mean(-1)

    def _cells(self, x: Numbers) -> Array:
        _, n = self.check()
        if shape_of(x)[-1:] != (n,):
            raise ValueError(f"x has shape {shape_of(x)}, but phi has {n} columns")
        dtype = float_dtype(self, x)
        phi = self.phi if isinstance(self.phi, Matrix) else Dense(dense(self.phi))
        cells = SMALL_PROGRAMS.run(
            _cells, (dtype,), tuple(map(as_given, (phi, self._quantiser, x)))
        )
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


def _cells(dtype: np.dtype, phi: Matrix, quantiser: Quantiser, x: Any) -> Array:
    """Computed in float64, and the same for a point whatever else is in its batch.

    A fast product sums in an order that depends on its shape. That can matter only on a row with an
    image within rounding of an edge, and there the terms are added again, in a fixed order.
    """

    @wide
    def cells(*arguments: Any) -> Array:
        phi, quantiser, x = widened(arguments)
        (m, n), points = phi.shape, x.reshape(-1, x.shape[-1])
        images, (size, terms) = phi.images(points), phi.error(points)
        close = quantiser.near_an_edge(images, size, terms + n.bit_length()).any(axis=0)

        def redo(state: tuple[Array, Array]) -> tuple[Array, Array]:
            row = jnp.argmax(state[1])
            again = pairwise_sum(points * phi.row(row)[None])
            return state[0].at[:, row].set(again), state[1].at[row].set(False)

        images, _ = lax.while_loop(lambda state: state[1].any(), redo, (images, close))
        found, limit = quantiser.codes(images), 2.0 ** jnp.finfo(dtype).nmant
        resolved = jnp.abs(found) < (limit if quantiser.half is None else np.inf)
        found = jnp.where(resolved & (quantiser.delta > 0), found, math.nan)
        return found.astype(dtype).reshape(*x.shape[:-1], m)

    leading = axes_of(x)[: -1 if isinstance(x, Array) else -2]  # or else it is pairs of words
    return left_to_xla(cells, *leading, axes_of(quantiser)[0])(phi, quantiser, x)


def draw_embedding(
    key: Array,
    m: int,
    n: int,
    delta: Numbers,
    ensemble: Law = "gaussian",
    bits: int | None = None,
    *,
    dither: bool = True,
) -> Embedding:
    """Draw Φ from the `ensemble`, and a dither that is uniform on [0, δ), or else zero.

    Another δ rescales the same dither, and under a built-in ensemble fewer rows give the leading
    rows of the same embedding. The dtype is that of `delta`, or JAX's default for a Python number.
    A Hadamard or circulant `phi` is not formed until it is used as an array.
    """
    m, n, bits = check_count("m", m), check_count("n", n), checked_bits("bits", bits)
    check_rank("delta", delta, 0)
    check_positive("delta", delta)
    words, law = draws.key_words(key), named(ensemble).checked([m], n)
    arguments = words, cast(delta, float_dtype(delta))
    # Leading rows of a larger draw are the same rows, so that a loop over m compiles once.
    shares = law.entrywise and m * n <= _MOST_SHARED and eager_device(arguments)
    rows = padded_rows(m) if shares else m
    drawn = SMALL_PROGRAMS.run(_draw, (law, rows, n, bool(dither)), arguments)
    if rows > m:
        phi, shift = jax.device_put([np.asarray(x)[:m] for x in (drawn.phi, drawn.dither)])
        drawn = replace(drawn, phi=phi, dither=shift)
    return replace(drawn, bits=bits, ensemble=law.name)


def _draw(law: Ensemble, m: int, n: int, dither: bool, words: Array, delta: Array) -> Embedding:
    phi, shares = jax.tree.map(
        lambda x: x.astype(delta.dtype) if x.dtype == jnp.float32 else x,
        (law.draw(words, m, n), draws.unit_dither(words, m) * dither),
    )
    return Embedding(phi, delta * shares, delta)
