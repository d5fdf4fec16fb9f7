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
from ._core.checks import check_count, check_flag, check_positive, check_rank
from ._core.memory import check_fits
from ._core.subclasses import first_override
from ._jax.programs import SMALL_PROGRAMS, eager_device
from ._jax.sharding import axes_of, left_to_xla
from ._jax.wide import as_given, wide, widened
from .ensembles import ENSEMBLES, Ensemble, Hadamard, Law, named
from .matrices import Dense, HadamardMatrix, Matrix, dense
from .quantisers import Quantiser, Uniform
from .quantisers.converter import Converter
from .quantisers.naming import checked_quantiser
from .quantisers.uniform import checked_bits
from .random import draws

_MOST_SHARED = 2**16  # entries of a Φ that is drawn with more rows, and cut on the host
# The chance that one of the statistical tests in `distance` refuses a fair draw.
_FALSE_ALARM = 1e-12
_QUANTILES = np.arange(1, 32, dtype=np.float32) / 32  # at which a dither is tested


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
    quantiser: Quantiser | None = field(default=None, metadata={"static": True})

    def __post_init__(self) -> None:
        if self.bits is None and type(self.quantiser) is Uniform:
            object.__setattr__(self, "bits", self.quantiser.bits)

    def check(self) -> tuple[int, int]:
        """Refuse a malformed embedding, and return (m, n)."""
        m, n = check_rank("phi", self.phi, 2)
        if shape_of(self.dither) != (m,):
            raise ValueError(f"dither has shape {shape_of(self.dither)}, but phi has {m} rows")
        check_rank("delta", self.delta, 0)
        check_positive("delta", self.delta)
        checked_quantiser(self.bits, self.quantiser)
        return m, n

    def _check_encoding(self, caller: str) -> None:
        """For a `caller` that reasons from the fields, and never asks the embedding for a code."""
        name = first_override(type(self), Embedding, ("codes", "__call__", "_cells", "_quantiser"))
        if name is not None:
            raise ValueError(
                f"{caller} holds only for the codes floor((phi @ x + dither) / delta), but the "
                f"embedding is a {type(self).__name__}, which overrides {name}"
            )

    @property
    def _quantiser(self) -> Converter:
        return Converter.of(self.dither, self.delta, checked_quantiser(self.bits, self.quantiser))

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
        and Gaussian, orthogonal or circulant rows of unit variance; other embeddings are refused.
        A traced dither that is not uniform gives NaN, and a traced `phi` is taken on trust.
        """
        m, n = self.check()
        self._check_encoding("distance")
        if self.bits is not None:
            raise ValueError("distance needs an unbounded range: clipped codes hide distances")
        mean = _mean_projection(self.phi, self.ensemble, m, n)
        first, second = jnp.asarray(codes1), jnp.asarray(codes2)
        for name, codes in (("codes1", first), ("codes2", second)):
            if codes.shape[-1:] != (m,) or not jnp.issubdtype(codes.dtype, jnp.integer):
                raise ValueError(
                    f"{name} must be {m} integers for each point, as `codes` returns them; "
                    f"got {codes.dtype} of shape {codes.shape}"
                )
        dtype = float_dtype(self)
        is_uniform = _is_uniform(self.dither, self.delta, dtype)
        if not is_traced(is_uniform) and not is_uniform:
            raise ValueError(
                "distance needs a dither that is uniform over a cell of width delta, and this "
                "embedding's is not; draw it with dither=True, or uniformly from [0, delta)"
            )
        first, second = jnp.broadcast_arrays(_known(first, dtype), _known(second, dtype))
        estimate = cast(self.delta, dtype) / mean * jnp.abs(first - second).mean(-1)
        return jnp.where(is_uniform, estimate, math.nan) if is_traced(is_uniform) else estimate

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


def _is_readable(x: Any) -> bool:
    """Whether NumPy can read it: it is neither traced nor spread over several hosts."""
    return not is_traced(x) and getattr(x, "is_fully_addressable", True)


def _mean_projection(phi: Any, ensemble: str, m: int, n: int) -> float:
    """E|φ·u| for a row φ and any unit vector u, unless `phi` is plainly not of such a law."""
    if isinstance(phi, HadamardMatrix):  # an embedding built by hand is "gaussian" unless told
        ensemble = Hadamard.name
    mean = ENSEMBLES.get(ensemble, Ensemble)().mean_projection(n)
    if mean is None:
        raise ValueError(
            f"distance cannot go with the {ensemble} ensemble, under which the codes' "
            "mean difference may depend on the direction between the points"
        )
    if isinstance(phi, Matrix) or not _is_readable(phi):
        return mean
    # An entry is φ·u for an axis u. One line is tested, since a circulant's others repeat it.
    with jax.core.eval_context():  # even inside the caller's jit
        entries = np.asarray(dense(phi))
    line = entries[0] if n >= m else entries[:, 0]
    found = np.abs(line.astype(float)).mean()
    allowed = math.sqrt(2 * math.log(2 / _FALSE_ALARM) / len(line))  # Gaussian concentration
    if abs(found - mean) > allowed:
        raise ValueError(
            f"distance needs a phi of the {ensemble} ensemble, whose entries have variance 1 and "
            f"a mean magnitude of {mean:.3g}; this one's is {found:.3g}"
        )
    return mean


def _is_uniform(dither: Leaf, delta: Leaf, dtype: np.dtype) -> Array | np.bool_:
    """Whether the dither, modulo δ, could have been drawn uniformly over a cell."""
    # On the host if possible, so that nothing is compiled and a caller's jit still gets a refusal.
    convert = np.asarray if _is_readable(dither) and _is_readable(delta) else jnp.asarray
    with np.errstate(invalid="ignore"):  # a dither that is not finite fails the test
        shares = convert(dither, dtype) / convert(delta, dtype) % 1
    rows = shares.shape[0]
    # The Kolmogorov-Smirnov test, at fixed points so that a sharded dither need not be sorted.
    quantiles = _QUANTILES.astype(dtype)
    below = (shares[None] < quantiles[:, None]).sum(axis=1)
    gap = abs(below.astype(dtype) / rows - quantiles).max()
    is_spread = 2 * rows * gap**2 <= math.log(2 / _FALSE_ALARM)
    # That test passes any dither of a few rows, but chance hardly ever gives zeros or equals.
    varies = (shares.min() < shares.max()) | (rows == 1)
    return is_spread & varies & (shares.max() > 0)


def _known(codes: Array, dtype: np.dtype) -> Array:
    sentinel = codes.dtype in (jnp.int32, jnp.int64) and codes == jnp.iinfo(codes.dtype).min
    return jnp.where(sentinel, math.nan, codes.astype(dtype))


def _cells(dtype: np.dtype, phi: Matrix, quantiser: Converter, x: Any) -> Array:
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
        resolved = jnp.abs(found) < (np.inf if quantiser.partition.has_ends else limit)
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
    quantiser: Quantiser | None = None,
) -> Embedding:
    """Draw Φ from the `ensemble`, and a dither that is uniform on [0, δ), or else zero.

    Another δ rescales the same dither, and under a built-in ensemble fewer rows give the leading
    rows of the same embedding. The dtype is that of `delta`, or JAX's default for a Python number.
    A Hadamard or circulant `phi` is not formed until it is used as an array.
    """
    m = check_count("m", m)
    n = check_count("n", n)
    chosen = checked_quantiser(bits, quantiser)
    check_rank("delta", delta, 0)
    check_positive("delta", delta)
    dither = check_flag("dither", dither)
    dtype = float_dtype(delta)
    arguments = draws.key_words(key), cast(delta, dtype)
    law = named(ensemble)
    size = law.stored_numbers(m, n) * dtype.itemsize
    remedy = "use fewer rows or columns, or a Hadamard or circulant ensemble, which is not formed"
    check_fits((m, n), size, remedy, traced=is_traced(arguments))
    law = law.checked([m], n)
    # Leading rows of a larger draw are the same rows, so that a loop over m compiles once.
    shares = law.entrywise and m * n <= _MOST_SHARED and eager_device(arguments)
    rows = padded_rows(m) if shares else m
    drawn = SMALL_PROGRAMS.run(_draw, (law, rows, n, dither), arguments)
    if rows > m:
        phi, shift = jax.device_put([np.asarray(x)[:m] for x in (drawn.phi, drawn.dither)])
        drawn = replace(drawn, phi=phi, dither=shift)
    if quantiser is None:
        return replace(drawn, bits=checked_bits("bits", bits), ensemble=law.name)
    return replace(drawn, quantiser=chosen, ensemble=law.name)


def _draw(law: Ensemble, m: int, n: int, dither: bool, words: Array, delta: Array) -> Embedding:
    phi, shares = jax.tree.map(
        lambda x: x.astype(delta.dtype) if x.dtype == jnp.float32 else x,
        (law.draw(words, m, n), draws.unit_dither(words, m) * dither),
    )
    return Embedding(phi, delta * shares, delta)
