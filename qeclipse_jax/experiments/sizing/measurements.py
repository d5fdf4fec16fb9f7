"""How many rows, and how coarse a quantiser? Answers by simulation, at a stated confidence."""

from dataclasses import dataclass
from typing import Any

from ..._core.checks import check_count, check_positive, check_rank
from ...ensembles import Law, named
from ...quantisers.converter import checked_bits
from ...sets import ConvexSet
from ..confidence import ESTIMATE, Goal
from ..subject import OVERLAP, Run, Sensor, Subject
from ..trials.devices import avoiding_tpu
from ..trials.settings import MAX_ROWS
from . import methods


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
        kind: what the confidence rests on. "exact" is a binomial test of plain trials.
            "approximate" is importance sampling, whose coverage has been measured, and `trials`
            then counts all its solves. "estimate" has no confidence, so `confidence` is None. It
            comes only with `accept_estimate=True`.
    """

    m: int | None
    estimate: int | None
    confidence: float | None
    trials: int
    max_m: int
    unresolved: int
    message: str
    kind: str = "exact"


@dataclass(frozen=True)
class Resolution:
    """The answer of `max_resolution`.

    Attributes:
        delta: a δ that separates with probability 1 − η or more, at `confidence`. None if the
            classes eclipse too often even without a quantiser.
        estimate: the largest δ at which a share 1 − η of the trials separated, or None.
        unresolved: trials that did not converge, or stayed undecided. They count against `delta`.
        kind: as for `min_measurements`.
    """

    delta: float | None
    estimate: float | None
    confidence: float | None
    trials: int
    unresolved: int
    message: str
    kind: str = "exact"


@avoiding_tpu()
def min_measurements(
    a: ConvexSet,
    b: ConvexSet,
    delta: float,
    eta: float = 0.05,
    *,
    eclipse: bool = False,
    ensemble: Law = "gaussian",
    bits: int | None = None,
    dither: bool = True,
    confidence: float = 0.95,
    trials: int | None = None,
    accept_estimate: bool = False,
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
        ensemble, bits, dither: as for `sweep`, but the classes stay where they are.
        trials: about 30/η unless given. If none are given and that would be slow, importance
            sampling serves two balls under Gaussian rows. Other problems get a bound through
            independent blocks of rows, which may ask for several times too many.
        accept_estimate: in place of that bound, answer by subset simulation, with no confidence.
        max_m: the most rows to try.
    """
    sensor = Sensor.of(named(ensemble), checked_bits("bits", bits), dither, eclipse, effort)
    goal = Goal.of(eta, confidence, trials, accept_estimate)
    run = Run.of(seed, dtype, device, progress)
    return measurements_for(Subject.of(a, b, sensor), delta, max_m, goal, run)


def measurements_for(pair: Subject, delta: float, max_m: int, goal: Goal, run: Run) -> Measurements:
    check_rank("delta", delta, 0)
    check_positive("delta", delta, or_zero=pair.sensor.bits is None)
    pair.sensor.check_at(delta)
    max_m = min(check_count("max_m", max_m, most=MAX_ROWS), pair.most_rows)
    if pair.overlap:
        return Measurements(None, None, goal.confidence, 0, max_m, 0, OVERLAP)
    found, promise = methods.fewest_rows(pair.at(delta), delta, max_m, goal, run)
    m, estimate = (None if rows is None else int(rows) for rows in found[:2])
    rows = f"{m} rows separate" if m else f"no m up to max_m = {max_m} is shown to separate"
    return Measurements(
        m=m,
        estimate=estimate,
        confidence=None if found.kind == ESTIMATE else goal.confidence,
        trials=found.trials,
        max_m=max_m,
        unresolved=found.unresolved,
        message=f"{rows} the classes {promise}",
        kind=found.kind,
    )


@avoiding_tpu()
def max_resolution(
    a: ConvexSet,
    b: ConvexSet,
    m: int,
    eta: float = 0.05,
    *,
    eclipse: bool = False,
    ensemble: Law = "gaussian",
    bits: int | None = None,
    dither: bool = True,
    confidence: float = 0.95,
    trials: int | None = None,
    accept_estimate: bool = False,
    effort: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
    device: str = "auto",
    progress: bool = True,
) -> Resolution:
    """The largest δ at which `m` rows keep `a` and `b` apart with probability 1 − η.

    The other arguments are those of `min_measurements`. For the true eclipse, δ is sought from
    2⁻¹² to 2¹¹ times the distance between the centres, and the answer is about that δ alone.
    """
    sensor = Sensor.of(named(ensemble), checked_bits("bits", bits), dither, eclipse, effort)
    goal = Goal.of(eta, confidence, trials, accept_estimate)
    run = Run.of(seed, dtype, device, progress)
    pair = Subject.of(a, b, sensor)
    m = check_count("m", m, most=pair.most_rows)
    found, promise = methods.coarsest(pair, m, goal, run)
    delta = found.value
    subject = f"delta = {delta:.6g} separates" if delta else "no delta is shown to separate"
    return Resolution(
        delta=delta,
        estimate=found.estimate,
        confidence=None if found.kind == ESTIMATE else goal.confidence,
        trials=found.trials,
        unresolved=found.unresolved,
        message=f"{subject} the classes at m = {m} {promise}",
        kind=found.kind,
    )
