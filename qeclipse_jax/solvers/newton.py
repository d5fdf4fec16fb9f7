"""One Newton system of the interior-point method, reduced to normal equations and factored.

The problem is min t subject to ±(b + Kx) <= t and each domain's walls and caps. Every constraint
g <= 0 has a slack s and a multiplier z. A direction (dx, dt, ds, dz) makes these hold to first
order:

    the Lagrangian is stationary in x and in t,
    g + s = 0                  for each constraint,
    z·ds + s·dz = change       for each constraint, where the caller chooses the change in s·z.

The last two eliminate every ds, and the walls' dz. The walls and the caps' curvature then make a
diagonal Hessian H, so with W = H⁻¹ and R for the gradients of the caps,

    dx = W·(force − Kᵀdλ − Rᵀdν),

where λ is the difference of a row's two multipliers, and ν holds those of the caps. What is left is

    ([K; R]·W·[K; R]ᵀ + diagonal)·(dλ, dν) + border·dt = right side,

of size m plus the number of caps, and one equation for dt. `NewtonSystem` factors that once, and
`NewtonSystem.direction` solves it and substitutes back.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._core.arrays import dot
from .._jax.fusion import total
from ..sets.domain import Cap, Domain
from .problem import Problem


class Constraints(NamedTuple):
    """One number for each constraint."""

    rows: Array  # (2, m): for the upper constraints b + Kx <= t, and for the lower ones
    walls: list[list[Array]]  # for each set and each of its walls, shaped like the set's x
    caps: list[list[Array]]  # for each set and each of its caps, a scalar


class Iterate(NamedTuple):
    """All the variables of the method, or a change in them."""

    x: list[Array]  # for each set, of shape (1, k), or (2, k) where u is a difference of two parts
    t: Array
    slack: Constraints
    multiplier: Constraints


def as_point(x: Array) -> Array:
    """From a set's variables to its u."""
    return x[0] - x[1] if len(x) == 2 else x[0]


def _in_variables(gradient: Array, like: Array) -> Array:
    """From a gradient in u to one in the variables. It is the transpose of `as_point`."""
    return jnp.stack([gradient, -gradient] if len(like) == 2 else [gradient])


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
        damping = []
        grams = []
        for domain, matrix in zip(problem.domains, problem.matrices(), strict=True):
            has_walls = bool(domain.walls())
            damping.append(floor * jnp.max(matrix * matrix, axis=0 if has_walls else None))
            grams.append(None if has_walls else dot(matrix, matrix.T))
        return cls(damping, grams)


class _BorderedFactor(NamedTuple):
    """Solves matrix·y + border·dt = right, and border·y − corner·dt = last.

    Towards the optimum the matrix is singular without its border, and swamped if dt is eliminated.
    So a moderate multiple of the last equation is added to the others.
    """

    scaling: Array  # gives the matrix a unit diagonal
    border: Array  # scaled
    corner: Array
    multiple: Array  # of the last equation
    cholesky: Array  # the lower factor L, after scaling and adding
    solved_border: Array  # L⁻¹·border
    border_left: Array  # the share of the border that the addition leaves in the column of dt

    @classmethod
    def of(cls, matrix: Array, border: Array, corner: Array, ridge: Array) -> "_BorderedFactor":
        scaling = lax.rsqrt(jnp.diagonal(matrix))
        border = border * scaling
        multiple = 1 / jnp.maximum(total(border * border), corner)
        scaled = matrix * jnp.outer(scaling, scaling) + multiple * jnp.outer(border, border)
        scaled += ridge * jnp.eye(len(scaling), dtype=scaling.dtype)
        cholesky = lax.linalg.cholesky(scaled, symmetrize_input=False)
        solved_border = solve_triangular(cholesky, border, lower=True)
        border_left = 1 - multiple * corner
        return cls(scaling, border, corner, multiple, cholesky, solved_border, border_left)

    def solve(self, right: Array, last: Array) -> tuple[Array, Array]:
        """y and dt."""
        right = right * self.scaling + self.multiple * last * self.border
        solved_right = solve_triangular(self.cholesky, right, lower=True)
        pivot = self.corner + self.border_left * dot(self.solved_border, self.solved_border)
        dt = (dot(self.solved_border, solved_right) - last) / pivot
        rest = solved_right - self.border_left * dt * self.solved_border
        return solve_triangular(self.cholesky, rest, trans=1, lower=True) * self.scaling, dt


class _SetTerms(NamedTuple):
    """One set's part of the system."""

    signs: list[int]  # the gradient of each wall
    caps: list[Cap]
    weight: Array  # W = H⁻¹
    imbalance: Array  # the Lagrangian's gradient in x, which the step should bring to 0

    @classmethod
    def of(
        cls, domain: Domain, now: Iterate, index: int, gradient: Array, damping: Array
    ) -> "_SetTerms":
        """For the set of this index, whose `gradient` is Kᵀλ."""
        x = now.x[index]
        signs = [wall.sign for wall in domain.walls()]
        caps = domain.caps(x)

        hessian = jnp.broadcast_to(damping, x.shape)
        imbalance = _in_variables(gradient, x)
        walls = zip(signs, now.slack.walls[index], now.multiplier.walls[index], strict=True)
        for sign, slack, multiplier in walls:
            hessian += multiplier / slack
            imbalance += sign * multiplier
        for cap, multiplier in zip(caps, now.multiplier.caps[index], strict=True):
            hessian += cap.curvature * multiplier
            imbalance += multiplier * cap.gradient
        if not signs:
            # A round cap's multiplier ends at ‖Kᵀλ‖. If it has fallen far below, x would fly out.
            hessian = jnp.maximum(hessian, 0.8 * jnp.sqrt(total(gradient**2)))
        return cls(signs, caps, 1 / hessian, imbalance)


def _other_change(change: Array, known: Array, other: Array, other_rate: Array) -> Array:
    """Solve z·ds + s·dz = change for ds, given s, z and dz; or for dz, given z, s and ds."""
    return (change - known * other_rate) / other


class NewtonSystem:
    """The Newton system at one iterate, factored."""

    def __init__(
        self,
        problem: Problem,
        now: Iterate,
        residual: Array,
        gradients: list[Array],
        constants: Constants,
        ridge: Array,
    ) -> None:
        """`residual` is b + Kx at `now`, and `gradients` holds each set's Kᵀλ."""
        self.problem = problem
        self.now = now
        self.sets = [
            _SetTerms.of(domain, now, i, gradients[i], constants.damping[i])
            for i, domain in enumerate(problem.domains)
        ]
        # The caps' order in the normal equations, each as (its set, its place in that set).
        self.cap_places = [(i, j) for i, one in enumerate(self.sets) for j in range(len(one.caps))]

        # A row's two constraints are merged into one equation for dλ, through their ratios z/s.
        ratios = now.multiplier.rows / now.slack.rows
        self.upper_ratio = ratios[0]
        self.lower_ratio = ratios[1]
        self.ratio_sum = self.upper_ratio + self.lower_ratio
        self.harmonic = self.upper_ratio * (self.lower_ratio / self.ratio_sum)
        self.infeasibility = jnp.stack([residual, -residual]) - now.t + now.slack.rows  # g + s

        matrix = self._weighted_gram(constants)
        cap_diagonal = [
            (now.slack.caps[i][j] / now.multiplier.caps[i][j])[None] for i, j in self.cap_places
        ]
        diagonal = jnp.concatenate([1 / self.ratio_sum, *cap_diagonal])
        row_border = (self.upper_ratio - self.lower_ratio) / self.ratio_sum
        border = jnp.pad(row_border, (0, len(self.cap_places)))
        corner = 4 * total(self.harmonic)
        self.factor = _BorderedFactor.of(matrix + jnp.diag(diagonal), border, corner, ridge)

    def _jacobian_times(self, moves: list[Array]) -> Array:
        """[K; R] times a change in x."""
        caps = [total(self.sets[i].caps[j].gradient * moves[i])[None] for i, j in self.cap_places]
        return jnp.concatenate([self.problem.forward([as_point(move) for move in moves]), *caps])

    def _weighted_gram(self, constants: Constants) -> Array:
        """[K; R]·W·[K; R]ᵀ."""
        pairs = list(zip(constants.grams, self.sets, strict=True))
        weights = [one.weight.sum(axis=0) if gram is None else None for gram, one in pairs]
        terms = self.problem.grams(weights)
        terms += [gram * one.weight[0, 0] for gram, one in pairs if gram is not None]
        matrix = sum(terms[1:], terms[0])
        if not self.cap_places:
            return matrix

        def cap_row(owner: int, place: int) -> Array:
            gradient = self.sets[owner].caps[place].gradient
            moves = [
                one.weight * (gradient if i == owner else 0) for i, one in enumerate(self.sets)
            ]
            return self._jacobian_times(moves)

        cap_rows = jnp.stack([cap_row(i, j) for i, j in self.cap_places])
        m = len(matrix)
        return jnp.concatenate([jnp.concatenate([matrix, cap_rows[:, :m].T], axis=1), cap_rows])

    def _force(self, index: int, change: Constraints) -> Array:
        """H·dx for one set, if λ and ν stayed as they are."""
        one = self.sets[index]
        walls = zip(one.signs, change.walls[index], self.now.slack.walls[index], strict=True)
        return -one.imbalance - sum(sign * wanted / slack for sign, wanted, slack in walls)

    def _overshoot(self, i: int, j: int, change: Constraints, squared_length: Array) -> Array:
        """The right side for cap j of set i. A step of this length also meets the cap's curve."""
        cap = self.sets[i].caps[j]
        return (
            cap.value
            + self.now.slack.caps[i][j]
            + cap.curvature * squared_length / 2
            + change.caps[i][j] / self.now.multiplier.caps[i][j]
        )

    def direction(self, change: Constraints, squared_lengths: list[Array]) -> Iterate:
        """The direction for a wanted change in each s·z.

        `squared_lengths` says how long each set's step is expected to be.
        """
        s = self.now.slack
        z = self.now.multiplier
        m = len(self.ratio_sum)

        # The right side. `free` is each row constraint's dz if neither x nor t moved.
        free = (change.rows + z.rows * self.infeasibility) / s.rows
        upper_free = free[0]
        lower_free = free[1]
        common = (self.lower_ratio * upper_free + self.upper_ratio * lower_free) / self.ratio_sum
        forces = [self._force(i, change) for i in range(len(self.sets))]
        overshoots = [
            self._overshoot(i, j, change, squared_lengths[i])[None] for i, j in self.cap_places
        ]
        right = jnp.concatenate([(upper_free - lower_free) / self.ratio_sum, *overshoots])
        right += self._jacobian_times(
            [one.weight * force for one, force in zip(self.sets, forces, strict=True)]
        )
        # Stationarity in t says that the rows' multipliers sum to 1.
        last = 1 - total(z.rows) - 2 * total(common)

        solution, dt = self.factor.solve(right, last)
        d_dual = solution[:m]
        dz_caps: list[list[Array]] = [[] for _ in self.sets]
        for position, (i, _) in enumerate(self.cap_places):
            dz_caps[i].append(solution[m + position])

        # Substitute back, for x and then for each constraint's ds and dz.
        dx = []
        for i, from_rows in enumerate(self.problem.backward(d_dual)):
            one = self.sets[i]
            from_caps = sum(dz * cap.gradient for dz, cap in zip(dz_caps[i], one.caps, strict=True))
            net_force = forces[i] - _in_variables(from_rows, self.now.x[i]) - from_caps
            dx.append(one.weight * net_force)

        dz_shared = common - 2 * self.harmonic * dt
        signed_ratios = jnp.stack([self.upper_ratio, -self.lower_ratio])
        dz_rows = dz_shared[None] + signed_ratios * (d_dual / self.ratio_sum)[None]
        ds_rows = _other_change(change.rows, s.rows, z.rows, dz_rows)
        ds_caps = jax.tree.map(_other_change, change.caps, s.caps, z.caps, dz_caps)
        ds_walls = [[-sign * dx[i] for sign in one.signs] for i, one in enumerate(self.sets)]
        dz_walls = jax.tree.map(_other_change, change.walls, z.walls, s.walls, ds_walls)
        return Iterate(
            x=dx,
            t=dt,
            slack=Constraints(ds_rows, ds_walls, ds_caps),
            multiplier=Constraints(dz_rows, dz_walls, dz_caps),
        )
