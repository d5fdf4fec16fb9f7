"""Check each claim of a certificate against the data, with no solver."""

from typing import Any

import numpy as np

from ..quantisers.converter import Converter
from .bodies import MODELS, Body, code_range, rounding, total_bits
from .inputs import fingerprint
from .rule import Rule


def holds(cert: Any, points: np.ndarray, labels: np.ndarray) -> bool:
    own, seen = fingerprint(points) == cert.fingerprint, np.ones(len(points), bool)
    if own and cert.holdout:
        seen[cert.holdout.rows] = False
    if own:
        out = cert.left_out
        listed = (np.diff(out) > 0).all() and np.isin(out, np.flatnonzero(seen)).all()
        if not listed or len(out) > cert.outliers * seen.sum() + 1e-9:
            return False
        seen[out] = False
    members = [seen & (labels == name) for name in cert.labels.tolist()]
    if not (
        cert.certified and cert.model in MODELS and cert.delta and cert.delta > 0 and seen.any()
    ):
        return False
    shapes = (
        [()] * len(members) if cert.model == "hull" else zip(cert.centers, cert.axes, strict=True)
    )
    bodies = [
        Body(cert._placed(points[rows]), *map(np.asarray, shape))
        for rows, shape in zip(members, shapes, strict=False)
    ]
    return (
        len(bodies) == len(members)
        and np.array_equal(np.sum(members, axis=0), seen)
        and _tests_hold(cert, bodies)
        and _range_holds(cert, bodies, exactly=own)
        and (not own or all(body.encloses() for body in bodies))
        and (not own or _holdout_holds(cert, points, labels))
    )


def _tests_hold(cert: Any, bodies: list[Body]) -> bool:
    """Each class clears each of its thresholds by half of the pair's margin, which exceeds δ."""
    mirrored = (
        np.array_equal(cert.duals, -cert.duals.swapaxes(0, 1))
        and np.array_equal(cert.thresholds, -cert.thresholds.T)
        and np.array_equal(cert.margins, cert.margins.T, equal_nan=True)
        and bool(np.isnan(np.diagonal(cert.margins)).all())
    )
    for a, (body, duals) in enumerate(zip(bodies, cert.duals, strict=True)):
        clearance = body.extent(duals @ cert.phi)[0] - cert.thresholds[a]
        clearance -= rounding(duals, cert.phi, body.sizes(), np.abs(cert.dither) + cert.delta)
        cleared = (2 * clearance >= cert.margins[a] * np.abs(duals).sum(axis=1)) & (clearance > 0)
        if not np.delete(cleared & (cert.margins[a] > cert.delta), a).all():
            return False
    return mirrored


def _range_holds(cert: Any, bodies: list[Body], exactly: bool) -> bool:
    """Other points than its own need only fit the range. A budget's range may clip them."""
    if np.shape(cert.code_range) != (2, cert.m):
        return False
    first, last = cert.code_range
    if (first > last).any() or cert.bits != total_bits(last - first + 1):
        return False
    if cert.budget is not None:
        rule = Rule.within(cert)
        return cert.bits <= cert.budget and all(rule.wins(*own).all() for own in enumerate(bodies))
    found = code_range(bodies, cert.phi, Converter(cert.dither, cert.delta))
    fits = (first <= found[0]).all() and (found[1] <= last).all()
    return bool(fits and (not exactly or np.array_equal(found, cert.code_range)))


def _holdout_holds(cert: Any, points: np.ndarray, labels: np.ndarray) -> bool:
    if not (held := cert.holdout):
        return True
    # The first release measured it on codes that were not clipped.
    found = (scores(cert, points[held.rows], labels[held.rows], clip) for clip in (True, False))
    return (held.accuracy, held.unclassified) in found


def scores(
    cert: Any, points: np.ndarray, labels: np.ndarray, clip: bool = True
) -> tuple[float, int]:
    """The share of the points that get their own label, and how many get none."""
    encode = cert.encode if clip else cert._unclipped
    found = [None] * len(points) if cert.delta is None else cert.classify(encode(points))
    return float(np.mean(found == labels)), sum(name is None for name in found)
