"""Scale and shift each row of Φ, so that its cells just cover the classes. Here δ is 1.

On a row φ, the classes together cover an interval with a middle c and a half-length r. The cells
run from −h to h. So the row becomes s·φ and its dither −s·c, where s is a little below h/r.

The interval is found in float64, as `eclipse` finds it. s leaves room for the error of both, and
for rounding the new row and its dither to their dtype.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import concatenate
from .._core.exact import normalised, rounded, shifted, widened
from .._jax.batching import in_batches
from .._jax.derivative import guarded, with_derivative, with_tangent_of
from .._jax.sharding import left_to_xla
from .._jax.wide import wide
from ..margins.intervals import Intervals
from ..margins.result import voided
from ..margins.scaling import ScaledInputs
from ..sets.base import LiftedSet
from ..sets.classes import Classes, piece_at

_PIECES_AT_ONCE = 64
_SLACK = 2.0**-16  # of r: the search for an intersection's support varies as a row is rounded
_ERRORS = 16  # `eclipse` measures from a point of another class, and counts each error twice
_HEADROOM = 24  # octaves between a row's entries and overflow, which a gradient needs


class _Measured(NamedTuple):
    """Each piece, in a unit of its own."""

    intervals: Intervals
    exponent: Array  # of that unit
    valid: Array
    is_absent: Array


def _measured(rows: Array, pieces: LiftedSet, index: Array) -> _Measured:
    scaled = ScaledInputs.of(rows, [piece_at(pieces, index)])
    center_image, (lift,) = scaled.difference()
    intervals = Intervals.of(center_image, lift, is_tight=True)
    return _Measured(intervals, scaled.image_exponent, scaled.valid, jnp.asarray(scaled.is_absent))


class _Span(NamedTuple):
    """What all the classes cover on each row, in units of 2^`exponent`."""

    middle: Array
    reach: Array
    error: Array
    term_sizes: Array
    outermost: Array  # (2, m): the pieces that reach highest, and lowest
    exponent: Array
    valid: Array

    @classmethod
    def of(cls, rows: Array, classes: Classes) -> "_Span":
        measured = concatenate(
            in_batches(
                partial(_measured, rows, stack.joined(widened)), len(stack.owners), _PIECES_AT_ONCE
            )
            for stack in classes.stacks
        )
        is_present = ~measured.is_absent
        exponent = jnp.where(is_present, measured.exponent, measured.exponent.min()).max()
        own_exponents = jnp.minimum(measured.exponent - exponent, 0)
        intervals = jax.vmap(Intervals.shrunk)(measured.intervals, own_exponents)

        def of_present(x: Array) -> Array:
            return jnp.where(is_present[:, None], x, -np.inf)

        def largest(x: Array) -> Array:
            return jnp.where(is_present.any(), of_present(x).max(axis=0), 0)

        ends = intervals.reach + intervals.middle, intervals.reach - intervals.middle
        upward, downward = map(largest, ends)
        return cls(
            middle=(upward - downward) / 2,
            reach=(upward + downward) / 2,
            error=largest(intervals.error),
            term_sizes=largest(intervals.term_sizes),
            outermost=jnp.stack([of_present(end).argmax(axis=0) for end in ends]).astype(jnp.int32),
            exponent=exponent,
            valid=measured.valid.all() & jnp.isfinite(upward + downward).all(),
        )


class _Fit(NamedTuple):
    """The result, and what its derivative holds fixed."""

    phi: Array
    dither: Array
    valid: Array
    unit_rows: Array  # those of the given Φ, each times its `row_factor`, or else ones
    row_factor: Array
    scale: Array  # s, for the unit rows
    shrinking: Array  # the share by which s falls for each unit that r gains
    outermost: Array


def _fit(bits: int, dtype: np.dtype, phi: Any, classes: Classes) -> _Fit:
    info = jnp.finfo(dtype)
    rows = jax.vmap(normalised)(widened(phi))
    # A further row of ones has the largest ‖x‖₁ as its term sizes.
    span = _Span.of(jnp.pad(rows.value, [(0, 1), (0, 0)], constant_values=1), classes)
    one_norm = span.term_sizes[-1]
    middle, reach, error, term_sizes, outermost = (x[..., :-1] for x in span[:5])

    # Rounding the row moves a position by ε/2 of its terms' sizes, and so does rounding the dither.
    half_length = reach * (1 + _SLACK) + _ERRORS * error + 2 * float(info.eps) * term_sizes
    # An entry that underflows is off by up to the least normal number instead.
    room = 2.0 ** (bits - 1) - shifted(one_norm, span.exponent + info.minexp)
    varies = (reach > error) & (room > 0)
    fitting = jnp.where(varies, room / half_length, 0)
    scale = jnp.minimum(fitting, shifted(jnp.ones(()), span.exponent + info.maxexp - _HEADROOM))
    is_fitted = varies & (scale == fitting)

    def in_callers_unit(per_length: Array) -> Array:
        return shifted(per_length, -span.exponent).astype(dtype)

    row_factor = jnp.minimum(shifted(jnp.ones_like(scale), -rows.exponent), float(info.max))
    return _Fit(
        phi=in_callers_unit(scale[:, None] * rows.value),
        dither=jnp.where(varies, -scale * middle, 0.5).astype(dtype),
        valid=span.valid & rows.finite.all(),
        # A user's support function need not take a direction of zero.
        unit_rows=jnp.where(varies[:, None], rows.value, 1).astype(dtype),
        row_factor=row_factor.astype(dtype),
        scale=in_callers_unit(scale),
        shrinking=in_callers_unit(jnp.where(is_fitted, (1 + _SLACK) / half_length, 0)),
        outermost=outermost,
    )


def _surrogate(phi: Array, stacks: list[LiftedSet], fit: _Fit) -> tuple[Array, Array]:
    """Functions of Φ and the pieces with the first derivatives of the new Φ and of the dither."""
    rows = with_tangent_of(fit.unit_rows, fit.row_factor[:, None] * phi)
    directions = jnp.concatenate([rows, -rows])

    def supports(piece: LiftedSet) -> Array:
        return jax.vmap(piece.support)(directions).astype(phi.dtype)

    of_each = jnp.concatenate([jax.vmap(supports)(stack) for stack in stacks])
    ends = jnp.take_along_axis(of_each, fit.outermost.reshape(1, -1), axis=0)
    upward, downward = ends.reshape(2, -1)
    shrinkage = fit.shrinking * (upward + downward) / 2
    like_phi = fit.scale[:, None] * rows - fit.phi * shrinkage[:, None]
    like_dither = -fit.scale * (upward - downward) / 2 - fit.dither * shrinkage
    return like_phi, like_dither


def covering(bits: int, dtype: np.dtype, phi: Any, classes: Classes) -> tuple[Array, Array]:
    """The new Φ and the dither, with their derivatives, from what `as_given` returns."""
    fit = left_to_xla(wide(partial(_fit, bits, dtype)))(phi, classes)
    narrow = partial(rounded, dtype=dtype)
    stacks = [stack.joined(narrow) for stack in classes.stacks]
    surrogates = guarded(fit.valid, _surrogate, narrow(phi), stacks, fit)
    new_phi, dither = map(with_derivative, voided((fit.phi, fit.dither), fit.valid), surrogates)
    return new_phi, dither
