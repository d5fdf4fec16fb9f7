"""The clearance: the largest t by which both sets can grow about their centres with τ above δ.

With b = Φc, and h the support function of the difference set less c, τ(t) is convex and falls. Each
λ gives t >= (λ·b − δ|λ|₁)/h(−Φᵀλ), and with the λ of a margin at the last t that is a Newton step.
Each margin is solved a little past the bound, so that the last one's point also bounds t above.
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
from .._jax.derivative import with_derivative
from .._jax.kernels import every, some, total
from .._jax.loops import varying
from .._jax.wide import as_given, rounded, rounded_down, rounded_up, shifted, widened
from ..matrices import dense
from ..sets.base import ConvexSet, Lift, LiftedSet, Summands
from ..solvers import Solver
from .calls import calling
from .margin import check_sets, solver_for
from .proof import CenterImage, Evidence, evidence_for, rounding, set_error, set_evidence
from .result import Limits, voided
from .scaling import ScaledInputs

_ROUNDS = 24  # margins, at most
_FARTHEST = 2.0**30  # the largest t at which one is solved


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Clearance:
    """Bounds on the clearance, proved for the inputs as given. NaN for invalid input.

    Attributes:
        value: `lower`, with the clearance's derivative.
        converged: whether `upper - lower <= tol * max(lower, 1)`.
    """

    value: Array
    lower: Array
    upper: Array
    converged: Array


class _State(NamedTuple):
    lower: Array
    upper: Array
    dual: Array  # of the last margin that was above zero
    points: list[Array]  # each set's u in the last margin
    rounds: Array


def _inradius(view: CenterImage, lifts: list[Lift], error: Array) -> Array:
    """A ρ >= 0 such that the image of the set, less c, holds every y with |y|₁ <= ρ.

    It shows a point of the set for each row and sign, whose image lies mostly along that row.
    """
    phi, m = view.phi, len(view.image)
    images = [
        lift.gain * (phi * lift.axes[None] if lift.axes.ndim == 1 else dot(phi, lift.axes))
        for lift in lifts
    ]
    whole, idle = jnp.concatenate(images, axis=1), view.norms == 0
    inverse = jnp.nan_to_num(jnp.linalg.pinv(whole), posinf=0, neginf=0).T
    inverse /= 2 * jnp.maximum(jnp.abs(inverse).max(axis=1, keepdims=True), 2.0**-500)
    # Steps from the centre this short stay inside every built-in domain.
    inverse = jnp.concatenate([inverse, -inverse]) / max(image.shape[1] for image in images)
    parts = jnp.split(inverse, np.cumsum([image.shape[1] for image in images])[:-1], axis=1)
    moves = [
        jax.vmap(lambda u, lift=lift: lift.move(lift.domain.repair(lift.domain.repair(0 * u) + u)))(
            part
        )
        for lift, part in zip(lifts, parts, strict=True)
    ]
    reached = dot(sum(moves[1:], moves[0]), phi.T)
    along = jnp.sum(reached * np.vstack([np.eye(m), -np.eye(m)]), axis=1)
    # Some λⱼ is the largest, and that row's point then has λ·Φx >= |λ|∞ times this.
    leads = 2 * along - jnp.abs(reached).sum(axis=1) - 2 * error.sum()
    return jnp.maximum(jnp.min(jnp.where(jnp.tile(idle & (error == 0), 2), np.inf, leads)), 0)


def _clearance(
    solver: Solver, phi: Any, sets: list[LiftedSet], delta: Any, tol: Array, tall: bool
) -> tuple[Clearance, Any]:
    """Also the saddle point, in the caller's units: λ over τ's slope, z, and each set's point.

    `tall` says that Φ, less any padding, has no fewer rows than columns.
    """
    inputs, dtype, f64 = ScaledInputs.of(phi, sets), tol.dtype, np.dtype("float64")
    (view, lifts), size = inputs.difference(), widened(delta)
    summands = Summands.of(lifts)
    lifts = summands.lifts
    valid = inputs.valid & (size >= 0) & (size < np.inf)
    b, size, tol = view.image, inputs.measured(delta), tol.astype(float)
    extent, error = set_error(view, lifts)
    error += rounding(view.phi.shape) * size * (view.norms > 0)
    past = jnp.minimum(tol / 4, 1e-6)

    def bound(dual: Array, support: Array) -> Array:
        slack = total(jnp.abs(dual) * error)
        gain = total(dual * b - jnp.abs(dual) * size) - slack
        return jnp.where(gain > 0, gain / (jnp.maximum(support, 0) + slack), 0)

    # A point that misses by a little gets there if the sets grow by a little more. With no fewer
    # rows than columns the images are flat, and it is z itself that is brought to zero.
    seen = view
    if tall:
        matters = (view.phi != 0).any(axis=0) | view.may_underflow
        seen = CenterImage.of(jnp.diag(matters.astype(float)), view.center, view.may_underflow)
    seen_error = set_error(seen, lifts)[1]
    inradius = _inradius(seen, lifts, seen_error)

    def reached(t: Array, found: Evidence) -> Array:
        """An upper bound, from a point of the sets grown by t."""
        excess = jnp.abs(b + t * found.moved) + (1 + t) * error - size
        missed = excess
        if tall:
            missed = jnp.abs(dot(seen.phi, view.center + t * found.move)) + (1 + t) * seen_error
        return t + jnp.where(every(excess <= 0), 0, total(jnp.maximum(missed, 0)) / inradius)

    def step(state: _State) -> _State:
        t = state.lower * (1 + past)
        grown = [lift._replace(axes=t * lift.axes) for lift in lifts]
        proposal = solver.propose(view, grown, Limits(past / 1024, jnp.int32(solver.max_steps)))
        if proposal.points is None:
            proposal = proposal._replace(points=evidence_for(view, grown, proposal, f64)[1])
        found, points = evidence_for(view, lifts, proposal, f64)
        upper = reached(t, found)
        lower = bound(found.dual, found.support)
        dual = jnp.where(lower >= state.lower, found.dual, state.dual)
        rounds = jnp.where(lower > t, state.rounds + 1, _ROUNDS)
        return _State(
            jnp.fmax(lower, state.lower), jnp.fmin(upper, state.upper), dual, points, rounds
        )

    top = jnp.where(jnp.arange(len(b)) == jnp.argmax(jnp.abs(b)), jnp.sign(b), 0)
    points = [jnp.zeros(lift.axes.shape[-1]) for lift in lifts]
    first, points = set_evidence(view, lifts, top, points, f64)
    lower = bound(top, first.support)
    lower = jnp.where((lower > 0) & ~some(extent != 0) & ~view.may_underflow, np.inf, lower)
    upper = jnp.fmin(reached(jnp.zeros(()), first), np.inf)
    found = lax.while_loop(
        lambda s: valid & (s.rounds < _ROUNDS) & (s.lower > 0) & (s.lower < _FARTHEST),
        step,
        varying(_State(lower, upper, top, points, jnp.int32(0)), (inputs, size, tol)),
    )

    theta, crossed = rounding(view.phi.shape), found.lower > found.upper
    lower = rounded_down(jnp.where(crossed, 0, found.lower) * (1 - theta), 0, dtype)
    lower = jnp.where(found.lower == np.inf, np.inf, lower)
    upper = rounded_up(jnp.where(crossed, np.inf, found.upper) * (1 + theta), 0, dtype)
    result = Clearance(lower, lower, upper, upper <= lower + tol * jnp.maximum(lower, 1))

    last, points = set_evidence(view, lifts, found.dual, found.points, f64)
    moving = (lower > 0) & (found.lower < _FARTHEST)
    t, slope = jnp.where(moving, found.lower, 0), jnp.where(moving, last.support, np.inf)
    dual = shifted(last.dual / slope, -inputs.matrix_exponent - inputs.exponent)
    z = shifted(view.center + t * last.move, inputs.exponent)
    places = [
        (u, inputs.placed(lift.center + lift.move(u)))
        for lift, u in zip(inputs.lifts, summands.each(points), strict=True)
    ]
    return voided(result, valid), jax.tree.map(lambda x: x.astype(dtype), (t, dual, z, places))


def _without_derivative(solver: Solver, tall: bool, *arguments: Any) -> Clearance:
    return solver.kernel(lambda *own: _clearance(*own, tall=tall)[0])(*arguments)  # type: ignore[misc]


def _any_clearance(
    solver: Solver, tall: bool, phi: Any, sets: list[LiftedSet], delta: Any, tol: Array
) -> Clearance:
    kernel = solver.kernel(partial(_clearance, tall=tall))
    result, (t, dual, z, places) = kernel(phi, sets, delta, tol)
    # τ(t) = δ holds as everything varies, so t varies as τ − δ does, over τ's slope in t.
    phi, sets, delta = rounded((phi, sets, delta), tol.dtype)
    normal = lax.stop_gradient(dot(dual, phi))
    surrogate = dot(dual, dot(phi, z)) - jnp.abs(dual).sum() * delta
    for one, sign, place in zip(sets, (-1, 1), places, strict=False):
        middle = dot(sign * normal, one.middle())
        surrogate -= middle + t * (one.held_support(sign * normal, *place) - middle)
    return replace(result, value=with_derivative(result.value, surrogate))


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
        phi, a, b: as for `margin`.
        tol: the gap to reach, relative to max(value, 1): 1e-5 in float32 and 1e-6 in float64.
    """
    sets = [a] if b is None else [a, b]
    m, n = check_rank("phi", phi, 2)
    check_sets(n, sets)
    check_rank("delta", delta, 0)
    check_positive("delta", delta, or_zero=True)
    phi = dense(phi)
    dtype = float_dtype(phi, sets, delta)
    solver = solver_for("auto", sets)
    tol = solver.limits(dtype, 1e-6 if tol is None and dtype == np.float64 else tol).tol
    delta = as_given(delta)
    # The margins within are solved to a far smaller tolerance, which the padding must not spoil.
    with calling("clearance", solver, phi, sets, tol / 4096, delta) as call:
        kernel = _without_derivative if call.is_eager else _any_clearance
        return call.run(kernel, delta, tol, static=(m >= n,))
