"""The consistency margin: the front door, and its derivative."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Numbers, dot, float_dtype, select
from .._core.checks import check_rank
from .._jax.derivative import with_derivative
from .._jax.loops import when
from .._jax.wide import rounded, shifted
from ..matrices import dense
from ..sets.base import ConvexSet, Lift, LiftedSet, Summands
from ..sets.custom import check_set, lifted
from ..solvers import Solver
from ..solvers.builtin import choose_solver
from .calls import calling
from .proof import CenterImage, Evidence, Proof, certify, evidence_for
from .result import Limits, Margin, voided
from .scaling import ScaledInputs

_SMALL = 2**12  # entries of Φ times a set's axes


def check_sets(n: int, sets: Sequence[ConvexSet]) -> None:
    for name, one in zip("ab", sets, strict=False):
        if (size := check_set(name, one)) != n:
            raise ValueError(f"{name} has dimension {size}, but phi has {n} columns")


def solver_for(method: str | Solver, sets: Sequence[ConvexSet]) -> Solver:
    return choose_solver(method, [type(lifted(one)) for one in sets])


def margin(
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = None,
    *,
    method: str | Solver = "auto",
    tol: Numbers | None = None,
    max_steps: Array | int | None = None,
) -> Margin:
    """Bracket τ = min |Φ(x₁ − x₂)|∞ over x₁ in `a` and x₂ in `b`, with a certificate.

    If τ > δ, no point of `a` shares a signature with a point of `b`, whatever the dither.

    >>> from qeclipse_jax import Ball
    >>> round(float(margin([[1, 0], [0, 1]], Ball([3, 1], 0.5)).tau), 4)
    2.5

    Args:
        phi: the (m, n) matrix. A sparse or structured one is formed in full.
        a, b: the two classes. With `b=None`, `a` is their difference set.
        method: "auto" or "dual", which both pick the fast solver for these sets, or another by
            name, such as the slow baseline "subgradient".
        tol: the relative gap to reach: 1e-5 in float32 and 1e-9 in float64 unless given.
        max_steps: 20,000 unless given, or 4,000 for "subgradient".

    Only `tau` has a derivative, which is 0 where τ = 0. Asking for a second one raises an error.
    """
    sets = [a] if b is None else [a, b]
    check_sets(check_rank("phi", phi, 2)[1], sets)
    phi = dense(phi)
    solver = solver_for(method, sets)
    limits = solver.limits(float_dtype(phi, sets), tol, max_steps)
    with calling("margin", solver, phi, sets, limits.tol, limits) as call:
        if not call.is_eager:
            return call.run(any_margin, limits)
        result = call.run(_without_derivative, limits)
        return replace(result, z=call.cut(result.z, 1), dual=call.cut(result.dual, 0))


class Solved(NamedTuple):
    proof: Proof
    evidence: Evidence
    points: list[Array]  # each set's u at the upper bound
    steps: Array


def is_small(view: CenterImage, lifts: Sequence[Lift]) -> bool:
    """Whether steps in float64 cost little more than in float32, so that one solver will do."""
    columns = max(len(view.center), *(lift.terms for lift in lifts))
    return len(view.image) * columns <= _SMALL


def prove(solver: Solver, inputs: ScaledInputs, limits: Limits) -> Solved:
    view, lifts = inputs.difference()
    summands = Summands.of(lifts)
    tol = limits.tol
    limits = limits._replace(max_steps=jnp.where(inputs.valid, limits.max_steps, 0))
    limits = limits.mapped(lambda x: shifted(x.astype(float), -inputs.image_exponent))

    def attempt(view: CenterImage, limits: Limits) -> Solved:
        proposal = solver.propose(view, summands.lifts, limits)
        evidence, points = evidence_for(view, summands.lifts, proposal, tol.dtype)
        proof = certify(view, True, evidence, tol.dtype)
        return Solved(proof, evidence, summands.each(points), proposal.steps)

    if solver.float64 or (solver.retries and is_small(view, lifts)):
        return attempt(view, limits._replace(tol=tol.astype(float)))
    first = attempt(view, limits)
    if not solver.retries or tol.dtype == jnp.float64:
        return first

    def again(needed: Array) -> Solved:
        left = jnp.where(needed, limits.max_steps - first.steps, 0)
        own = view._replace(phi=jnp.where(needed, view.phi, 0))
        second = attempt(own, Limits(tol.astype(float), left, limits.wanted))
        gaps = [one.proof.upper - one.proof.lower for one in (first, second)]
        return select(gaps[1] < gaps[0], second, first)._replace(steps=first.steps + second.steps)

    short = ~first.proof.bracket(first.steps, tol, 0).converged
    if limits.wanted is not None:
        short &= ~limits.wanted.is_settled_by(first.proof.lower, first.proof.upper)
    hopeful = (first.steps < limits.max_steps) & (tol > 8 * jnp.finfo(tol.dtype).eps)
    return when(short & hopeful, again, first, (inputs, limits))


def _margin(solver: Solver, phi: Any, sets: list[LiftedSet], limits: Limits) -> tuple[Margin, Any]:
    """Also each set's u at the upper bound, and its point there."""
    inputs, dtype = ScaledInputs.of(phi, sets), limits.tol.dtype
    proof, evidence, points, steps = prove(solver, inputs, limits)
    bracket = proof.bracket(steps, limits.tol, inputs.image_exponent)
    z = shifted(inputs.difference()[0].center + evidence.move, inputs.exponent).astype(dtype)
    dual = jnp.where(bracket.lower > 0, evidence.dual, 0).astype(dtype)
    places = [
        (u.astype(dtype), inputs.placed(lift.center + lift.move(u)).astype(dtype))
        for lift, u in zip(inputs.lifts, points, strict=True)
    ]
    return voided(Margin(**vars(bracket), z=z, dual=dual), inputs.valid), places


def _without_derivative(solver: Solver, phi: Any, sets: list[LiftedSet], limits: Limits) -> Margin:
    return solver.kernel(lambda *arguments: _margin(*arguments)[0])(phi, sets, limits)


def any_margin(solver: Solver, phi: Any, sets: list[LiftedSet], limits: Limits) -> Margin:
    """`margin`, for what `as_given` returns."""
    result, places = solver.kernel(_margin)(phi, sets, limits)
    # Danskin's theorem: τ varies as λᵀΦz does, with the saddle point held in its place in the sets.
    phi, sets = rounded((phi, sets), limits.tol.dtype)
    normal = lax.stop_gradient(dot(result.dual, phi))
    surrogate = dot(result.dual, dot(phi, result.z))
    for one, sign, place in zip(sets, (-1, 1), places, strict=False):
        surrogate -= one.held_support(sign * normal, *place)
    return replace(result, tau=with_derivative(result.tau, surrogate))
