"""Two balls under a Gaussian Φ that is revealed as the dual method asks for it.

`sensors/random/lazy.py` reveals the matrix, and `sensors/matrices/revealed.py` hands what was
revealed to the usual proofs. The centres lie along the first axis, one unit apart. Each grid point
has a basis of its own, and a solve that stops early has only revealed less of the same matrix. Call
this inside `wide`.

Up to 256 rows it is faster to reveal all that matters at once, so those values of m get the reduced
sampler's draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..margins.proof import Normal, ball_evidence, prove_bounds
from ..margins.result import Bracket
from ..sensors.matrices.revealed import RevealedMatrix
from ..sensors.random.lazy import BLOCK, LazyGaussian
from ..solvers.center import CenterImage
from ..solvers.gram import dual
from ..solvers.gram.posing import growth_problem, margin_problem
from ..solvers.gram.problems import BallProblem, Level, SharedTerms
from ..solvers.limits import Limits
from .critical_gap import CriticalGaps, aimed, proved_gap

# For the two stacks. It is the same on every machine, since a result depends on where it ends.
STACK_BYTES = 5 * 2**28
_FIRST_ROOM = 64  # vectors. Few solves need more, and room costs time even if it stays empty
_MOST_ROOM = 2048  # a step's cost grows with it
_UNKNOWN = 1e100  # stands for the length of a row that is not revealed


def rooms(size: int, n: int, dtype: Any) -> tuple[int, int]:
    """The vectors that the stacks hold for `size` rows: at first, and if a solve needs more."""
    fitting = STACK_BYTES // (2 * size * np.dtype(dtype).itemsize) // BLOCK * BLOCK
    ever_needed = BLOCK * (min(size, n - 1) // BLOCK + 1)
    full = max(BLOCK, min(fitting, ever_needed, _MOST_ROOM))
    return (_FIRST_ROOM if full > _FIRST_ROOM + BLOCK else full), full


class _Answered(NamedTuple):
    """Stands in for `Rows` during one step, whose one product is known beforehand."""

    product: Array | None
    norms: Array

    def gram_product(self, _: Array) -> Array | None:
        return self.product


class _Run(NamedTuple):
    lazy: LazyGaussian
    weights: Array
    steps: Array

    def for_proof(self) -> tuple[CenterImage, Array]:
        """The revealed columns at the centre, and weights that no hidden column meets."""
        weights, doubt = self.lazy.in_span(self.weights)
        size = jnp.abs(weights).sum()
        # Two more roundings allow for the division by that size.
        phi = RevealedMatrix.of(self.lazy, jnp.where(size > 0, doubt / size + 2, 0))
        return CenterImage.of(phi, jnp.eye(1, phi.shape[1])[0]), weights


def _solve(lazy: LazyGaussian, pose: Callable[[CenterImage], BallProblem]) -> _Run:
    """The solver works in float64, since its sums are too long for float32."""
    g = lazy.first
    problem = pose(CenterImage.of(g[:, None], jnp.ones(1)))

    # A start from one row needs that row's true length, so the best row is revealed first.
    is_best = jnp.arange(len(g)) == jnp.argmax(jnp.abs(g))
    lazy = lazy.revealed_along(is_best.astype(float))
    known_norms = jnp.where(is_best, jnp.hypot(g, lazy.columns[0].astype(float)), _UNKNOWN)
    # The steps need the lengths only as a preconditioner, for which their means will do.
    squares = jnp.where(lazy.used, lazy.n - 1 + g * g, 0)
    inverse_squares = jnp.where(squares > 0, 1 / squares, 0)

    def shared(product: Array | None, norms: Array) -> SharedTerms:
        rows: Any = _Answered(product, norms)
        return SharedTerms(rows, g, inverse_squares)

    class State(NamedTuple):
        lazy: LazyGaussian
        solver: Any
        last_query: Array

    def has_room(lazy: LazyGaussian) -> Array:
        return lazy.count < len(lazy.basis)

    def is_open(state: State) -> Array:
        return dual.ITERATION.open_gap(state.solver) > 0

    def step(state: State) -> State:
        query = dual.next_query(state.solver)
        lazy = state.lazy.revealed_along(query)
        terms = shared(lazy.gram_product(query), jnp.sqrt(squares))
        return State(lazy, dual.ITERATION.step(terms, problem, state.solver), query)

    start = dual.ITERATION.start(shared(None, known_norms), problem, None, False)
    first = State(lazy, start, is_best * jnp.sign(g))
    end = lax.while_loop(lambda state: is_open(state) & has_room(state.lazy), step, first)
    answer, steps = dual.ITERATION.answer(end.solver)
    return _Run(end.lazy, jnp.where(is_open(end), end.last_query, answer), steps)


@dataclass(frozen=True)
class LazyBalls:
    """Two balls under the first m of `size` rows, of the lazy matrix that these `words` name."""

    words: Array
    size: int
    room: int  # the most columns that a solve may reveal
    m: Array
    n: int
    radius: Array  # the sum of the two
    limits: Limits  # of one grid point

    def margin(self, sigma: Array) -> Bracket:
        distance = sigma + self.radius
        tol = self.limits.tol
        run = _solve(self._hidden(self.room), self._margin_problem(sigma))
        center_image, weights = run.for_proof()
        normal = Normal.of(center_image, run.lazy.used, weights)
        evidence = ball_evidence(center_image, run.lazy.used, self.radius / distance, normal)
        # No z is returned, so the bracket need not allow for its rounding.
        evidence = evidence._replace(move_spread=jnp.zeros(self.size))
        proof = prove_bounds(center_image, run.lazy.used, evidence, tol.dtype)
        return proof.times(distance).bracket(run.steps, tol, 0)

    def critical_gap(self, threshold: Array) -> CriticalGaps:
        run = _solve(self._hidden(self.room), self._gap_problem(threshold))
        center_image, weights = run.for_proof()
        level = Level.rising(threshold.astype(float))
        tol = self.limits.tol
        return proved_gap(center_image, self.radius, tol, self.m, level, weights, run.steps)

    def revealed(self, sigma: Array | None, threshold: Array) -> LazyGaussian:
        """The matrix as `margin` leaves it with full room, or as `critical_gap` does with no σ."""
        pose = self._gap_problem(threshold) if sigma is None else self._margin_problem(sigma)
        _, full_room = rooms(self.size, self.n, self.limits.tol.dtype)
        return _solve(self._hidden(full_room), pose).lazy

    def _margin_problem(self, sigma: Array) -> Callable[[CenterImage], BallProblem]:
        distance = sigma + self.radius
        limits = self._float64_limits().mapped(lambda x: x.astype(float) / distance)
        radius = self.radius / distance
        return lambda at_center: margin_problem(at_center, jnp.ones(()), limits, self.m, radius)

    def _gap_problem(self, threshold: Array) -> Callable[[CenterImage], BallProblem]:
        limits = aimed(self._float64_limits())
        arguments = jnp.ones(()), limits, self.radius, self.m, Level.rising(threshold.astype(float))
        return lambda at_center: growth_problem(at_center, *arguments)

    def _float64_limits(self) -> Limits:
        return self.limits._replace(tol=self.limits.tol.astype(float))

    def _hidden(self, room: int) -> LazyGaussian:
        used = jnp.arange(self.size) < self.m
        return LazyGaussian.hidden(self.words, used, self.n, room, self.limits.tol.dtype)
