"""The settings that determine a sweep's numbers. Each is declared once, with its check and help."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from ..._core.checks import (
    check_choice,
    check_count,
    check_flag,
    check_positive,
    check_radii,
    check_rank,
    warn_ignored,
)
from ...ensembles import ENSEMBLES, Ensemble, named
from ...margins.result import default_tol
from ...quantisers.converter import Converter, checked_bits
from ...random import draws
from ...sets import Ball
from ...solvers import METHODS, SOLVERS, chosen
from .balls import Balls, checked_direction, unit_direction, warn_if_direction_is_lost
from .families import Family
from .measures import every_cell
from .runner import Job
from .trial import SAMPLERS, Trial, check_sampler, on_host

REFERENCE_M = tuple(2**k for k in range(1, 9))
REFERENCE_SIGMA = tuple(2.0**k for k in range(10))
DTYPES = ("float32", "float64")

MAX_ROWS = 8192
MAX_MATRIX = 2**27  # entries of Φ, and of the certificates of one m
MAX_REDUCED_N = 10**12
MAX_CELLS = 10**6  # of the (m, σ, δ) grid
MAX_TRIALS = 2**31 - 1
MAX_KEPT_BYTES = 2**31
MAGNITUDES = (1e-12, 1e12)  # of σ and δ, and the largest radius


def _declared(default: Any, check: Callable[[str, Any], Any], help: str, **more: Any) -> Any:
    """`check` takes the name and the value, and returns the value as it is stored."""
    return field(default=default, metadata={"check": check, "help": help, **more})


def _choice(default: str, choices: Sequence[str], help: str) -> Any:
    return _declared(default, partial(check_choice, choices=choices), help, choices=choices)


def _number(name: str, value: Any, or_zero: bool = False) -> float:
    check_rank(name, value, 0)
    check_positive(name, value, or_zero=or_zero)
    return float(value)


def _axis(name: str, values: Any) -> tuple[float, ...]:
    """The sorted, distinct values of one axis of the grid."""
    check_positive(name, values)
    axis = np.unique(np.asarray(values, dtype=float))
    if axis.size == 0:
        raise ValueError(f"{name} needs at least one value")
    return tuple(axis.tolist())


def _rows(name: str, values: Any) -> tuple[int, ...]:
    return tuple(check_count(name, rows, most=MAX_ROWS) for rows in _axis(name, values))


def _radii(name: str, values: Any) -> tuple[float, ...]:
    check_radii(values)
    return tuple(map(float, values))


@dataclass(frozen=True)
class Settings:
    """The number of trials is not among them: it only says how far the one sequence is run."""

    n: int = _declared(256, partial(check_count, most=MAX_REDUCED_N), "Dimension of the classes.")
    m: tuple[int, ...] = _declared(REFERENCE_M, _rows, "Rows of the embedding.", text="2:256:x2")
    sigma: tuple[float, ...] = _declared(
        REFERENCE_SIGMA, _axis, "Distances between the balls.", text="1:512:x2"
    )
    radii: tuple[float, ...] = _declared((1.0, 1.0), _radii, "Radii of the two balls.", text="1,1")
    delta: tuple[float, ...] = _declared((1.0,), _axis, "Resolutions of the quantiser.", text="1")
    seed: int = _declared(0, partial(check_count, least=0, most=2**63 - 1), "Seed of the draws.")
    method: str = _choice("auto", METHODS, "Solver.")
    tol: float = _declared(None, _number, "Relative gap (1e-5; float64: 1e-9).")
    max_steps: int = _declared(
        None, partial(check_count, least=0, most=10**7), "Most steps for one margin."
    )
    dtype: str = _choice("float32", DTYPES, "Precision.")
    ensemble: str = _declared(
        "gaussian",
        lambda _, law: str(named(law)),
        f"Law of the matrix: {', '.join(ENSEMBLES)}, sparse:DENSITY or FILE.py:FUNCTION.",
    )
    direction: str | tuple[float, ...] = _declared(
        "random", checked_direction, "Between the centres: random, axis, flat or a LIST.", flag=str
    )
    bits: int | None = _declared(None, checked_bits, "Clip each code to this many bits.")
    dither: bool = _declared(True, check_flag, "Shift each row's cells at random.")
    sampler: str = _choice("dense", SAMPLERS, "reduced: the same law, at any n.")
    keep: str = _choice("all", ("all", "counts"), "Every trial, or only counts and minima.")
    eclipse: bool = _declared(False, check_flag, "Also decide the true eclipse, with dithers.")
    effort: float = _declared(
        1.0, partial(_number, or_zero=True), "Scales the search for each true eclipse."
    )
    sets: str | None = None  # the fingerprint of a user's classes; `radii` is then empty
    drawing_scheme: int = draws.SCHEME
    law: Ensemble | None = field(default=None, compare=False)  # a file holds only its name

    @classmethod
    def checked(cls, **given: Any) -> "Settings":
        """For two balls. A setting that is left out, or None, takes its default."""
        if not isinstance(given.get("dtype", ""), str):
            given["dtype"] = np.dtype(given["dtype"]).name
        checks = {own.name: own.metadata["check"] for own in DECLARED}
        s = cls(**{k: checks[k](k, value) for k, value in given.items() if value is not None})
        method = chosen(s.method, [Ball])
        steps = SOLVERS[method].max_steps if s.max_steps is None else s.max_steps
        eclipse, law = s.eclipse or s.is_anchored, named(given.get("ensemble") or s.ensemble)
        s = replace(s, method=method, tol=s.tol or default_tol(s.dtype), max_steps=steps, law=law)
        check_sampler(s.sampler, law)
        warn_if_direction_is_lost(s.direction, s.sampler)
        if s.effort != 1 and not eclipse:
            warn_ignored("effort", "it scales the search for true eclipses, and eclipse is off")
        return _within_limits(replace(s, eclipse=eclipse, effort=s.effort if eclipse else 1.0))

    @property
    def is_anchored(self) -> bool:
        """Whether it matters where the classes lie, which only the true eclipse can show."""
        return self.bits is not None or not self.dither

    def with_law(self, law: Ensemble) -> "Settings":
        """Once n is settled: with the ensemble tried out, and named by what it draws."""
        law = law.checked(self.m, self.n)
        return replace(self, law=law, ensemble=str(law))

    def with_sets(self, family: Family) -> list["Settings"]:
        """These settings for other classes, and then as release 0.1 stored them, if that tells."""
        if self.sampler != "dense":
            raise ValueError("the reduced sampler holds only for balls, so it cannot go with sets")
        if self.direction != "random":
            raise ValueError("sets places the classes itself, so it cannot go with direction")
        old = _within_limits(replace(self, n=family.n, radii=(), sets=family.short_fingerprint))
        new = replace(old, method=chosen(self.method, family.kinds), sets=family.fingerprint)
        return [new, old] if family.is_told_by_short_fingerprint() else [new]

    @property
    def trial(self) -> Trial:
        return Trial.of(self.n, self.m, self.method, self.sampler, self.law or named(self.ensemble))

    @property
    def balls(self) -> Balls:
        line = unit_direction(self.direction, self.n) if self.sampler == "dense" else None
        return Balls(self.sigma, self.radii, line, 0.0 if self.is_anchored else None)

    def job(self, family: Family | None = None, **where: Any) -> Job:
        classes = self.balls if family is None else family.classes(self.dtype)
        cells = Converter.of(self.dither, self.delta, self.bits)
        effort = self.effort if self.eclipse else None
        question = on_host(classes, self.m, self.tol, self.max_steps, cells, effort, self.dtype)
        lowest = 1 if self.keep == "counts" else None
        return Job.of(self.trial, every_cell, question, self.seed, lowest, **where)

    def differences(self, stored: "Settings") -> list[str]:
        names = [own.name for own in fields(self) if own.compare]
        pairs = ((name, getattr(stored, name), getattr(self, name)) for name in names)
        return [f"{name} is {_show(a)} there and {_show(b)} here" for name, a, b in pairs if a != b]


DECLARED = [own for own in fields(Settings) if own.metadata]


def _show(value: Any) -> str:
    if not isinstance(value, tuple):
        return str(value)
    items = [f"{item:.12g}" for item in value]
    if len(items) > 12:
        return f"{','.join(items[:3])},...,{items[-1]} ({len(items)} values)"
    return ",".join(items)


def _check_magnitudes(name: str, smallest: float, largest: float) -> None:
    low, high = MAGNITUDES
    if smallest < low or largest > high:
        raise ValueError(
            f"{name} must lie between {low:g} and {high:g}, got "
            f"{smallest if smallest < low else largest:g}; scale sigma, radii and delta together"
        )


def _within_limits(s: Settings) -> Settings:
    if isinstance(s.direction, tuple) and len(s.direction) != s.n:
        raise ValueError(f"direction has {len(s.direction)} entries, but n is {s.n}")
    columns = s.n if s.sampler == "dense" else min(s.n, s.m[-1])
    _check_magnitudes("sigma", s.sigma[0], s.sigma[-1])
    _check_magnitudes("delta", s.delta[0], s.delta[-1])
    _check_magnitudes("radii", 1, max(s.radii, default=0))
    if (cells := len(s.m) * len(s.sigma) * len(s.delta)) > MAX_CELLS:
        raise ValueError(
            f"the (m, sigma, delta) grid has {cells:,} cells, and the limit is {MAX_CELLS:,}; "
            "split it into several sweeps"
        )
    if s.m[-1] * columns > MAX_MATRIX:
        raise ValueError(
            f"a {s.m[-1]:,} x {s.n:,} matrix is past the limit of {MAX_MATRIX:,} entries; "
            "for Gaussian rows and balls use the reduced sampler (--sampler reduced), whose cost "
            "is the same at any n"
        )
    if len(s.sigma) * max(columns, s.m[-1]) > MAX_MATRIX:
        raise ValueError(
            f"{len(s.sigma):,} values of sigma are too many at this m and n (their product with "
            f"either may be {MAX_MATRIX:,}); split them into several sweeps"
        )
    return s


def checked_trials(s: Settings, trials: int) -> int:
    trials = check_count("trials", trials, most=MAX_TRIALS)
    entry = 3 * np.dtype(s.dtype).itemsize + 5 + 2 * len(s.delta) * s.eclipse
    if s.keep == "all" and (size := trials * len(s.m) * len(s.sigma) * entry) > MAX_KEPT_BYTES:
        raise ValueError(
            f"{trials:,} trials would take {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_KEPT_BYTES // 2**30} GiB; keep only counts and minima (--keep counts)"
        )
    return trials
