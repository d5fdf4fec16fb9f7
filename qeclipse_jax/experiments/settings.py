"""The settings that determine a sweep's numbers: checked, put in order, and stored."""

import json
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from .._core.checks import check_choice, check_count, check_positive, check_radii
from ..geometry import draws
from ..margins.result import METHODS, default_steps, default_tol
from ..solvers.grid import SAMPLERS

REFERENCE_M = tuple(2**k for k in range(1, 9))
REFERENCE_SIGMA = tuple(2.0**k for k in range(10))
DTYPES = ("float32", "float64")
KEEPS = ("all", "counts")

MAX_ROWS = 8192
MAX_MATRIX = 2**27  # entries of Φ, and of the certificates of one m
MAX_REDUCED_N = 10**12
MAX_CELLS = 10**6  # of the (m, σ, δ) grid
MAX_TRIALS = 2**31 - 1
MAX_KEPT_BYTES = 2**31
MAGNITUDES = (1e-12, 1e12)  # of σ and δ, and the largest radius


@dataclass(frozen=True)
class Settings:
    """The number of trials is not among them: it only says how far the one sequence is run."""

    n: int
    m: tuple[int, ...]
    sigma: tuple[float, ...]
    radii: tuple[float, ...]
    delta: tuple[float, ...]
    seed: int
    method: str
    tol: float
    max_steps: int
    dtype: str
    sampler: str
    keep: str
    eclipse: bool
    effort: float
    sets: str | None = None  # the fingerprint of a user's classes; `radii` is then empty
    drawing_scheme: int = draws.SCHEME

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        stored = json.loads(text)
        return cls(**stored | {k: tuple(v) for k, v in stored.items() if isinstance(v, list)})

    def differences(self, stored: "Settings") -> list[str]:
        pairs = ((f.name, getattr(stored, f.name), getattr(self, f.name)) for f in fields(self))
        return [f"{name} is {_show(a)} there and {_show(b)} here" for name, a, b in pairs if a != b]

    @property
    def columns(self) -> int:
        """Of the matrix that a trial draws."""
        return self.n if self.sampler == "dense" else min(self.n, self.m[-1])

    @property
    def kept_bytes(self) -> int:
        """What the result holds for each trial, when it keeps them all."""
        verdicts = 2 * len(self.delta) * self.eclipse
        return len(self.m) * len(self.sigma) * (3 * np.dtype(self.dtype).itemsize + 5 + verdicts)


def _show(value: Any) -> str:
    if not isinstance(value, tuple):
        return str(value)
    items = [f"{item:.12g}" for item in value]
    if len(items) > 12:
        return f"{','.join(items[:3])},...,{items[-1]} ({len(items)} values)"
    return ",".join(items)


def _axis(name: str, values: Any) -> tuple[float, ...]:
    """The sorted, distinct values of one axis of the grid."""
    check_positive(name, values)
    axis = np.unique(np.asarray(values, dtype=float))
    if axis.size == 0:
        raise ValueError(f"{name} needs at least one value")
    return tuple(axis.tolist())


def _check_magnitudes(name: str, smallest: float, largest: float) -> None:
    low, high = MAGNITUDES
    if smallest < low or largest > high:
        raise ValueError(
            f"{name} must lie between {low:g} and {high:g}, got "
            f"{smallest if smallest < low else largest:g}; scale sigma, radii and delta together"
        )


def checked_settings(
    *,
    n: int = 256,
    m: Any = REFERENCE_M,
    sigma: Any = REFERENCE_SIGMA,
    radii: Any = (1.0, 1.0),
    delta: Any = 1.0,
    seed: int = 0,
    method: str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    dtype: Any = "float32",
    sampler: str = "dense",
    keep: str = "all",
    eclipse: bool = False,
    effort: float = 1.0,
) -> Settings:
    dtype = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    check_choice("dtype", dtype, DTYPES)
    check_choice("method", method, METHODS)
    check_choice("sampler", sampler, SAMPLERS)
    check_choice("keep", keep, KEEPS)
    check_radii(radii)
    check_positive("effort", effort, or_zero=True)
    tol = default_tol(dtype) if tol is None else tol
    check_positive("tol", tol)
    max_steps = default_steps(method) if max_steps is None else max_steps
    settings = Settings(
        n=check_count("n", n, most=MAX_REDUCED_N),
        m=tuple(check_count("m", rows, most=MAX_ROWS) for rows in _axis("m", m)),
        sigma=_axis("sigma", sigma),
        radii=tuple(float(radius) for radius in radii),
        delta=_axis("delta", delta),
        seed=check_count("seed", seed, least=0, most=2**63 - 1),
        method="dual" if method == "auto" else method,
        tol=float(tol),
        max_steps=check_count("max_steps", max_steps, least=0, most=10**7),
        dtype=dtype,
        sampler=sampler,
        keep=keep,
        eclipse=bool(eclipse),
        effort=float(effort) if eclipse else 1.0,
    )
    _check_size(settings)
    return settings


def with_sets(settings: Settings, n: int, fingerprint: str) -> Settings:
    if settings.sampler != "dense":
        raise ValueError("the reduced sampler holds only for balls, so it cannot go with sets")
    settings = replace(settings, n=n, radii=(), sets=fingerprint)
    _check_size(settings)
    return settings


def _check_size(s: Settings) -> None:
    _check_magnitudes("sigma", s.sigma[0], s.sigma[-1])
    _check_magnitudes("delta", s.delta[0], s.delta[-1])
    _check_magnitudes("radii", 1, max(s.radii, default=0))
    if (cells := len(s.m) * len(s.sigma) * len(s.delta)) > MAX_CELLS:
        raise ValueError(
            f"the (m, sigma, delta) grid has {cells:,} cells, and the limit is {MAX_CELLS:,}; "
            "split it into several sweeps"
        )
    if s.m[-1] * s.columns > MAX_MATRIX:
        raise ValueError(
            f"a {s.m[-1]:,} x {s.n:,} matrix is past the limit of {MAX_MATRIX:,} entries; "
            "for balls use the reduced sampler (--sampler reduced), whose cost is the same at any n"
        )
    if len(s.sigma) * max(s.columns, s.m[-1]) > MAX_MATRIX:
        raise ValueError(
            f"{len(s.sigma):,} values of sigma are too many at this m and n (their product with "
            f"either may be {MAX_MATRIX:,}); split them into several sweeps"
        )


def checked_trials(settings: Settings, trials: int) -> int:
    trials = check_count("trials", trials, most=MAX_TRIALS)
    if settings.keep == "all" and (size := trials * settings.kept_bytes) > MAX_KEPT_BYTES:
        raise ValueError(
            f"{trials:,} trials would take {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_KEPT_BYTES // 2**30} GiB; keep only counts and minima (--keep counts)"
        )
    return trials
