"""`prove`: the bracket that any solver's answer earns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arrays import Numbers, float_dtype, shape_of
from .._core.checks import check_rank
from .._core.exact import as_given
from .._jax.guest import kernel
from .._jax.sharding import left_to_xla
from .._jax.wide import wide
from ..margins.calls import run_unpadded
from ..margins.outside import outside_margin
from ..margins.pair import differentiable
from ..margins.result import Margin
from ..sensors.matrices import formed
from ..sets.base import ConvexSet
from ..sets.custom import lifted
from ..solvers.builtin import INTERIOR
from ..solvers.norms import checked_norm
from .arguments import check_sets


@kernel
def prove(
    phi: Numbers,
    a: ConvexSet,
    b: ConvexSet | None = None,
    *,
    dual: Numbers | None = None,
    points: Sequence[Numbers] | None = None,
    norm: float = math.inf,
    tol: Numbers | None = None,
) -> Margin:
    """Bracket the margin by an answer that any solver has found. Nothing in it is trusted.

    A poor answer, or one that is not finite, gives a wide bracket that is still true.

    >>> from qeclipse_jax import Ball
    >>> out = prove([[1, 0], [0, 1]], Ball([3, 1], 0.5), dual=[1, 0], points=[[2.5, 1]])
    >>> round(float(out.lower), 4), round(float(out.upper), 4)
    (2.5, 2.5)

    Args:
        phi: the (m, n) matrix.
        a: the first class, or with `b=None` the difference set of the two.
        b: the second class.
        dual: multipliers λ of shape (m,), with λᵀΦx higher on `a` than on `b`. Only their direction
            matters. Without them, the lower bound is 0.
        points: a point of each set. One that lies outside is first moved in. Without them, the
            upper bound is that of the sets' centres.
        norm: the norm of the margin, as for `margin`.
        tol: the relative gap that counts as converged, as for `margin`.

    Returns:
        What `margin` would, had its solver given this answer. The derivative is as good as that is.
    """
    m, n = check_rank("phi", phi, 2)
    sets = [a] if b is None else [a, b]
    check_sets(n, sets)
    if dual is None:
        dual = np.zeros(m, np.float32)
    if shape_of(dual) != (m,):
        raise ValueError(f"dual must have shape {(m,)}, got {shape_of(dual)}")
    given_points = None
    if points is not None:
        shapes = [shape_of(point) for point in points]
        if shapes != [(n,)] * len(sets):
            raise ValueError(f"points must hold one of shape {(n,)} for each set, got {shapes}")
        given_points = [as_given(point) for point in points]
    phi = formed(phi)
    limits = INTERIOR.limits(float_dtype(phi, sets, dual, points), tol)
    answer = as_given(dual), given_points, limits._replace(norm=checked_norm(norm))
    return run_unpadded(_kernel, (), (as_given(phi), [lifted(one) for one in sets], *answer))


def _kernel(phi: Any, sets: Any, *answer: Any) -> Margin:
    return differentiable(phi, sets, *left_to_xla(wide(outside_margin))(phi, sets, *answer))
