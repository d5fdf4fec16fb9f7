"""One Newton system of the interior-point method, reduced to normal equations and factored.

The problem is to minimise a norm of b + Kx (see `objectives.py`), subject to each domain's walls
and caps. Every constraint g <= 0 has a slack s and a multiplier z. A direction (dx, dt, ds, dz)
makes these hold to first order:

    the Lagrangian is stationary in x and in t,
    g + s = 0                  for each constraint,
    z·ds + s·dz = change       for each constraint, where the caller chooses the change in s·z.

The last two eliminate every ds, and the walls' dz. The walls and the caps' curvature then make a
diagonal Hessian H, so with W = H⁻¹ and R for the gradients of the caps,

    dx = W·(force − Kᵀdλ − Rᵀdν),

where λ holds the multipliers of the rows, and ν those of the caps. What is left is

    ([K; R]·W·[K; R]ᵀ + diagonal)·(dλ, dν) + terms in dt = right side,

of size m plus the number of caps. `NewtonSystem` factors that once, and `NewtonSystem.direction`
solves it and substitutes back.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import dot
from .._jax.fusion import total
from ..sets.domain import Cap, Domain
from .objectives import objective_of
from .problem import Problem


class Constraints(NamedTuple):
    """One number for each constraint."""

    rows: Any  # a line of m for each constraint that the objective puts on a row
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

        cap_diagonal = [
            (now.slack.caps[i][j] / now.multiplier.caps[i][j])[None] for i, j in self.cap_places
        ]
        diagonal = jnp.concatenate([jnp.zeros_like(residual), *cap_diagonal])
        matrix = self._weighted_gram(constants) + jnp.diag(diagonal)
        rows = now.t, now.slack.rows, now.multiplier.rows
        self.objective = objective_of(problem)(problem, residual, rows, matrix, ridge)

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
        m = len(self.problem.offset)

        forces = [self._force(i, change) for i in range(len(self.sets))]
        overshoots = [
            self._overshoot(i, j, change, squared_lengths[i])[None] for i, j in self.cap_places
        ]
        right = jnp.concatenate([jnp.zeros_like(self.problem.offset), *overshoots])
        right += self._jacobian_times(
            [one.weight * force for one, force in zip(self.sets, forces, strict=True)]
        )
        solution, dt, dz_rows = self.objective.direction(change.rows, right)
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

        ds_rows = jax.tree.map(_other_change, change.rows, s.rows, z.rows, dz_rows)
        ds_caps = jax.tree.map(_other_change, change.caps, s.caps, z.caps, dz_caps)
        ds_walls = [[-sign * dx[i] for sign in one.signs] for i, one in enumerate(self.sets)]
        dz_walls = jax.tree.map(_other_change, change.walls, z.walls, s.walls, ds_walls)
        return Iterate(
            x=dx,
            t=dt,
            slack=Constraints(ds_rows, ds_walls, ds_caps),
            multiplier=Constraints(dz_rows, dz_walls, dz_caps),
        )
