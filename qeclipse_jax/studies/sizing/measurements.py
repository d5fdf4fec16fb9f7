"""How many rows, and how coarse a quantiser? Answers by simulation, at a stated confidence."""

from dataclasses import dataclass
from typing import Unpack

from ...runs.confidence import ESTIMATE, EXACT
from ...runs.devices import on_the_host
from ...sets.union import AnyClass
from ..simulator import ClassOrClasses, Sensor, Simulator
from .methods import find_resolution, find_rows
from .requirement import Requirement


@dataclass(frozen=True)
class Measurements:
    """The answer of `min_measurements`.

    Attributes:
        m: rows that separate with probability 1 − η or more, at `confidence`. None if no number up
            to `max_m` is shown to.
        estimate: the fewest rows at which a share 1 − η of the trials separated, or None.
        confidence: with which `m` meets η. None for the kind "estimate".
        trials: the plain trials that the answer rests on, or all the solves of another method.
        max_m: the most rows that could be tried.
        unresolved: trials whose count of rows may be too high, because a solve or a search was cut
            short. They count against `m`.
        message: the answer in words.
        kind: what the confidence rests on. "exact" is a binomial test of plain trials.
            "approximate" is importance sampling, whose coverage has been measured. "estimate" is
            subset simulation, which has no confidence and comes only with `accept_estimate=True`.
    """

    m: int | None
    estimate: int | None
    confidence: float | None
    trials: int
    max_m: int
    unresolved: int
    message: str
    kind: str


@dataclass(frozen=True)
class Resolution:
    """The answer of `max_resolution`.

    Attributes:
        delta: a δ that separates with probability 1 − η or more, at `confidence`. None if no δ is
            shown to, as when the classes eclipse too often even without a quantiser.
        estimate: the largest δ at which a share 1 − η of the trials separated, or None.
        confidence: with which `delta` meets η. None for the kind "estimate".
        trials: the plain trials that the answer rests on, or all the solves of another method.
        unresolved: trials that did not converge, or stayed undecided. They count against `delta`.
        message: the answer in words.
        kind: what the confidence rests on, as for `Measurements`.
    """

    delta: float | None
    estimate: float | None
    confidence: float | None
    trials: int
    unresolved: int
    message: str
    kind: str


@on_the_host()
def min_measurements(
    a: ClassOrClasses,
    b: AnyClass | None = None,
    delta: float | None = None,
    eta: float = 0.05,
    *,
    confidence: float = 0.95,
    trials: int | None = None,
    accept_estimate: bool = False,
    max_m: int = 4096,
    **sensor: Unpack[Sensor],
) -> Measurements:
    """The rows needed to keep the classes apart with probability 1 − η. They may exceed n.

    Args:
        a: one class, which is a convex set or a `Union`. Or a list of up to 1,000 classes, of which
            every two must be kept apart. The classes stay where they are given.
        b: the other class. After a list, leave it out and give the rest by keyword.
        delta: the resolution δ. Zero gives the linear problem, with no quantiser.
        eta: the probability of failure η that is accepted.
        confidence: with which the answer must meet η.
        trials: the plain trials to run, about 30/η unless given. If none are given and that would
            be slow, importance sampling serves two balls under Gaussian rows. Other problems get a
            bound through independent blocks of rows, which may ask for several times too many.
        accept_estimate: in place of that bound, answer by subset simulation, with no confidence.
        max_m: the most rows to try.
        **sensor: the keywords of `Sensor`, such as `eclipse`, `ensemble`, `bits` and `noise`.

    Returns:
        The number of rows, and what its confidence rests on.
    """
    requirement = Requirement.checked(eta, confidence, trials, accept_estimate)
    simulator = Simulator.of_sets(a, b, sensor)
    return measurements_for(simulator, delta, max_m, requirement)


def measurements_for(
    simulator: Simulator, delta: float | None, max_m: int, requirement: Requirement
) -> Measurements:
    """`min_measurements`, for classes that are ready to simulate."""
    delta = simulator.checked_delta(delta)
    max_m = simulator.checked_max_m(max_m)
    if simulator.geometry.overlap:
        return Measurements(
            m=None,
            estimate=None,
            confidence=requirement.confidence,
            trials=0,
            max_m=max_m,
            unresolved=0,
            message=simulator.geometry.overlap_in_words,
            kind=EXACT,
        )

    threshold, promise = find_rows(simulator.for_resolution(delta), delta, max_m, requirement)
    m = None if threshold.value is None else int(threshold.value)
    claim = f"{m} rows separate" if m else f"no m up to max_m = {max_m} is shown to separate"
    return Measurements(
        m=m,
        estimate=None if threshold.estimate is None else int(threshold.estimate),
        confidence=None if threshold.kind == ESTIMATE else requirement.confidence,
        trials=threshold.trials,
        max_m=max_m,
        unresolved=threshold.unresolved,
        message=f"{claim} the classes {promise}",
        kind=threshold.kind,
    )


@on_the_host()
def max_resolution(
    a: ClassOrClasses,
    b: AnyClass | None = None,
    m: int | None = None,
    eta: float = 0.05,
    *,
    confidence: float = 0.95,
    trials: int | None = None,
    accept_estimate: bool = False,
    **sensor: Unpack[Sensor],
) -> Resolution:
    """The largest δ at which `m` rows keep the classes apart with probability 1 − η.

    For the true eclipse, δ is sought from 2⁻¹² to 2¹¹ times the distance between the centres, and
    the answer is about that δ alone: a finer one need not work too.

    Args:
        a: one class, which is a convex set or a `Union`. Or a list of up to 1,000 classes, of which
            every two must be kept apart. The classes stay where they are given.
        b: the other class. After a list, leave it out and give the rest by keyword.
        m: the rows of Φ.
        eta: the probability of failure η that is accepted.
        confidence: with which the answer must meet η.
        trials: the plain trials to run. Unless they are given, the method is chosen by η, as for
            `min_measurements`.
        accept_estimate: for a small η, allow subset simulation, which has no confidence.
        **sensor: the keywords of `Sensor`, such as `eclipse`, `ensemble`, `bits` and `noise`.

    Returns:
        The resolution, and what its confidence rests on.
    """
    requirement = Requirement.checked(eta, confidence, trials, accept_estimate)
    simulator = Simulator.of_sets(a, b, sensor)
    m = simulator.checked_m(m)
    threshold, promise = find_resolution(simulator, m, requirement)
    delta = threshold.value
    claim = f"delta = {delta:.6g} separates" if delta else "no delta is shown to separate"
    return Resolution(
        delta=delta,
        estimate=threshold.estimate,
        confidence=None if threshold.kind == ESTIMATE else requirement.confidence,
        trials=threshold.trials,
        unresolved=threshold.unresolved,
        message=f"{claim} the classes at m = {m} {promise}",
        kind=threshold.kind,
    )
