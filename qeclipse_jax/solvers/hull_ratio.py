"""The separation ratio of hulls, as one linear program. It is what a training step spends on.

Let wᵢ be the weights on the points of hull i, times the growth t. Then

    ρ = min t   subject to   ±(b + Σ Kᵢwᵢ) + slacks = t·δ,   Σwᵢ = t for each hull,

where the weights, the slacks and t are all nonnegative. Mehrotra's method solves that in the
standard form: the least cost·x with matrix·x = right and x >= 0. That takes the place of several
margins, and is a far smaller program: by Newton's method on `interior.py`, a training step takes
over twice as long, and nearly twice as long to compile.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import binary_scale, dot, peak, select
from .._jax.fusion import sums_and_maxima, total
from .._jax.linalg import cholesky, solve_factored, solve_lower
from .._jax.loops import varying
from ..sets.base import Lift
from ..sets.hull import Simplex
from .center import CenterImage
from .limits import Limits
from .problem import Proposal
from .working_set import LARGEST_WHOLE

_MOST_ROWS = 64
_MOST_STEPS = 80
_STEP_SHARE = 0.995  # of the way to the nearest constraint
_RIDGE = 1e-14  # of the normal equations' diagonal


def takes(m: int, lifts: Sequence[Lift]) -> bool:
    """Whether all are hulls, and small enough for a dense program under m rows."""
    sizes = [(m, _MOST_ROWS), *((lift.axes.shape[-1], LARGEST_WHOLE) for lift in lifts)]
    are_small = all(isinstance(size, int) and size <= most for size, most in sizes)
    return are_small and all(isinstance(lift.domain, Simplex) for lift in lifts)


class _Program(NamedTuple):
    """The least t, which is the last entry of x, with matrix·x = right."""

    matrix: Array
    right: Array


def _normal_factor(matrix: Array, weights: Array | int) -> Array:
    """The lower Cholesky factor of matrix·diag(weights)·matrixᵀ."""
    normal = dot(matrix * weights, matrix.T)
    return cholesky(normal * (1 + _RIDGE * np.eye(len(normal))))


class _Iterate(NamedTuple):
    x: Array
    z: Array  # the multiplier of each x >= 0
    y: Array  # and of each equation


def _predict_and_correct(program: _Program, now: _Iterate) -> _Iterate:
    weights = now.x / now.z
    factor = _normal_factor(program.matrix, weights[None])
    products = now.x * now.z
    gap = total(products)
    cost = np.arange(len(now.x)) == len(now.x) - 1
    imbalance = cost - dot(now.y, program.matrix) - now.z

    def take(state: tuple[Array, _Iterate], _: None) -> tuple[tuple[Array, _Iterate], None]:
        """Step towards a wanted change in each x·z, and correct that aim for the next turn."""
        change, _reached = state
        free = change / now.z - weights * imbalance
        dy = solve_factored(factor, program.right - dot(program.matrix, now.x + free))
        pulled = dot(dy, program.matrix)
        dx = free + weights * pulled
        dz = imbalance - pulled
        falls = sums_and_maxima([], [-dx / now.x, -dz / now.z])
        primal, dual = (_STEP_SHARE / jnp.maximum(fall, _STEP_SHARE) for fall in falls)
        reached = _Iterate(now.x + primal * dx, now.z + dual * dz, now.y + dual * dy)
        next_gap = (total(reached.x * reached.z) / gap) ** 3 * gap
        return (next_gap / len(dx) - products - primal * dx * dz, reached), None

    (_, reached), _ = lax.scan(take, (-products, now), length=2)
    return reached


def _solved(program: _Program, limits: Limits) -> tuple[_Iterate, Array]:
    """The last iterate that rounding has not broken, and the steps."""

    def step(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        now, steps, _ = state
        reached = _predict_and_correct(program, now)
        gap = total(reached.x * reached.z)
        # The gap stands for the distance between the bounds only once the equations nearly hold.
        t = reached.x[-1]
        error = jnp.maximum(gap, jnp.abs(t - total(program.right * reached.y)))
        goes_on = (error > limits.tol * t) & (gap > 1e-6 * limits.tol * t)
        return select(jnp.isfinite(gap), reached, now), steps + 1, goes_on

    def unfinished(state: tuple[_Iterate, Array, Array]) -> Array:
        _, steps, goes_on = state
        return goes_on & (steps < jnp.minimum(limits.max_steps, _MOST_STEPS))

    ones = jnp.ones(program.matrix.shape[1])
    first = _Iterate(ones, ones, jnp.zeros_like(program.right)), jnp.int32(0), jnp.array(True)
    end, steps, _ = lax.while_loop(unfinished, step, varying(first, (program.matrix, limits)))
    return end, steps


def propose(
    center_image: CenterImage, lifts: Sequence[Lift], delta: Array, limits: Limits
) -> tuple[Array, Proposal]:
    """The growth t, with λ and each hull's u there. All is in float64, and δ is positive."""
    b = center_image.image
    m = len(b)
    sizes = [lift.axes.shape[1] for lift in lifts]
    axes = jnp.concatenate([lift.gain * lift.axes for lift in lifts], axis=1)
    images = dot(center_image.phi, axes)
    # Scaling b, or the images and δ together, only scales t.
    b_unit = binary_scale(b)
    unit = jnp.maximum(peak(images), delta)

    belongs = np.repeat(np.eye(len(lifts)), sizes, axis=1)
    on_weights = jnp.concatenate([images / unit, -images / unit, belongs])
    # The slacks are in units of δ, so that all the variables have about the size of t.
    on_slacks = delta / unit * np.eye(2 * m + len(lifts), 2 * m)
    on_t = -jnp.concatenate([jnp.full(2 * m, delta / unit), np.ones(len(lifts))])
    matrix = jnp.concatenate([on_weights, on_slacks, on_t[:, None]], axis=1)
    right = jnp.concatenate([-b / b_unit, b / b_unit, np.zeros(len(lifts))])

    # Under a small δ the equations are nearly dependent, so they are first made orthogonal.
    factor = _normal_factor(matrix, 1)
    both = solve_lower(factor, jnp.concatenate([matrix, right[:, None]], axis=1))
    end, steps = _solved(_Program(both[:, :-1], both[:, -1]), limits)
    y = solve_lower(factor, end.y, transposed=True)

    *weights, _ = jnp.split(end.x, np.cumsum(sizes))
    t = end.x[-1]
    return t * b_unit / unit, Proposal(y[m : 2 * m] - y[:m], [own / t for own in weights], steps)
