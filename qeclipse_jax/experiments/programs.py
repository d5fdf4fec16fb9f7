"""From a sweep's settings to the program that solves one of its trials."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from ..geometry import draws
from ..margins.result import Bracket, Limits
from ..margins.rows import Frame
from ..solvers.eclipse_grid import Search, trial_eclipses
from ..solvers.grid import (
    Grid,
    Layout,
    draw_trial,
    group_rows,
    shared_direction,
    trial_margins,
)
from ..solvers.set_grid import set_eclipses, set_margins
from .chunks import Job
from .devices import place
from .families import Family, solver_numbers
from .settings import Settings


def _entries(result: Bracket) -> dict[str, Array]:
    return {name: getattr(result, name) for name in ("lower", "upper", "steps", "converged")}


@dataclass(frozen=True)
class BallTrials:
    layout: Layout

    def __call__(
        self, inputs: tuple[Grid, Search | None], words: Array
    ) -> Callable[[Array], dict[str, Array]]:
        grid, search = inputs
        dtype = grid.sigma.dtype
        direction = shared_direction(self.layout, words, dtype)

        def solve(words: Array) -> dict[str, Array]:
            frame = Frame.of(*draw_trial(self.layout, words, direction, dtype))
            entries = _entries(trial_margins(self.layout, grid, frame.rows, frame.center))
            if search is not None:
                dither = draws.unit_dither(words, len(frame.image)).astype(dtype)
                verdicts = trial_eclipses(
                    self.layout, grid, search, frame, dither, entries["lower"]
                )
                entries["separated"], entries["collided"] = verdicts
            return entries

        return solve


@dataclass(frozen=True)
class SetTrials:
    layout: Layout

    def __call__(
        self, inputs: tuple[Grid, Search | None, Any], _: Array
    ) -> Callable[[Array], dict[str, Array]]:
        (grid, search, pairs), layout = inputs, self.layout
        rows, dtype = layout.groups[-1][0], grid.sigma.dtype

        def solve(words: Array) -> dict[str, Array]:
            phi = draws.normal(words, (rows, layout.n)).astype(dtype)
            entries = _entries(set_margins(layout, phi, grid.m, pairs, grid.limits))
            if search is not None:
                dither = draws.unit_dither(words, rows).astype(dtype)
                entries["separated"], entries["collided"] = set_eclipses(
                    layout, phi, dither, grid.m, pairs, search, entries["lower"]
                )
            return entries

        return solve


def layout_of(s: Settings, vectorize: bool) -> Layout:
    return Layout(s.n, group_rows(s.m), s.method, s.sampler, vectorize)


def trial_bytes(s: Settings, family: Family | None) -> int:
    """A generous count of one trial's working memory: Φ, G, each σ's vectors, and the proof."""
    rows = s.m[-1]
    numbers = 4 * rows * s.columns + 2 * rows**2 + len(s.sigma) * (24 * rows + 6 * s.columns)
    if family is not None:
        numbers += len(s.sigma) * solver_numbers(family.pair(0), rows)
    if s.eclipse:
        numbers += 3 * rows**2 + rows * 1400
    proof = 8 * (3 * rows * s.columns + max(len(s.sigma), 64) * (4 * rows + 2 * s.columns))
    return proof + numbers * np.dtype(s.dtype).itemsize + 2 * s.kept_bytes


def sweep_job(
    s: Settings,
    trials: int,
    device: str,
    chunk: int | None = None,
    vectorize: bool | None = None,
    family: Family | None = None,
) -> Job:
    memory = trial_bytes(s, family)
    placement = place(
        device=device, trials=trials, trial_bytes=memory, chunk=chunk, vectorize=vectorize
    )
    real = np.dtype(s.dtype)
    limits = Limits._make([np.array(s.tol, real), np.array(s.max_steps, np.int32), None])
    axes = np.array(s.m, np.int32), np.array(s.sigma, real), np.array(s.radii, real)
    search = (
        Search._make([np.array(s.delta, real), np.array(s.effort, real)]) if s.eclipse else None
    )
    layout, inputs = layout_of(s, placement.vectorize), (Grid._make([*axes, limits]), search)
    if family is not None:
        return Job(SetTrials(layout), (*inputs, family.pairs), s.seed, s.dtype, placement)
    return Job(BallTrials(layout), inputs, s.seed, s.dtype, placement)
