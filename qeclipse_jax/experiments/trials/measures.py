"""What is measured on a trial. Where rows nest, separations carry up in m and witnesses down."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import select
from ...eclipses.verdict import Reason
from ...margins.result import Limits, Wanted
from ...quantisers.converter import Converter
from .trial import Problem, Question, Trial, Weighted

Measure = Callable[[Trial, Any, Question], dict[str, Array]]
_MOST_THRESHOLDS = 32  # every step looks at each δ, so with more of them a full solve is cheaper


def _apart(lower: Array, cells: Converter) -> Array:
    """Over (σ, δ). τ lies strictly above a positive lower bound, so δ's rounding does no harm."""
    return cells._replace(delta=cells.delta[None]).separates(lower[:, None])


def _limits(question: Question, least: Array | None) -> Limits:
    """Over (m, σ), these want τ's side of each δ, and its value unless it exceeds `least`."""
    deltas = question.cells.delta
    if least is None or len(deltas) > _MOST_THRESHOLDS:
        return question.limits
    thresholds = jnp.broadcast_to(deltas, (*least.shape, len(deltas)))
    return question.limits._replace(wanted=Wanted(thresholds, least))


def every_cell(trial: Trial, problem: Problem, question: Question) -> dict[str, Array]:
    """The brackets over (m, σ), and with an effort the verdicts over (m, σ, δ)."""
    result = problem.margins(trial.split(question.m), _limits(question, question.least))
    entries = {name: getattr(result, name) for name in ("lower", "upper", "steps", "converged")}
    if question.effort is None:
        return entries

    def decide(size: int, separated: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
        apart = separated & trial.ensemble.nests | _apart(entry[1], question.cells)
        reasons = problem.reasons(size, entry[0], apart, question.cells, question.effort)
        return apart | (reasons > Reason.WITNESS.value), jnp.where(
            apart, Reason.MARGIN.value, reasons
        )

    separated, pieces = jnp.zeros((result.lower.shape[1], question.cells.delta.size), bool), []
    for (size, m), (_, lower) in zip(
        trial.split(question.m), trial.split(result.lower), strict=True
    ):
        separated, piece = lax.scan(partial(decide, size), separated, (m, lower))
        pieces.append(piece)
    reasons = jnp.concatenate(pieces)
    collided = reasons == Reason.WITNESS.value
    if trial.ensemble.nests:
        collided = lax.cummax(collided.astype(jnp.int32), reverse=True) > 0
    return entries | {"separated": reasons > Reason.WITNESS.value, "collided": collided}


def _probe(trial: Trial, problem: Problem, question: Question, m: Array) -> dict[str, Array]:
    """For one σ and δ: whether τ > δ, whether the classes separate, or else are in doubt."""
    ((size, _),), (delta,) = trial.groups, question.cells.delta
    apart = jnp.zeros((1, 1), bool)
    if question.cells.half is None:  # or else the margin shows nothing
        limits = _limits(question, jnp.full((1, 1), -jnp.inf, delta.dtype))
        result = problem.margins([(size, m[None])], limits)
        apart = _apart(result.lower[0], question.cells)
    if question.effort is not None:
        reason = problem.reasons(size, m, apart, question.cells, question.effort)
        separated, doubt = reason > Reason.WITNESS.value, reason == Reason.UNDECIDED.value
    else:  # rounding keeps an upper bound off zero, so at δ = 0 convergence has to stand for it
        separated, doubt = apart, ~jnp.where(delta > 0, result.upper <= delta, result.converged)
    return {"apart": apart[0, 0], "separated": separated[0, 0], "unresolved": doubt[0, 0]}


def one_cell(trial: Trial, posed: Problem | Weighted, question: Question) -> dict[str, Array]:
    """For one m, σ and δ, with the weight of a draw that was steered."""
    problem, weight = posed if isinstance(posed, Weighted) else (posed, 0.0)
    return _probe(trial, problem, question, question.m[0]) | {"log_weight": jnp.asarray(weight)}


def first_rows(trial: Trial, problem: Problem, question: Question) -> dict[str, Array]:
    """For one σ and δ: an m that separates while m − 1 is not shown to, or the question's m + 1.

    It is `unresolved` if neither outcome was proved at m − 1. Rows must nest. The search is
    dearest near its end, so it stops at once if `enough` rows separate.
    """
    (most,) = question.m

    def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        fails, works, doubtful = state
        m = jnp.where(works > most, most, (fails + works) // 2)
        m = jnp.where(fails < question.enough, question.enough, m)
        found = _probe(trial, problem, question, m)
        return select(found["separated"], (fails, m, doubtful), (m, works, found["unresolved"]))

    start = jnp.maximum(question.enough - 1, 0), most + 1, most < 0
    _, rows, unresolved = lax.while_loop(lambda state: state[1] - state[0] > 1, halve, start)
    return {"rows": rows, "unresolved": unresolved}
