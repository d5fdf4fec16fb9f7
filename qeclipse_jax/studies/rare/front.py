"""The probability that a sensor fails, however small, by the cheapest method that serves."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..._core.checks import check_count, check_positive, check_probability, check_rank
from ..._core.progress import progress_bar
from ...ensembles import Law, named
from ...quantisers import checked_bits
from ...sets import ConvexSet
from ...trials.devices import avoiding_tpu
from ..subject import OVERLAP, Run, Sensor, Subject
from . import plain, splitting, tilting
from .oracle import Estimate, Oracle, OutOfBudget

MAX_SOLVES = 2_000_000
_FLOOR = 1e-14


@dataclass(frozen=True)
class FailureProbability:
    """The answer of `failure_probability`.

    Attributes:
        low, high: an interval at `confidence`. Unresolved trials count for `high` and not `low`.
        rel_error: the relative standard error that was reached.
        converged: whether that is what was asked for. If not, `message` says why.
        method: "plain trials", "importance sampling", "subset simulation" or "exact".
        solves, unresolved: all the trials, and those in which neither outcome was proved.
    """

    estimate: float
    low: float
    high: float
    confidence: float
    rel_error: float
    converged: bool
    method: str
    solves: int
    unresolved: int
    m: int
    delta: float
    message: str


def _certainty(pair: Subject, m: int, delta: float) -> Estimate | None:
    if pair.overlap:
        return Estimate(1, 1, 1, 0, "exact", ending=OVERLAP)
    # The null space of such a Φ is uniform, so it misses any given line.
    generic = pair.sensor.ensemble.rotation_invariant and pair.disjoint
    if delta == 0 and generic and (m >= pair.n or pair.are_points):
        return Estimate(0, 0, 0, 0, "exact", ending="almost every such matrix keeps them apart")
    return None


def estimates(oracle: Oracle) -> Iterator[Estimate]:
    """Better and better ones, until the budget ends."""
    with suppress(OutOfBudget):
        if certain := _certainty(oracle.pair, oracle.m, oracle.delta):
            yield certain
        elif not oracle.pair.sensor.ensemble.nests:
            yield from plain.estimates(oracle, partial(oracle.ask, steer=None), 0)
        else:
            populations = splitting.Populations(oracle)
            fair, least = populations.fair, 0.004
            if tilting.serves(oracle.pair):
                fair = partial(oracle.ask, steer=tilting.tilt(oracle, 0))
                if not oracle.surely_rare:
                    yield from plain.estimates(oracle, fair, 0.04)
                yield from tilting.estimates(oracle)
            yield from plain.estimates(oracle, fair, least)
            yield from splitting.estimates(populations)


def best_estimate(oracle: Oracle) -> Estimate:
    best = Estimate(math.nan, 0, 1, math.inf, "none")
    for found in estimates(oracle):
        if found.trusted:
            # An estimate that only bounds the probability may bound it worse than an earlier one.
            best = found._replace(high=min(found.high, best.high)) if found.ending else found
            if found.rel_error <= oracle.rel_error or found.ending:
                break
    return best


@avoiding_tpu()
def failure_probability(
    a: ConvexSet,
    b: ConvexSet,
    m: int,
    delta: float,
    *,
    eclipse: bool = False,
    rel_error: float = 0.1,
    seed: int = 0,
    confidence: float = 0.95,
    max_solves: int = MAX_SOLVES,
    ensemble: Law = "gaussian",
    bits: int | None = None,
    dither: bool = True,
    effort: float = 1.0,
    dtype: Any = "float32",
    device: str = "auto",
    progress: bool = True,
) -> FailureProbability:
    """Estimate P[τ <= δ] under `m` random rows, or with `eclipse` the chance of a shared signature.

    It reaches down to 10⁻¹², and runs until the relative standard error is `rel_error`, or
    `max_solves` trials are spent. The other arguments are those of `min_measurements`.
    """
    sensor = Sensor.of(named(ensemble), checked_bits("bits", bits), dither, eclipse, effort)
    check_rank("delta", delta, 0)
    check_positive("delta", delta, or_zero=bits is None)
    check_probability("rel_error", rel_error)
    check_probability("confidence", confidence)
    budget, run = (
        check_count("max_solves", max_solves, most=2**31),
        Run.of(seed, dtype, device, progress),
    )
    pair = Subject.of(a, b, sensor).at(delta := float(delta))
    m = check_count("m", m, most=pair.most_rows)
    with progress_bar("solves", None, progress) as advance:
        oracle = Oracle(pair, m, delta, run, rel_error, confidence, budget, _FLOOR, advance)
        found = best_estimate(oracle)
    met = bool(found.rel_error <= rel_error)
    return FailureProbability(
        estimate=float(found.value),
        low=float(found.low),
        high=float(found.high),
        confidence=confidence,
        rel_error=float(found.rel_error),
        converged=met,
        method=found.method,
        solves=oracle.solves,
        unresolved=oracle.unresolved,
        m=m,
        delta=delta,
        message=_message(oracle, found, met),
    )


def _message(oracle: Oracle, found: Estimate, met: bool) -> str:
    event = (
        f"tau <= {oracle.delta:g}" if oracle.pair.sensor.effort is None else "a shared signature"
    )
    if found.method == "exact":
        return f"P[{event}] is {found.value}: {found.ending}"
    size = f"about {found.value:.3g}, between {found.low:.3g} and" if found.low else "at most"
    text = f"P[{event}] at m = {oracle.m} is {size} {found.high:.3g} at confidence "
    text += f"{oracle.confidence:g}, by {found.method} in {oracle.solves:,} solves; "
    if met or found.ending:
        text += found.ending or f"the relative error of {oracle.rel_error:g} was met"
    else:
        text += f"the budget (max_solves) ended before a relative error of {oracle.rel_error:g}"
        if not oracle.pair.sensor.ensemble.nests:
            text += ". Only plain trials serve your own ensemble, whose rows may not nest"
    if oracle.unresolved:
        text += f". {oracle.unresolved:,} solves were unresolved, and widen the interval"
    return text
