"""The critical distance d* of any classes: τ exceeds a threshold exactly beyond it.

Each class moves whole, so that every difference c of two centres becomes s·c. With b = Φc and the
threshold δ, two classes eclipse up to

    s* = max s   subject to   ‖s·b + Ku‖∞ <= δ,   for u in the sets' domains.

That is 1/ρ, for the separation ratio ρ, which takes several margins to find. One solve will do. Let
s range over a segment [0, S], as one more set, and add a row that lies above δ and falls as s
rises. The sum of what all rows exceed δ by is then a margin in the 1-norm with a dead zone. It is
least at s* if that row falls gently, since going further costs more in the others than it saves.

The solve only proposes, and the bounds are those of `margins/growth_proof.py`. Where they are not
narrow, as for thin sets, the kernel of `separation_ratio` takes over, in float64.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import dot, peak, soft
from .._core.exact import rounded_down, rounded_up, widened
from .._jax.loops import varying, when
from .._jax.rounding import as_stored
from ..balls.critical_gap import CriticalGaps
from ..margins.growth import Question, growth_and_saddle_point
from ..margins.growth_proof import GrowthProof
from ..margins.proof import evidence_for, rounding_under
from ..margins.result import voided
from ..margins.scaling import ScaledInputs
from ..margins.screen import kernel_over_pairs, stack_pairs
from ..sets.base import Lift, LiftedSet, Summands
from ..sets.box import Cube
from ..sets.classes import Classes, piece_at
from ..solvers import Solver
from ..solvers.builtin import built_in_name
from ..solvers.gram.problems import Level
from ..solvers.limits import Limits
from ..solvers.norms import OneNorm
from ..solvers.problem import Problem, Proposal

_RATIO = Question(level_rises=True, needs_inradius=False, is_tall=False)
_FLOAT64 = np.dtype("float64")
_SHRINKAGES = (0.0, 0.3, 0.6, 0.999)  # of b, as shares of its peak, which give the first λ to try
_ROOM = 1.25  # S, over a bound on s*. At the segment's end, its wall would take the place of λ
_FALL = 0.25  # of the new row, beside the steepest of Φ. A gentler one takes many more steps
_SOLVED_SHARE = 0.9  # of the tolerance. The rest is kept for rounding


class _Ratio(NamedTuple):
    """Bounds on ρ, in float64. They are NaN for invalid input."""

    lower: Array
    upper: Array

    def is_narrow(self, tol: Array) -> Array:
        return self.lower >= (1 - _SOLVED_SHARE * tol.astype(float)) * self.upper


def _first_lower(proof: GrowthProof, lifts: list[Lift]) -> Array:
    """A bound on ρ that takes no solve. It ignores any signal model."""
    b = proof.center_image.image

    def bound(shrinkage: Array) -> Array:
        dual = soft(b, shrinkage * peak(b))
        dual /= jnp.abs(dual).sum()
        normal = dot(dual, proof.center_image.phi)
        reaches = [x.domain.priced_support(-x.pull(normal), x.domain.no_prices()) for x in lifts]
        return proof.lower(dual, sum(reaches[1:], reaches[0]))

    return jax.vmap(bound)(jnp.array(_SHRINKAGES)).max()


def _penalised(proof: GrowthProof, lifts: list[Lift], longest: Array, limits: Limits) -> Problem:
    """The module's margin problem. Its last set is the segment, which ends at `longest`."""
    in_one_norm = limits._replace(norm=OneNorm(dead_zone=proof.level.rate))
    problem = Problem.of(proof.center_image, lifts, in_one_norm)
    assert isinstance(problem.norm, OneNorm)
    delta = problem.norm.dead_zone
    dtype = problem.offset.dtype

    # The segment's u runs from −1 to 1, and s = (1 + u)·S/2.
    halfway = problem.offset * (longest / 2).astype(dtype)
    scale = 2 * peak(halfway)
    fall = _FALL * scale
    # Splitting sets the steps of a set by the Frobenius norm of its image. Those of a single column
    # would be so long that all others must be short, and it would take four times as many. So the
    # segment has a second axis as ballast, which only a row of its own sees, and which stays at 0.
    ballast = jnp.abs(halfway).sum()
    new_rows = jnp.diag(jnp.stack([-fall / 2, ballast]))
    segment_image = jnp.concatenate([jnp.pad(halfway[:, None], [(0, 0), (0, 1)]), new_rows])
    segment = Lift(problem.lifts[0].center, jnp.zeros((problem.phi.shape[1], 2), dtype), Cube())

    with_new_rows = partial(jnp.pad, pad_width=[(0, 2), (0, 0)])
    images = [None if image is None else with_new_rows(image) for image in problem.images]
    problem = problem._replace(
        phi=with_new_rows(problem.phi),
        offset=jnp.pad(jnp.append(halfway, delta + 1.5 * fall), (0, 1)),
        lifts=[*problem.lifts, segment],
        images=[*images, segment_image],
        starts=[*problem.starts, jnp.zeros(2, dtype)],
        scale=scale,
        limits=problem.limits._replace(tol=_FALL * problem.limits.tol),
    )
    # A row may end up to the solver's gap outside the dead zone, and the proof needs it within δ.
    narrower = OneNorm(dead_zone=delta - jnp.minimum(0.75 * problem.target, delta / 2))
    return problem._replace(limits=problem.limits._replace(norm=narrower))


def _by_one_solve(
    solver: Solver, phi: Array, sets: list[LiftedSet], delta: Array, limits: Limits, enough: Array
) -> _Ratio:
    scaled = ScaledInputs.of(phi, sets)
    center_image, both_lifts = scaled.difference()
    lifts = Summands.of(both_lifts).lifts
    proof = GrowthProof.of_sets(center_image, lifts, Level.rising(scaled.in_image_units(delta)))

    first = _first_lower(proof, lifts)
    is_needed = scaled.valid & (first > 0) & (first < enough)
    limits = limits._replace(max_steps=jnp.where(is_needed, limits.max_steps, 0))
    longest = _ROOM / first
    found = solver.proposal_for(_penalised(proof, lifts, longest, limits))

    assert found.points is not None
    *points, along_segment = found.points
    prices = None if found.prices is None else found.prices[:-1]
    proposal = Proposal(found.dual[:-2], points, found.steps, prices)
    evidence, _ = evidence_for(center_image, lifts, proposal, _FLOAT64)
    t = 2 / (longest * (1 + along_segment[0].astype(float)))
    lower = jnp.fmax(proof.lower(evidence.dual, evidence.support), first)
    upper = jnp.where(t > 0, proof.upper(t, t * evidence.move_image), np.inf)

    theta = rounding_under(center_image.phi)
    ratio = _Ratio(lower * (1 - theta), jnp.fmin(upper * (1 + theta), np.inf))
    # The bounds can cross only if a user's `support` and `project` describe different sets.
    is_sound = scaled.valid & (ratio.lower <= ratio.upper)
    return _Ratio(jnp.where(is_sound, ratio.lower, 0), jnp.where(is_sound, ratio.upper, np.inf))


def _of_pair(
    solver: Solver, phi: Array, sets: list[LiftedSet], delta: Array, limits: Limits, enough: Array
) -> _Ratio:
    """It may stay wide where ρ is at least `enough`."""

    def by_margins(is_needed: Array) -> _Ratio:
        # Φ must depend on `is_needed`, as `when` explains. Under one of zeros nothing is solved.
        masked = jnp.where(is_needed, phi, 0)
        in_float64 = limits._replace(tol=limits.tol.astype(float))
        growth, _ = growth_and_saddle_point(_RATIO, solver, masked, sets, delta, in_float64)
        return _Ratio(growth.lower, growth.upper)

    if built_in_name(solver) is None or 1 not in solver.norms:  # a user's expects two sets at most
        return by_margins(jnp.array(True))
    quick = _by_one_solve(solver, phi, sets, delta, limits, enough)
    is_open = ~quick.is_narrow(limits.tol) & (quick.lower < enough)
    again = when(is_open, by_margins, quick, (phi, sets, delta, limits))
    return _Ratio(jnp.maximum(quick.lower, again.lower), jnp.minimum(quick.upper, again.upper))


def _least_ratio(solver: Solver, phi: Array, sets: Any, delta: Array, limits: Limits) -> _Ratio:
    """Over all pairs. One that is shown to be further apart than an earlier one is not solved."""
    least = _Ratio(jnp.array(np.inf), jnp.array(np.inf))
    if not isinstance(sets, Classes):
        return _of_pair(solver, phi, sets, delta, limits, least.upper)
    joined = [stack.joined(widened) for stack in sets.stacks]

    def with_pair(stacks: tuple[int, int], least: _Ratio, indices: Any) -> tuple[_Ratio, None]:
        pair = [piece_at(joined[s], index) for s, index in zip(stacks, indices, strict=True)]
        own = _of_pair(solver, phi, pair, delta, limits, least.upper)
        return jax.tree.map(jnp.minimum, least, own), None

    least = varying(least, (phi, sets, delta))
    for one, other in stack_pairs(sets):
        indices = sets.stacks[one].pairs_with(sets.stacks[other])
        least, _ = lax.scan(partial(with_pair, (one, other)), least, indices)
    return least


def _critical_distance(
    solver: Solver, phi: Array, sets: Any, distance: Array, delta: Array, limits: Limits
) -> CriticalGaps:
    dtype = limits.tol.dtype
    ratio = _least_ratio(solver, phi, sets, delta, limits)
    # δ, the noise and their sum were each rounded to the dtype, as were the bounds on the distance.
    spare = 3 * float(jnp.finfo(dtype).eps)
    shortest, longest = widened(distance)
    lower = rounded_down((1 - spare) * shortest / ratio.upper, 0, dtype)
    lower = jnp.where(ratio.upper == 0, np.inf, lower)
    upper = rounded_up((1 + spare) * longest / ratio.lower, 0, dtype)

    # Convergence is judged on the very numbers that the caller gets.
    nearest, furthest = (end.astype(float) for end in as_stored((lower, upper)))
    is_narrow = nearest >= (1 - limits.tol.astype(float)) * furthest
    # If Φ cannot tell two centres apart, to within rounding, then no distance will do.
    is_blind = (ratio.lower == 0) & (ratio.upper <= limits.tol)
    found = CriticalGaps(lower, upper, jnp.int32(0), converged=is_narrow | is_blind)
    return voided(found, ~jnp.isnan(ratio.lower))


@partial(jax.jit, static_argnums=0)  # so that each size is traced once, though `vmap` asks again
def critical_distance(
    solver: Solver, phi: Array, sets: Any, distance: Array, delta: Array, limits: Limits
) -> CriticalGaps:
    """For two sets or `Classes`, whose nearest centres are apart by a `distance` of two bounds.

    The steps are not counted.
    """
    kernel = kernel_over_pairs(partial(_critical_distance, solver))
    return kernel(phi, sets, distance, delta, limits)
