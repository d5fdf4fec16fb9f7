"""The probability that a sensor fails, however small, and no more confidence than is earned."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..._core.checks import (
    check_count,
    check_positive,
    check_probability,
    check_rank,
    warn_ignored,
)
from ..._core.progress import progress_bar
from ...ensembles import Law, named
from ...quantisers.converter import checked_bits
from ...sets import ConvexSet
from ..confidence import ESTIMATE
from ..subject import OVERLAP, Run, Sensor, Subject
from ..trials.devices import avoiding_tpu
from . import plain, splitting, tilting
from .oracle import Estimate, Fallback, Oracle, OutOfBudget, Verdicts

MAX_SOLVES = 2_000_000
_FLOOR = 1e-14
_LEAST_GAP = 0.01  # as a share of the centres' distance
_COMMON = 1e-3  # plain trials measure a larger probability about as cheaply as any other method
_COMMON_FOR_BALLS = 0.04  # where importance sampling serves
_SHARED_ROWS = (
    "these rows share their randomness, so only plain trials can bound a rare failure: N of them "
    "show about 4/N (see trials). Anything smaller will be an estimate with no confidence"
)


@dataclass(frozen=True)
class FailureProbability:
    """The answer of `failure_probability`.

    Attributes:
        low, high: an interval at `confidence`. Unresolved trials count for `high` and not `low`.
        kind: what that confidence rests on. "exact" is plain trials, or an argument that needs
            none. "approximate" is importance sampling, whose coverage has been measured. With
            "estimate", the interval rests on plain trials and may be wide, and `estimate` and
            `rel_error` come from subset simulation, with no confidence at all.
        rel_error: the relative standard error that was reached.
        converged: whether that is what was asked for. If not, `message` says why.
        method: of `estimate`: "plain trials", "importance sampling", "subset simulation", "exact".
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
    kind: str = ESTIMATE  # so that a result which was pickled without a kind claims the least


def _certainty(pair: Subject, m: int, delta: float) -> Estimate | None:
    if pair.overlap:
        return Estimate(1, 1, 1, 0, "exact", ending=OVERLAP)
    # The null space of such a Φ is uniform, so it misses any given line.
    generic = pair.sensor.ensemble.rotation_invariant and pair.disjoint
    if delta == 0 and generic and (m >= pair.n or pair.are_points):
        return Estimate(0, 0, 0, 0, "exact", ending="almost every such matrix keeps them apart")
    return None


def _zero_is_told_apart(pair: Subject) -> bool:
    """Whether a margin within the tolerance of zero is nearly always zero.

    No bracket proves that τ = 0, so at δ = 0 such a margin counts as a failure. That can only raise
    an upper bound, but a lower one needs this. It holds for Gaussian balls with a gap between.
    """
    return tilting.serves(pair) and pair.classes.sigma > _LEAST_GAP


def _unsteered(oracle: Oracle) -> plain.Fair:
    return lambda count, m: oracle.ask(count, None, m)


def estimates(oracle: Oracle) -> Iterator[Estimate]:
    """Better and better ones, until the budget ends."""
    with suppress(OutOfBudget):
        if certain := _certainty(oracle.pair, oracle.m, oracle.delta):
            yield certain
        elif oracle.pair.sensor.ensemble.nests:
            yield from _estimates_by_rows(oracle)
        else:
            yield from plain.estimates(oracle, _unsteered(oracle), 0)


def _estimates_by_rows(oracle: Oracle) -> Iterator[Estimate]:
    populations = splitting.Populations(oracle)

    def fair(count: int, m: int) -> Verdicts:
        """By whichever program is compiled anyway."""
        if tilting.serves(oracle.pair):
            return oracle.ask(count, tilting.tilt(oracle, 0), m)
        return populations.fair(count, m)

    if tilting.serves(oracle.pair):
        if not oracle.surely_rare:
            yield from plain.estimates(oracle, fair, _COMMON_FOR_BALLS)
        yield from tilting.estimates(oracle)
    if oracle.fallback is Fallback.NONE:
        return
    # Plain trials also give way where the budget could not buy them the relative error.
    affordable = 1 / (oracle.rel_error**2 * oracle.budget)
    least = _COMMON if oracle.fallback is Fallback.BOUND else 4 * _COMMON
    yield from plain.estimates(oracle, fair, min(max(least, affordable), _COMMON_FOR_BALLS))
    if oracle.fallback is Fallback.BOUND:
        if oracle.pair.sensor.ensemble.by_columns:
            oracle.bar.note(_SHARED_ROWS)
        yield plain.bound(oracle, fair)
    yield from splitting.estimates(populations)


def best_estimate(oracle: Oracle) -> Estimate:
    """The first that meets the relative error, or else the last."""
    best = earned = Estimate(math.nan, 0, 1, math.inf, "none")
    for found in estimates(oracle):
        if found.kind == ESTIMATE and oracle.fallback is Fallback.BOUND:
            best = _within(found, earned)
        elif found.trusted:
            best = earned = found
        if found.trusted and (found.rel_error <= oracle.rel_error or found.ending):
            break
    return best


def _within(estimate: Estimate, earned: Estimate) -> Estimate:
    """An estimate with no confidence, inside the interval that plain trials support."""
    if estimate.value < earned.low:
        ending = "subset simulation missed failures that plain trials found, and was set aside"
        return earned._replace(ending=ending)
    return estimate._replace(
        value=min(estimate.value, earned.high),
        low=earned.low,
        high=earned.high,
        rel_error=estimate.rel_error if estimate.trusted else math.inf,
        basis=earned.basis,
    )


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
    trials: int | None = None,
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
    `max_solves` trials are spent. The interval always holds at `confidence`, but far in the tail
    it is narrow only for two balls under Gaussian rows: see the result's `kind`. With `trials`, it
    runs that many plain trials and nothing else. The other arguments are those of
    `min_measurements`.
    """
    sensor = Sensor.of(named(ensemble), checked_bits("bits", bits), dither, eclipse, effort)
    for name, value in (("delta", delta), ("rel_error", rel_error), ("confidence", confidence)):
        check_rank(name, value, 0)
    check_positive("delta", delta, or_zero=bits is None)
    check_probability("rel_error", rel_error)
    check_probability("confidence", confidence)
    delta = float(delta)
    sensor.check_at(delta)
    budget = check_count("max_solves", max_solves, most=2**31)
    if trials is not None:
        if budget != MAX_SOLVES:
            warn_ignored("max_solves", "trials says how many to run")
        budget = check_count("trials", trials, most=2**31)
    run = Run.of(seed, dtype, device, progress)
    pair = Subject.of(a, b, sensor).at(delta)
    m = check_count("m", m, most=pair.most_rows)
    with progress_bar("solves", None, run.progress, announce=True) as bar:
        oracle = Oracle(pair, m, delta, run, rel_error, confidence, budget, _FLOOR, bar)
        if trials is None or _certainty(pair, m, delta):
            found = best_estimate(oracle)
        else:
            found = plain.fixed(oracle, _unsteered(oracle), budget, m)
            found = found._replace(ending="all the trials were run")
    if delta == 0 and found.method != "exact" and not _zero_is_told_apart(pair):
        found = found._replace(low=0)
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
        kind=found.kind,
    )


def _message(oracle: Oracle, found: Estimate, met: bool) -> str:
    event = "a shared signature"
    if oracle.pair.sensor.effort is None:
        event = f"tau <= {oracle.delta:g}"
    if found.method == "exact":
        return f"P[{event}] is {found.value}: {found.ending}"

    claim = f"between {found.low:.3g} and" if found.low else "at most"
    if found.low and found.kind != ESTIMATE:
        claim = f"about {found.value:.3g}, {claim}"
    basis = found.basis or f"{found.method} in {oracle.solves:,} solves"
    text = f"P[{event}] at m = {oracle.m} is {claim} {found.high:.3g} at confidence "
    text += f"{oracle.confidence:g}, by {basis}"
    if found.kind == ESTIMATE:
        text += f". Subset simulation estimates {found.value:.3g}, with no confidence, since its "
        text += "chains can miss a way to fail"

    if found.ending:
        text += f"; {found.ending}"
    elif met:
        text += f"; the relative error of {oracle.rel_error:g} was met"
    else:
        text += f"; the budget (max_solves) ended before a relative error of {oracle.rel_error:g}"
        if not oracle.pair.sensor.ensemble.nests:
            text += ". Only plain trials serve your own ensemble, whose rows may not nest"
    if found.kind == ESTIMATE and 0 < found.value < found.high / 4:
        text += f". To confirm the estimate would take about {10 / found.value:.0e} plain trials"
    if oracle.delta == 0 and found.value > 0 and not _zero_is_told_apart(oracle.pair):
        text += ". A margin within the tolerance of 0 counts as 0, so there is no lower bound"
    if oracle.unresolved:
        text += f". {oracle.unresolved:,} solves were unresolved, and widen the interval"
    return text
