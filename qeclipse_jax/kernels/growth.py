"""`clearance` and `separation_ratio`: two measures of how far τ is from δ, as a factor."""

from functools import partial

import numpy as np

from .._core.arrays import Numbers, float_dtype, is_traced
from .._core.checks import check_positive, check_rank
from .._core.exact import as_given
from ..margins.calls import plan_call
from ..margins.growth import Question, any_growth, growth_without_derivative
from ..margins.result import Growth
from ..matrices import Operator, dense
from ..sets.base import ConvexSet
from ..solvers.builtin import solver_for
from .arguments import check_sets, matrix_for


def separation_ratio(
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = None,
    delta: Numbers = 1.0,
    *,
    tol: Numbers | None = None,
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
        a: the first class, or with `b=None` the difference set of the two.
        b: the second class.
        delta: the width δ of a cell, which the margin must exceed.
        tol: the gap to reach, relative to max(value, 1): 1e-5 in float32 and 1e-6 in float64.

    Returns:
        Proved bounds on ρ. Only `value` has a derivative.
    """
    return _growth(phi, a, b, delta, tol, level_rises=True)


def clearance(
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = None,
    *,
    delta: Numbers = 0.0,
    tol: Numbers | None = None,
) -> Growth:
    """Bracket the largest factor by which the sets can grow about their centres with τ > `delta`.

    It exceeds 1 exactly when τ > δ. Unlike τ, it has a gradient where the images overlap, so Φ can
    be trained on it. It is 0, with no gradient, only where the centres' own images are within δ.

    >>> from qeclipse_jax import Ball
    >>> round(float(clearance([[1, 0], [0, 1]], Ball([3, 1], 4), delta=1).value), 4)
    0.5

    Args:
        phi: the (m, n) matrix. A sparse or structured one is formed in full.
        a: the first class, or with `b=None` the difference set of the two.
        b: the second class.
        delta: the width δ of a cell, which the margin must exceed.
        tol: the gap to reach, relative to max(value, 1): 1e-5 in float32 and 1e-6 in float64.

    Returns:
        Proved bounds on that factor. Only `value` has a derivative.
    """
    return _growth(phi, a, b, delta, tol, level_rises=False)


def _growth(
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None,
    delta: Numbers,
    tol: Numbers | None,
    level_rises: bool,
) -> Growth:
    sets = [a] if b is None else [a, b]
    m, n = check_rank("phi", phi, 2)
    check_sets(n, sets)
    check_rank("delta", delta, 0)
    check_positive("delta", delta, or_zero=True)
    solver = solver_for("auto", sets)
    may_rise = level_rises and (is_traced(delta) or float(np.asarray(delta)) > 0)
    # At a level that does not rise, the upper bound needs the entries of Φ.
    phi = matrix_for(solver, phi) if may_rise else dense(phi)
    dtype = float_dtype(phi, sets, delta)
    if tol is None and dtype == np.float64:
        tol = 1e-6
    tol = solver.limits(dtype, tol).tol

    surely_rises = may_rise and (not is_traced(delta) or isinstance(phi, Operator))
    question = Question(level_rises, needs_inradius=not surely_rises, is_tall=m >= n)
    if surely_rises:  # the shape is then of no account, and must not cost another program
        question = question._replace(is_tall=False)
    given_delta = as_given(delta)
    # The margins within are solved to a far smaller tolerance, which the padding must not spoil.
    plan = partial(plan_call, solver, phi, sets, tol / 4096, given_delta)
    call = plan()
    kernel = growth_without_derivative if call.is_eager else any_growth
    result = call.run(kernel, given_delta, tol, static=(question,))
    if not call.is_padded or result.converged or np.isnan(result.lower):
        return result

    # The upper bound magnifies the solver's error, which is a little larger with padding.
    return plan(may_pad=False).run(kernel, given_delta, tol, static=(question,))
