"""The quantised embedding A(x) = δ·floor((Φx + ξ)/δ), or the same with another quantiser."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from .._core.arrays import (
    Leaf,
    Numbers,
    cast,
    float_dtype,
    in_native_order,
    is_traced,
    padded_rows,
    pairwise_sum,
    shape_of,
)
from .._core.checks import check_count, check_flag, check_positive, check_rank
from .._core.exact import as_given, unflushed_product, widened
from .._core.memory import check_fits
from .._core.subclasses import first_override
from .._jax.derivative import finite_part, with_tangent_of
from .._jax.guest import kernel
from .._jax.programs import PROGRAMS
from .._jax.sharding import axes_of, left_to_xla
from .._jax.tracing import eager_device, outside_trace
from .._jax.wide import wide
from .ensembles import ENSEMBLES, Ensemble, EnsembleLike, Hadamard, as_ensemble
from .ensembles.own import ensemble_fingerprint
from .matrices import Dense, HadamardMatrix, Matrix, dense, formed
from .quantisers import Quantiser, Uniform
from .quantisers.base import partition_of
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
    """A sensor: it maps a point x to the m codes of (Φx + ξ)/δ. `draw_embedding` draws one.

    It is a pytree, whose leaves are `phi`, `dither` and `delta`. The other fields are static.

    `emb(x)` is δ times the code. With uneven cells or a period that is only a label for the cell,
    and no estimate of the measurement.

    An optimiser or a checkpoint may put any numbers into an embedding, and answers are proved of
    the numbers that are there. `eclipse` and `distance` reason from its fields, so they refuse a
    subclass that overrides `codes` or `__call__`.

    >>> Embedding([[1.0], [90.0]], [0.0, 0.0], 1.0, bits=3).codes([-0.1]).tolist()
    [-1, -4]

    Attributes:
        phi: The matrix Φ, of shape (m, n).
        dither: The offsets ξ, of shape (m,).
        delta: The resolution δ, a positive scalar.
        bits: If given, codes are clipped to [−2^(bits − 1), 2^(bits − 1) − 1]. It stands for
            `quantiser=Uniform(bits)`, and that quantiser sets it.
        ensemble: The name of the law of `phi`, which only `distance` asks.
        quantiser: A `qe.quantisers.Quantiser`, or None for the uniform one that `bits` describes.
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
        """Refuse a malformed embedding. Every call that takes one does this first.

        Returns:
            The shape (m, n) of `phi`.
        """
        m, n = check_rank("phi", self.phi, 2)
        if shape_of(self.dither) != (m,):
            raise ValueError(f"dither has shape {shape_of(self.dither)}, but phi has {m} rows")
        check_rank("delta", self.delta, 0)
        check_positive("delta", self.delta)
        checked_quantiser(self.bits, self.quantiser)
        return m, n

    @kernel
    def codes(self, x: Numbers, *, noise: Numbers | None = None) -> Array:
        """Quantise points.

        From 2²³ cells out in float32, and 2⁵² in float64, neighbouring cells cannot be told
        apart. Unless the quantiser has a finite range that is an error, as a point that is not
        finite always is. Under jit such a code is the sentinel `jnp.iinfo(codes.dtype).min`.

        Args:
            x: Points, of shape (..., n).
            noise: Numbers to add to Φx before it is quantised, such as an eclipse's `noise1`. The
                shape is (..., m), or (m,) for the same noise on every point.

        Returns:
            Their integer codes, of shape (..., m).
        """
        codes = self._float_codes(x, noise)
        integer = jnp.dtype(f"int{jnp.finfo(codes.dtype).bits}")
        return jnp.where(jnp.isnan(codes), jnp.iinfo(integer).min, codes.astype(integer))

    @kernel
    def __call__(
        self, x: Numbers, *, noise: Numbers | None = None, straight_through: bool = False
    ) -> Array:
        """Compute the signatures A(x), which are δ times the codes.

        Args:
            x: Points, of shape (..., n).
            noise: Numbers to add to Φx before it is quantised, as in `codes`.
            straight_through: If true, a derivative takes each code for (Φx + ξ)/δ, as if nothing
                were rounded or clipped. In x and Φ it is then that of Φx, and not 0.

        Returns:
            Floats of shape (..., m), with NaN where a code is the sentinel.
        """
        codes = self._float_codes(x, noise)
        is_straight = check_flag("straight_through", straight_through)
        dithered = self._dithered(x, noise, codes) if is_straight else None
        return _signatures(codes, cast(self.delta, codes.dtype), dithered)

    @kernel
    def distance(self, codes1: Numbers, codes2: Numbers) -> Array:
        """Estimate the distance ‖x₁ − x₂‖ between two points from their codes.

        With a uniform dither the estimate is unbiased, whatever δ. That needs the unbounded uniform
        quantiser, and Gaussian, orthogonal or circulant rows of unit variance. Other embeddings are
        refused. If the dither or `phi` that is at fault is traced, the estimate is NaN.

        An `Embedding` that you build by hand counts as Gaussian unless its `ensemble` says
        otherwise, so `distance` also looks at the numbers:

        - The dither, modulo δ, must not be zero or constant, and must pass a Kolmogorov–Smirnov
          test of uniformity. A dither on [−δ/2, δ/2) passes, and one on [0, 1) under δ = 8 fails
          from about 20 rows.
        - The entries of Φ's first row or first column, whichever is longer, must have the
          ensemble's mean magnitude. For a circulant matrix it is always the row. This catches a Φ
          that was scaled, as by 1/√m, once that line has about a hundred entries.

        Each statistical test refuses a fair draw with a chance below 10⁻¹², so a small departure or
        a small embedding can pass.

        Args:
            codes1: What `codes` returned for x₁, of shape (..., m).
            codes2: The same for x₂. The leading axes are broadcast.

        Returns:
            The estimates, of shape (...), with NaN where a code is the sentinel.
        """
        m, n = self.check()
        self._check_encoding("distance")
        self._check_codes_keep_distances("distance")
        mean_projection = _mean_projection(self.phi, self.ensemble, m, n)
        dtype = float_dtype(self)
        first = _checked_codes("codes1", codes1, m, dtype)
        second = _checked_codes("codes2", codes2, m, dtype)
        is_uniform = _is_uniform(self.dither, self.delta, dtype)
        if not is_traced(is_uniform) and not is_uniform:
            raise ValueError(
                "distance needs a dither that is uniform over a cell of width delta, and this "
                "embedding's is not; draw it with dither=True, or uniformly from [0, delta)"
            )

        # Over the dither, two codes differ by |φ·(x₁ − x₂)|/δ on average.
        first, second = jnp.broadcast_arrays(first, second)
        mean_difference = jnp.abs(first - second).mean(-1)
        in_cells = mean_difference / mean_projection
        estimate = cast(self.delta, dtype) * finite_part(in_cells)
        return jnp.where(~jnp.isnan(in_cells) & is_uniform, estimate, math.nan)

    @property
    def _converter(self) -> Converter:
        quantiser = checked_quantiser(self.bits, self.quantiser)
        return Converter(self.dither, self.delta, partition_of(quantiser))

    @property
    def _matrix(self) -> Matrix:
        return self.phi if isinstance(self.phi, Matrix) else Dense(formed(self.phi))

    def _check_encoding(self, caller: str) -> None:
        """For a `caller` that reasons from the fields, and never asks the embedding for a code."""
        name = first_override(
            type(self), Embedding, ("codes", "__call__", "_float_codes", "_converter")
        )
        if name is not None:
            raise ValueError(
                f"{caller} holds only for the quantiser's codes of (phi @ x + dither) / delta, but "
                f"the embedding is a {type(self).__name__}, which overrides {name}; "
                "pass a quantiser= instead"
            )

    def _check_matrix(self) -> None:
        """Refuse a concrete Φ under which not even the origin has an image."""
        m, n = shape_of(self.phi)
        origin = as_given(np.zeros(n, np.float32))
        unit_cells = as_given(Converter(np.zeros(m, np.float32), 1.0))
        arguments = as_given(self._matrix), unit_cells, origin, None
        if jnp.isnan(PROGRAMS.run(_encode, (np.dtype("float32"),), arguments)).any():
            raise ValueError("an entry of phi is not finite, or a row number names no row")

    def _check_codes_keep_distances(self, caller: str) -> None:
        partition = self._converter.partition
        if not partition.is_even:
            raise ValueError(
                f"{caller} needs cells of one width, and those of {self.quantiser!r} are uneven"
            )
        if partition.is_periodic:
            raise ValueError(
                f"{caller} needs a code for each cell, and the codes of {self.quantiser!r} repeat"
            )
        if partition.has_ends:
            raise ValueError(f"{caller} needs an unbounded range: clipped codes hide distances")

    def _dithered(self, x: Numbers, noise: Numbers | None, codes: Array) -> Array:
        """Φx + ξ with any noise, in differentiable operations. It is 0 where there is no code."""
        m, n = shape_of(self.phi)
        dtype = codes.dtype
        has_code = ~jnp.isnan(codes)
        phi = self.phi if isinstance(self.phi, Matrix) else Dense(cast(dense(self.phi), dtype))
        points = jnp.where(has_code.any(axis=-1, keepdims=True), cast(x, dtype), 0)
        images = finite_part(phi).images(points.reshape(-1, n)) + cast(self.dither, dtype)[None]
        if noise is not None:
            images += cast(noise, dtype).reshape(-1, m)
        return jnp.where(has_code, images.astype(dtype).reshape(has_code.shape), 0)

    def _float_codes(self, x: Numbers, noise: Numbers | None) -> Array:
        """The codes as floats, with NaN for the sentinel."""
        m, n = self.check()
        if shape_of(x)[-1:] != (n,):
            raise ValueError(f"x has shape {shape_of(x)}, but phi has {n} columns")
        codes_shape = (*shape_of(x)[:-1], m)
        if noise is not None and shape_of(noise) not in (codes_shape, (m,)):
            raise ValueError(
                f"noise has shape {shape_of(noise)}, but the codes have shape {codes_shape}; "
                "give the number to add on each row, not a bound"
            )
        dtype = float_dtype(self, x, noise)
        arguments = as_given(self._matrix), as_given(self._converter), as_given(x), as_given(noise)
        codes = PROGRAMS.run(_encode, (dtype,), arguments)
        if not is_traced(codes) and jnp.isnan(codes).any():
            self._check_matrix()
            culprit = "x" if noise is None else "x with its noise"
            raise ValueError(
                f"{culprit} is not finite, or lies more than 2^{jnp.finfo(dtype).nmant} cells of "
                f"delta = {float(self.delta):g} from the origin, which {dtype} cannot resolve; "
                "centre the points, raise delta or use float64"
            )
        return codes


@kernel
def draw_embedding(
    key: Array,
    m: int,
    n: int,
    delta: Numbers,
    ensemble: EnsembleLike = "gaussian",
    bits: int | None = None,
    *,
    dither: bool = True,
    quantiser: Quantiser | None = None,
) -> Embedding:
    """Draw a random matrix and a random dither.

    Another δ rescales the same dither, and under a built-in ensemble fewer rows give the leading
    rows of the same embedding. A Hadamard or circulant `phi` is not formed until it is used as an
    array.

    Args:
        key: A JAX random key.
        m: The number of rows, that is of measurements.
        n: The dimension of the points.
        delta: The resolution δ. Its dtype is the embedding's, and a Python number gives JAX's
            default.
        ensemble: The law of Φ.
        bits: The bits of each code, for a uniform quantiser with a finite range.
        dither: If true, the dither is uniform on [0, δ). If false, it is zero.
        quantiser: A `qe.quantisers.Quantiser`, in place of `bits`.

    Returns:
        The embedding.
    """
    m = check_count("m", m)
    n = check_count("n", n)
    bits = checked_bits("bits", bits)
    if quantiser is not None:
        quantiser = checked_quantiser(bits, quantiser)
    check_rank("delta", delta, 0)
    check_positive("delta", delta)
    is_dithered = check_flag("dither", dither)
    dtype = float_dtype(delta)
    arguments = draws.key_words(key), cast(delta, dtype)
    law = as_ensemble(ensemble)
    size = law.stored_numbers(m, n) * dtype.itemsize
    remedy = "use fewer rows or columns, or a Hadamard or circulant ensemble, which is not formed"
    check_fits((m, n), size, remedy, traced=is_traced(arguments))
    law = law.checked([m], n)

    # The leading rows of a larger draw are the same rows, so that a loop over m compiles once.
    can_share_program = law.entrywise and m * n <= _MOST_SHARED and eager_device(arguments)
    rows = padded_rows(m) if can_share_program else m
    static = law, ensemble_fingerprint(law, [rows], n), rows, n, is_dithered
    phi, offsets, delta = PROGRAMS.run(_draw, static, arguments)
    if rows > m:
        phi, offsets = jax.device_put([np.asarray(phi)[:m], np.asarray(offsets)[:m]])
    return Embedding(phi, offsets, delta, bits, ensemble=law.name, quantiser=quantiser)


def _draw(
    law: Ensemble, _fingerprint: Any, m: int, n: int, is_dithered: bool, words: Array, delta: Array
) -> tuple[Any, Array, Array]:
    """Φ, the dither and δ. The fingerprint only keeps the programs of a user's law apart."""

    def in_dtype(x: Array) -> Array:
        # A structured matrix may hold integers too, such as a permutation.
        return x.astype(delta.dtype) if x.dtype == jnp.float32 else x

    phi = jax.tree.map(in_dtype, law.draw(words, m, n))
    unit_dither = jnp.where(is_dithered, draws.unit_dither(words, m), 0)
    return phi, delta * in_dtype(unit_dither), delta


class _Images(NamedTuple):
    values: Array  # (points, m)
    is_doubtful: Array  # (m,): the rows that are still to be summed again


def _encode(dtype: np.dtype, phi: Matrix, converter: Converter, x: Any, noise: Any) -> Array:
    """The codes as floats of `dtype`. A point's do not depend on what else is in its batch.

    They are computed in float64. A fast product sums in an order that depends on its shape. That
    can matter only on a row with an image within rounding of an edge, and there the terms are added
    again, in a fixed order.
    """

    @wide
    def encode(*arguments: Any) -> Array:
        phi, converter, x, noise = widened(arguments)
        m, n = phi.shape
        points = x.reshape(-1, x.shape[-1])
        images = phi.images(points)
        size, roundings = phi.error(points)
        roundings += n.bit_length()  # those of the sum in a fixed order

        def with_noise(images: Array) -> Array:
            return images if noise is None else images + noise.reshape(-1, m)

        is_doubtful = converter.near_an_edge(with_noise(images), size, roundings).any(axis=0)

        def sum_again(state: _Images) -> _Images:
            row = jnp.argmax(state.is_doubtful)
            column = pairwise_sum(unflushed_product(points, phi.row(row)[None]))
            values = state.values.at[:, row].set(column)
            return _Images(values, state.is_doubtful.at[row].set(False))

        start = _Images(images, is_doubtful)
        images = lax.while_loop(lambda state: state.is_doubtful.any(), sum_again, start).values

        partition = converter.partition
        cells = converter.cells(with_noise(images))
        most_cells = np.inf if partition.has_ends else 2.0 ** jnp.finfo(dtype).nmant
        is_resolved = (jnp.abs(cells) < most_cells) & _is_width(converter.delta)
        codes = jnp.where(is_resolved, partition.code(cells), math.nan)
        return codes.astype(dtype).reshape(*x.shape[:-1], m)

    # The codes are sharded like the points along the leading axes, and like the dither along the
    # last. Float64 points from the host have one more axis, for their two words.
    point_axes = axes_of(x)[:-1] if isinstance(x, Array) else axes_of(x)[:-2]
    row_axis = axes_of(converter.dither)[0]
    return left_to_xla(encode, *point_axes, row_axis)(phi, converter, x, noise)


@jax.jit
def _signatures(codes: Array, delta: Array, dithered: Array | None) -> Array:
    """δ times the codes, which have the derivative of `dithered`/δ if that is given."""
    has_code = ~jnp.isnan(codes)
    # What has no code takes no part, or its NaN would reach the gradient of the other points.
    codes = finite_part(codes)
    delta = jnp.where(_is_width(delta), delta, 1)
    if dithered is not None:
        codes = with_tangent_of(codes, dithered / delta)
    return jnp.where(has_code, codes * delta, math.nan)


def _is_width(delta: Any) -> Any:
    """Whether δ is such as `check` asks for. This serves where it is traced."""
    return (delta > 0) & (delta < np.inf)


def _checked_codes(name: str, given: Numbers, m: int, dtype: np.dtype) -> Array:
    """Integer codes as floats, with NaN for the sentinel."""
    codes = jnp.asarray(in_native_order(given))
    if codes.shape[-1:] != (m,) or not jnp.issubdtype(codes.dtype, jnp.integer):
        raise ValueError(
            f"{name} must be {m} integers for each point, as `codes` returns them; "
            f"got {codes.dtype} of shape {codes.shape}"
        )
    if codes.dtype not in (jnp.int32, jnp.int64):  # `codes` returns no other, so no sentinel
        return codes.astype(dtype)
    return jnp.where(codes == jnp.iinfo(codes.dtype).min, math.nan, codes.astype(dtype))


def _is_readable(x: Any) -> bool:
    """Whether NumPy can read it: it is neither traced nor spread over several hosts."""
    return not is_traced(x) and getattr(x, "is_fully_addressable", True)


def _mean_projection(phi: Any, ensemble: str, m: int, n: int) -> float | Array:
    """E|φ·u| for a row φ and any unit vector u, unless `phi` is plainly not of such a law."""
    if isinstance(phi, HadamardMatrix):  # an embedding built by hand is "gaussian" unless told
        ensemble = Hadamard.name
    mean = ENSEMBLES.get(ensemble, Ensemble)().mean_projection(n)
    if mean is None:
        raise ValueError(
            f"distance cannot go with the {ensemble} ensemble, under which the codes' "
            "mean difference may depend on the direction between the points"
        )

    def has_that_mean(line: Any) -> Any:
        """By Gaussian concentration, since an entry is φ·u for an axis u."""
        return abs(abs(line).mean() - mean) ** 2 * line.size <= 2 * math.log(2 / _FALSE_ALARM)

    if not all(map(_is_readable, jax.tree.leaves(phi))):
        entries = phi if isinstance(phi, Matrix) else cast(dense(phi), float_dtype(phi))
        is_fair = left_to_xla(lambda entries: has_that_mean(_one_line(entries)))(entries)
        return jnp.where(is_fair, mean, math.nan)
    with outside_trace():  # even inside the caller's jit
        entries = phi if isinstance(phi, Matrix) else np.asarray(formed(phi))
        line = np.asarray(_one_line(entries), float)
    if not has_that_mean(line):
        raise ValueError(
            f"distance needs a phi of the {ensemble} ensemble, whose entries have variance 1 and "
            f"a mean magnitude of {mean:.3g}; this one's is {abs(line).mean():.3g}"
        )
    return mean


def _one_line(phi: Any) -> Any:
    """Φ's first row, or its first column if that is longer. A circulant's others repeat it."""
    if isinstance(phi, Matrix):
        return phi.row(jnp.int32(0))
    m, n = phi.shape
    is_tall = not is_symbolic_dim(m - n) and m > n
    return phi[:, 0] if is_tall else phi[0]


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
    return is_spread & varies & (shares.max() > 0) & _is_width(convert(delta, dtype))
