"""`margin`: the consistency margin of two classes, or the least of many."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

from jax import Array

from .._core.arrays import Numbers, float_dtype, shape_of
from .._core.checks import check_rank
from .._core.exact import as_given
from .._jax.guest import kernel
from ..balls.listed import listed_margin
from ..margins.calls import Call, plan_call, run_unpadded
from ..margins.many import many_margin
from ..margins.pair import margin_with_derivative, margin_without_derivative
from ..margins.result import ManyMargin, Margin
from ..sensors.matrices import formed
from ..sets.base import ConvexSet
from ..sets.classes import Classes
from ..sets.union import AnyClass
from ..solvers.builtin import INTERIOR, choose_solver, solver_for
from ..solvers.limits import Limits
from ..solvers.norms import Norm, checked_norm
from ..solvers.own import fingerprinted, kinds_of_pair
from ..solvers.solver import Solver
from .arguments import check_sets, listed_classes, matrix_for


@overload
def margin(  # type: ignore[overload-overlap]  # a convex set is a class too
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = ...,
    *,
    norm: float = ...,
    method: str | Solver = ...,
    tol: Numbers | None = ...,
    max_steps: Array | int | None = ...,
) -> Margin: ...


@overload
def margin(
    phi: Numbers,
    a: AnyClass | Sequence[AnyClass],
    b: AnyClass | None = ...,
    *,
    norm: float = ...,
    method: str | Solver = ...,
    tol: Numbers | None = ...,
    max_steps: Array | int | None = ...,
) -> ManyMargin: ...


@kernel
def margin(
    phi: Numbers,
    a: Any,
    b: Any = None,
    *,
    norm: float = math.inf,
    method: str | Solver = "auto",
    tol: Numbers | None = None,
    max_steps: Array | int | None = None,
) -> Margin:
    """Bracket τ = min ‖Φ(x₁ − x₂)‖∞ over x₁ in `a` and x₂ in `b`, with a certificate.

    If τ > δ, no point of `a` shares a signature with a point of `b`, whatever the dither.

    >>> from qeclipse_jax import Ball
    >>> round(float(margin([[1, 0], [0, 1]], Ball([3, 1], 0.5)).tau), 4)
    2.5

    Args:
        phi: the (m, n) matrix. A large sparse, Hadamard or circulant one is not formed for two
            balls.
        a: the first class, which is a convex set or a `Union`. With `b=None` it is the difference
            set of the two, or else a list of classes, and τ is then the least over all their pairs.
        b: the second class.
        norm: 1 or 2 measures Φ(x₁ − x₂) in that norm instead. It is static. A structured Φ is then
            formed, and τ > δ no longer proves a separation.
        method: a `solvers.Solver`, or the name of a built-in one, such as the slow baseline
            "subgradient". "auto" and "dual" both pick the fastest for these sets. If that stalls in
            a direct call on small balls, and no `max_steps` is given, "auto" tries "interior" too.
        tol: the relative gap to reach: 1e-5 in float32 and 1e-9 in float64 unless given.
        max_steps: the most steps that the solver may take on one pair. By default it is the
            solver's own limit, which is 20,000, or 4,000 for "subgradient".

    Returns:
        Proved bounds on τ, with the point and the multipliers that prove them. For a list
        or a union it is a `ManyMargin`, which also names the nearest pair.
    """
    _, n = check_rank("phi", phi, 2)
    measure = checked_norm(norm)
    classes = listed_classes(n, a, b)
    if classes is not None:
        return _margin_of_many(formed(phi), classes, measure, method, tol, max_steps)

    sets = [a] if b is None else [a, b]
    check_sets(n, sets)
    solver = solver_for(method, sets, measure.order)
    phi = matrix_for(solver, phi)
    limits = solver.limits(float_dtype(phi, sets), tol, max_steps)._replace(norm=measure)
    call = plan_call(solver, phi, sets, limits.tol, limits, norm=measure)
    if not call.is_eager:
        return call.run(margin_with_derivative, limits)
    result = call.run(margin_without_derivative, limits)
    if method == "auto" and max_steps is None:
        result = _finished(call, limits, result)
    return replace(result, z=call.cut(result.z, 1), dual=call.cut(result.dual, 0))


def _finished(call: Call, limits: Limits, result: Margin) -> Margin:
    """By the interior-point method, if a nearly singular Φ has stalled the dual one.

    Only a draft does this, since the host can then look at the first result. Inside a program, the
    second method would triple the time to compile, for the few problems that need it.
    """
    if not (call.is_padded and call.solver.shares_gram):
        return result
    if result.converged or math.isnan(result.tau):
        return result
    second = replace(call, solver=INTERIOR.in_float64()).run(margin_without_derivative, limits)
    if not second.converged:
        return result
    return replace(second, steps=result.steps + second.steps)


def _margin_of_many(
    phi: Any, given: list[AnyClass], norm: Norm, method: str | Solver, tol: Any, max_steps: Any
) -> ManyMargin:
    dtype = float_dtype(phi, given)
    classes = Classes.of(given)
    solver = choose_solver(method, classes.kinds, norm.order)
    if isinstance(method, Solver):
        solver = method = fingerprinted(method, shape_of(phi), kinds_of_pair(classes), dtype, norm)
    arguments = as_given(phi), classes, solver.limits(dtype, tol, max_steps)._replace(norm=norm)
    if solver.shares_gram:
        return run_unpadded(listed_margin, (solver,), arguments)
    # Under "auto" each two kinds get a solver of their own, and those all have the same limits.
    return run_unpadded(many_margin, (method,), arguments)
