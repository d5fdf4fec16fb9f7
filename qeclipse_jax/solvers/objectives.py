"""The part of the interior-point method that depends on the norm. Write y for b + Kx.

    ‖y‖∞   min t           subject to   ±y <= t, for one number t
    ‖y‖₁   min Σ tⱼ        subject to   ±y <= t + the dead zone, and t >= 0
    ‖y‖₂   min ‖y‖²/(2·scale), with no constraint; t then holds λ = y/scale

Each eliminates its own slacks and multipliers from the Newton system (see `newton.py`). That leaves
a diagonal and a right side for the equations in dλ.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot, peak
from .._jax.fusion import total
from .._jax.linalg import cholesky, solve_factored, solve_lower
from .norms import MaxNorm, OneNorm, TwoNorm
from .problem import Problem


class RowStart(NamedTuple):
    """A point on the central path."""

    t: Array
    slack: Any
    product: Array  # of each slack with its multiplier


class RowDirection(NamedTuple):
    """The rows' part of a Newton direction."""

    solution: Array  # dλ, and then the caps' dν
    t: Array
    multiplier: Any


class _Factor(NamedTuple):
    """Solves matrix·y = right."""

    scaling: Array  # gives the matrix a unit diagonal
    cholesky: Array

    @classmethod
    def of(cls, matrix: Array, ridge: Array) -> "_Factor":
        scaling = lax.rsqrt(jnp.diagonal(matrix))
        return cls(scaling, _cholesky(matrix * jnp.outer(scaling, scaling), ridge))

    def solve(self, right: Array) -> Array:
        return solve_factored(self.cholesky, right * self.scaling) * self.scaling


def _cholesky(scaled: Array, ridge: Array) -> Array:
    scaled += ridge * jnp.eye(len(scaled), dtype=scaled.dtype)
    return cholesky(scaled)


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
        factor = _cholesky(scaled, ridge)
        solved_border = solve_lower(factor, border)
        border_left = 1 - multiple * corner
        return cls(scaling, border, corner, multiple, factor, solved_border, border_left)

    def solve(self, right: Array, last: Array) -> tuple[Array, Array]:
        """y and dt."""
        right = right * self.scaling + self.multiple * last * self.border
        solved_right = solve_lower(self.cholesky, right)
        pivot = self.corner + self.border_left * dot(self.solved_border, self.solved_border)
        dt = (dot(self.solved_border, solved_right) - last) / pivot
        rest = solved_right - self.border_left * dt * self.solved_border
        return solve_lower(self.cholesky, rest, transposed=True) * self.scaling, dt


def _on_rows(values: Array, size: int) -> Array:
    """With a zero for each cap, whose equations follow those of the rows."""
    return jnp.pad(values, (0, size - len(values)))


class Objective:
    """One norm's equations at one iterate, factored together with those of the sets."""

    def __init__(
        self, problem: Problem, y: Array, now: tuple[Array, Any, Any], matrix: Array, ridge: Array
    ) -> None:
        """`now` holds t, the rows' slacks and their multipliers. `matrix` is the sets' part."""
        self.problem = problem
        self.y = y
        self.t, self.slack, self.multiplier = now
        self.size = len(matrix)
        self._factor(matrix, ridge)

    @staticmethod
    def start(problem: Problem, y: Array, first_gap: Array) -> RowStart:
        """For the sets' centres, whose image is y, and where the bounds have this gap."""
        raise NotImplementedError

    @staticmethod
    def dual(t: Array, multiplier: Any) -> Array:
        """λ: for each row, the multiplier of its upper constraint less that of its lower one."""
        return multiplier[0] - multiplier[1]

    @staticmethod
    def gap_per_length(t: Array) -> Array | int:
        """The duality gap that stands for a gap of 1 between the bounds on the norm."""
        return 1

    def _factor(self, matrix: Array, ridge: Array) -> None:
        raise NotImplementedError

    def direction(self, change: Any, right: Array) -> RowDirection:
        """For a wanted change in the rows' products s·z, given the sets' part of the right side."""
        raise NotImplementedError


class _TwoSided(Objective):
    """A row's two constraints are merged into one equation for dλ, through their ratios z/s."""

    def _merge_sides(self, bound: Array) -> None:
        ratios = self.multiplier / self.slack
        self.upper_ratio = ratios[0]
        self.lower_ratio = ratios[1]
        self.ratio_sum = self.upper_ratio + self.lower_ratio
        self.harmonic = self.upper_ratio * (self.lower_ratio / self.ratio_sum)
        self.border = (self.upper_ratio - self.lower_ratio) / self.ratio_sum
        self.infeasibility = jnp.stack([self.y - bound, -self.y - bound]) + self.slack[:2]  # g + s

    def _unmoved(self, change: Array) -> tuple[Array, Array]:
        """What the two sides' dz would share, and the right side, if neither x nor t moved."""
        upper, lower = (change[:2] + self.multiplier[:2] * self.infeasibility) / self.slack[:2]
        common = (self.lower_ratio * upper + self.upper_ratio * lower) / self.ratio_sum
        return common, (upper - lower) / self.ratio_sum

    def _sides(self, common: Array, d_dual: Array, dt: Array) -> Array:
        """The two sides' dz."""
        shared = common - 2 * self.harmonic * dt
        signed_ratios = jnp.stack([self.upper_ratio, -self.lower_ratio])
        return shared[None] + signed_ratios * (d_dual / self.ratio_sum)[None]


class _Largest(_TwoSided):
    @staticmethod
    def start(problem: Problem, y: Array, first_gap: Array) -> RowStart:
        norm = peak(y)
        t = norm + jnp.clip(0.2 * first_gap, 1e-4 * norm, norm / 2)
        slack = t - jnp.stack([y, -y])
        # With this product for each row, the multipliers sum to 1, as they do at the solution.
        return RowStart(t, slack, 1 / total(1 / slack))

    def _factor(self, matrix: Array, ridge: Array) -> None:
        self._merge_sides(self.t)
        matrix += jnp.diag(_on_rows(1 / self.ratio_sum, self.size))
        corner = 4 * total(self.harmonic)
        self.factor = _BorderedFactor.of(matrix, _on_rows(self.border, self.size), corner, ridge)

    def direction(self, change: Array, right: Array) -> RowDirection:
        common, own_right = self._unmoved(change)
        # Stationarity in t says that the rows' multipliers sum to 1.
        last = 1 - total(self.multiplier) - 2 * total(common)
        solution, dt = self.factor.solve(right + _on_rows(own_right, self.size), last)
        return RowDirection(solution, dt, self._sides(common, solution[: len(common)], dt))


class _Sum(_TwoSided):
    """Each row has a t of its own, which is eliminated with the row's third constraint, t >= 0."""

    @staticmethod
    def start(problem: Problem, y: Array, first_gap: Array) -> RowStart:
        norm = problem.norm
        assert isinstance(norm, OneNorm)
        t = jnp.maximum(jnp.abs(y) - norm.width, 0) + jnp.abs(y).mean() / 2
        slack = jnp.stack([t + norm.width - y, t + norm.width + y, t])
        # With this product, a row's multipliers sum to 1 on average, as each must at the solution.
        return RowStart(t, slack, 1 / (1 / slack).sum(axis=0).mean())

    def _factor(self, matrix: Array, ridge: Array) -> None:
        norm = self.problem.norm
        assert isinstance(norm, OneNorm)
        self._merge_sides(self.t + norm.width)
        self.floor_ratio = self.multiplier[2] / self.slack[2]
        self.corner = 4 * self.harmonic + self.floor_ratio
        diagonal = 1 / self.ratio_sum + self.border**2 / self.corner
        self.factor = _Factor.of(matrix + jnp.diag(_on_rows(diagonal, self.size)), ridge)

    def direction(self, change: Array, right: Array) -> RowDirection:
        common, own_right = self._unmoved(change)
        at_floor = (change[2] + self.multiplier[2] * (self.slack[2] - self.t)) / self.slack[2]
        last = 1 - self.multiplier.sum(axis=0) - 2 * common - at_floor
        own_right += self.border * last / self.corner
        solution = self.factor.solve(right + _on_rows(own_right, self.size))

        d_dual = solution[: len(common)]
        dt = (self.border * d_dual - last) / self.corner
        dz_floor = at_floor - self.floor_ratio * dt
        dz = jnp.concatenate([self._sides(common, d_dual, dt), dz_floor[None]])
        return RowDirection(solution, dt, dz)


class _Square(Objective):
    @staticmethod
    def start(problem: Problem, y: Array, first_gap: Array) -> RowStart:
        product = total(y * y) / (2 * y.size * problem.scale)
        return RowStart(y / problem.scale, None, product)

    @staticmethod
    def dual(t: Array, multiplier: Any) -> Array:
        return t

    @staticmethod
    def gap_per_length(t: Array) -> Array:
        return jnp.sqrt(total(t * t))

    def _factor(self, matrix: Array, ridge: Array) -> None:
        diagonal = jnp.full_like(self.y, self.problem.scale)
        self.factor = _Factor.of(matrix + jnp.diag(_on_rows(diagonal, self.size)), ridge)

    def direction(self, change: None, right: Array) -> RowDirection:
        own_right = self.y - self.problem.scale * self.t
        solution = self.factor.solve(right + _on_rows(own_right, self.size))
        return RowDirection(solution, solution[: len(self.y)], None)


_OBJECTIVES: dict[type, type[Objective]] = {MaxNorm: _Largest, OneNorm: _Sum, TwoNorm: _Square}


def objective_of(problem: Problem) -> type[Objective]:
    """The equations for the problem's norm."""
    return _OBJECTIVES[type(problem.norm)]
