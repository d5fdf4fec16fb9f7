"""Signal models in the interior-point method.

A set within models (see `sets/within.py`) becomes several *blocks* of variables: w in the uncut
set's domain, and a vⱼ in each model's. Each block has its domain's walls and caps. Equations *tie*
them together, and their multipliers are the models' prices μⱼ:

    A·w = offsetⱼ + scalesⱼ·vⱼ.

Without ties, a force moves each block by W times that force (see `newton.py`). With them, the
prices change so as to hold the blocks together. In each coordinate the models then act as springs
side by side, whose *compliances* are scalesⱼ²·Wⱼ. So the prices are eliminated coordinate by
coordinate, or by one factor of size n if A is not diagonal, and the normal equations stay small.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.arrays import dot, peak
from .._jax.linalg import cholesky, solve_factored
from ..sets.domain import Domain
from ..sets.within import Within
from .problem import Problem


def as_point(x: Array) -> Array:
    """From a block's variables to its point of the domain."""
    return x[0] - x[1] if len(x) == 2 else x[0]


def in_variables(gradient: Array, like: Array) -> Array:
    """From a gradient in the point to one in the variables. It is the transpose of `as_point`."""
    return jnp.stack([gradient, -gradient] if len(like) == 2 else [gradient])


class Tie(NamedTuple):
    """The equations of one set."""

    within: Within
    owner: int  # the index of the set, and of the block of its w
    places: range  # those of the blocks of its models

    def misses(self, x: list[Array]) -> Array:
        """(models, n): by how much the equations fail."""
        offsets = jnp.stack([cut.offset for cut in self.within.cuts])
        return self.left_sides(x) - offsets

    def left_sides(self, x: list[Array]) -> Array:
        """A·w − scalesⱼ·vⱼ."""
        point = self.within.uncut.move(as_point(x[self.owner]))
        models = zip(self.within.cuts, self.places, strict=True)
        return jnp.stack([point - cut.scales * as_point(x[place]) for cut, place in models])

    def support(self, direction: Array, prices: Array, caps: list[list[Array]]) -> Array:
        """The set's `priced_support`, with the caps' multipliers in place of any search."""
        within = self.within
        rest = direction - within.uncut.pull(prices.sum(axis=0))
        bound = within.base.support_bound(rest, caps[self.owner]) - dot(direction, within.origin)
        for cut, place, price in zip(within.cuts, self.places, prices, strict=True):
            bound += dot(price, cut.offset) + cut.domain.support_bound(
                cut.scales * price, caps[place]
            )
        return bound

    def gradients(self, prices: Array, total: Array) -> dict[int, Array]:
        """For each block, the gradient that these prices and their total add to the Lagrangian."""
        models = zip(self.within.cuts, self.places, prices, strict=True)
        of_models = {place: -cut.scales * price for cut, place, price in models}
        return {self.owner: self.within.uncut.pull(total), **of_models}


class Blocks(NamedTuple):
    """One block for each set, and then one for each signal model."""

    domains: list[Domain]
    sizes: list[int]
    ties: list[Tie]

    @classmethod
    def of(cls, problem: Problem) -> "Blocks":
        domains = problem.domains
        sizes = [lift.axes.shape[-1] for lift in problem.lifts]
        ties = []
        for owner, within in enumerate(problem.domains):
            if isinstance(within, Within):
                places = range(len(domains), len(domains) + len(within.cuts))
                ties.append(Tie(within, owner, places))
                domains[owner] = within.base
                domains += [cut.domain for cut in within.cuts]
                sizes += [len(cut.scales) for cut in within.cuts]
        return cls(domains, sizes, ties)

    def points(self, x: list[Array]) -> list[Array]:
        """Each set's u."""
        model_count = sum(len(tie.places) for tie in self.ties)
        points = [as_point(own) for own in x[: len(x) - model_count]]
        for tie in self.ties:
            points[tie.owner] -= tie.within.origin
        return points


class Springs:
    """How one set's blocks move together, given the weights W of all the blocks."""

    def __init__(self, tie: Tie, weights: list[Array]) -> None:
        self.tie = tie
        self.weights = weights
        models = zip(tie.within.cuts, tie.places, strict=True)
        compliances = [cut.scales**2 * weights[place].sum(axis=0) for cut, place in models]
        self.stiffness = 1 / jnp.stack(compliances)
        joint_stiffness = self.stiffness.sum(axis=0)
        self.shares = self.stiffness / joint_stiffness[None]
        self.compliance = 1 / joint_stiffness  # of all the models together

        axes = tie.within.axes
        self.weight = weights[tie.owner].sum(axis=0)
        if axes.ndim == 1:
            self.whole = axes**2 * self.weight + self.compliance
        else:
            whole = dot(axes * self.weight[None], axes.T) + jnp.diag(self.compliance)
            ridge = 4 * jnp.finfo(whole.dtype).eps * jnp.diagonal(whole)
            self.whole = cholesky(whole + jnp.diag(ridge))

    def _solved(self, right: Array) -> Array:
        """(A·W·Aᵀ + compliance)⁻¹ times the right side."""
        return right / self.whole if self.whole.ndim == 1 else solve_factored(self.whole, right)

    def tied(self, moves: list[Array], misses: Array | int) -> tuple[list[Array], Array]:
        """From free moves, those that also remove the `misses`. And the change in the prices."""
        apart = self.tie.left_sides(moves) + misses
        d_total = self._solved((self.shares * apart).sum(axis=0))
        # Each model is compared with each other. Its difference from their mean would lose its
        # digits, which a stiff model then magnifies.
        beside_others = (self.shares[None] * (apart[:, None] - apart[None])).sum(axis=1)
        d_prices = beside_others * self.stiffness + self.shares * d_total[None]
        moves = list(moves)
        for place, gradient in self.tie.gradients(d_prices, d_total).items():
            moves[place] -= self.weights[place] * in_variables(gradient, moves[place])
        return moves, d_prices

    def gram(self, problem: Problem) -> Array:
        """The set's term of the normal equations: K·W·Kᵀ, less what the models hold back."""
        owner = self.tie.owner
        axes = self.tie.within.axes
        matrix = problem.matrices()[owner]
        if axes.ndim == 1:
            weight = self.weight * self.compliance / self.whole
            return dot(matrix * weight[None], matrix.T)
        # As a product, and not a difference, it keeps its digits where the models are stiff.
        lift = problem.lifts[owner]
        rows = problem.phi * (lift.gain * peak(lift.axes) / jnp.maximum(peak(axes), 1))
        free = dot(matrix * self.weight[None], axes.T)
        gram = dot(free, self._solved((rows * self.compliance[None]).T))
        return (gram + gram.T) / 2
