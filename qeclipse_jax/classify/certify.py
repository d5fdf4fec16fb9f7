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
from ..ensembles import Gaussian, Law, named
from ..quantisers.converter import checked_bits
from . import inputs
from .bodies import MODELS, stacked_axes
from .certificate import Certificate, Holdout
from .designs import Request, design
from .outliers import wild_rows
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
        x, labels: N points of n features, as an array, a DataFrame or a sparse matrix, and a number
            or a string for each.
        model: each class's "hull", or a "ball" or an "ellipsoid" that encloses it.
        ensemble: the law of Φ, as for `sweep`.
        learn: fit Φ to the classes, in place of drawing it.
        bits: the most that a signature may take. It goes with `m`, but not with `delta`.
        outliers: the largest share of the points that may be left out, so that the rest certify.
        scale: divide each column by its standard deviation, inside the certificate.
        holdout: the share of each class to leave out, and to measure accuracy on.
        seed: of Φ, the dither and the held-out rows.
        max_m: the most rows that a search tries: 4n unless given, but from 256 to 1,024.
    """
    check_choice("model", model, MODELS)
    learn = check_flag("learn", learn)
    scale = check_flag("scale", scale)
    progress = check_flag("progress", progress)
    if (law := named(ensemble)) != Gaussian() and (learn or bits is not None):
        option = "learn" if learn else "bits"
        raise ValueError(f"a learned matrix follows no law, so {option} cannot go with {law.name}")
    seed = check_count("seed", seed, least=0, most=2**63 - 1)
    if delta is not None:
        check_rank("delta", delta, 0)
        check_positive("delta", delta)
        delta = float(delta)
    bits, outliers = _checked_bits(bits, m, delta), _checked_share(outliers)
    points = inputs.checked_points(x)
    labels = inputs.checked_labels(labels, len(points))
    names = inputs.class_names(labels)
    for warning in inputs.label_warnings(names):
        warnings.warn(warning, inputs.LabelWarning, stacklevel=2)
    members, held = _divide([np.flatnonzero(labels == name) for name in names], holdout, seed)
    m, max_m = _checked_rows(m, max_m, points.shape[1], members)
    law = law.checked([m or max_m], points.shape[1])

    allowed = math.floor(outliers * sum(map(len, members)) + 1e-9)
    wild = wild_rows(points, members, allowed)
    members, allowed = [np.setdiff1d(rows, wild) for rows in members], allowed - len(wild)

    # The middle of the range is exact where a column is constant, which a mean is not.
    ends = [(points[rows].min(axis=0), points[rows].max(axis=0)) for rows in members]
    low, high = np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))
    offset = (low + high) / 2
    classes = [points[rows] - offset for rows in members]
    units = _units(classes, offset, high - low) if scale else None
    span = high - low
    if units is not None:
        classes, span = [np.divide(own, units, out=own) for own in classes], span / units
    if delta is not None and delta < 1e-12 * np.linalg.norm(span):
        raise ValueError(
            f"delta = {delta:g} is below 1e-12 of the data's width, too fine to encode"
        )
    if (model != "hull" or bits or outliers) and 0 < span.max() < 1 / inputs.LARGEST:
        raise ValueError(f"the data span less than {1 / inputs.LARGEST:g}; scale them up")

    request = Request(model, law, learn, seed, m, max_m, delta, bits, allowed, progress)
    kept, bodies, fields = design(classes, names.tolist(), request)
    out = [rows[~own] for rows, own in zip(members, kept, strict=True)]
    fields["needed"] = fields["needed"] and fields["needed"] + len(wild)
    cert = Certificate(
        labels=names,
        model=model,
        offset=offset,
        scale=units,
        holdout=None,
        columns=inputs.column_names(x),
        learned=bool(learn or bits),
        budget=bits,
        outliers=outliers,
        left_out=np.sort(np.concatenate([wild, *out])),
        seed=seed,
        ensemble=str(law),
        fingerprint=inputs.fingerprint(points),
        centers=np.array([body.center for body in bodies if body.center is not None]),
        axes=stacked_axes(bodies),
        **fields,
    )
    if held is None:
        return cert
    return replace(cert, holdout=Holdout(held, *scores(cert, points[held], labels[held])))


def _checked_bits(bits: Any, m: Any, delta: float | None) -> int | None:
    bits = checked_bits("bits", bits, most=MAX_ROWS * 64)
    if bits is None:
        return None
    if delta is not None:
        raise ValueError("bits cannot go with delta, since the resolution is learned")
    if m is not None and check_count("m", m) > bits:
        raise ValueError(f"m = {m} rows need a bit each, but bits = {bits}")
    return bits


def _checked_share(outliers: Any) -> float:
    share = 0.0 if outliers is None else outliers
    if not (isinstance(share, numbers.Real) and 0 <= float(share) < 1):
        raise ValueError(f"outliers must be a share from 0 to below 1, got {outliers!r}")
    return float(share)


def _units(classes: list[np.ndarray], offset: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Each column's standard deviation. One that varies only by rounding is not blown up."""
    varies, total = span > np.maximum(2**-48 * np.abs(offset), 1e-290), sum(map(len, classes))
    span = np.where(varies, span, 1)
    mean = sum(own.sum(axis=0) for own in classes) / total
    variance = sum(np.square((own - mean) / span).sum(axis=0) for own in classes) / total
    return np.where(varies, span * np.sqrt(variance), np.maximum(np.abs(offset), 1))


def _divide(
    members: list[np.ndarray], share: float | None, seed: int
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The rows of each class that stay, at least one, and all the rows that are held out."""
    if share is None:
        return members, None
    check_rank("holdout", share, 0)
    if share == 0:
        return members, None
    if isinstance(share, str):
        raise ValueError(f"holdout must be a share from 0 to below 1, got {share!r}")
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
    if m is not None and max_m is not None:
        warn_ignored("max_m", "it bounds the search for m, and m is given")
        max_m = None
    return m and int(m), int(max_m or min(max(4 * n, 256), 1024, most))
