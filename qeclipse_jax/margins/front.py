"""The consistency margin: the front door, and its derivative."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Numbers, dot, float_dtype, select, when
from .._core.checks import check_rank
from .._core.wide import as_given, rounded, shifted
from ..matrices import dense
from ..sets.base import ConvexSet, LiftedSet
from ..sets.custom import check_set, lifted
from .certify import Evidence, Proof, View, certify, set_evidence
from .derivative import with_derivative
from .result import Limits, Margin, voided
from .scene import Scene
from .solvers import SOLVERS, Solver, chosen


def checked_sets(n: int, *sets: ConvexSet) -> list[LiftedSet]:
    for name, one in zip("ab", sets, strict=False):
        if (size := check_set(name, one)) != n:
            raise ValueError(f"{name} has dimension {size}, but phi has {n} columns")
    return [lifted(as_given(one)) for one in sets]


def margin(
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = None,
    *,
    method: str = "auto",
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
    sets = checked_sets(check_rank("phi", phi, 2)[1], *([a] if b is None else [a, b]))
    solver = SOLVERS[chosen(method, list(map(type, sets)))]
    limits = solver.limits(float_dtype(phi := dense(phi), a, b), tol, max_steps)
    return any_margin(solver, as_given(phi), sets, limits)


class Solved(NamedTuple):
    proof: Proof
    evidence: Evidence
    points: list[Array]  # each set's u at the upper bound
    steps: Array


def prove(solver: Solver, scene: Scene, limits: Limits) -> Solved:
    view, lifts = scene.difference()
    tol = limits.tol
    limits = limits._replace(max_steps=jnp.where(scene.valid, limits.max_steps, 0))
    limits = limits.mapped(lambda x: shifted(x.astype(float), -scene.image_exponent))

    def attempt(view: View, limits: Limits) -> Solved:
        weights, points, steps = solver.propose(view, lifts, limits)
        evidence, points = set_evidence(view, lifts, weights, points, tol.dtype)
        return Solved(certify(view, True, evidence, tol.dtype), evidence, points, steps)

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
        short &= ~limits.wanted.is_told_by(first.proof.lower, first.proof.upper)
    hopeful = (first.steps < limits.max_steps) & (tol > 8 * jnp.finfo(tol.dtype).eps)
    return when(short & hopeful, again, first, (scene, limits))


def _margin(solver: Solver, phi: Any, sets: list[LiftedSet], limits: Limits) -> tuple[Margin, Any]:
    """Also each set's u at the upper bound, and its point there."""
    scene, dtype = Scene.of(phi, sets), limits.tol.dtype
    proof, evidence, points, steps = prove(solver, scene, limits)
    bracket = proof.bracket(steps, limits.tol, scene.image_exponent)
    z = shifted(scene.difference()[0].center + evidence.move, scene.exponent).astype(dtype)
    dual = jnp.where(bracket.lower > 0, evidence.dual, 0).astype(dtype)
    places = [
        (u.astype(dtype), scene.placed(lift.center + lift.move(u)).astype(dtype))
        for lift, u in zip(scene.lifts, points, strict=True)
    ]
    return voided(Margin(**vars(bracket), z=z, dual=dual), scene.valid), places


@partial(jax.jit, static_argnums=0)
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
