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
solves it and substitutes back. Signal models change only how W acts (see `ties.py`).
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
from .ties import Blocks, Springs, as_point, in_variables


class Constraints(NamedTuple):
    """One number for each constraint."""

    rows: Any  # a line of m for each constraint that the objective puts on a row
    walls: list[list[Array]]  # for each block and each of its walls, shaped like the block's x
    caps: list[list[Array]]  # for each block and each of its caps, a scalar


class Iterate(NamedTuple):
    """All the variables of the method, or a change in them."""

    # For each block, of shape (1, k), or (2, k) where u is a difference of two parts.
    x: list[Array]
    t: Array
    slack: Constraints
    multiplier: Constraints
    prices: list[Array]  # for each tie


class Constants(NamedTuple):
    """What every step shares."""

    blocks: Blocks
    # For each block, a floor under H, which keeps the normal equations' condition within what
    # rounding allows. It is a proximal term: it shortens steps, and leaves the optimum where it is.
    damping: list[Array]
    # KKᵀ for a set without walls or models, whose W is one number; otherwise None.
    grams: list[Array | None]

    @classmethod
    def of(cls, problem: Problem) -> "Constants":
        floor = 400 * jnp.finfo(problem.phi.dtype).eps / problem.scale
        blocks = Blocks.of(problem)
        owners = [tie.owner for tie in blocks.ties]
        damping = []
        grams = []
        for index, matrix in enumerate(problem.matrices()):
            has_walls = bool(blocks.domains[index].walls())
            damping.append(floor * jnp.max(matrix * matrix, axis=0 if has_walls else None))
            grams.append(None if has_walls or index in owners else dot(matrix, matrix.T))
        for tie in blocks.ties:
            damping += [damping[tie.owner].max() * cut.scales**2 for cut in tie.within.cuts]
        return cls(blocks, damping, grams)


class _BlockTerms(NamedTuple):
    """One block's part of the system."""

    signs: list[int]  # the gradient of each wall
    caps: list[Cap]
    weight: Array  # W = H⁻¹
    imbalance: Array  # the Lagrangian's gradient in x, which the step should bring to 0

    @classmethod
    def of(
        cls, domain: Domain, now: Iterate, index: int, gradient: Array, damping: Array
    ) -> "_BlockTerms":
        """For the block of this index. `gradient` is what λ and any prices give the Lagrangian."""
        x = now.x[index]
        signs = [wall.sign for wall in domain.walls()]
        caps = domain.caps(x)

        hessian = jnp.broadcast_to(damping, x.shape)
        imbalance = in_variables(gradient, x)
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
        blocks = constants.blocks
        by_block = dict(enumerate(gradients))
        for tie, prices in zip(blocks.ties, now.prices, strict=True):
            for place, gradient in tie.gradients(prices, prices.sum(axis=0)).items():
                by_block[place] = by_block.get(place, 0) + gradient
        self.blocks = [
            _BlockTerms.of(domain, now, i, by_block[i], constants.damping[i])
            for i, domain in enumerate(blocks.domains)
        ]
        self.springs = [Springs(tie, [one.weight for one in self.blocks]) for tie in blocks.ties]
        self.misses = [tie.misses(now.x) for tie in blocks.ties]
        # The caps' order in the normal equations, each as (its block, its place in that block).
        self.cap_places = [
            (i, j) for i, one in enumerate(self.blocks) for j in range(len(one.caps))
        ]

        cap_diagonal = [
            (now.slack.caps[i][j] / now.multiplier.caps[i][j])[None] for i, j in self.cap_places
        ]
        diagonal = jnp.concatenate([jnp.zeros_like(residual), *cap_diagonal])
        matrix = self._weighted_gram(constants) + jnp.diag(diagonal)
        rows = now.t, now.slack.rows, now.multiplier.rows
        self.objective = objective_of(problem)(problem, residual, rows, matrix, ridge)

    def _moves(self, forces: list[Any], misses: list[Any]) -> tuple[list[Array], list[Array]]:
        """W times a force on each block, and the changes in the prices that keep the ties."""
        moves = [one.weight * force for one, force in zip(self.blocks, forces, strict=True)]
        d_prices = []
        for springs, own_misses in zip(self.springs, misses, strict=True):
            moves, change = springs.tied(moves, own_misses)
            d_prices.append(change)
        return moves, d_prices

    def _jacobian_times(self, moves: list[Array]) -> Array:
        """[K; R] times a change in x."""
        caps = [total(self.blocks[i].caps[j].gradient * moves[i])[None] for i, j in self.cap_places]
        of_sets = [as_point(move) for move in moves[: len(self.problem.lifts)]]
        return jnp.concatenate([self.problem.forward(of_sets), *caps])

    def _weighted_gram(self, constants: Constants) -> Array:
        """[K; R]·W·[K; R]ᵀ."""
        pairs = list(zip(constants.grams, self.blocks, strict=False))
        weights = [one.weight.sum(axis=0) if gram is None else None for gram, one in pairs]
        for springs in self.springs:
            weights[springs.tie.owner] = None
        terms = self.problem.grams(weights)
        terms += [gram * one.weight[0, 0] for gram, one in pairs if gram is not None]
        terms += [springs.gram(self.problem) for springs in self.springs]
        matrix = sum(terms[1:], terms[0])
        if not self.cap_places:
            return matrix

        def cap_row(owner: int, place: int) -> Array:
            gradient = self.blocks[owner].caps[place].gradient
            forces = [gradient if i == owner else 0 for i in range(len(self.blocks))]
            moves, _ = self._moves(forces, misses=[0] * len(self.springs))
            return self._jacobian_times(moves)

        cap_rows = jnp.stack([cap_row(i, j) for i, j in self.cap_places])
        m = len(matrix)
        return jnp.concatenate([jnp.concatenate([matrix, cap_rows[:, :m].T], axis=1), cap_rows])

    def _force(self, index: int, change: Constraints) -> Array:
        """H·dx for one block, if λ and ν stayed as they are."""
        one = self.blocks[index]
        walls = zip(one.signs, change.walls[index], self.now.slack.walls[index], strict=True)
        return -one.imbalance - sum(sign * wanted / slack for sign, wanted, slack in walls)

    def _overshoot(self, i: int, j: int, change: Constraints, squared_length: Array) -> Array:
        """The right side for cap j of block i. A step of this length also meets the cap's curve."""
        cap = self.blocks[i].caps[j]
        bend = squared_length / 2 if cap.curvature else 0
        wanted = change.caps[i][j] / self.now.multiplier.caps[i][j]
        return cap.value + self.now.slack.caps[i][j] + bend + wanted

    def direction(self, change: Constraints, squared_lengths: list[Array]) -> Iterate:
        """The direction for a wanted change in each s·z.

        `squared_lengths` says how long each block's step is expected to be.
        """
        s = self.now.slack
        z = self.now.multiplier
        m = len(self.problem.offset)

        forces = [self._force(i, change) for i in range(len(self.blocks))]
        overshoots = [
            self._overshoot(i, j, change, squared_lengths[i])[None] for i, j in self.cap_places
        ]
        right = jnp.concatenate([jnp.zeros_like(self.problem.offset), *overshoots])
        unopposed, _ = self._moves(forces, self.misses)
        right += self._jacobian_times(unopposed)
        solution, dt, dz_rows = self.objective.direction(change.rows, right)
        d_dual = solution[:m]
        dz_caps: list[list[Array]] = [[] for _ in self.blocks]
        for position, (i, _) in enumerate(self.cap_places):
            dz_caps[i].append(solution[m + position])

        # Substitute back, for x and then for each constraint's ds and dz.
        net_forces = list(forces)
        for i, from_rows in enumerate(self.problem.backward(d_dual)):
            net_forces[i] -= in_variables(from_rows, self.now.x[i])
        for i, j in self.cap_places:
            net_forces[i] -= dz_caps[i][j] * self.blocks[i].caps[j].gradient
        dx, d_prices = self._moves(net_forces, self.misses)

        ds_rows = jax.tree.map(_other_change, change.rows, s.rows, z.rows, dz_rows)
        ds_caps = jax.tree.map(_other_change, change.caps, s.caps, z.caps, dz_caps)
        ds_walls = [[-sign * dx[i] for sign in one.signs] for i, one in enumerate(self.blocks)]
        dz_walls = jax.tree.map(_other_change, change.walls, z.walls, s.walls, ds_walls)
        return Iterate(
            x=dx,
            t=dt,
            slack=Constraints(ds_rows, ds_walls, ds_caps),
            multiplier=Constraints(dz_rows, dz_walls, dz_caps),
            prices=d_prices,
        )
