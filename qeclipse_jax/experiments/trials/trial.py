"""One trial: a matrix drawn from (seed, number), and the classes posed under its leading rows.

Row counts are padded to a few sizes, so that a fine grid compiles no more than a coarse one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import Leaf, padded_rows
from ..._core.checks import check_choice
from ...ensembles import Ensemble, Gaussian
from ...margins.result import Bracket, Limits, Wanted
from ...matrices import dense
from ...quantisers.converter import Converter
from ...random import draws
from ...random.reduced import draw_reduced
from ...solvers import SOLVERS
from .balls import Balls
from .concentric import Concentric
from .pairs import Pairs, for_each_m
from .steering import Drawn

SAMPLERS = ("dense", "reduced")
_GRAIN = 64  # rows; a size is a multiple of this, unless it is the last


class Question(NamedTuple):
    """All about a trial that is traced, so that new values compile nothing."""

    classes: Any  # `Balls`, or two sets with one more axis, for σ, on every leaf
    m: Leaf  # ascending
    limits: Limits
    cells: Any = None  # a `Converter` with several δ, and with 1 or 0 for a dither or none
    effort: Leaf = None  # of the search for true eclipses; None asks for margins only
    least: Leaf = None  # over (m, σ): `every_cell` needs no value of a margin above this
    enough: Leaf = None  # rows below which `first_rows` need not look
    steer: Any = None  # a `Tilt` or `Genes`, in place of fair draws


class Problem(Protocol):
    """The classes under one matrix. `size` is the padded number of rows."""

    def margins(self, groups: Sequence[tuple[int, Array]], limits: Limits) -> Bracket:
        """Over (m, σ), for each size with its m. What `limits` wants has those axes in front."""

    def reasons(self, size: int, m: Array, apart: Array, cells: Converter, effort: Array) -> Array:
        """A `Reason` over (σ, δ). Those that are known to be `apart` are not searched."""


class Redrawn(NamedTuple):
    """A `Problem` whose rows do not nest, so that each m has a matrix of its own."""

    pose: Callable[[int, Array], Problem]

    def margins(self, groups: Sequence[tuple[int, Array]], limits: Limits) -> Bracket:
        def solve(size: int, m: Array, wanted: Wanted | None) -> Bracket:
            own = limits._replace(wanted=wanted).mapped(lambda x: x[None])
            result = self.pose(size, m).margins([(size, m[None])], own)
            return jax.tree.map(lambda x: x[0], result)

        return for_each_m(solve, groups, limits)

    def reasons(self, size: int, m: Array, apart: Array, cells: Converter, effort: Array) -> Array:
        return self.pose(size, m).reasons(size, m, apart, cells, effort)


class Weighted(NamedTuple):
    """What a question with a `steer` poses."""

    problem: Problem
    log_weight: Array | float


def on_host(
    classes: Any, m: Any, tol: float, steps: int, cells: Converter, effort: float | None, dtype: str
) -> Question:
    """In NumPy arrays of the dtypes that a trial takes."""

    def real(x: Any, rank: int = 0) -> Any:
        return None if x is None else np.array(x, dtype, ndmin=rank)

    if isinstance(classes, Balls):
        classes = Balls(real(classes.sigma, 1), *map(real, classes[1:]))
    limits = Limits(real(tol), np.array(steps, np.int32))  # type: ignore[arg-type]
    cells = Converter(real(cells.dither), real(cells.delta, 1), real(cells.half))
    return Question(classes, np.array(m, np.int32, ndmin=1), limits, cells, real(effort))


def check_sampler(sampler: str, ensemble: Ensemble) -> None:
    if check_choice("sampler", sampler, SAMPLERS) == "reduced" and ensemble != Gaussian():
        raise ValueError(
            f"the reduced sampler draws the law of a Gaussian matrix, so it cannot go with the "
            f"{ensemble.name} ensemble"
        )


def group_rows(m: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """For ascending m: each padded size, and how many of the m it holds."""
    groups = [list(members) for _, members in groupby(m, padded_rows)]
    sizes = [min(_GRAIN * math.ceil(group[-1] / _GRAIN), m[-1]) for group in groups]
    return tuple(zip(sizes, map(len, groups), strict=True))


@dataclass(frozen=True)
class Trial:
    """All about a trial that changes the compiled program."""

    n: int
    groups: tuple[tuple[int, int], ...]
    method: str
    sampler: str
    ensemble: Ensemble
    rows: tuple[int, ...]  # each m, where rows do not nest
    vectorize: bool = False  # whether a `vmap` runs over trials
    pooled: bool = False  # and only each cell's least margin over those trials is wanted

    @classmethod
    def of(cls, n: int, m: Sequence[int], method: str, sampler: str, ensemble: Ensemble) -> "Trial":
        return cls(n, group_rows(m), method, sampler, ensemble, () if ensemble.nests else (*m,))

    def padded(self) -> "Trial":
        """With room for more rows, so that other m compile nothing."""
        *others, (size, count) = self.groups
        return replace(self, groups=(*others, (padded_rows(size), count)))

    def in_one_size(self) -> "Trial":
        """With every m padded to the largest size. That runs longer, and is compiled sooner."""
        sizes, counts = zip(*self.groups, strict=True)
        return replace(self, groups=((sizes[-1], sum(counts)),))

    def draw(
        self, words: Array, number: Array, size: int, m: Array | int, dtype: np.dtype
    ) -> Drawn:
        """With `size` rows."""
        own = draws.trial_words(words, number)
        return self.from_keys(words, own, own, own, size, m, dtype)

    def from_keys(
        self,
        shared: Array,
        matrix: Array,
        dither: Array,
        line: Array,
        size: int,
        m: Array | int,
        dtype: np.dtype,
    ) -> Drawn:
        if self.sampler == "reduced":
            phi, direction = draw_reduced(matrix, size, self.n)
        else:
            phi = self._matrix(matrix, size, m)
            key = shared if self.ensemble.rotation_invariant else line
            direction = draws.direction(key, self.n, dtype)
        shares = draws.unit_dither(dither, size)
        return Drawn(phi.astype(dtype), shares.astype(dtype), direction.astype(dtype))

    def _matrix(self, words: Array, size: int, m: Array | int) -> Array:
        def padded(rows: int) -> Array:
            return jnp.pad(
                dense(self.ensemble.draw(words, rows, self.n)), ((0, size - rows), (0, 0))
            )

        if self.ensemble.nests:
            return padded(size)
        fitting = [rows for rows in self.rows if rows <= size]
        return lax.switch(jnp.sum(jnp.array(fitting) < m), [partial(padded, k) for k in fitting])

    def is_concentric(self, question: Question) -> bool:
        return isinstance(question.classes, Balls) and self.method == "dual"

    def pose(self, question: Question, words: Array, number: Array) -> Any:
        """A `Problem`, which is `Weighted` if the question steers the draw."""
        dtype, largest = question.limits.tol.dtype, (self.groups[-1][0], question.m[-1])
        if question.steer is not None:
            drawn = question.steer.draw(self, words, number, *largest, dtype)
            return Weighted(self._problem(question, drawn), drawn.log_weight)

        def pose(size: int, m: Array) -> Problem:
            return self._problem(question, self.draw(words, number, size, m, dtype))

        return pose(*largest) if self.ensemble.nests else Redrawn(pose)

    def _problem(self, question: Question, drawn: Drawn) -> Problem:
        classes, (phi, dither, direction, _) = question.classes, drawn
        if isinstance(classes, Balls) and classes.direction is not None:
            direction = classes.direction
        if self.is_concentric(question):
            return Concentric(phi, direction, dither, classes, self.vectorize, self.pooled)
        sets = classes.along(direction) if isinstance(classes, Balls) else classes
        return Pairs(phi, dither, sets, SOLVERS[self.method], self.vectorize)

    def split(self, each: Array) -> list[tuple[int, Array]]:
        """An array over m, cut into each size's part."""
        sizes, counts = zip(*self.groups, strict=True)
        return list(zip(sizes, jnp.split(each, np.cumsum(counts)[:-1]), strict=True))
