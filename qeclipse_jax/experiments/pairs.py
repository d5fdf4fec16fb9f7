"""Programs that try one pair of classes in random embeddings, for the sizing questions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.wide import wide
from ..geometry import draws
from ..geometry.embedding import Embedding
from ..geometry.reduced import draw_reduced
from ..geometry.sets import Ball, ConvexSet
from ..geometry.sets.custom import check_pair
from ..margins.balls import concentric_margins
from ..margins.certify import View
from ..margins.front import any_margin, margin, near_origin
from ..margins.result import Bracket, Limits, default_steps, default_tol
from ..margins.rows import Frame, Rows
from ..solvers.cells.decide import step_budget
from ..solvers.eclipse import any_eclipse
from ..solvers.eclipse_grid import settle
from ..solvers.first_rows import Probe, first_rows
from ..solvers.set_grid import leading_rows
from ..solvers.verdict import Reason
from .chunks import Job
from .devices import place
from .families import on_host, solver_numbers
from .settings import MAX_MATRIX, MAX_ROWS

_MOST_FOR_OVERLAP = 1024  # dimensions in which the classes are first tried with no embedding


class Question(NamedTuple):
    """All are NumPy arrays, so that new values compile nothing."""

    classes: Any
    m: Any
    delta: Any  # None asks for the margin at m, and a value for the first m that separates
    effort: Any  # None compares the margin with δ, and a value decides the true eclipse
    limits: Limits


def _answer(
    question: Question, bracket: Callable[[Array], Bracket], probe: Callable[[Array], Probe]
) -> tuple[Array, Array]:
    """A trial's value, and whether it is unresolved."""
    if question.delta is not None:
        return first_rows(probe, question.m)
    result = bracket(question.m)
    return result.lower, ~result.converged


@wide
def _ball_bracket(rows: Rows, center: Array, m: Array, radii: Array, limits: Limits) -> Bracket:
    view, radius = View.of(rows.phi, center.astype(float)), radii.astype(float).sum()
    found = concentric_margins(view, rows, m[None], radius[None], limits, "dual")
    proof, steps = jax.tree.map(lambda x: x[0], found)
    return proof.bracket(steps, limits.tol, 0)


@dataclass(frozen=True)
class _BallTrial:
    """`classes` holds the two radii, in units of the distance between the centres."""

    n: int
    size: int

    def __call__(self, question: Question, _: Array) -> Callable[[Array], Any]:
        radii, _m, delta, effort, limits = question

        def solve(words: Array) -> Any:
            phi, direction = draw_reduced(words, self.size, self.n)
            frame = Frame.of(phi.astype(radii.dtype), direction.astype(radii.dtype))
            dither = draws.unit_dither(words, self.size).astype(radii.dtype)

            def bracket(m: Array) -> Bracket:
                return _ball_bracket(frame.rows, frame.center, m, radii, limits)

            def probe(m: Array) -> Probe:
                part = frame.leading(self.size, m)
                by_margin = Probe.of(bracket(m), delta)
                if effort is None:
                    return by_margin
                case, apart = (jnp.ones_like(delta)[None], delta[None]), by_margin.separated[None]
                reason = settle(part, radii, dither, case, apart, step_budget(effort, m))[0]
                return Probe(reason > Reason.WITNESS.value, reason == Reason.UNDECIDED.value)

            return _answer(question, bracket, probe)

        return solve


@dataclass(frozen=True)
class _SetTrial:
    """`classes` holds the two sets."""

    n: int
    size: int

    def __call__(self, question: Question, _: Array) -> Callable[[Array], Any]:
        (a, b), _m, delta, effort, limits = question

        def solve(words: Array) -> Any:
            phi = draws.normal(words, (self.size, self.n)).astype(limits.tol.dtype)
            dither = draws.unit_dither(words, self.size).astype(phi.dtype)

            def bracket(m: Array) -> Bracket:
                return any_margin(leading_rows(phi, m), a, b, limits, "dual")

            def probe(m: Array) -> Probe:
                if effort is None:
                    return Probe.of(bracket(m), delta)
                emb = Embedding(leading_rows(phi, m), delta * dither, delta)
                out = any_eclipse(emb, a, b, effort)
                return Probe(out.separated, ~out.separated & ~out.collided)

            return _answer(question, bracket, probe)

        return solve


@dataclass(frozen=True)
class Pair:
    """Two classes, ready to be tried. Lengths are measured in `unit`."""

    n: int
    classes: Any
    unit: float
    overlap: bool

    @classmethod
    def of_balls(cls, n: int, distance: float, radii: tuple[float, ...]) -> "Pair":
        """Only the radii and the distance between the centres matter to a Gaussian Φ."""
        return cls(n, np.array(radii) / (distance or 1), distance or 1, distance <= sum(radii))

    @classmethod
    def of(cls, a: ConvexSet, b: ConvexSet) -> "Pair":
        n = check_pair(a, b)
        a, b = on_host(near_origin(a, b), "float64")
        if type(a) is Ball and type(b) is Ball:
            distance = float(np.linalg.norm(a.center - b.center))
            return cls.of_balls(n, distance, (float(a.radius), float(b.radius)))
        overlap = False
        if n <= _MOST_FOR_OVERLAP:
            with jax.enable_x64(True):
                plain = margin(np.eye(n), a, b)
                overlap = bool(plain.converged & (plain.lower == 0))
        return cls(n, (a, b), 1.0, overlap)

    @property
    def most_rows(self) -> int:
        """Other sets than balls draw Φ whole."""
        return MAX_ROWS if self._balls else min(MAX_ROWS, MAX_MATRIX // self.n)

    @property
    def _balls(self) -> bool:
        return isinstance(self.classes, np.ndarray)

    def job(
        self,
        *,
        size: int,
        m: int,
        delta: float | None,
        effort: float | None,
        trials: int,
        seed: int,
        dtype: str,
        device: str,
    ) -> Job:
        """Trials of up to `m` rows, held in arrays of `size` rows."""
        real = np.dtype(dtype).type
        scaled = None if delta is None else real(delta / self.unit)
        limits: Any = real(default_tol(dtype)), np.int32(default_steps("dual")), scaled
        classes = jax.tree.map(lambda x: np.asarray(x, real), self.classes)
        effort = None if effort is None else real(effort)
        question = Question(classes, np.int32(m), scaled, effort, Limits(*limits))
        numbers = size * (8 * min(self.n, size) + 1500)
        numbers += 0 if self._balls else solver_numbers(classes, size)
        placement = place(device=device, trials=trials, trial_bytes=numbers * real(0).itemsize)
        program = _BallTrial(self.n, size) if self._balls else _SetTrial(self.n, size)
        return Job(program, question, seed, dtype, placement)
