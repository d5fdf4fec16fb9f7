"""The probability that a sensor fails, however small, and no more confidence than is earned."""

from dataclasses import dataclass
from typing import Unpack

from ..._core.checks import check_count, check_probability, check_rank, warn_ignored
from ..._core.progress import progress_bar
from ...runs.confidence import ESTIMATE
from ...runs.devices import on_the_host
from ...sets.union import AnyClass
from ..simulator import ClassOrClasses, Sensor, Simulator
from . import importance, plain
from .estimation import MAX_SOLVES, Estimate, Estimation
from .selection import BY_ARGUMENT, by_argument, estimate_with_confidence

_NEGLIGIBLE = 1e-14
_LEAST_GAP = 0.01  # as a share of the centres' distance


@dataclass(frozen=True)
class FailureProbability:
    """The answer of `failure_probability`.

    Attributes:
        estimate: the probability of failure. See `kind`.
        low: the lower end of an interval at `confidence`. Unresolved trials do not count for it.
        high: the upper end, for which unresolved trials count as failures.
        confidence: of that interval.
        rel_error: the relative standard error that was reached.
        converged: whether that is what was asked for. If not, `message` says why.
        method: of `estimate`: "plain trials", "importance sampling", "subset simulation" or
            "exact".
        solves: all the trials that were run.
        unresolved: those of them in which neither outcome was proved.
        m: the rows that were asked about.
        delta: the resolution that was asked about.
        message: the answer in words.
        kind: what the confidence rests on. "exact" is plain trials, or an argument that needs
            none. "approximate" is importance sampling, whose coverage has been measured. With
            "estimate", the interval rests on plain trials and may be wide, and `estimate` and
            `rel_error` come from subset simulation, with no confidence at all.
        noise: the bound on the noise that was asked about.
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
    kind: str
    noise: float


@on_the_host()
def failure_probability(
    a: ClassOrClasses,
    b: AnyClass | None = None,
    m: int | None = None,
    delta: float | None = None,
    *,
    rel_error: float = 0.1,
    confidence: float = 0.95,
    max_solves: int = MAX_SOLVES,
    trials: int | None = None,
    **sensor: Unpack[Sensor],
) -> FailureProbability:
    """Estimate P[τ <= δ] under `m` random rows, or with `eclipse` the chance of a shared signature.

    It reaches down to 10⁻¹². The interval always holds at `confidence`, but far in the tail it is
    narrow only for two balls under Gaussian rows: see the result's `kind`.

    With `noise`, δ + 2·noise takes the place of δ. With a list of classes, the embedding fails if
    any two of them do. Importance sampling aims at one line between two centres, so it never serves
    those.

    Args:
        a: one class, which is a convex set or a `Union`. Or a list of up to 1,000 classes, of which
            every two must be kept apart. The classes stay where they are given.
        b: the other class. After a list, leave it out and give the rest by keyword.
        m: the rows of Φ.
        delta: the resolution δ. Zero gives the linear problem, with no quantiser.
        rel_error: the relative standard error at which to stop.
        confidence: of the interval.
        max_solves: the most trials to spend.
        trials: run exactly this many plain trials, and nothing else.
        **sensor: the keywords of `Sensor`, such as `eclipse`, `ensemble`, `bits` and `noise`.

    Returns:
        An estimate, an interval, and what that interval's confidence rests on.
    """
    for name, value in (("rel_error", rel_error), ("confidence", confidence)):
        check_rank(name, value, 0)
        check_probability(name, value)
    budget = check_count("max_solves", max_solves, most=2**31)
    if trials is not None:
        if budget != MAX_SOLVES:
            warn_ignored("max_solves", "trials says how many to run")
        budget = check_count("trials", trials, most=2**31)
    simulator = Simulator.of_sets(a, b, sensor)
    delta = simulator.checked_delta(delta)
    simulator = simulator.for_resolution(delta)
    m = simulator.checked_m(m)

    with progress_bar("solves", None, simulator.progress, announce="solves") as bar:
        estimation = Estimation(
            simulator, m, delta, rel_error, confidence, budget, negligible=_NEGLIGIBLE, bar=bar
        )
        if trials is None:
            estimate = estimate_with_confidence(estimation)
        else:
            estimate = by_argument(estimation) or _from_whole_budget(estimation)
    if estimate.method != BY_ARGUMENT and not _has_lower_bound(estimation):
        estimate = estimate._replace(low=0)

    converged = bool(estimate.rel_error <= rel_error)
    return FailureProbability(
        estimate=float(estimate.value),
        low=float(estimate.low),
        high=float(estimate.high),
        confidence=confidence,
        rel_error=float(estimate.rel_error),
        converged=converged,
        method=estimate.method,
        solves=estimation.solves,
        unresolved=estimation.unresolved,
        m=m,
        delta=delta,
        message=_message(estimation, estimate, converged),
        kind=estimate.kind,
        noise=simulator.experiment.noise,
    )


def _from_whole_budget(estimation: Estimation) -> Estimate:
    estimate = plain.from_trials(estimation, estimation.run, estimation.budget, estimation.m)
    return estimate._replace(stop_reason="all the trials were run")


def _has_lower_bound(estimation: Estimation) -> bool:
    """Whether the trials that count as proved failures are truly failures.

    No bracket proves that τ = 0, so at δ = 0 a margin within the tolerance of zero counts as a
    failure. That can only raise an upper bound, but a lower one needs such a margin to be nearly
    always zero. It is so for two balls under Gaussian rows that do not nearly touch.
    """
    simulator = estimation.simulator
    if simulator.failing_margin(estimation.delta) > 0:
        return True
    if not importance.applies(simulator):
        return False
    (gap,) = simulator.balls.sigma
    return gap > _LEAST_GAP


def _message(estimation: Estimation, estimate: Estimate, converged: bool) -> str:
    simulator = estimation.simulator
    event = f"tau <= {simulator.failing_margin(estimation.delta):g}"
    if simulator.asks_true_eclipse:
        event = "a shared signature"
    if estimate.method == BY_ARGUMENT:
        return f"P[{event}] is {estimate.value}: {estimate.stop_reason}"

    # What is claimed, and on what basis.
    interval = f"between {estimate.low:.3g} and {estimate.high:.3g}"
    if estimate.low == 0:
        claim = f"at most {estimate.high:.3g}"
    elif estimate.kind == ESTIMATE:
        claim = interval
    else:
        claim = f"about {estimate.value:.3g}, {interval}"
    basis = estimate.basis or f"{estimate.method} in {estimation.solves:,} solves"
    text = f"P[{event}] at m = {estimation.m} is {claim} "
    text += f"at confidence {estimation.confidence:g}, by {basis}"
    if estimate.kind == ESTIMATE:
        text += f". Subset simulation estimates {estimate.value:.3g}, with no confidence, "
        text += "since its chains can miss a way to fail"

    # Why it stopped.
    target = f"relative error of {estimation.rel_error:g}"
    if estimate.stop_reason:
        text += f"; {estimate.stop_reason}"
    elif converged:
        text += f"; the {target} was met"
    else:
        text += f"; the budget (max_solves) ended before a {target}"
        if not simulator.experiment.ensemble.nests:
            text += ". Only plain trials serve your own ensemble, whose rows may not nest"

    # Why the interval is wide.
    if estimate.kind == ESTIMATE and 0 < estimate.value < estimate.high / 4:
        text += f". To confirm the estimate would take about {10 / estimate.value:.0e} plain trials"
    if estimate.value > 0 and not _has_lower_bound(estimation):
        text += ". A margin within the tolerance of 0 counts as 0, so there is no lower bound"
    if estimation.unresolved:
        text += f". {estimation.unresolved:,} solves were unresolved, and widen the interval"
    return text
