"""`clearance` and `separation_ratio`: two measures of how far τ is from δ, as a factor."""

from collections.abc import Sequence
from functools import partial
from typing import Any, overload

import numpy as np
from jax import Array

from .._core.arrays import Numbers, float_dtype, is_traced
from .._core.checks import check_positive, check_rank
from .._core.exact import as_given
from .._jax.guest import kernel
from ..margins.calls import plan_call, run_unpadded
from ..margins.growth import Question, any_growth, growth_without_derivative
from ..margins.growth_many import many_growth
from ..margins.result import Growth, ManyGrowth
from ..sensors.matrices import Operator, formed
from ..sets.base import ConvexSet
from ..sets.classes import Classes
from ..sets.union import AnyClass
from ..solvers.builtin import choose_solver, solver_for
from ..solvers.limits import Limits
from ..solvers.own import fingerprinted, kinds_of_pair
from ..solvers.solver import Solver
from .arguments import check_sets, listed_classes, matrix_for


@overload
def separation_ratio(  # type: ignore[overload-overlap]  # a convex set is a class too
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = ...,
    delta: Numbers = ...,
    *,
    method: str | Solver = ...,
    tol: Numbers | None = ...,
    max_steps: Array | int | None = ...,
) -> Growth: ...


@overload
def separation_ratio(
    phi: Numbers,
    a: AnyClass | Sequence[AnyClass],
    b: AnyClass | None = ...,
    delta: Numbers = ...,
    *,
    method: str | Solver = ...,
    tol: Numbers | None = ...,
    max_steps: Array | int | None = ...,
) -> ManyGrowth: ...


@kernel
def separation_ratio(
    phi: Numbers,
    a: Any,
    b: Any = None,
    delta: Numbers = 1.0,
    *,
    method: str | Solver = "auto",
    tol: Numbers | None = None,
    max_steps: Array | int | None = None,
) -> Growth:
    """Bracket ρ, the largest factor by which the centres can draw together with τ > `delta`.

    The sets keep their shapes, and the difference c of their centres becomes c/ρ. So ρ exceeds 1
    exactly when τ > δ. For δ > 0 it is finite, and it is positive, with a gradient, unless Φc = 0.
    At δ = 0 it is the clearance.

    >>> from qeclipse_jax import Ball
    >>> round(float(separation_ratio([[1, 0], [0, 1]], Ball([3, 1], 0.5), delta=1).value), 4)
    2.0

    Args:
        phi: the (m, n) matrix. A large sparse, Hadamard or circulant one is not formed for two
            balls.
        a: the first class. With `b=None` it is the difference set of the two, or else a list of
            classes. Each piece of a `Union` counts about its own centre.
        b: the second class.
        delta: the width δ of a cell, which the margin must exceed.
        method: the solver, as for `margin`. It works in float64.
        tol: the gap to reach, relative to max(value, 1): 1e-5 in float32 and 1e-6 in float64.
        max_steps: the most steps of each of the few margins that are solved for one pair.

    Returns:
        Proved bounds on ρ. For a list or a union it is a `ManyGrowth`.
    """
    return _growth(phi, a, b, delta, method, tol, max_steps, level_rises=True)


@overload
def clearance(  # type: ignore[overload-overlap]  # a convex set is a class too
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = ...,
    *,
    delta: Numbers = ...,
    method: str | Solver = ...,
    tol: Numbers | None = ...,
    max_steps: Array | int | None = ...,
) -> Growth: ...


@overload
def clearance(
    phi: Numbers,
    a: AnyClass | Sequence[AnyClass],
    b: AnyClass | None = ...,
    *,
    delta: Numbers = ...,
    method: str | Solver = ...,
    tol: Numbers | None = ...,
    max_steps: Array | int | None = ...,
) -> ManyGrowth: ...


@kernel
def clearance(
    phi: Numbers,
    a: Any,
    b: Any = None,
    *,
    delta: Numbers = 0.0,
    method: str | Solver = "auto",
    tol: Numbers | None = None,
    max_steps: Array | int | None = None,
) -> Growth:
    """Bracket the largest factor by which the sets can grow about their centres with τ > `delta`.

    It exceeds 1 exactly when τ > δ. It is 0, with no gradient, where the centres' own images are
    within δ, and infinite for single points. So train on `separation_ratio` instead.

    >>> from qeclipse_jax import Ball
    >>> round(float(clearance([[1, 0], [0, 1]], Ball([3, 1], 4), delta=1).value), 4)
    0.5

    Args:
        phi: the (m, n) matrix. A sparse or structured one is formed in full.
        a: the first class. With `b=None` it is the difference set of the two, or else a list of
            classes. Each piece of a `Union` counts about its own centre.
        b: the second class.
        delta: the width δ of a cell, which the margin must exceed.
        method: the solver, as for `margin`. It works in float64.
        tol: the gap to reach, relative to max(value, 1): 1e-5 in float32 and 1e-6 in float64.
        max_steps: the most steps of each of the few margins that are solved for one pair.

    Returns:
        Proved bounds on that factor. For a list or a union it is a `ManyGrowth`.
    """
    return _growth(phi, a, b, delta, method, tol, max_steps, level_rises=False)


def _growth(
    phi: Numbers,
    a: Any,
    b: Any,
    delta: Numbers,
    method: str | Solver,
    tol: Any,
    max_steps: Any,
    level_rises: bool,
) -> Growth:
    m, n = check_rank("phi", phi, 2)
    check_rank("delta", delta, 0)
    check_positive("delta", delta, or_zero=True)
    may_rise = level_rises and (is_traced(delta) or float(np.asarray(delta)) > 0)

    def question_under(phi: Any) -> Question:
        surely_rises = may_rise and (not is_traced(delta) or isinstance(phi, Operator))
        # If it does, the shape is of no account, and must not cost another program.
        return Question(level_rises, not surely_rises, is_tall=m >= n and not surely_rises)

    def limits_of(solver: Solver, *inputs: Any) -> Limits:
        dtype = float_dtype(*inputs, delta)
        return solver.limits(dtype, 1e-6 if tol is None and dtype == np.float64 else tol, max_steps)

    listed = listed_classes(n, a, b)
    if listed is not None:
        phi = formed(phi)
        classes = Classes.of(listed)
        limits = limits_of(choose_solver(method, classes.kinds), phi, listed)
        if isinstance(method, Solver):
            method = fingerprinted(method, (m, n), kinds_of_pair(classes), np.float64)
        arguments = as_given(phi), classes, as_given(delta), limits
        return run_unpadded(many_growth, (method, question_under(phi)), arguments)

    sets = [a] if b is None else [a, b]
    check_sets(n, sets)
    solver = solver_for(method, sets)
    # At a level that does not rise, the upper bound needs the entries of Φ.
    phi = matrix_for(solver, phi) if may_rise else formed(phi)
    limits = limits_of(solver, phi, sets)
    return _of_pair(solver, question_under(phi), phi, sets, as_given(delta), limits)


def _of_pair(
    solver: Solver, question: Question, phi: Any, sets: list[Any], delta: Any, limits: Limits
) -> Growth:
    # The margins within are solved to a far smaller tolerance, which the padding must not spoil.
    plan = partial(plan_call, solver, phi, sets, limits.tol / 4096, (delta, limits))
    call = plan()
    program = growth_without_derivative if call.is_eager else any_growth
    result = call.run(program, delta, limits, static=(question,))
    if not call.is_padded or result.converged or np.isnan(result.lower):
        return result

    # The upper bound magnifies the solver's error, which is a little larger with padding.
    return plan(may_pad=False).run(program, delta, limits, static=(question,))
