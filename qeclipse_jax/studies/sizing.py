"""How many rows, and how coarse a quantiser? Answers by simulation, at a stated confidence."""

from dataclasses import dataclass
from typing import Any

from .._core.checks import check_count, check_positive
from ..ensembles import Law, named
from ..quantisers import checked_bits
from ..sets import ConvexSet
from ..trials.devices import avoiding_tpu
from ..trials.settings import MAX_ROWS
from .confidence import Goal, Test
from .rare import thresholds as rare
from .subject import OVERLAP, Run, Sensor, Subject
from .thresholds import coarsest, fewest_rows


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
        kind: of the confidence. "exact" is that of a binomial test. "approximate" rests on the
            normal approximation to a rare-event estimate, and `trials` then counts all its solves.
    """

    m: int | None
    estimate: int | None
    confidence: float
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
    confidence: float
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
        trials: about 30/η unless given. If none are given and that would be slow, the rare-event
            methods of `failure_probability` take over.
        max_m: the most rows to try.
    """
    sensor = Sensor.of(named(ensemble), checked_bits("bits", bits), dither, eclipse, effort)
    goal, run = Goal.of(eta, confidence, trials), Run.of(seed, dtype, device, progress)
    return measurements_for(Subject.of(a, b, sensor), delta, max_m, goal, run)


def _kind(pair: Subject, goal: Goal) -> tuple[str, str]:
    """Of the confidence, and the promise in words."""
    if rare.is_faster(pair, goal):
        return "approximate", f"{goal} (approximate: from a rare-event estimate)"
    return "exact", str(goal)


def measurements_for(pair: Subject, delta: float, max_m: int, goal: Goal, run: Run) -> Measurements:
    check_positive("delta", delta, or_zero=pair.sensor.bits is None)
    max_m = min(check_count("max_m", max_m, most=MAX_ROWS), pair.most_rows)
    if pair.overlap:
        return Measurements(None, None, goal.confidence, 0, max_m, 0, OVERLAP)
    kind, promise = _kind(pair.at(delta), goal)
    if kind == "exact":
        found = fewest_rows(pair, delta, max_m, Test.of(*goal), run)
    else:
        found = rare.fewest_rows(pair, delta, max_m, goal, run)
    m, estimate = (None if rows is None else int(rows) for rows in found[:2])
    rows = f"{m} rows separate" if m else f"no m up to max_m = {max_m} is shown to separate"
    rest = found.unresolved, f"{rows} the classes {promise}", kind
    return Measurements(m, estimate, goal.confidence, found.trials, max_m, *rest)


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
    goal, run = Goal.of(eta, confidence, trials), Run.of(seed, dtype, device, progress)
    kind, promise = _kind(pair := Subject.of(a, b, sensor), goal)
    m = check_count("m", m, most=pair.most_rows)
    delta, estimate, unresolved, count = (
        coarsest(pair, m, Test.of(*goal), run)
        if kind == "exact"
        else rare.coarsest(pair, m, goal, run)
    )
    found = f"delta = {delta:.6g} separates" if delta else "no delta is shown to separate"
    message = f"{found} the classes at m = {m} {promise}"
    return Resolution(delta, estimate, confidence, count, unresolved, message, kind)
