"""How many rows, and how coarse a quantiser? Answers by simulation, at a stated confidence.

Rows nest, so each trial has a first m at which it separates, and the m that fails with probability
η is a quantile of those. An order statistic bounds that quantile whatever their law. The largest δ
is a quantile of the margins in the same way.
"""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtr

from .._core.arrays import padded_rows
from .._core.checks import check_count, check_positive, check_probability
from .._core.progress import progress_bar
from ..sets import ConvexSet
from ..trials.measures import every_cell, first_rows
from ..trials.runner import Job
from ..trials.settings import MAX_ROWS
from .subject import Subject

MOST_TRIALS = 10**6
_EXPECTED_FAILURES = 30  # puts the bound near the quantile at 0.7·η


@dataclass(frozen=True)
class Measurements:
    """The answer of `min_measurements`.

    Attributes:
        m: rows that separate with probability 1 − η or more, at `confidence`. None if no number up
            to `max_m` does.
        estimate: the fewest rows at which a share 1 − η of the trials separated, or None.
        unresolved: trials whose count of rows may be too high, because a solve or a search was cut
            short. They count against `m`.
        message: the answer in words.
    """

    m: int | None
    estimate: int | None
    confidence: float
    trials: int
    max_m: int
    unresolved: int
    message: str


@dataclass(frozen=True)
class Resolution:
    """The answer of `max_resolution`.

    Attributes:
        delta: a δ that τ exceeds with probability 1 − η or more, at `confidence`. None if the
            classes eclipse too often even without a quantiser.
        estimate: the largest δ that a share 1 − η of the trials exceeded, or None.
        unresolved: trials that did not converge. Their lower bounds are used.
    """

    delta: float | None
    estimate: float | None
    confidence: float
    trials: int
    unresolved: int
    message: str


class TooRare(ValueError):
    """η is too small to simulate."""


def allowed_failures(eta: float, confidence: float, trials: int | None) -> tuple[int, int]:
    """The trials to run, and how many may fail while 1 − η still holds at this confidence."""
    check_probability("eta", eta)
    check_probability("confidence", confidence)
    fewest = math.ceil(min(math.log1p(-confidence) / math.log1p(-eta), 1e300))
    if fewest > MOST_TRIALS:
        raise TooRare(
            f"eta = {eta:g} is too small to simulate: it takes {fewest:.2g} trials or more, and "
            f"the limit is {MOST_TRIALS:,}"
        )
    if trials is None:
        trials = min(max(math.ceil(_EXPECTED_FAILURES / eta), 400, fewest), MOST_TRIALS)
    trials = check_count("trials", trials, least=fewest, most=MOST_TRIALS)
    return trials, max(int((bdtr(np.arange(trials), trials, eta) <= 1 - confidence).sum()) - 1, 0)


def _results(job: Job, trials: int, label: str, show: bool) -> Iterator[dict[str, np.ndarray]]:
    chunks = closing(job.run([range(trials)], lambda *chunk: chunk))
    with progress_bar(label, trials, show) as advance, chunks as results:
        for span, found in results:
            advance(len(span))
            yield found


def min_measurements(
    a: ConvexSet,
    b: ConvexSet,
    delta: float,
    eta: float = 0.05,
    *,
    eclipse: bool = False,
    confidence: float = 0.95,
    trials: int | None = None,
    max_m: int = 4096,
    effort: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
    device: str = "auto",
    progress: bool = True,
) -> Measurements:
    """The rows needed to keep `a` and `b` apart with probability 1 − η. They may exceed n.

    Args:
        delta: the resolution. Zero gives the linear problem.
        eclipse: ask that no signature be shared, searching with this `effort`. The default asks
            for τ > δ, which takes more rows and holds for every dither.
        trials: about 30/η unless given. A ValueError says when η is too small to simulate.
        max_m: the most rows to try.
    """
    return measurements_for(
        Subject.of(a, b),
        delta=delta,
        eta=eta,
        eclipse=eclipse,
        confidence=confidence,
        trials=trials,
        max_m=max_m,
        effort=effort,
        progress=progress,
        seed=seed,
        dtype=dtype,
        device=device,
    )


def measurements_for(
    pair: Subject,
    *,
    delta: float,
    eta: float,
    eclipse: bool,
    confidence: float,
    trials: int | None,
    max_m: int,
    effort: float,
    progress: bool,
    **run: Any,
) -> Measurements:
    check_positive("delta", delta, or_zero=True)
    check_positive("effort", effort, or_zero=True)
    max_m = min(check_count("max_m", max_m, most=MAX_ROWS), pair.most_rows)
    trials, allowed = allowed_failures(eta, confidence, trials)
    if pair.overlap:
        message = (
            "the classes overlap or touch, to within rounding, so no embedding can separate them"
        )
        return Measurements(None, None, confidence, 0, max_m, 0, message)

    typical, most = math.floor(eta * trials), 0
    search = effort if eclipse and delta > 0 else None
    while most < max_m:
        most, values, unresolved, beyond = min(padded_rows(most + 1), max_m), [], 0, 0
        job = pair.job(first_rows, most, delta, search, trials=trials, **run)
        for found in _results(job, trials, f"m up to {most}", progress):
            values.append(found["rows"])
            unresolved += int(found["unresolved"].sum())
            beyond += (found["rows"] > most).sum()
            if beyond > (allowed if most < max_m else max(allowed, typical)):
                break
        first = np.sort(np.concatenate(values))
        if first.size == trials and first[-1 - allowed] <= most:
            break

    m, estimate = (
        int(first[-1 - k]) if first.size == trials and first[-1 - k] <= most else None
        for k in (allowed, typical)
    )
    goal = f"with probability {1 - eta:.12g}, at confidence {confidence:g}"
    rows = f"{m} rows separate" if m else f"no m up to max_m = {max_m} is shown to separate"
    message = f"{rows} the classes {goal}"
    return Measurements(m, estimate, confidence, trials, max_m, unresolved, message)


def max_resolution(
    a: ConvexSet,
    b: ConvexSet,
    m: int,
    eta: float = 0.05,
    *,
    confidence: float = 0.95,
    trials: int | None = None,
    seed: int = 0,
    dtype: Any = "float32",
    device: str = "auto",
    progress: bool = True,
) -> Resolution:
    """The largest δ at which `m` rows give τ > δ, and so no eclipse, with probability 1 − η."""
    pair = Subject.of(a, b)
    m = check_count("m", m, most=pair.most_rows)
    trials, allowed = allowed_failures(eta, confidence, trials)
    job = pair.job(every_cell, m, 0, None, seed, dtype, trials=trials, device=device)
    chunks = list(_results(job, trials, "trials", progress))
    tau = np.sort(np.concatenate([chunk["lower"] for chunk in chunks]), axis=None)
    unresolved = sum(int((~chunk["converged"]).sum()) for chunk in chunks)
    delta, estimate = (float(tau[k]) * pair.unit or None for k in (allowed, int(eta * trials)))
    goal = f"at m = {m} with probability {1 - eta:.12g}, at confidence {confidence:g}"
    found = f"delta = {delta:.6g} separates" if delta else "no delta is shown to separate"
    return Resolution(
        delta, estimate, confidence, trials, unresolved, f"{found} the classes {goal}"
    )
