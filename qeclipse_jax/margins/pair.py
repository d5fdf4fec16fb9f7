"""The margin of two convex sets: the way from solver to proof, and the derivative.

The inputs are scaled (`scaling.py`), a solver proposes a solution, and `proof.py` turns it into a
bracket.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot, select
from .._core.exact import rounded, shifted
from .._jax.derivative import guarded
from .._jax.loops import when
from ..sensors.matrices.products import combination, image
from ..sets.base import Lift, LiftedSet, Summands
from ..sets.domain import Contact
from ..solvers.builtin import finds_contact, only_pivots
from ..solvers.center import CenterImage
from ..solvers.limits import Limits
from ..solvers.problem import each_price, has_models
from ..solvers.solver import Solver
from .proof import Evidence, Proof, evidence_for, prove_bounds, smaller_set_size
from .result import Margin, voided
from .scaling import ScaledInputs, rounded_matrix

_SMALL = 2**12  # entries of Φ times a set's axes


class Solved(NamedTuple):
    """What `prove` finds, in the unit of the scaled inputs."""

    proof: Proof
    evidence: Evidence
    points: list[Array]  # each set's u at the upper bound
    steps: Array

    @property
    def gap(self) -> Array:
        return self.proof.upper - self.proof.lower


def contacts_of(
    scaled: ScaledInputs, evidence: Evidence, points: list[Array], dtype: Any
) -> list[Contact]:
    """For each of the scaled sets, given its u."""
    normal = combination(evidence.dual, scaled.phi)
    # Two sets that were merged into one have no signal models.
    prices = each_price(evidence.prices if has_models(scaled.lifts) else None, scaled.lifts)
    contacts = [
        lift.domain.contact(u, scaled.placed(lift.center + lift.move(u)), normal, own)
        for lift, u, own in zip(scaled.lifts, points, prices, strict=True)
    ]
    return jax.tree.map(lambda x: x if x.dtype == bool else x.astype(dtype), contacts)


def _is_small(center_image: CenterImage, lifts: Sequence[Lift]) -> bool:
    """Whether steps in float64 cost little more than in float32, so that one solver will do."""
    columns = max(len(center_image.center), *(lift.terms for lift in lifts))
    return len(center_image.image) * columns <= _SMALL


def solve_and_prove(solver: Solver, scaled: ScaledInputs, limits: Limits) -> Solved:
    """Run the solver and prove its proposal.

    `limits` is the caller's: its tolerance has the result's dtype, and what it wants is unscaled.
    """
    as_asked = partial(_solved, solver, scaled, limits)
    if not (solver.retries and only_pivots(solver, scaled.phi.shape[0], scaled.lifts, limits.norm)):
        return as_asked()
    # Pivots are in float64 anyway, so rounding the problem would only cost a copy and a retry.
    in_float64 = partial(_solved, solver.in_float64(), scaled, limits)
    return lax.platform_dependent(cpu=in_float64, default=as_asked)


def _solved(solver: Solver, scaled: ScaledInputs, limits: Limits) -> Solved:
    """It is solved once more in float64, if that is needed and may help."""
    center_image, lifts = scaled.difference()
    summands = Summands.of(lifts)
    tol = limits.tol
    limits = limits._replace(max_steps=jnp.where(scaled.valid, limits.max_steps, 0))
    limits = limits.mapped(lambda x: shifted(x.astype(float), -scaled.image_exponent))

    def attempt(center_image: CenterImage, limits: Limits) -> Solved:
        """The solver works in the dtype of the tolerance that it is given."""
        proposal = solver.propose(center_image, summands.lifts, limits)
        evidence, points = evidence_for(
            center_image, summands.lifts, proposal, tol.dtype, limits.norm
        )
        evidence = evidence._replace(
            set_size=smaller_set_size(center_image, lifts), is_rough=not finds_contact(solver)
        )
        proof = prove_bounds(center_image, True, evidence, tol.dtype, limits.norm)
        return Solved(proof, evidence, summands.each(points), proposal.steps)

    if solver.float64 or has_models(lifts) or (solver.retries and _is_small(center_image, lifts)):
        return attempt(center_image, limits._replace(tol=tol.astype(float)))
    first = attempt(center_image, limits)
    if not solver.retries or tol.dtype == jnp.float64:
        return first

    def retry(needed: Array) -> Solved:
        # Under `vmap`, problems that need no retry ride along, with no steps. Φ must depend on
        # `needed` too, as `when` explains.
        steps_left = jnp.where(needed, limits.max_steps - first.steps, 0)
        masked = center_image._replace(phi=jnp.where(needed, center_image.phi, 0))
        second = attempt(masked, limits._replace(tol=tol.astype(float), max_steps=steps_left))
        better = select(second.gap < first.gap, second, first)
        return better._replace(steps=first.steps + second.steps)

    falls_short = ~first.proof.bracket(first.steps, tol, 0).converged
    if limits.wanted is not None:
        falls_short &= ~limits.wanted.is_settled_by(first.proof.lower, first.proof.upper)
    # A tolerance near the rounding of the result cannot be met by any solver.
    may_help = (first.steps < limits.max_steps) & (tol > 8 * jnp.finfo(tol.dtype).eps)
    return when(falls_short & may_help, retry, first, (scaled, limits))


def margin_and_contacts(
    solver: Solver, phi: Any, sets: list[LiftedSet], limits: Limits
) -> tuple[Margin, list[Contact]]:
    """The margin, with no derivative, and what one needs. Call it inside `wide`."""
    scaled = ScaledInputs.of(phi, sets)
    solved = solve_and_prove(solver, scaled, limits)
    contacts = contacts_of(scaled, solved.evidence, solved.points, limits.tol.dtype)
    return as_result(scaled, solved, limits.tol), contacts


def as_result(scaled: ScaledInputs, solved: Solved, tol: Array) -> Margin:
    """In the caller's units, and in the dtype of `tol`."""
    bracket = solved.proof.bracket(solved.steps, tol, scaled.image_exponent)
    center_image, _ = scaled.difference()
    z = shifted(center_image.center + solved.evidence.move, scaled.exponent)
    dual = jnp.where(bracket.lower > 0, solved.evidence.dual, 0)  # 0 proves τ >= 0
    result = Margin(**vars(bracket), z=z.astype(tol.dtype), dual=dual.astype(tol.dtype))
    if scaled.is_absent is not False:  # no two points are then nearer than any distance
        endless = jnp.full_like(result.tau, jnp.inf)
        zeros = jnp.zeros_like(result.z), jnp.zeros_like(result.dual)
        absent = Margin(endless, endless, endless, result.steps, jnp.array(True), *zeros)
        result = select(jnp.asarray(scaled.is_absent), absent, result)
    return voided(result, scaled.valid)


def margin_without_derivative(
    solver: Solver, phi: Any, sets: list[LiftedSet], limits: Limits
) -> Margin:
    def result_alone(*arguments: Any) -> Margin:
        result, _ = margin_and_contacts(*arguments)
        return result

    return solver.kernel(result_alone)(phi, sets, limits)


def margin_with_derivative(
    solver: Solver, phi: Any, sets: list[LiftedSet], limits: Limits
) -> Margin:
    """`margin` with its derivative, for checked arguments in the form that `as_given` returns."""
    return differentiable(phi, sets, *solver.kernel(margin_and_contacts)(phi, sets, limits))


def differentiable(
    phi: Any, sets: list[LiftedSet], result: Margin, contacts: list[Contact]
) -> Margin:
    """The `result` of a kernel, with its derivative in that kernel's Φ and sets."""
    phi = rounded_matrix(phi, result.tau.dtype)
    sets = rounded(sets, result.tau.dtype)
    is_valid = ~jnp.isnan(result.tau)
    like_tau = guarded(is_valid, surrogate, phi, sets, result.dual, result.z, contacts)
    return result.varying_as(like_tau)


def surrogate(
    phi: Array, sets: list[LiftedSet], dual: Array, z: Array, contacts: list[Contact]
) -> Array:
    """A function of Φ and the sets with τ's first derivative."""
    # Danskin's theorem: τ varies as λᵀΦz does, with the saddle point held in its place in the sets.
    # With v = Φᵀλ, the least vᵀ(x₁ − x₂) is −h₁(−v) − h₂(v), for the sets' support functions h.
    normal = lax.stop_gradient(combination(dual, phi))
    value = dot(dual, image(phi, z))
    for one, sign, contact in zip(sets, (-1, 1), contacts, strict=False):
        value -= one.held_support(sign * normal, contact)
    return value
