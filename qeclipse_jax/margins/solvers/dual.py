"""The dual method for a ball: τ = max λᵀb − r·√(λᵀGλ) over |λ|₁ <= 1, with b = Φc and G = ΦΦᵀ.

The best λ is the direction of the Lasso solution argmin ½wᵀGw − bᵀw + t|w|₁ at t = τ, so nothing
is projected on the ℓ₁ ball. Proximal gradient steps run on that Lasso while t, the best lower
bound so far, climbs to τ (Dinkelbach's method). Each iterate w gives both bounds, for q = √(wᵀGw):

    τ >= (bᵀw − rq)/|w|₁,      τ <= |b − αGw|∞ for any α <= r/q, at z = c − αΦᵀw.

Step lengths are Barzilai and Borwein's, so no eigenvalue is estimated. They may raise the
objective, but only by a share of what earlier steps gained; a step that would spend more is cut to
the minimiser along its line. That settles well-conditioned problems fastest. One that outlasts it
goes on with Nesterov's momentum, restarted when it opposes the step. A step costs one product.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import dot, peak, sums
from ..frame import Frame, Proposal
from ..result import Limits

_SPECTRAL_STEPS = 96
_PATIENCE = 500  # a run has stalled when its gap shrinks by under 2% in 2·steps + this many more


class _Scalars(NamedTuple):
    """The loop carries these as one vector: XLA runs a kernel for each array that it updates."""

    lower: Array
    upper: Array
    curvature: Array  # along the last step, relative to G's diagonal
    credit: Array  # how far the objective may rise
    streak: Array  # steps since the momentum was restarted
    milestone: Array  # the gap that counts as progress
    deadline: Array
    steps: Array


class _State(NamedTuple):
    w: Array  # where the next step starts
    gw: Array
    last: Array  # where the last one ended, before any cut or momentum
    g_last: Array
    best_lower: Array  # the w behind the lower bound
    best_upper: Array  # the αw behind the upper bound
    scalars: Array


def _descend(frame: Frame, radius: Array, limits: Limits, start: _State) -> _State:
    b, used = frame.image, frame.rows.norms > 0
    diagonal = frame.rows.norms**2
    inverse = jnp.where(used, 1 / diagonal, 0)
    flat = 8 * jnp.finfo(b.dtype).eps
    target, max_steps = frame.target(limits.tol), limits.max_steps.astype(b.dtype)

    scale = frame.scale

    def step(state: _State) -> _State:
        s = _Scalars(*state.scalars)
        length = inverse / s.curvature
        ahead = state.w + (b - state.gw) * length
        w = ahead - jnp.clip(ahead, -s.lower * length, s.lower * length)
        gw = frame.rows.gram_product(w)
        dw, dgw = w - state.w, gw - state.gw
        moved, bent, onward, square, gain, weight = sums(
            dw * dw * diagonal,
            dw * dgw,
            dw * (w - state.last) * diagonal,
            w * gw,
            w * b,
            jnp.abs(w),
        )

        q = jnp.sqrt(square)
        bound = (gain - radius * q) / weight
        lower = jnp.where(bound > s.lower, bound, s.lower)
        alpha = jnp.where(lower > 0, radius / q, jnp.minimum(1, radius / q))
        value = peak(jnp.where(used, b - alpha * gw, 0))
        upper = jnp.where(value < s.upper, value, s.upper)

        # A share γ of the step changes the objective by at most γ²·bent/2 − γ·descent.
        descent = s.curvature * moved
        share = jnp.where(bent / 2 - descent <= s.credit, 1, descent / bent)
        spectral = s.steps < _SPECTRAL_STEPS
        streak = jnp.where(spectral | (onward < 0) | (share < 1), 0, s.streak + 1)
        momentum = streak / (streak + 3)
        curvature = jnp.where(
            spectral, bent / moved, jnp.maximum(1.2 * bent / moved, 0.97 * s.curvature)
        )
        progress = upper - lower < s.milestone
        scalars = _Scalars(
            lower,
            upper,
            curvature=jnp.where(bent > flat * moved, curvature, s.curvature),
            credit=0.9 * (s.credit + share * (descent - share * bent / 2)),
            streak=streak,
            milestone=jnp.where(progress, 0.98 * (upper - lower), s.milestone),
            deadline=jnp.where(progress, 3 * s.steps + _PATIENCE, s.deadline),
            steps=s.steps + 1,
        )
        return _State(
            state.w + share * dw + momentum * (w - state.last),
            state.gw + share * dgw + momentum * (gw - state.g_last),
            w,
            gw,
            jnp.where(bound > s.lower, w, state.best_lower),
            jnp.where(value < s.upper, alpha * w, state.best_upper),
            jnp.stack(scalars),
        )

    def running(state: _State) -> Array:
        s = _Scalars(*state.scalars)
        return (
            (s.upper - s.lower > target)
            & limits.undecided(s.lower, s.upper, scale)
            & (s.steps < jnp.minimum(s.deadline, max_steps))
        )

    return lax.while_loop(running, step, start)


def _cold(frame: Frame, radius: Array, limits: Limits) -> _State:
    """Start from the best single row, and from the point of the ball nearest to the origin."""
    b = frame.image
    alone = jnp.abs(b) - radius * frame.rows.norms
    best_row = jnp.where(jnp.arange(b.size) == jnp.argmax(alone), jnp.sign(b), 0)
    lower, upper = jnp.maximum(jnp.max(alone), 0), peak(b) * (1 - frame.pull_to_origin(radius))
    # Under shard_map a loop's state must vary with all of its inputs from the start.
    zero = 0 * (lower + limits.tol + limits.max_steps.astype(b.dtype))
    scalars = _Scalars(lower, upper, 1 + zero, zero, zero, upper, _PATIENCE + zero, zero)
    origin = 0 * b + zero
    return _State(origin, origin, origin, origin, best_row + zero, origin, jnp.stack(scalars))


def _warm(frame: Frame, radius: Array, cold: _State, w: Array, gw: Array) -> _State:
    """Improve a cold start with the solution for another radius, rescaled to this one."""
    s, b = _Scalars(*cold.scalars), frame.image
    square, gain, weight = sums(w * gw, w * b, jnp.abs(w))
    q = jnp.sqrt(square)
    bound = (gain - radius * q) / weight
    alpha = jnp.where(bound > 0, radius / q, jnp.minimum(1, radius / q))
    w, gw = jnp.where(q > 0, alpha * w, 0), jnp.where(q > 0, alpha * gw, 0)
    value = peak(jnp.where(frame.rows.norms > 0, b - gw, 0))
    scalars = s._replace(lower=jnp.fmax(bound, s.lower), upper=jnp.minimum(value, s.upper))
    return _State(
        w, gw, w, gw, jnp.where(bound > s.lower, w, cold.best_lower), w, jnp.stack(scalars)
    )


def propose(frame: Frame, radii: Array, limits: Limits, vectorize: bool) -> Proposal:
    """Solve for every radius: all at once, or from the last to the first with warm starts."""
    cold = jax.vmap(lambda radius: _cold(frame, radius, limits))(radii)

    def advance(last: tuple[Array, Array], lane: tuple[Array, _State]) -> tuple:
        radius, start = lane
        end = _descend(frame, radius, limits, _warm(frame, radius, start, *last))
        return (end.w, end.gw), end

    if vectorize:
        end = jax.vmap(lambda radius, start: _descend(frame, radius, limits, start))(radii, cold)
    else:
        _, end = lax.scan(advance, (cold.w[0], cold.gw[0]), (radii, cold), reverse=True)

    first, last = _Scalars(*cold.scalars.T), _Scalars(*end.scalars.T)
    nearest = jnp.outer(frame.pull_to_origin(radii), frame.center)
    improved = (last.upper < first.upper)[:, None]
    pull = jnp.where(improved, dot(end.best_upper, frame.rows.phi), nearest)
    return Proposal(end.best_lower, -pull, last.steps.astype(jnp.int32))
