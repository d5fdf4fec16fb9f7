"""From labelled points to a certificate."""

import math
import numbers
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.checks import (
    check_choice,
    check_count,
    check_flag,
    check_positive,
    check_probability,
    check_rank,
    warn_ignored,
)
from ..ensembles import EnsembleLike, Gaussian, as_ensemble
from ..io.points import MAX_MAGNITUDE, checked_points, column_names
from ..quantisers.uniform import checked_bits
from .certificate import Certificate, Holdout
from .class_sets import MODELS, stacked_axes, stacked_centers
from .fit.for_budget import fit_for_budget
from .fit.for_margins import fit_for_margins
from .fit.options import FitOptions
from .fit.preparation import hold_out, standardise, wild_rows
from .inputs import LabelWarning, checked_labels, class_names, label_warnings
from .verify import holdout_scores, points_fingerprint

MAX_ROWS = 4096
MAX_IMAGE = 2**24  # m times the points of the largest class, the features, or the classes squared
_LEAST_ROW_LIMIT = 64  # data that leave room for fewer rows than this are refused


def certify(
    x: Any,
    labels: Any,
    m: int | None = None,
    delta: float | None = None,
    *,
    model: str = "hull",
    ensemble: EnsembleLike = "gaussian",
    learn: bool = False,
    bits: int | None = None,
    outliers: float = 0.0,
    scale: bool = False,
    holdout: float | None = None,
    seed: int = 0,
    max_m: int | None = None,
    progress: bool = True,
) -> Certificate:
    """Find an embedding under which the classes of `x` can be told apart without error.

    Given `m`, it takes the largest safe δ. Given `delta`, it finds the fewest rows. Given neither,
    it looks for the fewest bits. Given both, it checks them. Given `bits`, it learns the embedding
    within that budget that should serve new points best.

    >>> cert = certify([[0, 0], [1, 0], [5, 4], [6, 4]], ["a", "a", "b", "b"], m=4)
    >>> cert.certified, cert.classify(cert.encode([[0.5, 0], [6, 4]])).tolist()
    (True, ['a', 'b'])

    Args:
        x: N points of n features, as an array, a DataFrame or a sparse matrix.
        labels: A number or a string for each point.
        m: The number of rows of Φ.
        delta: The width δ of the quantiser's cells.
        model: The convex set that stands for a class: its "hull", or a "ball" or an "ellipsoid"
            that encloses it.
        ensemble: The law of Φ, as for `sweep`.
        learn: Fit Φ to the classes, in place of drawing it.
        bits: The most that a signature may take. It goes with `m`, but not with `delta`.
        outliers: The largest share of the points that may be left out, so that the rest certify.
        scale: Divide each column by its standard deviation, inside the certificate.
        holdout: The share of each class to keep from the fit, and to measure accuracy on.
        seed: The seed of Φ, the dither and the held-out rows.
        max_m: The most rows that a search tries. Unless given it is 4n, but from 256 to 1,024.
        progress: Show progress on standard error.

    Returns:
        A `Certificate`. If some pair of classes cannot be separated, it is not `certified`, and
        its `failures` say why.

    Raises:
        ValueError: If the input is malformed or past a limit, or if two options conflict.
    """
    check_choice("model", model, MODELS)
    learn = check_flag("learn", learn)
    scale = check_flag("scale", scale)
    progress = check_flag("progress", progress)
    law = as_ensemble(ensemble)
    if law != Gaussian() and (learn or bits is not None):
        option = "learn" if learn else "bits"
        raise ValueError(f"a learned matrix follows no law, so {option} cannot go with {law.name}")
    seed = check_count("seed", seed, least=0, most=2**63 - 1)
    delta = _checked_delta(delta)
    bits = _checked_budget(bits, m, delta)
    outliers = _checked_outliers(outliers)

    points = checked_points(x)
    n = points.shape[1]
    labels = checked_labels(labels, len(points))
    names = class_names(labels)
    for message in label_warnings(names):
        warnings.warn(message, LabelWarning, stacklevel=2)

    # `members` holds, for each class, the rows of the data that go into the fit.
    members = [np.flatnonzero(labels == name) for name in names]
    members, held_rows = hold_out(members, _checked_holdout(holdout), seed)
    m, max_m = _checked_rows(m, max_m, n, members)
    law = law.checked([m or max_m], n)

    # A product such as 0.29 × 100 falls just short of the whole number that is meant.
    allowance = math.floor(outliers * sum(map(len, members)) + 1e-9)
    wild = wild_rows(points, members, allowance)
    members = [np.setdiff1d(rows, wild) for rows in members]

    data = standardise(points, members, scale)
    _check_spans(data.spans, delta, needs_squares=bool(model != "hull" or bits or outliers))

    options = FitOptions(
        model=model,
        ensemble=law,
        learn=learn,
        seed=seed,
        m=m,
        max_m=max_m,
        delta=delta,
        budget=bits,
        allowance=allowance - len(wild),
        progress=progress,
    )
    fit = fit_for_margins if bits is None else fit_for_budget
    fitted = fit(data.classes, names.tolist(), options)

    left_out = [rows[~is_kept] for rows, is_kept in zip(members, fitted.kept, strict=True)]
    cert = Certificate(
        labels=names,
        model=model,
        phi=fitted.phi,
        dither=fitted.dither,
        delta=fitted.delta,
        offset=data.offset,
        margins=fitted.margins,
        duals=fitted.duals,
        thresholds=fitted.thresholds,
        bits=fitted.bits,
        code_range=fitted.code_range,
        failures=fitted.failures,
        table=fitted.table,
        holdout=None,
        columns=column_names(x),
        centers=stacked_centers(fitted.sets),
        axes=stacked_axes(fitted.sets),
        learned=bool(learn or bits),
        seed=seed,
        fingerprint=points_fingerprint(points),
        ensemble=str(law),
        scale=data.scale,
        budget=bits,
        outliers=outliers,
        left_out=np.sort(np.concatenate([wild, *left_out])),
        needed=None if fitted.needed is None else fitted.needed + len(wild),
    )
    if held_rows is None:
        return cert
    accuracy, unclassified = holdout_scores(cert, points[held_rows], labels[held_rows])
    return replace(cert, holdout=Holdout(held_rows, accuracy, unclassified))


def _checked_delta(delta: Any) -> float | None:
    if delta is None:
        return None
    check_rank("delta", delta, 0)
    check_positive("delta", delta)
    return float(delta)


def _checked_budget(bits: Any, m: Any, delta: float | None) -> int | None:
    bits = checked_bits("bits", bits, most=MAX_ROWS * 64)
    if bits is None:
        return None
    if delta is not None:
        raise ValueError("bits cannot go with delta, since the resolution is learned")
    if m is not None and check_count("m", m) > bits:
        raise ValueError(f"m = {m} rows need a bit each, but bits = {bits}")
    return bits


def _checked_outliers(outliers: Any) -> float:
    share = 0.0 if outliers is None else outliers
    if not (isinstance(share, numbers.Real) and 0 <= float(share) < 1):
        raise ValueError(f"outliers must be a share from 0 to below 1, got {outliers!r}")
    return float(share)


def _checked_holdout(share: Any) -> float | None:
    """None if no point is to be held out."""
    if share is None:
        return None
    check_rank("holdout", share, 0)
    if share == 0:
        return None
    if isinstance(share, str):
        raise ValueError(f"holdout must be a share from 0 to below 1, got {share!r}")
    check_probability("holdout", share)
    return share


def _checked_rows(
    m: int | None, max_m: int | None, n: int, members: list[np.ndarray]
) -> tuple[int | None, int]:
    """`m`, and `max_m` or its default. The fit holds arrays of m times each of three sizes."""
    sizes = {
        "points in one class": max(map(len, members)),
        "features": n,
        "ordered pairs of classes": len(members) ** 2,
    }
    what = max(sizes, key=lambda name: sizes[name])
    row_limit = min(MAX_IMAGE // sizes[what], MAX_ROWS)
    if row_limit < _LEAST_ROW_LIMIT:
        size_limit = MAX_IMAGE // _LEAST_ROW_LIMIT
        raise ValueError(f"{sizes[what]:,} {what} are past the limit of {size_limit:,}")
    for name, rows in (("m", m), ("max_m", max_m)):
        if rows is not None and check_count(name, rows, most=MAX_ROWS) > row_limit:
            raise ValueError(f"{name} must be at most {row_limit:,} with {sizes[what]:,} {what}")

    default_max_m = min(max(4 * n, 256), 1024, row_limit)
    if m is None:
        return None, default_max_m if max_m is None else int(max_m)
    if max_m is not None:
        warn_ignored("max_m", "it bounds the search for m, and m is given")
    return int(m), default_max_m


def _check_spans(spans: np.ndarray, delta: float | None, needs_squares: bool) -> None:
    """Refuse a δ that float64 cannot resolve, and data whose squares would underflow."""
    if delta is not None and delta < 1e-12 * np.linalg.norm(spans):
        raise ValueError(
            f"delta = {delta:g} is below 1e-12 of the data's width, too fine to encode"
        )
    least_span = 1 / MAX_MAGNITUDE
    if needs_squares and 0 < spans.max() < least_span:
        raise ValueError(f"the data span less than {least_span:g}; scale them up")
