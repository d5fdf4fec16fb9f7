"""The consistency margin: the front door, and its derivative."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from .._core.arrays import Numbers, cast, dot, float_dtype, is_traced, norm
from .._core.checks import check_rank
from .._core.wide import as_given, rounded, wide
from ..geometry.sets import Ball, ConvexSet
from ..geometry.sets.base import LiftedSet
from ..geometry.sets.custom import check_set
from .balls import ball_margin
from .general.pair import pair_margin
from .result import Limits, Margin, checked_limits, with_derivative


def check_sets(n: int, *sets: ConvexSet) -> None:
    for name, one in zip("ab", sets, strict=False):
        if (size := check_set(name, one)) != n:
            raise ValueError(f"{name} has dimension {size}, but phi has {n} columns")


def near_origin(a: Any, b: Any) -> tuple[Any, Any]:
    """Move both sets in float64. Far from the origin, rounding them to float32 would blur them."""
    if not (isinstance(a, LiftedSet) and isinstance(b, LiftedSet)):
        return a, b
    first, second = ([getattr(one, name) for name in one.POSITIONS] for one in (a, b))
    if is_traced([first, second]) or all(isinstance(x, Array) for x in first + second):
        return a, b
    with np.errstate(all="ignore"):  # input that is not finite is answered with NaN
        origin = np.vstack(second).mean(axis=0, dtype=float)
        a, b = (one.moved(lambda x: np.asarray(x, float) - origin) for one in (a, b))
    return a, b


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

    >>> round(float(margin([[1, 0], [0, 1]], Ball([3, 1], 0.5)).tau), 4)
    2.5

    Args:
        phi: the (m, n) matrix.
        a, b: the two classes. With `b=None`, `a` is their difference set.
        method: "auto" or "dual", which both pick the fast method for these sets, or the slow
            baseline "subgradient".
        tol: the relative gap to reach: 1e-5 in float32 and 1e-9 in float64 unless given.
        max_steps: 20,000 unless given, or 4,000 for "subgradient".

    Only `tau` has a derivative, and only a first one. It is 0 where τ = 0.
    """
    check_sets(check_rank("phi", phi, 2)[1], *([a] if b is None else [a, b]))
    dtype = float_dtype(phi, a, b)
    limits = checked_limits(method, tol, max_steps, dtype)
    if not _are_balls(a, b):
        a, b = (cast(one, dtype) for one in near_origin(a, b))
        phi = cast(phi, dtype)
    return any_margin(as_given(phi), as_given(a), as_given(b), limits, method)


def _are_balls(a: ConvexSet, b: ConvexSet | None) -> bool:
    return type(a) is Ball and (b is None or type(b) is Ball)


@partial(jax.jit, static_argnums=4)
def any_margin(phi: Any, a: Any, b: Any, limits: Limits, method: str) -> Margin:
    if not _are_balls(a, b):
        return pair_margin(phi, a, b, limits, method)[0]
    result = wide(partial(ball_margin, method=method))(phi, a, b, limits)
    # Danskin's theorem: τ varies as λᵀΦz does with the saddle point held fixed in the balls.
    phi, a, b = rounded((phi, a, b), limits.tol.dtype)
    normal = lax.stop_gradient(dot(result.dual, phi))
    center, radius = (
        (a.center, a.radius) if b is None else (a.center - b.center, a.radius + b.radius)
    )
    surrogate = dot(result.dual, dot(phi, result.z)) + dot(normal, center) - norm(normal) * radius
    return replace(result, tau=with_derivative(result.tau, surrogate))
