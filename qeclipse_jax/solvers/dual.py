"""The dual method for a ball: τ = max λᵀb − r·√(λᵀGλ) over |λ|₁ <= 1, with b = Φc and G = ΦΦᵀ.

The best λ is the direction of the Lasso solution argmin ½wᵀGw − bᵀw + t|w|₁ at t = τ, so nothing
is projected on the ℓ₁ ball. Proximal gradient steps run on that Lasso while t, the best lower
bound so far, climbs to τ (Dinkelbach's method). Each iterate w gives both bounds, for q = √(wᵀGw):

    τ >= (bᵀw − rq)/|w|₁,      τ <= |b − αGw|∞ for any α <= r/q, at z = c − αΦᵀw.

A step costs one product with G. At first it is combined with the last move so as to minimise the
quadratic over their plane, which is the conjugate gradient method once the active rows are known.
That may raise the objective, but only by a share of what earlier steps gained. A problem that
overspends, or outlasts this phase, goes on with Nesterov's momentum, restarted when it opposes.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.arrays import peak, select, soft
from .._jax.kernels import computed_once, largest, packed, sums
from .lanes import BallIteration, Lane, Shared

_CONJUGATE_STEPS = 96
_PATIENCE = 500  # a run has stalled when its gap shrinks by under 2% in 2·steps + this many more


class _Scalars(NamedTuple):
    """The loop carries these as one vector: XLA runs a kernel for each array that it updates."""

    backlog: Array  # the gap of the last iterate, or zero once the run has ended
    level: Array  # t
    upper: Array  # the least so far
    carried: Array  # pᵀGp
    curvature: Array  # what the step length allows for, relative to G's diagonal
    credit: Array  # how far the objective may rise
    streak: Array  # steps since the momentum was restarted; −1 in the conjugate phase
    milestone: Array  # the gap that counts as progress
    deadline: Array
    steps: Array


class _State(NamedTuple):
    x: Array  # the iterate to try next, or the answer once the run has ended
    w: Array  # where its step began
    gw: Array
    p: Array  # the last move
    gp: Array
    scalars: Array


def _bounds(shared: Shared, lane: Lane, gw: Array, *totals: Array) -> tuple[Array, Array, Array]:
    """Both bounds and α, from Gw and the totals wᵀGw, bᵀw and |w|₁."""
    square, gain, weight = totals
    q = jnp.sqrt(square)
    lower = jnp.fmax((gain - lane.radius * q) / weight, 0)
    alpha = jnp.where(lower > 0, lane.radius / q, jnp.minimum(1, lane.radius / q))
    upper = peak(jnp.where(lane.used(gw.size), shared.image - alpha * gw, 0))
    return lower, jnp.fmin(upper, lane.ceiling), alpha


def _next(shared: Shared, lane: Lane, s: _Scalars, w: Array, gw: Array, answer: Array) -> Array:
    """The proximal gradient step from w, unless the run has ended with `answer`."""
    length = jnp.where(lane.used(w.size), shared.inverse, 0) * (1 / s.curvature)
    return jnp.where(
        s.backlog > 0, soft(w + (shared.image - gw) * length, s.level * length), answer
    )


def _start(shared: Shared, lane: Lane, last: _State | None, related: Array | bool) -> _State:
    """From zero, or from a related lane's answer rescaled, unless one row alone will do."""
    b, origin = shared.image, jnp.zeros_like(shared.image)
    alone = jnp.where(lane.used(b.size), jnp.abs(b) - lane.radius * shared.rows.norms, 0)
    level, row = jnp.maximum(largest(alone), 0), jnp.argmax(alone)
    answer = jnp.where((jnp.arange(b.size) == row) & (level > 0), jnp.sign(b), 0)
    backlog, w, gw = lane.backlog(level, lane.ceiling, 0), origin, origin
    if last is not None:
        totals = sums(last.w * last.gw, last.w * b, jnp.abs(last.w))
        lower, upper, alpha = _bounds(shared, lane, last.gw, *totals)
        useful = related & (backlog > 0) & (totals[0] > 0) & (totals[0] < jnp.inf)
        warm = alpha * last.w, alpha * last.gw, alpha * last.w, jnp.maximum(lower, level)
        w, gw, answer, level = select(useful, warm, (w, gw, answer, level))
        backlog = jnp.where(useful, lane.backlog(lower, upper, 0), backlog)
    zero = jnp.zeros_like(level)
    s = _Scalars(
        backlog=backlog,
        level=level,
        upper=lane.ceiling,
        carried=zero,
        curvature=zero + 1,
        credit=zero,
        streak=zero - 1,
        milestone=backlog,
        deadline=zero + _PATIENCE,
        steps=zero,
    )
    return _State(_next(shared, lane, s, w, gw, answer), w, gw, origin, origin, packed(s))


def _shares(s: _Scalars, moved: Array, along: Array, bent: Array, cross: Array) -> tuple:
    """The multiples of the step d and of the last move p that make the next move, and the streak.

    With D for G's diagonal, the arguments are dᵀDd, dᵀDp, dᵀGd and dᵀGp.
    """
    line = jnp.where(bent > 0, s.curvature * moved / bent, 1)  # the minimiser along d
    determinant = bent * s.carried - cross**2
    plane = moved * s.carried - along * cross, along * bent - moved * cross
    solved = (bent > 0) & (determinant > 1e-4 * bent * s.carried) & (jnp.minimum(*plane) >= 0)
    conjugate = select(solved, (plane[0] / determinant, plane[1] / determinant), (line, 0))

    cut = jnp.where(line < 0.5, line, 1)
    streak = jnp.where((moved + along < 0) | (cut < 1), 0, s.streak + 1)
    momentum = streak / (streak + 3)
    return select(s.streak < 0, (*conjugate, -1), (cut + momentum, momentum, streak))


def _step(shared: Shared, lane: Lane, state: _State) -> _State:
    (x, w, gw, p, gp, _), s, b = state, _Scalars(*state.scalars), shared.image
    gx = shared.rows.gram_product(x)
    d, gd, diagonal = x - w, gx - gw, shared.rows.norms**2
    moved, along, bent, cross, slope, *totals = sums(
        *(d * d * diagonal, d * p * diagonal, d * gd, p * gd),
        p * (gw - b) + s.level * (jnp.abs(w) - jnp.abs(w - p)),
        *(x * gx, x * b, jnp.abs(x)),
    )
    lower, upper, _ = _bounds(shared, lane, gx, *totals)

    bent = jnp.where(bent > 8 * jnp.finfo(b.dtype).eps * moved, bent, 0)  # or else only rounding
    onward, back, streak = _shares(s, moved, along, bent, cross)
    conjugate, rise = s.streak < 0, slope - s.carried / 2  # what the last move cost
    undo = conjugate & (rise > s.credit) & (s.carried > 0)
    onward, back = select(undo, (0, -1), (onward, back))
    switch = conjugate & (undo | (s.steps >= _CONJUGATE_STEPS))
    onward, back, switch = computed_once((onward, back, switch))

    def advance(w: Array, d: Array, p: Array) -> tuple[Array, Array]:
        move = onward * d + back * p
        return w + move, jnp.where(switch, 0, jnp.where(conjugate, move, move - d))

    gap, live = upper - lower, s.backlog > 0
    # The gap does not fall steadily, so a run that has stalled waits for a good iterate to end on.
    stalled = s.steps >= jnp.where(gap < 1.2 * s.milestone, 1, 1.3) * s.deadline
    curvature = jnp.maximum(1.2 * bent / moved, 0.97 * s.curvature)
    s = _Scalars(
        backlog=jnp.where(live & ~stalled, lane.backlog(lower, upper, s.steps + 1), 0),
        level=jnp.maximum(lower, s.level),
        upper=jnp.where(live, jnp.fmin(upper, s.upper), s.upper),
        carried=onward**2 * bent + 2 * onward * back * cross + back**2 * s.carried,
        curvature=jnp.where((bent > 0) & ~conjugate, curvature, s.curvature),
        credit=0.9 * (s.credit - rise) + jnp.fmax(lower - s.level, 0) * totals[2],
        streak=jnp.where(switch, 0, streak),
        milestone=jnp.where(gap < s.milestone, 0.98 * gap, s.milestone),
        deadline=jnp.where(gap < s.milestone, 3 * s.steps + _PATIENCE, s.deadline),
        steps=jnp.where(live, s.steps + 1, s.steps),
    )
    (w, p), (gw, gp) = advance(w, d, p), advance(gw, gd, gp)
    return _State(_next(shared, lane, s, w, gw, x), w, gw, p, gp, packed(s))


def _answer(state: _State) -> tuple[Array, Array]:
    return state.x, _Scalars(*state.scalars).steps.astype(jnp.int32)


ITERATION = BallIteration(
    start=_start,
    step=_step,
    backlog=lambda state: _Scalars(*state.scalars).backlog,
    upper=lambda state: _Scalars(*state.scalars).upper,
    answer=_answer,
)
