"""The consistency margin: the front door, and its derivative."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..geometry.arrays import Numbers, cast, dot, float_dtype, is_traced
from ..geometry.checks import check_rank
from ..geometry.sets import Ball
from .balls import ball_margin
from .result import Limits, Margin, checked_limits, voided, with_derivative


def check_sets(n: int, a: Ball, b: Ball | None) -> int:
    for name, one in (("a", a), ("b", b)):
        if one is not None and (size := one.check(name)) != n:
            raise ValueError(f"{name} has dimension {size}, but phi has {n} columns")
    return n


def margin(
    phi: Numbers,
    a: Ball,
    b: Ball | None = None,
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
        method: "auto" or "dual", which are the same, or the slow baseline "subgradient".
        tol: the relative gap to reach: 1e-5 in float32 and 1e-9 in float64 unless given.
        max_steps: 20,000 unless given, or 4,000 for "subgradient".

    Only `tau` has a derivative, and only a first one. It is 0 where τ = 0.
    """
    n = check_sets(check_rank("phi", phi, 2)[1], a, b)
    dtype = float_dtype(phi, a, b)
    limits = checked_limits(method, tol, max_steps, dtype)
    if b is not None and not is_traced([a.center, b.center]):
        # Subtract first: far from the origin, rounding each centre to float32 would move them.
        gap = np.asarray(a.center, float) - np.asarray(b.center, float)
        a, b = replace(a, center=gap), replace(b, center=0 * gap)
    b = Ball(np.zeros(n), 0.0) if b is None else b
    return _margin(cast(phi, dtype), cast(a, dtype), cast(b, dtype), limits, method)


@partial(jax.jit, static_argnums=4)
def _margin(phi: Array, a: Ball, b: Ball, limits: Limits, method: str) -> Margin:
    ball = Ball(a.center - b.center, a.radius + b.radius)
    finite = jnp.stack([jnp.isfinite(x).all() for x in (phi, ball.center, ball.radius)]).all()
    valid = finite & (a.radius >= 0) & (b.radius >= 0)
    frozen = [jnp.where(valid, lax.stop_gradient(x), 0) for x in (phi, ball.center, ball.radius)]
    result = voided(
        ball_margin(frozen[0], frozen[1], frozen[2], lax.stop_gradient(limits), method), valid
    )
    # Danskin's theorem: τ varies as the dual objective does with λ held fixed.
    surrogate = -ball.support(-dot(result.dual, phi))
    return replace(result, tau=with_derivative(result.tau, surrogate))
