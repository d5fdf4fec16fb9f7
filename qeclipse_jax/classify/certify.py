"""From labelled points to a certificate."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import (
    check_choice,
    check_count,
    check_positive,
    check_probability,
    check_rank,
)
from .._core.progress import progress_bar
from ..ensembles import Gaussian, Law, named
from . import inputs, search
from .bodies import MODELS, enclose, stacked_axes, total_bits
from .certificate import Certificate, Failure, Holdout
from .survey import SLACK, Survey
from .verify import scores

MAX_ROWS = 4096
MAX_IMAGE = 2**24  # m times the points of the largest class, the features, or the classes squared


def certify(
    x: Any,
    labels: Any,
    m: int | None = None,
    delta: float | None = None,
    *,
    model: str = "hull",
    ensemble: Law = "gaussian",
    learn: bool = False,
    holdout: float | None = None,
    seed: int = 0,
    max_m: int | None = None,
    progress: bool = True,
) -> Certificate:
    """Find an embedding under which the classes of `x` can be told apart without error.

    Given `m`, it takes the largest safe δ. Given `delta`, it finds the fewest rows. Given neither,
    it looks for the fewest bits. Given both, it checks them.

    >>> cert = certify([[0, 0], [1, 0], [5, 4], [6, 4]], ["a", "a", "b", "b"], m=4)
    >>> cert.certified, cert.classify(cert.encode([[0.5, 0], [6, 4]])).tolist()
    (True, ['a', 'b'])

    Args:
        x, labels: N points of n features, as an array, a DataFrame or a sparse matrix, and a number
            or a string for each.
        model: each class's "hull", or a "ball" or an "ellipsoid" that encloses it.
        ensemble: the law of Φ, as for `sweep`.
        learn: fit Φ to the classes, in place of drawing it.
        holdout: the share of each class to leave out, and to measure accuracy on.
        seed: of Φ, the dither and the held-out rows.
        max_m: the most rows that a search tries: 4n unless given, but from 256 to 1,024.
    """
    check_choice("model", model, MODELS)
    if (law := named(ensemble)) != Gaussian() and learn:
        raise ValueError(f"a learned matrix follows no law, so learn cannot go with {law.name}")
    seed = check_count("seed", seed, least=0, most=2**63 - 1)
    if delta is not None:
        check_rank("delta", delta, 0)
        check_positive("delta", delta)
        delta = float(delta)
    points = inputs.checked_points(x)
    labels = inputs.checked_labels(labels, len(points))
    names = inputs.class_names(labels)
    members, held = _divide([np.flatnonzero(labels == name) for name in names], holdout, seed)
    m, max_m = _checked_rows(m, max_m, points.shape[1], members)
    law = law.checked([m or max_m], points.shape[1])

    # The middle of the range is exact where a column is constant, which a mean is not.
    ends = [(points[rows].min(axis=0), points[rows].max(axis=0)) for rows in members]
    low, high = np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))
    offset = (low + high) / 2
    if delta is not None and delta < 1e-12 * np.linalg.norm(high - low):
        raise ValueError(
            f"delta = {delta:g} is below 1e-12 of the data's width, too fine to encode"
        )
    if model != "hull" and 0 < (high - low).max() < 1 / inputs.LARGEST:
        raise ValueError(f"the data span less than {1 / inputs.LARGEST:g}; scale them up")
    bodies = []
    with progress_bar("classes", len(members), progress) as advance:
        for rows in members:
            bodies.append(enclose(points[rows] - offset, model))
            advance(1)

    survey = Survey(bodies, seed, learn, law)
    table: search.Table = {}
    with progress_bar("choosing the rows", None, progress) as survey.advance:
        if m is None and delta is None:
            m, table = search.fewest_bits(survey, max_m)
        m = m or search.fewest_rows(survey, delta or 0, max_m)
        survey.phi(m)
    listed = [(rows, *figures) for rows, figures in table.items()]
    cert = Certificate(
        labels=names,
        model=model,
        offset=offset,
        table=pd.DataFrame(listed, columns=["m", "delta", "bits"]) if table else None,
        holdout=None,
        columns=inputs.column_names(x),
        learned=bool(learn),
        seed=seed,
        ensemble=str(law),
        fingerprint=inputs.fingerprint(points),
        centers=np.array([body.center for body in bodies if body.center is not None]),
        axes=stacked_axes(bodies),
        **_tests(survey, names.tolist(), m, delta, progress),
    )
    if held is None:
        return cert
    return replace(cert, holdout=Holdout(held, *scores(cert, points[held], labels[held])))


def _divide(
    members: list[np.ndarray], share: float | None, seed: int
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The rows of each class that stay, at least one, and all the rows that are held out."""
    if not share:
        return members, None
    check_probability("holdout", share)
    rng = np.random.default_rng(seed)
    held = [
        rng.permutation(rows)[: min(round(share * len(rows)), len(rows) - 1)] for rows in members
    ]
    if not any(map(len, held)):
        raise ValueError(f"holdout = {share:g} leaves out no point of classes this small")
    return list(map(np.setdiff1d, members, held)), np.sort(np.concatenate(held))


def _checked_rows(
    m: int | None, max_m: int | None, n: int, members: list[np.ndarray]
) -> tuple[int | None, int]:
    widths = {
        "points in one class": max(map(len, members)),
        "features": n,
        "ordered pairs of classes": len(members) ** 2,
    }
    what = max(widths, key=lambda name: widths[name])
    if (most := min(MAX_IMAGE // widths[what], MAX_ROWS)) < 64:
        raise ValueError(f"{widths[what]:,} {what} are past the limit of {MAX_IMAGE // 64:,}")
    for name, rows in (("m", m), ("max_m", max_m)):
        if rows is not None and check_count(name, rows, most=MAX_ROWS) > most:
            raise ValueError(f"{name} must be at most {most:,} with {widths[what]:,} {what}")
    return m and int(m), int(max_m or min(max(4 * n, 256), 1024, most))


def _tests(
    survey: Survey, names: list, m: int, delta: float | None, progress: bool
) -> dict[str, Any]:
    """The embedding with `m` rows, and what it does for each pair."""
    count = len(names)
    margins, thresholds = np.full((count, count), np.nan), np.zeros((count, count))
    duals, failures = np.zeros((count, count, m)), []
    survey.advance = lambda _: None
    with progress_bar(f"pairs at m = {m}", len(survey.pairs), progress) as advance:
        for a, b in sorted(survey.pairs):
            margin, test = survey.solve((a, b), m)
            margins[a, b] = margins[b, a] = margin
            duals[a, b], thresholds[a, b] = test.dual, (test.low + test.high) / 2
            if margin <= (delta or 0):
                failures.append(Failure((names[a], names[b]), margin, survey.disjoint((a, b))))
            advance(1)
    if delta is None and (margins > 0).any():
        delta = float(margins[margins > 0].min() * (1 - SLACK))
    first, last = code_range = (
        np.zeros((2, m), np.int64) if delta is None else survey.code_range(m, delta)
    )
    return {
        "phi": survey.phi(m).copy(),
        "dither": (delta or 0) * survey.unit_dither(m),
        "delta": delta,
        "margins": margins,
        "duals": duals - duals.swapaxes(0, 1),
        "thresholds": thresholds - thresholds.T,
        "bits": None if delta is None else total_bits(last - first + 1),
        "code_range": code_range,
        "failures": tuple(failures),
    }
