"""Programs that try one pair of classes in random embeddings, for the sizing questions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..geometry import draws
from ..geometry.reduced import draw_reduced
from ..solvers.balls import concentric_margins
from ..solvers.cells.decide import step_budget
from ..solvers.eclipse_grid import settle
from ..solvers.first_rows import Probe, first_rows
from ..solvers.frame import Frame
from ..solvers.result import Bracket, Limits, default_steps, default_tol
from ..solvers.verdict import Reason
from .chunks import Job
from .devices import place


class Question(NamedTuple):
    """All are NumPy arrays, so that new values compile nothing."""

    classes: Any
    m: Any
    delta: Any  # None asks for the margin at m, and a value for the first m that separates
    effort: Any  # None compares the margin with δ, and a value decides the true eclipse
    limits: Limits


@dataclass(frozen=True)
class _BallTrial:
    """`classes` holds the two radii, in units of the distance between the centres."""

    n: int
    size: int

    def __call__(self, question: Question, _: Array) -> Callable[[Array], Any]:
        radii, most, delta, effort, limits = question

        def solve(words: Array) -> Any:
            phi, direction = draw_reduced(words, self.size, self.n)
            frame = Frame.of(phi.astype(radii.dtype), direction.astype(radii.dtype))
            dither = draws.unit_dither(words, self.size).astype(radii.dtype)

            def margin(part: Frame) -> Bracket:
                early = limits._replace(threshold=delta)
                batch = concentric_margins(part, radii.sum()[None], early, "dual", True)
                return jax.tree.map(lambda x: x[0], batch)

            def probe(m: Array) -> Probe:
                part = frame.leading(self.size, m)
                by_margin = Probe.of(margin(part), delta)
                if effort is None:
                    return by_margin
                case, apart = (jnp.ones_like(delta)[None], delta[None]), by_margin.separated[None]
                reason = settle(part, radii, dither, case, apart, step_budget(effort, m))[0]
                return Probe(reason > Reason.WITNESS.value, reason == Reason.UNDECIDED.value)

            if delta is not None:
                return first_rows(probe, most)
            result = margin(frame.leading(self.size, most))
            return result.lower, ~result.converged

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
        limits: Any = real(default_tol(dtype)), np.int32(default_steps("dual"))
        classes = jax.tree.map(lambda x: np.asarray(x, real), self.classes)
        effort = None if effort is None else real(effort)
        question = Question(classes, np.int32(m), scaled, effort, Limits(*limits))
        memory = size * (8 * min(self.n, size) + 1500) * real(0).itemsize
        placement = place(device=device, trials=trials, trial_bytes=memory)
        return Job(_BallTrial(self.n, size), question, seed, dtype, placement)
