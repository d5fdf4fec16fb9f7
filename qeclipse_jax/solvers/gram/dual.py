"""The dual method for a ball of centre c and radius r.

With b = Φc and G = ΦΦᵀ, the dual of the margin problem is

    τ = max λᵀb − r·√(λᵀGλ)   over ‖λ‖₁ <= 1.

The best λ is the direction of the solution of the Lasso problem

    min ½wᵀGw − bᵀw + t‖w‖₁   over all w,

at the threshold t = τ, so nothing has to be projected on the ℓ₁ ball. Proximal gradient steps run
on that Lasso while t, the best lower bound so far, climbs to τ. That is Dinkelbach's method for the
largest ratio. `problems.py` has the bounds that each iterate gives, and the other rule for t with
which the same steps find how far the ball can grow.

A step costs one product with G. It goes from a base point w to a trial point x. The next base point
combines that step d = x − w with the last move p, in one of two ways:

1. At first, so as to minimise the quadratic over the plane of d and p. Once the rows with non-zero
   weights are known, that is the conjugate gradient method. It may raise the objective, but only by
   a share of what earlier steps gained, which is kept as a *credit*.
2. Once the credit is overdrawn, or after `_CONJUGATE_STEPS`, by Nesterov's momentum, which is
   restarted whenever it opposes the step.

Steps are preconditioned by D, the diagonal of G. In names, `gw` is Gw, `d_g_p` is dᵀGp, and so on.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._core.arrays import select, soft
from ..._jax.fusion import computed_once, packed, sums
from .iteration import GramIteration
from .problems import BallProblem, SharedTerms

_CONJUGATE_STEPS = 96
_PATIENCE = 500  # a run has stalled when its gap shrinks by under 2% in 2·steps + this many more


class _Scalars(NamedTuple):
    """The numbers that one step hands to the next."""

    open_gap: Array  # the gap of the last iterate, or zero once the run has ended
    threshold: Array  # t
    best_lower: Array
    least_norm: Array
    p_g_p: Array
    curvature: Array  # the largest dᵀGd/dᵀDd that the step length allows for
    credit: Array  # how far the objective may rise
    momentum_age: Array  # steps since the momentum was restarted, or −1 in the conjugate phase
    milestone: Array  # the gap that counts as progress
    deadline: Array  # the step by which it must be reached
    steps: Array


class _State(NamedTuple):
    x: Array  # the trial point, or the answer once the run has ended
    w: Array  # the base point, from which the step to x began
    gw: Array
    p: Array  # the last move; with momentum, only its part beyond the last trial point
    gp: Array
    packed_scalars: Array  # as one vector, since XLA runs a kernel for each array that it updates

    @property
    def scalars(self) -> _Scalars:
        return _Scalars(*self.packed_scalars)


class _Plane(NamedTuple):
    """Inner products in the plane of the step d and the last move p."""

    d_diag_d: Array
    d_diag_p: Array
    d_g_d: Array
    d_g_p: Array
    p_g_p: Array


def _trial_point(
    shared: SharedTerms, problem: BallProblem, scalars: _Scalars, w: Array, gw: Array, answer: Array
) -> Array:
    """The proximal gradient step from w, unless the run has ended with `answer`."""
    # Rows that are not in use get a step length of 0, so their weights stay at 0.
    lengths = jnp.where(problem.used(w.size), shared.inverse_diagonal, 0) * (1 / scalars.curvature)
    descended = w + (shared.image - gw) * lengths
    return jnp.where(scalars.open_gap > 0, soft(descended, scalars.threshold * lengths), answer)


def _start(
    shared: SharedTerms, problem: BallProblem, previous: _State | None, same_rows: Array | bool
) -> _State:
    """From zero, or from another problem's answer, unless one row alone solves the problem."""
    b = shared.image
    origin = jnp.zeros_like(b)
    answer, by_row = problem.best_row(shared)
    best_lower = by_row.lower
    threshold = problem.threshold(best_lower, by_row)
    open_gap = problem.open_gap(by_row, 0)
    w = gw = origin

    if previous is not None:
        w_g_w, b_w, l1_norm = sums(previous.w * previous.gw, previous.w * b, jnp.abs(previous.w))
        warm = problem.bounds(shared, previous.gw, w_g_w, b_w, l1_norm)
        is_useful = same_rows & (open_gap > 0) & (w_g_w > 0) & (w_g_w < jnp.inf)
        # Scaled by α, the previous answer reaches the surface of this ball.
        w = jnp.where(is_useful, warm.alpha * previous.w, w)
        gw = jnp.where(is_useful, warm.alpha * previous.gw, gw)
        answer = jnp.where(is_useful, warm.alpha * previous.w, answer)
        best_lower = jnp.where(is_useful, jnp.maximum(warm.lower, best_lower), best_lower)
        threshold = jnp.where(is_useful, problem.threshold(best_lower, warm), threshold)
        open_gap = jnp.where(is_useful, problem.open_gap(warm, 0), open_gap)

    zero = jnp.zeros_like(threshold)
    scalars = _Scalars(
        open_gap=open_gap,
        threshold=threshold,
        best_lower=best_lower,
        least_norm=by_row.norm,
        p_g_p=zero,
        curvature=zero + 1,
        credit=zero,
        momentum_age=zero - 1,
        milestone=open_gap,
        deadline=zero + _PATIENCE,
        steps=zero,
    )
    x = _trial_point(shared, problem, scalars, w, gw, answer)
    return _State(x, w, gw, p=origin, gp=origin, packed_scalars=packed(scalars))


def _conjugate_shares(plane: _Plane, line_minimum: Array) -> tuple[Array, Array]:
    """The multiples of d and p that minimise the quadratic over their plane, by Cramer's rule."""
    determinant = plane.d_g_d * plane.p_g_p - plane.d_g_p**2
    d_numerator = plane.d_diag_d * plane.p_g_p - plane.d_diag_p * plane.d_g_p
    p_numerator = plane.d_diag_p * plane.d_g_d - plane.d_diag_d * plane.d_g_p
    # If d and p are nearly parallel, or the minimum lies behind either, move along d alone.
    is_regular = (plane.d_g_d > 0) & (determinant > 1e-4 * plane.d_g_d * plane.p_g_p)
    is_usable = is_regular & (jnp.minimum(d_numerator, p_numerator) >= 0)
    return (
        jnp.where(is_usable, d_numerator / determinant, line_minimum),
        jnp.where(is_usable, p_numerator / determinant, 0),
    )


def _momentum_shares(
    plane: _Plane, line_minimum: Array, age: Array
) -> tuple[tuple[Array, Array], Array]:
    """The multiples of d and p that Nesterov's method takes, and the momentum's new age."""
    # A step of over twice the best length would raise the objective, so it is cut short.
    step_share = jnp.where(line_minimum < 0.5, line_minimum, 1)
    opposes = plane.d_diag_d + plane.d_diag_p < 0  # d points against the whole move d + p
    age = jnp.where(opposes | (step_share < 1), 0, age + 1)
    momentum = age / (age + 3)
    return (step_share + momentum, momentum), age


def _step(shared: SharedTerms, problem: BallProblem, state: _State) -> _State:
    x, w, gw, p, gp, _ = state
    old = state.scalars
    b = shared.image

    gx = shared.rows.gram_product(x)
    d = x - w
    gd = gx - gw
    diagonal = shared.rows.norms**2
    # All the sums of a step are taken in one pass.
    d_diag_d, d_diag_p, d_g_d, d_g_p, slope, x_g_x, b_x, l1_norm = sums(
        d * d * diagonal,
        d * p * diagonal,
        d * gd,
        p * gd,
        p * (gw - b) + old.threshold * (jnp.abs(w) - jnp.abs(w - p)),
        x * gx,
        x * b,
        jnp.abs(x),
    )
    bounds = problem.bounds(shared, gx, x_g_x, b_x, l1_norm)

    # The next move is d_share·d + p_share·p.
    d_g_d = jnp.where(d_g_d > 8 * jnp.finfo(b.dtype).eps * d_diag_d, d_g_d, 0)  # or only rounding
    plane = _Plane(d_diag_d, d_diag_p, d_g_d, d_g_p, old.p_g_p)
    line_minimum = jnp.where(d_g_d > 0, old.curvature * d_diag_d / d_g_d, 1)  # along d alone
    is_conjugate = old.momentum_age < 0
    conjugate_shares = _conjugate_shares(plane, line_minimum)
    momentum_shares, momentum_age = _momentum_shares(plane, line_minimum, old.momentum_age)
    d_share, p_share = select(is_conjugate, conjugate_shares, momentum_shares)
    momentum_age = jnp.where(is_conjugate, -1, momentum_age)

    # If the last move raised the objective by more than the credit, undo it and change phase.
    rise = slope - old.p_g_p / 2
    is_overdrawn = is_conjugate & (rise > old.credit) & (old.p_g_p > 0)
    d_share = jnp.where(is_overdrawn, 0, d_share)
    p_share = jnp.where(is_overdrawn, -1, p_share)
    changes_phase = is_conjugate & (is_overdrawn | (old.steps >= _CONJUGATE_STEPS))
    # A run ends at x. A long move beyond it could leave Gw far from true, for the next warm start.
    open_gap = problem.open_gap(bounds, old.steps + 1)
    d_share = jnp.where(open_gap > 0, d_share, 1)
    p_share = jnp.where(open_gap > 0, p_share, 0)
    d_share, p_share, changes_phase = computed_once((d_share, p_share, changes_phase))

    best_lower = jnp.maximum(bounds.lower, old.best_lower)
    threshold = problem.threshold(best_lower, bounds)
    gap = bounds.norm - problem.threshold(bounds.lower, bounds)
    is_running = old.open_gap > 0
    # The gap does not fall steadily, so a run that has stalled waits for a good iterate to end on.
    grace = jnp.where(gap < 1.2 * old.milestone, 1, 1.3)
    has_stalled = old.steps >= grace * old.deadline
    has_progressed = gap < old.milestone
    # With momentum, the step shortens at once to suit the curvature met, and lengthens slowly.
    curvature = jnp.maximum(1.2 * d_g_d / d_diag_d, 0.97 * old.curvature)
    # Raising t raises the objective at x by this much, and the steps may spend as much again.
    earned = jnp.fmax(threshold - old.threshold, 0) * l1_norm
    new = _Scalars(
        open_gap=jnp.where(is_running & ~has_stalled, open_gap, 0),
        threshold=threshold,
        best_lower=best_lower,
        least_norm=jnp.where(is_running, jnp.fmin(bounds.norm, old.least_norm), old.least_norm),
        p_g_p=d_share**2 * d_g_d + 2 * d_share * p_share * d_g_p + p_share**2 * old.p_g_p,
        curvature=jnp.where((d_g_d > 0) & ~is_conjugate, curvature, old.curvature),
        credit=0.9 * (old.credit - rise) + earned,
        momentum_age=jnp.where(changes_phase, 0, momentum_age),
        milestone=jnp.where(has_progressed, 0.98 * gap, old.milestone),
        deadline=jnp.where(has_progressed, 3 * old.steps + _PATIENCE, old.deadline),
        steps=jnp.where(is_running, old.steps + 1, old.steps),
    )

    def moved(w: Array, d: Array, p: Array) -> tuple[Array, Array]:
        """The next w and p. Being linear, it gives their images under G without a product."""
        move = d_share * d + p_share * p
        return w + move, jnp.where(changes_phase, 0, jnp.where(is_conjugate, move, move - d))

    w, p = moved(w, d, p)
    gw, gp = moved(gw, gd, gp)
    return _State(_trial_point(shared, problem, new, w, gw, x), w, gw, p, gp, packed(new))


def _open_gap(state: _State) -> Array:
    return state.scalars.open_gap


def _least_norm(state: _State) -> Array:
    return state.scalars.least_norm


def _answer(state: _State) -> tuple[Array, Array]:
    return state.x, state.scalars.steps.astype(jnp.int32)


def next_query(state: _State) -> Array:
    """The one vector whose product with G the next step asks for."""
    return state.x


ITERATION = GramIteration(_start, _step, _open_gap, _least_norm, _answer)
