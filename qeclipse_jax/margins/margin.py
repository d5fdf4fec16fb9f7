"""The consistency margin: the public function, which checks its arguments and picks a program.

`pair.py` holds the kernel for two convex sets, and `many.py` that for more classes and for unions.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from jax import Array

from .._core.arrays import Numbers, float_dtype
from .._core.checks import check_rank
from .._core.exact import as_given
from ..matrices import dense
from ..sets import Ball, Union
from ..sets.base import ConvexSet
from ..sets.classes import Classes, check_classes
from ..sets.custom import check_set, lifted
from ..sets.union import AnyClass
from ..solvers.builtin import choose_solver
from ..solvers.solver import Solver
from .calls import calling, run_unpadded
from .many import many_margin
from .pair import any_margin, margin_without_derivative
from .result import ManyMargin, Margin


def check_sets(n: int, sets: Sequence[ConvexSet]) -> None:
    """Refuse the arguments `a` and `b` if they are malformed, or are not in n dimensions."""
    for name, one in zip("ab", sets, strict=False):
        dimension = check_set(name, one)
        if dimension != n:
            raise ValueError(f"{name} has dimension {dimension}, but phi has {n} columns")


def is_list_of_classes(a: Any) -> bool:
    """Whether the argument is a sequence. A user's own set is not, even if it is a named tuple."""
    return isinstance(a, Sequence) and not hasattr(a, "support")


def listed_classes(n: int, a: Any, b: Any) -> list[AnyClass] | None:
    """The checked classes that `a` and `b` stand for, or None if these are convex sets."""
    if is_list_of_classes(a):
        if b is not None:
            raise ValueError(
                "a is a list of classes, so b must be left out; to make one class of several "
                "pieces, write Union(*pieces)"
            )
        classes = list(a)
        dimension = check_classes(classes)
    elif isinstance(a, Union) or isinstance(b, Union):
        # A difference set is a class whose partner is the origin.
        classes = [a, Ball(np.zeros(n, np.float32), 0) if b is None else b]
        dimension = check_classes(classes, ["a", "each row of phi" if b is None else "b"])
    else:
        return None
    if dimension != n:
        raise ValueError(f"the classes have dimension {dimension}, but phi has {n} columns")
    return classes


def solver_for(method: str | Solver, sets: Sequence[ConvexSet]) -> Solver:
    """The solver that a `method` argument stands for, given the sets."""
    return choose_solver(method, [type(lifted(one)) for one in sets])


@overload
def margin(  # type: ignore[overload-overlap]  # a convex set is a class too
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = ...,
    *,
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
    method: str | Solver = ...,
    tol: Numbers | None = ...,
    max_steps: Array | int | None = ...,
) -> ManyMargin: ...


def margin(
    phi: Numbers,
    a: Any,
    b: Any = None,
    *,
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
        phi: the (m, n) matrix. A sparse or structured one is formed in full.
        a: the first class, which is a convex set or a `Union`. With `b=None` it is the difference
            set of the two, or else a list of classes, and τ is then the least over all their pairs.
        b: the second class.
        method: a `solvers.Solver`, or the name of a built-in one, such as the slow baseline
            "subgradient". "auto" and "dual" both pick the fastest for these sets.
        tol: the relative gap to reach: 1e-5 in float32 and 1e-9 in float64 unless given.
        max_steps: the most steps that the solver may take on one pair. By default it is the
            solver's own limit, which is 20,000, or 4,000 for "subgradient".

    Returns:
        Proved bounds on τ, with the point and the multipliers that prove them. Only `tau` has a
        derivative, which is 0 where τ = 0. Asking for a second one raises an error. For a list
        or a union it is a `ManyMargin`, which also names the nearest pair.
    """
    _, n = check_rank("phi", phi, 2)
    classes = listed_classes(n, a, b)
    if classes is not None:
        return _margin_of_many(dense(phi), classes, method, tol, max_steps)

    sets = [a] if b is None else [a, b]
    check_sets(n, sets)
    phi = dense(phi)
    solver = solver_for(method, sets)
    limits = solver.limits(float_dtype(phi, sets), tol, max_steps)
    with calling("margin", solver, phi, sets, limits.tol, limits) as call:
        if not call.is_eager:
            return call.run(any_margin, limits)
        result = call.run(margin_without_derivative, limits)
        return replace(result, z=call.cut(result.z, 1), dual=call.cut(result.dual, 0))


def _margin_of_many(
    phi: Any, given: list[AnyClass], method: str | Solver, tol: Any, max_steps: Any
) -> ManyMargin:
    dtype = float_dtype(phi, given)
    classes = Classes.of(given)
    # Under "auto" each two kinds get a solver of their own, and those all have the same limits.
    limits = choose_solver(method, classes.kinds).limits(dtype, tol, max_steps)
    return run_unpadded(many_margin, (method,), (as_given(phi), classes, limits))
