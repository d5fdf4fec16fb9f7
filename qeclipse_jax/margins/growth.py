"""How far two sets can grow about their centres with τ above a `Level`, and its derivative.

That is the clearance at the level δ, and the separation ratio at the level t·δ. `growth_proof.py`
has the bounds. Two balls take one run of their solver, and the ratio of hulls is one linear
program.

For other sets, the margin τ(t) of the grown sets is convex and falls with t. So the lower bound
from the λ of the margin at the last t is a step of Newton's method. Each margin is solved a little
past the lower bound, so that the last one's point is within the level, or nearly.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import dot, peak, select
from .._core.exact import rounded, rounded_down, rounded_up, shifted, widened
from .._jax.derivative import guarded
from .._jax.fusion import some, total
from .._jax.loops import varying
from ..sensors.matrices.products import combination, image
from ..sets.base import Lift, LiftedSet, Summands
from ..sets.domain import Contact
from ..solvers import hull_ratio
from ..solvers.builtin import built_in_method
from ..solvers.gram.posing import solve_growths
from ..solvers.gram.problems import Level
from ..solvers.gram.rows import Rows
from ..solvers.limits import Limits
from ..solvers.problem import Prices, no_prices
from ..solvers.solver import Solver
from .growth_proof import GrowthProof, Inradius, ball_growth
from .pair import contacts_of
from .proof import Evidence, evidence_for, rounding_under, set_error, set_evidence
from .result import Growth, voided
from .scaling import ScaledInputs, rounded_matrix

_ROUNDS = 24  # margins, at most
_FARTHEST = 2.0**30  # under a level that does not rise, a larger growth counts as endless
_WIDEST = 2.0**500  # δ, in the unit of the scaled images
_FLOAT64 = np.dtype("float64")


class Question(NamedTuple):
    """What is static about a problem."""

    level_rises: bool  # whether δ is the level's rate, or else its fixed part
    needs_inradius: bool  # whether the rate may be zero
    is_tall: bool  # of Φ as it is given, before any padding

    def level(self, delta: Array) -> Level:
        if self.level_rises:
            return Level.rising(delta)
        return Level(fixed=delta, rate=jnp.zeros_like(delta))


class _State(NamedTuple):
    lower: Array
    upper: Array
    dual: Array  # the λ that gave `lower`
    prices: Prices  # that went with it
    points: list[Array]  # each set's u in the last solve
    rounds: Array


class _Problem(NamedTuple):
    proof: GrowthProof
    lifts: list[Lift]
    inradius: Inradius | None
    max_steps: Array  # of each solve
    overshoot: Array  # the share by which a solve aims past the lower bound

    def upper(self, t: Array, move: Array, by_rate: Array) -> Array:
        """From the point c + `move` of the sets grown by t, for which the proof gave `by_rate`."""
        if self.inradius is None:
            return by_rate
        return jnp.fmin(by_rate, self.inradius.upper(t, move))

    def upper_from(self, t: Array, evidence: Evidence) -> Array:
        """From the evidence of the sets as given."""
        return self.upper(t, t * evidence.move, self.proof.upper(t, t * evidence.move_image))

    def is_endless(self, growth: Array) -> Array:
        return (growth >= _FARTHEST) & ((self.proof.level.rate == 0) | (growth == np.inf))


class SaddlePoint(NamedTuple):
    """The solution at the largest growth, in the caller's units. A derivative holds it fixed."""

    t: Array
    dual: Array  # λ, over the size of the slope in t of τ less the level
    z: Array
    contacts: list[Contact]
    has_derivative: Array  # if not, that is 0, and the other fields mean nothing


def _first_state(problem: _Problem) -> _State:
    """The bounds that the largest row of b and the sets' centres give."""
    center_image = problem.proof.center_image
    b = center_image.image
    dual = jnp.where(jnp.arange(len(b)) == jnp.argmax(jnp.abs(b)), jnp.sign(b), 0)
    centers = [jnp.zeros(lift.axes.shape[-1]) for lift in problem.lifts]
    prices = no_prices(problem.lifts)
    evidence, points = set_evidence(center_image, problem.lifts, dual, centers, prices, _FLOAT64)
    return _State(
        lower=problem.proof.lower(dual, evidence.support),
        upper=jnp.fmin(problem.upper_from(jnp.zeros(()), evidence), np.inf),  # NaN bounds nothing
        dual=dual,
        prices=prices,
        points=points,
        rounds=jnp.int32(0),
    )


def _improved(state: _State, lower: Array, upper: Array, proof: Any, points: Any) -> _State:
    """`proof` holds the λ and the prices of the lower bound."""
    dual, prices = select(lower >= state.lower, proof, (state.dual, state.prices))
    lower = jnp.fmax(lower, state.lower)
    return _State(lower, jnp.fmin(upper, state.upper), dual, prices, points, state.rounds)


def _newton_step(solver: Solver, problem: _Problem, state: _State) -> _State:
    """Solve the margin just past the lower bound."""
    center_image = problem.proof.center_image
    t = state.lower * (1 + problem.overshoot)
    grown = [lift.mapped(partial(jnp.multiply, t)) for lift in problem.lifts]
    limits = Limits(tol=problem.overshoot / 1024, max_steps=problem.max_steps)
    proposal = solver.propose(center_image, grown, limits)

    # The bounds need the evidence of the sets as given, at the u that solves the grown ones.
    evidence, points = evidence_for(center_image, problem.lifts, proposal, _FLOAT64)
    lower = problem.proof.lower(evidence.dual, evidence.support)
    upper = problem.upper_from(t, evidence)
    state = _improved(state, lower, upper, (evidence.dual, evidence.prices), points)
    # It ends once t is not passed.
    return state._replace(rounds=jnp.where(lower > t, state.rounds + 1, _ROUNDS))


def _one_run(solver: Solver, problem: _Problem, first: _State, is_needed: Array) -> _State:
    """For a ball, whose solver changes its radius from step to step."""
    center_image, used, level, _, _ = problem.proof
    (ball,) = problem.lifts
    radius = ball.axes[0]
    all_rows = jnp.full(1, len(center_image.image), jnp.int32)
    levels = Level(level.fixed[None], level.rate[None])
    limits = Limits(problem.overshoot, jnp.where(is_needed, problem.max_steps, 0))
    weights, _ = solve_growths(
        solver.iteration, center_image, Rows.of(center_image.phi), all_rows, radius, levels, limits
    )

    found = ball_growth(center_image, used, radius, level, weights[0], problem.overshoot)
    upper = problem.upper(found.growth, found.move, found.upper)
    reach = found.growth * ball.gain * radius
    u = found.move / jnp.where(reach != 0, reach, 1)
    end = _improved(first, found.lower, upper, (found.dual, first.prices), [u])
    return select(is_needed, end, first)


class _Found(NamedTuple):
    """The last bounds, and the evidence of the sets as given at the solution."""

    lower: Array
    upper: Array
    evidence: Evidence
    points: list[Array]


def _by_margins(
    solver: Solver, problem: _Problem, is_needed: Array, level_is_flat: Array
) -> _Found:
    center_image = problem.proof.center_image
    # Sets whose images are single points can grow without end, unless the level rises.
    first = _first_state(problem)
    extent, _ = set_error(center_image, problem.lifts)
    are_points = ~some(extent != 0) & ~center_image.may_underflow
    is_infinite = (first.lower > 0) & are_points & level_is_flat
    first = first._replace(lower=jnp.where(is_infinite, np.inf, first.lower))

    def unfinished(state: _State) -> Array:
        is_moderate = (state.lower > 0) & ~problem.is_endless(state.lower)
        return is_needed & (state.rounds < _ROUNDS) & is_moderate

    if solver.shares_gram:
        end = _one_run(solver, problem, first, unfinished(first))
    else:
        first = varying(first, (problem.proof, problem.lifts, problem.overshoot, problem.max_steps))
        end = lax.while_loop(unfinished, partial(_newton_step, solver, problem), first)
    held = set_evidence(center_image, problem.lifts, end.dual, end.points, end.prices, _FLOAT64)
    return _Found(end.lower, end.upper, *held)


def _by_linear_program(problem: _Problem, is_needed: Array) -> _Found:
    """For hulls, under a level that surely rises."""
    center_image = problem.proof.center_image
    limits = Limits(problem.overshoot / 1024, jnp.where(is_needed, problem.max_steps, 0))
    t, proposal = hull_ratio.propose(center_image, problem.lifts, problem.proof.level.rate, limits)
    evidence, points = evidence_for(center_image, problem.lifts, proposal, _FLOAT64)
    lower = problem.proof.lower(evidence.dual, evidence.support)
    return _Found(lower, jnp.fmin(problem.upper_from(t, evidence), np.inf), evidence, points)


def _rounded_outward(end: _Found, theta: float, tol: Array, dtype: np.dtype) -> Growth:
    """The result, with room for the relative rounding θ of the bounds' last operations."""
    # The bounds can cross only if a user's `support` and `project` describe different sets.
    crossed = end.lower * (1 - theta) > end.upper * (1 + theta)
    lower = rounded_down(jnp.where(crossed, 0, end.lower) * (1 - theta), 0, dtype)
    lower = jnp.where(end.lower == np.inf, np.inf, lower)
    upper = rounded_up(jnp.where(crossed, np.inf, end.upper) * (1 + theta), 0, dtype)
    return Growth.between(lower, upper, tol)


def growth_and_saddle_point(
    question: Question, solver: Solver, phi: Any, sets: list[LiftedSet], delta: Any, limits: Limits
) -> tuple[Growth, SaddlePoint]:
    """The result, with no derivative, and what one needs. Call it inside `wide`."""
    dtype = limits.tol.dtype
    tol = limits.tol.astype(float)
    scaled = ScaledInputs.of(phi, sets)
    center_image, both_lifts = scaled.difference()
    summands = Summands.of(both_lifts)
    lifts = summands.lifts
    given_delta = widened(delta)
    valid = scaled.valid & (given_delta >= 0) & (given_delta < np.inf)

    # δ overflows beside images that are tiny or zero. A smaller one still gives an upper bound.
    scaled_delta = scaled.in_image_units(delta)
    is_capped = scaled_delta > _WIDEST
    level = question.level(jnp.minimum(scaled_delta, _WIDEST))
    if solver.shares_gram:
        (ball,) = lifts
        proof = GrowthProof.of_ball(center_image, True, ball.axes[0], level)
    else:
        proof = GrowthProof.of_sets(center_image, lifts, level)
    inradius = Inradius.of(proof, lifts, question.is_tall) if question.needs_inradius else None
    problem = _Problem(
        proof, lifts, inradius, limits.max_steps, overshoot=jnp.minimum(tol / 4, 1e-6)
    )

    is_needed = valid & jnp.logical_not(scaled.is_absent)
    are_small_hulls = hull_ratio.takes(len(center_image.image), lifts)
    if are_small_hulls and inradius is None and built_in_method(solver) == "interior":
        end = _by_linear_program(problem, is_needed)
    else:
        end = _by_margins(solver, problem, is_needed, question.level(given_delta).rate == 0)
    bounds = jnp.where(is_capped, 0, end.lower), end.upper
    lower, upper = (jnp.where(scaled.is_absent, np.inf, bound) for bound in bounds)
    end = end._replace(lower=lower, upper=upper)
    result = _rounded_outward(end, rounding_under(center_image.phi), tol, dtype)

    # A growth of 0, or an endless one, gets a derivative of 0 by way of an infinite slope.
    evidence = end.evidence
    has_derivative = (result.lower > 0) & ~problem.is_endless(end.lower)
    t = jnp.where(has_derivative, end.lower, 0)
    slope = evidence.support + level.rate * total(jnp.abs(evidence.dual))
    slope = jnp.where(has_derivative, slope, np.inf)
    dual = shifted(evidence.dual / slope, -scaled.image_exponent)
    z = shifted(center_image.center + t * evidence.move, scaled.exponent)
    overflows = jnp.maximum(t, peak(z)) > jnp.finfo(dtype).max
    saddle_point = SaddlePoint(
        t=t.astype(dtype),
        dual=dual.astype(dtype),
        z=z.astype(dtype),
        contacts=contacts_of(scaled, evidence, summands.each(end.points), dtype),
        has_derivative=valid & has_derivative & ~overflows,
    )
    return voided(result, valid), saddle_point


def growth_without_derivative(
    solver: Solver, question: Question, phi: Any, sets: list[LiftedSet], delta: Any, limits: Limits
) -> Growth:
    def result_alone(*arguments: Any) -> Growth:
        result, _ = growth_and_saddle_point(question, *arguments)
        return result

    return solver.kernel(result_alone)(phi, sets, delta, limits)


def any_growth(
    solver: Solver, question: Question, phi: Any, sets: list[LiftedSet], delta: Any, limits: Limits
) -> Growth:
    """With its derivative, for checked arguments in the form that `as_given` returns."""
    kernel = solver.kernel(partial(growth_and_saddle_point, question))
    result, held = kernel(phi, sets, delta, limits)
    dtype = limits.tol.dtype
    phi = rounded_matrix(phi, dtype)
    sets, delta = rounded((sets, delta), dtype)
    return result.varying_as(growth_surrogate(question, phi, sets, delta, held))


def growth_surrogate(
    question: Question, phi: Any, sets: list[LiftedSet], delta: Array, held: SaddlePoint
) -> Array:
    """A function of Φ, the sets and δ with the growth's first derivative."""
    return guarded(held.has_derivative, partial(_surrogate, question), phi, sets, delta, held)


def _surrogate(
    question: Question, phi: Any, sets: list[LiftedSet], delta: Array, held: SaddlePoint
) -> Array:
    # τ(t) stays at the level as everything varies, so t varies as their difference does, over its
    # slope in t. τ's part is as in `surrogate`, with each support function grown by t about its
    # set's centre.
    normal = lax.stop_gradient(combination(held.dual, phi))
    level = question.level(delta).at(held.t)
    value = dot(held.dual, image(phi, held.z)) - jnp.abs(held.dual).sum() * level
    for one, sign, contact in zip(sets, (-1, 1), held.contacts, strict=False):
        value -= one.grown_support(sign * normal, contact, held.t)
    return value
