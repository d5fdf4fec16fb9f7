"""One Newton system of the interior-point method, reduced to normal equations and factored.

The problem is min t subject to ±(b + Kx) <= t and each domain's walls and caps. Every constraint
g <= 0 has a slack s and a multiplier z, and a step aims at g + s = 0 and at a given product s·z.
Walls add to a diagonal Hessian H. With W = H⁻¹ and R the gradients of the caps, what is left is

    ([K; R]·W·[K; R]ᵀ + diagonal)·(dλ, dν) + v·dt = right side,

of size m plus the number of caps, and one equation for dt.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from .._core.arrays import dot
from .._jax.kernels import total
from .problem import Problem


class Constraints(NamedTuple):
    """One number for each constraint."""

    rows: Array  # (2, m): for b + Kx <= t, and for its mirror image
    walls: list[list[Array]]  # by set
    caps: list[list[Array]]


class Iterate(NamedTuple):
    x: list[Array]
    t: Array
    slack: Constraints
    price: Constraints


def fold(x: Array) -> Array:
    """From a set's variables to its u."""
    return x[0] - x[1] if len(x) == 2 else x[0]


def _unfold(direction: Array, like: Array) -> Array:
    return jnp.stack([direction, -direction][: len(like)])


def _factor(
    matrix: Array, border: Array, corner: Array, ridge: Array
) -> Callable[[Array, Array], tuple]:
    """Solve matrix·y + border·dt = right, border·y − corner·dt = last.

    Towards the optimum the matrix is singular without its border, and swamped if dt is eliminated.
    So a moderate multiple of the last equation is added to the others.
    """
    unit = jax.lax.rsqrt(jnp.diagonal(matrix))
    edge = border * unit
    share = 1 / jnp.maximum(total(edge * edge), corner)
    scaled = matrix * jnp.outer(unit, unit) + share * jnp.outer(edge, edge)
    scaled += ridge * jnp.eye(len(unit), dtype=unit.dtype)
    factor = jax.lax.linalg.cholesky(scaled, symmetrize_input=False)
    lean, rest = solve_triangular(factor, edge, lower=True), 1 - share * corner

    def solve(right: Array, last: Array) -> tuple[Array, Array]:
        half = solve_triangular(factor, right * unit + share * last * edge, lower=True)
        dt = (dot(lean, half) - last) / (corner + rest * dot(lean, lean))
        return solve_triangular(factor, half - rest * dt * lean, trans=1, lower=True) * unit, dt

    return solve


class Constants(NamedTuple):
    """What every step shares, for each set."""

    # A floor under H, which keeps the normal equations' condition within what rounding allows. It
    # is a proximal term: it shortens steps, and leaves the optimum where it is.
    damping: list[Array]
    # KKᵀ for a set without walls, whose W is one number; otherwise None.
    grams: list[Array | None]

    @classmethod
    def of(cls, problem: Problem) -> "Constants":
        floor = 400 * jnp.finfo(problem.phi.dtype).eps / problem.scale
        damping, grams = [], []
        for domain, matrix in zip(problem.domains, problem.matrices(), strict=True):
            walled = bool(domain.walls())
            damping.append(floor * jnp.max(matrix * matrix, axis=0 if walled else None))
            grams.append(None if walled else dot(matrix, matrix.T))
        return cls(damping, grams)


def linearize(
    problem: Problem,
    now: Iterate,
    image: Array,
    pulls: list[Array],
    constants: Constants,
    ridge: Array,
) -> Callable[[Constraints, list[Array]], Iterate]:
    """Given b + Kx and Kᵀλ, return the map from the wanted change in each s·z to a step.

    Its second argument is the squared length that each set's step is expected to have.
    """
    s, z, m, sets = now.slack, now.price, len(image), range(len(now.x))
    signs = [[wall.sign for wall in domain.walls()] for domain in problem.domains]
    caps = [domain.caps(x) for domain, x in zip(problem.domains, now.x, strict=True)]
    owners = [(i, j) for i in sets for j in range(len(caps[i]))]

    weights, residuals = [], []
    for i, x in enumerate(now.x):
        hessian = jnp.broadcast_to(constants.damping[i], x.shape)
        residual = _unfold(pulls[i], x)
        for sign, slack, price in zip(signs[i], s.walls[i], z.walls[i], strict=True):
            hessian, residual = hessian + price / slack, residual + sign * price
        for cap, price in zip(caps[i], z.caps[i], strict=True):
            hessian, residual = hessian + cap.curvature * price, residual + price * cap.gradient
        if not signs[i]:
            # A round cap's price ends at |Kᵀλ|. Where it has fallen far below, x would fly out.
            hessian = jnp.maximum(hessian, 0.8 * jnp.sqrt(total(pulls[i] ** 2)))
        weights.append(1 / hessian)
        residuals.append(residual)

    def constrained(moves: list[Array]) -> Array:
        """[K; R] times a change in x."""
        along = [total(caps[i][j].gradient * moves[i])[None] for i, j in owners]
        return jnp.concatenate([problem.forward([fold(move) for move in moves]), *along])

    ratio = z.rows / s.rows
    both = ratio[0] + ratio[1]
    series = ratio[0] * (ratio[1] / both)
    known = list(zip(constants.grams, weights, strict=True))
    terms = problem.grams([w.sum(axis=0) if gram is None else None for gram, w in known])
    terms += [gram * w[0, 0] for gram, w in known if gram is not None]
    matrix = sum(terms[1:], terms[0])
    if owners:
        sides = jnp.stack(
            [
                constrained([weights[k] * (caps[i][j].gradient if k == i else 0) for k in sets])
                for i, j in owners
            ]
        )
        matrix = jnp.concatenate([jnp.concatenate([matrix, sides[:, :m].T], axis=1), sides])
    diagonal = jnp.concatenate(
        [1 / both, *((s.caps[i][j] / z.caps[i][j])[None] for i, j in owners)]
    )
    tilt = jnp.pad((ratio[0] - ratio[1]) / both, (0, len(owners)))
    solve = _factor(matrix + jnp.diag(diagonal), tilt, 4 * total(series), ridge)
    excess = jnp.stack([image, -image]) - now.t + s.rows

    def step(change: Constraints, squares: list[Array]) -> Iterate:
        free = (change.rows + z.rows * excess) / s.rows  # dz, if nothing moved
        common = (ratio[1] * free[0] + ratio[0] * free[1]) / both
        forces = [
            -residuals[i]
            - sum(g * c / w for g, c, w in zip(signs[i], change.walls[i], s.walls[i], strict=True))
            for i in sets
        ]
        overshoots = [
            caps[i][j].value
            + s.caps[i][j]
            + caps[i][j].curvature * squares[i] / 2
            + change.caps[i][j] / z.caps[i][j]
            for i, j in owners
        ]
        right = jnp.concatenate([(free[0] - free[1]) / both, *(o[None] for o in overshoots)])
        right += constrained([w * f for w, f in zip(weights, forces, strict=True)])
        y, dt = solve(right, 1 - total(z.rows) - 2 * total(common))

        dz_caps = [[y[m + owners.index((i, j))] for j in range(len(caps[i]))] for i in sets]
        dx = [
            weights[i]
            * (
                forces[i]
                - _unfold(pull, now.x[i])
                - sum(dz * cap.gradient for dz, cap in zip(dz_caps[i], caps[i], strict=True))
            )
            for i, pull in enumerate(problem.backward(y[:m]))
        ]
        dz_rows = (common - 2 * series * dt)[None] + jnp.stack([ratio[0], -ratio[1]]) * (
            y[:m] / both
        )[None]

        def partner(change: Array, own: Array, other: Array, known: Array) -> Array:
            """ds from dz, or dz from ds, by z·ds + s·dz = change."""
            return (change - own * known) / other

        ds_walls = [[-sign * dx[i] for sign in signs[i]] for i in sets]
        ds = Constraints(
            partner(change.rows, s.rows, z.rows, dz_rows),
            ds_walls,
            jax.tree.map(partner, change.caps, s.caps, z.caps, dz_caps),
        )
        dz_walls = jax.tree.map(partner, change.walls, z.walls, s.walls, ds_walls)
        return Iterate(dx, dt, ds, Constraints(dz_rows, dz_walls, dz_caps))

    return step
