"""Choose an embedding and its tests: for the widest margins, or for a budget of bits."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._core.progress import progress_bar
from ..ensembles import Ensemble
from . import search
from .bodies import Body, total_bits
from .budget import disjoint_part, spend
from .certificate import Failure
from .outliers import Kept, bodies_of, count_out, fewest
from .splits import separator
from .survey import SLACK, Survey, solved
from .training import hyperplanes

_FEW = 12  # classes, for which a search over learned rows takes under a minute


class Request(NamedTuple):
    """`certify`'s options, checked."""

    model: str
    law: Ensemble
    learn: bool
    seed: int
    m: int | None
    max_m: int
    delta: float | None
    bits: int | None
    allowed: int  # points that may be left out
    progress: bool


class Design(NamedTuple):
    kept: Kept
    bodies: list[Body]
    fields: dict[str, Any]  # of the certificate


def design(classes: Sequence[np.ndarray], names: list, asked: Request) -> Design:
    return (_for_margins if asked.bits is None else _for_budget)(classes, names, asked)


def _for_margins(classes: Sequence[np.ndarray], names: list, asked: Request) -> Design:
    """Points are left out to end overlaps, before rows are chosen, or else to suit the rows."""
    model, delta, largest = asked.model, asked.delta or 0, max(map(len, classes))
    everything = kept = [np.ones(len(points), bool) for points in classes]
    needed = None
    if asked.allowed and (asked.m is None or asked.learn):
        found = disjoint_part(classes, model, asked.allowed) or everything
        kept, needed = (
            (found, None) if count_out(found) <= asked.allowed else (kept, count_out(found))
        )

    survey = Survey(bodies_of(classes, kept, model), asked.seed, asked.learn, asked.law)
    m, table = asked.m, search.Table()
    with progress_bar("choosing the rows", None, asked.progress) as survey.advance:
        if m is None and asked.delta is None:
            m, table = search.fewest_bits(survey, asked.max_m)
        m = m or search.fewest_rows(survey, delta, asked.max_m)
        phi = survey.phi(m)
    fields = _tests(survey, names, m, asked)

    def apart(_: tuple[int, int], *pair: Body) -> bool:
        return solved(phi, pair, [body.under(phi) for body in pair], largest).margin > delta

    if fields["failures"] and asked.allowed and not needed:
        fewer = fewest(classes, model, apart, phi, delta)
        if fewer and count_out(fewer) <= asked.allowed:
            survey = Survey(bodies_of(classes, fewer, model), asked.seed, asked.learn, asked.law)
            survey.pin(phi)
            kept, table, fields = fewer, {}, _tests(survey, names, m, asked)
        elif fewer:
            needed = count_out(fewer)
    listed = [(rows, *figures) for rows, figures in table.items()]
    fields["table"] = pd.DataFrame(listed, columns=["m", "delta", "bits"]) if table else None
    return Design(kept, list(survey.bodies), fields | {"needed": needed})


def _tests(survey: Survey, names: list, m: int, asked: Request) -> dict[str, Any]:
    """The embedding with `m` rows, and what it does for each pair."""
    count, delta, phi = len(names), asked.delta, survey.phi(m)
    margins, thresholds = np.full((count, count), np.nan), np.zeros((count, count))
    duals, failures = np.zeros((count, count, m)), []
    survey.advance = lambda _: None
    with progress_bar(f"pairs at m = {m}", len(survey.pairs), asked.progress) as advance:
        for a, b in sorted(survey.pairs):
            margin, duals[a, b], thresholds[a, b] = survey.solve((a, b), m)
            margins[a, b] = margins[b, a] = margin
            if margin <= (delta or 0):
                failures.append(Failure((names[a], names[b]), margin, survey.disjoint((a, b))))
            if margin == 0:  # the solver has no test, and `predict` needs one
                images = [survey.bodies[own].points @ phi.T for own in (a, b)]
                (dual,), (constant,) = next(hyperplanes(images))
                size = np.abs(dual).sum() or 1
                duals[a, b], thresholds[a, b] = dual / size, -constant / size
            advance(1)
    if delta is None and (margins > 0).any():
        delta = float(margins[margins > 0].min() * (1 - SLACK))
    first, last = code_range = (
        np.zeros((2, m), np.int64) if delta is None else survey.code_range(m, delta)
    )
    return {
        "phi": phi.copy(),
        "dither": (delta or 0) * survey.unit_dither(m),
        "delta": delta,
        "margins": margins,
        "duals": duals - duals.swapaxes(0, 1),
        "thresholds": thresholds - thresholds.T,
        "bits": None if delta is None else total_bits(last - first + 1),
        "code_range": code_range,
        "failures": tuple(failures),
    }


def _for_budget(classes: Sequence[np.ndarray], names: list, asked: Request) -> Design:
    assert asked.bits
    model, largest = asked.model, max(map(len, classes))
    with progress_bar("learning", None, asked.progress):
        rule, kept, needed = spend(
            classes, model, asked.bits, asked.m, asked.max_m, asked.allowed, asked.seed
        )
    kept = kept or [np.ones(len(points), bool) for points in classes]
    bodies = bodies_of(classes, kept, model)
    margins = rule.margins(bodies)
    failures = tuple(
        Failure((names[a], names[b]), 0.0, separator(bodies[a], bodies[b], largest)[0])
        for a, b in combinations(range(len(names)), 2)
        if margins[a, b] == 0
    )
    if failures and len(names) <= _FEW and all(failure.more_rows_help for failure in failures):
        # Rows that are learned for the worst point alone may still fit the budget.
        rows = min(asked.max_m, asked.bits)
        other = _for_margins(classes, names, asked._replace(learn=True, max_m=rows, allowed=0))
        if not other.fields["failures"] and other.fields["bits"] <= asked.bits:
            return other
    bits = total_bits(np.diff(rule.code_range, axis=0) + 1)
    results = {"margins": margins, "failures": failures, "bits": bits, "needed": needed}
    return Design(kept, bodies, rule._asdict() | results | {"table": None})
