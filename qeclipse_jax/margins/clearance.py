"""The clearance: the largest t by which both sets can grow about their centres with τ above δ.

Let b = Φc, and let h be the support function of the difference set less c. The margin τ(t) of the
grown sets is convex and falls with t, and the clearance is where it meets δ.

Lower bounds. For any λ, ‖λ‖₁·τ(t) >= λᵀb − t·h(−Φᵀλ). So the clearance is at least

    (λᵀb − δ‖λ‖₁) / h(−Φᵀλ).

With the λ of the margin at the last t, that is a step of Newton's method on τ(t) = δ.

Upper bounds. A point of the sets grown by t whose image has a norm of at most δ shows that the
clearance is at most t. Each margin is solved a little past the lower bound, so that the last one's
point is such a point, or nearly. One that misses by a little gets there if the sets grow by a
little more, and `_inradius` says how much more is enough.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Numbers, dot, float_dtype
from .._core.checks import check_positive, check_rank
from .._core.exact import as_given, rounded, rounded_down, rounded_up, shifted, widened
from .._jax.derivative import with_derivative
from .._jax.kernels import every, some, total
from .._jax.loops import varying
from ..matrices import dense
from ..sets.base import ConvexSet, Lift, LiftedSet, Summands
from ..solvers.center import CenterImage
from ..solvers.limits import Limits
from ..solvers.solver import Solver
from .calls import calling
from .margin import check_sets, solver_for
from .pair import Contact
from .proof import Evidence, evidence_for, rounding, set_error, set_evidence
from .result import voided
from .scaling import ScaledInputs

_ROUNDS = 24  # margins, at most
_FARTHEST = 2.0**30  # the largest t at which one is solved
_FLOAT64 = np.dtype("float64")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Clearance:
    """Bounds on the clearance, proved for the inputs as given. NaN for invalid input.

    Attributes:
        value: `lower`, with the clearance's derivative.
        lower: the sets can grow by any smaller factor with τ > δ.
        upper: they cannot grow by a larger one.
        converged: whether `upper - lower <= tol * max(lower, 1)`.
    """

    value: Array
    lower: Array
    upper: Array
    converged: Array


def clearance(
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = None,
    *,
    delta: Numbers = 0.0,
    tol: Numbers | None = None,
) -> Clearance:
    """Bracket the largest factor by which the sets can grow about their centres with τ > `delta`.

    It exceeds 1 exactly when τ > δ. Unlike τ, it has a gradient where the images overlap, so Φ can
    be trained on it. It is 0, with no gradient, only where the centres' own images are within δ.

    >>> from qeclipse_jax import Ball
    >>> round(float(clearance([[1, 0], [0, 1]], Ball([3, 1], 4), delta=1).value), 4)
    0.5

    Args:
        phi: the (m, n) matrix. A sparse or structured one is formed in full.
        a: the first class, or with `b=None` the difference set of the two.
        b: the second class.
        delta: the width δ of a cell, which the margin must exceed.
        tol: the gap to reach, relative to max(value, 1): 1e-5 in float32 and 1e-6 in float64.

    Returns:
        Proved bounds on that factor. Only `value` has a derivative.
    """
    sets = [a] if b is None else [a, b]
    m, n = check_rank("phi", phi, 2)
    check_sets(n, sets)
    check_rank("delta", delta, 0)
    check_positive("delta", delta, or_zero=True)
    phi = dense(phi)
    dtype = float_dtype(phi, sets, delta)
    solver = solver_for("auto", sets)
    if tol is None and dtype == np.float64:
        tol = 1e-6
    tol = solver.limits(dtype, tol).tol
    delta = as_given(delta)
    is_tall = m >= n  # of Φ as it is given, before any padding
    # The margins within are solved to a far smaller tolerance, which the padding must not spoil.
    start_call = partial(calling, "clearance", solver, phi, sets, tol / 4096, delta)
    with start_call() as call:
        kernel = _without_derivative if call.is_eager else _with_derivative
        result = call.run(kernel, delta, tol, static=(is_tall,))
    if not call.is_padded or result.converged or np.isnan(result.lower):
        return result

    # The upper bound magnifies the solver's error, which is a little larger with padding.
    with start_call(may_pad=False) as call:
        return call.run(kernel, delta, tol, static=(is_tall,))


def _inradius(center_image: CenterImage, lifts: list[Lift], error: Array) -> Array:
    """A ρ >= 0 such that the image of the set, less c, holds every y with ‖y‖₁ <= ρ.

    It finds a point of the set for each row and sign, whose image lies mostly along that row. A
    pseudo-inverse only proposes those points, and ρ is proved from their images.
    """
    phi = center_image.phi
    m = len(phi)
    matrices = [
        lift.gain * (phi * lift.axes[None] if lift.axes.ndim == 1 else dot(phi, lift.axes))
        for lift in lifts
    ]
    widths = [matrix.shape[1] for matrix in matrices]
    inverse = jnp.linalg.pinv(jnp.concatenate(matrices, axis=1))
    steps = jnp.nan_to_num(inverse, posinf=0, neginf=0).T  # in u, one for each row
    # A column of zeros, such as padding, takes no part in a step, and must not shorten it.
    safe_steps = [
        lift.domain.safe_step(entries=(matrix != 0).any(axis=0).sum())
        for lift, matrix in zip(lifts, matrices, strict=True)
    ]
    steps /= jnp.maximum(jnp.abs(steps).max(axis=1, keepdims=True), 2.0**-500)
    steps = jnp.concatenate([steps, -steps]) * jnp.stack(safe_steps).min()

    def move(lift: Lift, step: Array) -> Array:
        center = lift.domain.repair(0 * step)
        return lift.move(lift.domain.repair(center + step))

    parts = jnp.split(steps, np.cumsum(widths)[:-1], axis=1)
    moves = [jax.vmap(partial(move, lift))(part) for lift, part in zip(lifts, parts, strict=True)]
    images = dot(sum(moves[1:], moves[0]), phi.T)

    # An image's lead is its entry along its own row, less the sizes of all its other entries. For
    # any λ, the point for λ's largest entry has λᵀΦx >= ‖λ‖∞ times its lead, which is the claim.
    along = jnp.sum(images * np.vstack([np.eye(m), -np.eye(m)]), axis=1)
    leads = 2 * along - jnp.abs(images).sum(axis=1) - 2 * error.sum()
    is_zero_row = (center_image.norms == 0) & (error == 0)  # no point misses in such a row
    return jnp.maximum(jnp.min(jnp.where(jnp.tile(is_zero_row, 2), np.inf, leads)), 0)


class _Bounds:
    """Both bounds on the clearance of one problem, from the evidence of a margin."""

    def __init__(
        self, center_image: CenterImage, lifts: list[Lift], delta: Array, is_tall: bool
    ) -> None:
        self.center_image = center_image
        self.delta = delta
        self.is_tall = is_tall
        self.extent, error = set_error(center_image, lifts)
        delta_error = rounding(center_image.phi.shape) * delta * (center_image.norms > 0)
        self.error = error + delta_error

        # A miss is measured among the images. With no fewer rows than columns those are flat and
        # have no inradius, so it is z itself that is brought to zero, in the columns that Φ uses.
        self.miss_space = center_image
        if is_tall:
            is_used = (center_image.phi != 0).any(axis=0) | center_image.may_underflow
            self.miss_space = CenterImage.of(
                jnp.diag(is_used.astype(float)), center_image.center, center_image.may_underflow
            )
        _, self.miss_error = set_error(self.miss_space, lifts)
        self.inradius = _inradius(self.miss_space, lifts, self.miss_error)

    def lower(self, dual: Array, support: Array) -> Array:
        """From λ and h(−Φᵀλ). Rounding counts against both the numerator and the denominator."""
        allowance = total(jnp.abs(dual) * self.error)
        surplus = total(dual * self.center_image.image - jnp.abs(dual) * self.delta) - allowance
        return jnp.where(surplus > 0, surplus / (jnp.maximum(support, 0) + allowance), 0)

    def upper(self, t: Array, evidence: Evidence) -> Array:
        """From the point c + t·x of the sets grown by t, where x is the evidence's move."""
        image = self.center_image.image + t * evidence.move_image
        excess = jnp.abs(image) + (1 + t) * self.error - self.delta
        miss = excess
        if self.is_tall:
            z = self.center_image.center + t * evidence.move
            miss = jnp.abs(dot(self.miss_space.phi, z)) + (1 + t) * self.miss_error
        more_growth = total(jnp.maximum(miss, 0)) / self.inradius
        return t + jnp.where(every(excess <= 0), 0, more_growth)


class _State(NamedTuple):
    lower: Array
    upper: Array
    dual: Array  # the λ that gave `lower`
    points: list[Array]  # each set's u in the last margin
    rounds: Array


class _SaddlePoint(NamedTuple):
    """The solution at the clearance, in the caller's units. A derivative holds it fixed."""

    t: Array
    dual: Array  # λ, over the size of τ's slope in t
    z: Array
    contacts: list[Contact]


def _first_state(bounds: _Bounds, lifts: list[Lift]) -> _State:
    """The bounds that the largest row of b and the sets' centres give."""
    center_image = bounds.center_image
    b = center_image.image
    dual = jnp.where(jnp.arange(len(b)) == jnp.argmax(jnp.abs(b)), jnp.sign(b), 0)
    centers = [jnp.zeros(lift.axes.shape[-1]) for lift in lifts]
    evidence, points = set_evidence(center_image, lifts, dual, centers, _FLOAT64)

    lower = bounds.lower(dual, evidence.support)
    # Sets whose images are single points can grow without end.
    is_endless = (lower > 0) & ~some(bounds.extent != 0) & ~center_image.may_underflow
    return _State(
        lower=jnp.where(is_endless, np.inf, lower),
        upper=jnp.fmin(bounds.upper(jnp.zeros(()), evidence), np.inf),  # NaN bounds nothing
        dual=dual,
        points=points,
        rounds=jnp.int32(0),
    )


def _newton_step(
    solver: Solver, bounds: _Bounds, lifts: list[Lift], overshoot: Array, state: _State
) -> _State:
    """Solve the margin just past the lower bound, by the relative `overshoot`."""
    center_image = bounds.center_image
    t = state.lower * (1 + overshoot)
    grown = [lift._replace(axes=t * lift.axes) for lift in lifts]
    limits = Limits(tol=overshoot / 1024, max_steps=jnp.int32(solver.max_steps))
    proposal = solver.propose(center_image, grown, limits)

    # The bounds need the evidence of the sets as given, at the u that solves the grown ones.
    if proposal.points is None:
        _, points = evidence_for(center_image, grown, proposal, _FLOAT64)
        proposal = proposal._replace(points=points)
    evidence, points = evidence_for(center_image, lifts, proposal, _FLOAT64)

    lower = bounds.lower(evidence.dual, evidence.support)
    return _State(
        lower=jnp.fmax(lower, state.lower),
        upper=jnp.fmin(bounds.upper(t, evidence), state.upper),
        dual=jnp.where(lower >= state.lower, evidence.dual, state.dual),
        points=points,
        rounds=jnp.where(lower > t, state.rounds + 1, _ROUNDS),  # it ends once t is not passed
    )


def _rounded_outward(end: _State, theta: float, tol: Array, dtype: np.dtype) -> Clearance:
    """The result, with room for the relative rounding θ of the bounds' last operations."""
    # The bounds can cross only if a user's `support` and `project` describe different sets.
    crossed = end.lower > end.upper
    lower = rounded_down(jnp.where(crossed, 0, end.lower) * (1 - theta), 0, dtype)
    lower = jnp.where(end.lower == np.inf, np.inf, lower)
    upper = rounded_up(jnp.where(crossed, np.inf, end.upper) * (1 + theta), 0, dtype)
    converged = upper <= lower + tol * jnp.maximum(lower, 1)
    return Clearance(value=lower, lower=lower, upper=upper, converged=converged)


def _clearance(
    solver: Solver, phi: Any, sets: list[LiftedSet], delta: Any, tol: Array, *, is_tall: bool
) -> tuple[Clearance, _SaddlePoint]:
    dtype = tol.dtype
    tol = tol.astype(float)
    scaled = ScaledInputs.of(phi, sets)
    center_image, both_lifts = scaled.difference()
    summands = Summands.of(both_lifts)
    lifts = summands.lifts
    given_delta = widened(delta)
    valid = scaled.valid & (given_delta >= 0) & (given_delta < np.inf)
    bounds = _Bounds(center_image, lifts, scaled.in_image_units(delta), is_tall)

    def unfinished(state: _State) -> Array:
        return valid & (state.rounds < _ROUNDS) & (state.lower > 0) & (state.lower < _FARTHEST)

    overshoot = jnp.minimum(tol / 4, 1e-6)
    first = varying(_first_state(bounds, lifts), (scaled, bounds.delta, tol))
    end = lax.while_loop(unfinished, partial(_newton_step, solver, bounds, lifts, overshoot), first)
    result = _rounded_outward(end, rounding(center_image.phi.shape), tol, dtype)

    # A clearance of 0, or a huge one, gets a derivative of 0 by way of an infinite slope.
    evidence, points = set_evidence(center_image, lifts, end.dual, end.points, _FLOAT64)
    has_derivative = (result.lower > 0) & (end.lower < _FARTHEST)
    t = jnp.where(has_derivative, end.lower, 0)
    slope = jnp.where(has_derivative, evidence.support, np.inf)
    dual = shifted(evidence.dual / slope, -scaled.matrix_exponent - scaled.exponent)
    z = shifted(center_image.center + t * evidence.move, scaled.exponent)
    saddle_point = _SaddlePoint(
        t=t.astype(dtype),
        dual=dual.astype(dtype),
        z=z.astype(dtype),
        contacts=Contact.each(scaled, summands.each(points), dtype),
    )
    return voided(result, valid), saddle_point


def _without_derivative(
    solver: Solver, is_tall: bool, phi: Any, sets: list[LiftedSet], delta: Any, tol: Array
) -> Clearance:
    def result_alone(*arguments: Any) -> Clearance:
        result, _ = _clearance(*arguments, is_tall=is_tall)
        return result

    return solver.kernel(result_alone)(phi, sets, delta, tol)


def _with_derivative(
    solver: Solver, is_tall: bool, phi: Any, sets: list[LiftedSet], delta: Any, tol: Array
) -> Clearance:
    result, held = solver.kernel(partial(_clearance, is_tall=is_tall))(phi, sets, delta, tol)

    # τ(t) = δ holds as everything varies, so t varies as τ − δ does, over τ's slope in t. τ's part
    # is as in `surrogate`, with each support function grown by t about its set's centre.
    phi, sets, delta = rounded((phi, sets, delta), tol.dtype)
    normal = lax.stop_gradient(dot(held.dual, phi))
    surrogate = dot(held.dual, dot(phi, held.z)) - jnp.abs(held.dual).sum() * delta
    for one, sign, contact in zip(sets, (-1, 1), held.contacts, strict=False):
        at_center = dot(sign * normal, one.middle())
        support = one.held_support(sign * normal, contact.u, contact.point)
        surrogate -= at_center + held.t * (support - at_center)
    return replace(result, value=with_derivative(result.value, surrogate))
