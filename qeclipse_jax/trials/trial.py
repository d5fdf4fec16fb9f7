"""One trial: a matrix drawn from (seed, number), and the classes posed under its leading rows.

Row counts are padded to a few sizes, so that a fine grid compiles no more than a coarse one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, padded_rows
from ..margins.result import Bracket, Limits
from ..margins.solvers import SOLVERS
from ..random import draws
from ..random.ensembles import ENSEMBLES
from .balls import Balls, Concentric
from .pairs import Pairs

SAMPLERS = ("dense", "reduced")


class Question(NamedTuple):
    """All about a trial that is traced, so that new values compile nothing."""

    classes: Any  # `Balls`, or two sets with one more axis, for σ, on every leaf
    m: Leaf  # ascending
    limits: Limits
    delta: Leaf = None
    effort: Leaf = None  # of the search for true eclipses; None asks for margins only


class Problem(Protocol):
    """The classes under one matrix. `size` is the padded number of rows."""

    def margins(self, groups: Sequence[tuple[int, Array]], limits: Limits) -> Bracket:
        """Over (m, σ), for each size with its m."""

    def reasons(self, size: int, m: Array, apart: Array, delta: Array, effort: Array) -> Array:
        """A `Reason` over (σ, δ). Those that are known to be `apart` are not searched."""


def on_host(
    classes: Any, m: Any, tol: float, max_steps: int, delta: Any, effort: float | None, dtype: str
) -> Question:
    """In NumPy arrays of the dtypes that a trial takes."""
    real = partial(np.array, dtype=dtype)
    if isinstance(classes, Balls):
        classes = Balls(real(classes.sigma, ndmin=1), real(classes.radii))
    limits = Limits._make([real(tol), np.array(max_steps, np.int32), None])
    searched = None if effort is None else real(effort)
    return Question(classes, np.array(m, np.int32, ndmin=1), limits, real(delta, ndmin=1), searched)


def group_rows(m: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """For ascending m: each padded size, and how many of the m it holds."""
    sizes = [min(padded_rows(rows), m[-1]) for rows in m]
    return tuple((size, len(list(members))) for size, members in groupby(sizes))


@dataclass(frozen=True)
class Trial:
    """All about a trial that changes the compiled program."""

    n: int
    groups: tuple[tuple[int, int], ...]
    method: str = "dual"
    sampler: str = "dense"
    ensemble: str = "gaussian"
    vectorize: bool = False

    def draw(self, words: Array, number: Array, dtype: np.dtype) -> tuple[Array, Array, Array]:
        """Φ, the direction from the second ball to the first, and the dither at δ = 1."""
        ensemble, rows = ENSEMBLES[self.ensemble], self.groups[-1][0]
        own = draws.trial_words(words, number)
        if self.sampler == "reduced" and ensemble.reduced:
            phi, direction = ensemble.reduced(own, rows, self.n)
        else:
            phi = ensemble.draw(own, (rows, self.n))
            direction = draws.direction(
                words if ensemble.rotation_invariant else own, self.n, dtype
            )
        return (
            phi.astype(dtype),
            direction.astype(dtype),
            draws.unit_dither(own, rows).astype(dtype),
        )

    def is_concentric(self, question: Question) -> bool:
        return isinstance(question.classes, Balls) and self.method == "dual"

    def pose(self, question: Question, words: Array, number: Array) -> Problem:
        classes = question.classes
        phi, direction, dither = self.draw(words, number, question.limits.tol.dtype)
        if self.is_concentric(question):
            return Concentric(phi, direction, dither, classes)
        sets = classes.along(direction) if isinstance(classes, Balls) else classes
        return Pairs(phi, dither, sets, SOLVERS[self.method], self.vectorize)

    def split(self, each: Array) -> list[tuple[int, Array]]:
        """An array over m, cut into each size's part."""
        sizes, counts = zip(*self.groups, strict=True)
        return list(zip(sizes, jnp.split(each, np.cumsum(counts)[:-1]), strict=True))
