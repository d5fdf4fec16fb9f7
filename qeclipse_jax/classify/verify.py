"""Check each claim of a certificate against the data, in NumPy, with no solver and no fit."""

import hashlib
from typing import Any

import numpy as np

from .claims import Claims
from .class_sets import MODELS, ClassSet
from .classifier import codes_spanned
from .guarantee import least_leads, sure_wins
from .holdout import classify_scores, predict_scores
from .packing import signature_bits


def points_fingerprint(points: np.ndarray) -> str:
    """It is stored with a certificate, so any change needs a new format version."""
    return hashlib.sha256(np.ascontiguousarray(points, "<f8").data).hexdigest()


def claims_hold(cert: Claims, points: np.ndarray, labels: np.ndarray) -> bool:
    """Some claims name rows of the data, and are checked only on the data of the fit itself."""
    has_delta = cert.delta is not None and cert.delta > 0
    if not (cert.certified and has_delta and cert.model in MODELS):
        return False
    if not (0 <= cert.noise < np.inf and _weights_hold(cert)):
        return False

    is_own_data = points_fingerprint(points) == cert.fingerprint
    is_covered = np.ones(len(points), bool)
    if is_own_data:
        if cert.zero_weight_rows is not None:
            is_covered[cert.zero_weight_rows] = False
        if cert.holdout:
            is_covered[cert.holdout.rows] = False
        if not _outliers_are_allowed(cert, fitted_rows=np.flatnonzero(is_covered)):
            return False
        if not _losses_hold(cert, labels[is_covered], labels[cert.left_out]):
            return False
        is_covered[cert.left_out] = False

    memberships = [is_covered & (labels == name) for name in cert.labels.tolist()]
    each_has_one_class = np.array_equal(np.sum(memberships, axis=0), is_covered)
    if not (is_covered.any() and each_has_one_class):
        return False
    if cert.model != "hull" and not len(cert.centers) == len(cert.axes) == len(memberships):
        return False
    sets = [_class_set(cert, own, points[rows]) for own, rows in enumerate(memberships)]

    if not (_pairs_agree(cert) and _margins_hold(cert, sets) and _bits_hold(cert)):
        return False
    if not _range_holds(cert, sets, is_own_data):
        return False
    if not is_own_data:
        return True
    are_enclosed = all(class_set.encloses_its_points() for class_set in sets)
    return are_enclosed and _holdout_holds(cert, points, labels)


def _weights_hold(cert: Claims) -> bool:
    """Each row of Φ is its scale times integers of the stated width."""
    integers = cert.phi_integers
    scales = cert.phi_scales
    if cert.weight_bits is None or integers is None or scales is None:
        return cert.weight_bits is None and integers is None and scales is None
    if integers.dtype.kind != "i" or integers.shape != cert.phi.shape or scales.shape != (cert.m,):
        return False
    sizes = np.abs(integers.astype(float))
    have_the_width = sizes == 1 if cert.weight_bits == 1 else sizes < 2 ** (cert.weight_bits - 1)
    return bool(have_the_width.all()) and np.array_equal(cert.phi, scales[:, None] * integers)


def _losses_hold(cert: Claims, fitted: np.ndarray, left_out: np.ndarray) -> bool:
    """Given the labels of those rows: each class lost what is stated, and at most half."""
    if cert.lost is None:  # no point is left out, or its file did not record them
        return True
    names = cert.labels.tolist()
    sizes = np.array([np.sum(fitted == name) for name in names])
    lost = np.array([np.sum(left_out == name) for name in names])
    are_as_stated = cert.class_sizes is not None and np.array_equal(sizes, cert.class_sizes)
    return are_as_stated and np.array_equal(lost, cert.lost) and bool((2 * lost <= sizes).all())


def _outliers_are_allowed(cert: Claims, fitted_rows: np.ndarray) -> bool:
    are_distinct = (np.diff(cert.left_out) > 0).all()
    were_fitted = np.isin(cert.left_out, fitted_rows).all()
    are_within_share = len(cert.left_out) <= cert.outliers * len(fitted_rows) + 1e-9
    return bool(are_distinct and were_fitted and are_within_share)


def _class_set(cert: Claims, own: int, points: np.ndarray) -> ClassSet:
    points = cert._standardised(points)
    if cert.model == "hull":
        return ClassSet(points, noise=cert.noise)
    return ClassSet(points, np.asarray(cert.centers[own]), np.asarray(cert.axes[own]), cert.noise)


def _pairs_agree(cert: Claims) -> bool:
    """(a, b) and (b, a) have one test and one margin, so that only one of the two can win."""
    return (
        np.array_equal(cert.duals, -cert.duals.swapaxes(0, 1))
        and np.array_equal(cert.thresholds, -cert.thresholds.T)
        and np.array_equal(cert.margins, cert.margins.T, equal_nan=True)
        and bool(np.isnan(np.diagonal(cert.margins)).all())
    )


def _margins_hold(cert: Claims, sets: list[ClassSet]) -> bool:
    """Each class clears each of its thresholds by half of the pair's margin, which exceeds δ."""
    classifier = cert._classifier()
    for own, class_set in enumerate(sets):
        margins = cert.margins[own]
        leads = least_leads(classifier, own, class_set)
        dual_norms = np.abs(cert.duals[own]).sum(axis=1)
        clears_half = (2 * leads >= margins * dual_norms) & (leads > 0)
        holds = clears_half & classifier.quantiser.separates(margins)
        if not np.delete(holds, own).all():
            return False
    return True


def _bits_hold(cert: Claims) -> bool:
    if np.shape(cert.code_range) != (2, cert.m):
        return False
    first, last = cert.code_range
    if (first > last).any():
        return False
    bits = signature_bits(cert.code_range)
    is_within_budget = cert.budget is None or bits <= cert.budget
    return cert.bits == bits and is_within_budget


def _range_holds(cert: Claims, sets: list[ClassSet], is_own_data: bool) -> bool:
    """Clipping to `code_range` changes no answer."""
    classifier = cert._classifier()
    if cert.budget is not None:  # its range may clip points of the sets
        wins = (sure_wins(classifier, own, class_set) for own, class_set in enumerate(sets))
        return all(against_each.all() for against_each in wins)

    spanned = codes_spanned(sets, cert.phi, classifier.quantiser)
    if is_own_data:
        return np.array_equal(spanned, cert.code_range)
    first, last = cert.code_range
    lowest, highest = spanned
    return bool((first <= lowest).all() and (highest <= last).all())


def _holdout_holds(cert: Claims, points: np.ndarray, labels: np.ndarray) -> bool:
    if cert.holdout is None:
        return True
    rows = cert.holdout.rows
    if not _predict_scores_hold(cert, cert.holdout, points[rows], labels[rows]):
        return False
    claimed = (cert.holdout.accuracy, cert.holdout.unclassified)
    if claimed == classify_scores(cert, points[rows], labels[rows]):
        return True
    # The earliest stored certificates measured it on codes that were not clipped.
    return claimed == classify_scores(cert, points[rows], labels[rows], clip=False)


def _predict_scores_hold(cert: Claims, held: Any, points: np.ndarray, labels: np.ndarray) -> bool:
    groups = held.groups
    if groups is not None:
        if groups.shape != labels.shape:
            return False
        _, groups = np.unique(groups, return_inverse=True)
    found = predict_scores(cert, points, labels, groups)
    for name in ("predict_accuracy", "low", "recall", "group_accuracy"):
        claimed = getattr(held, name)
        if claimed is None:  # its file did not record it
            continue
        if name not in found or np.shape(claimed) != np.shape(found[name]):
            return False
        # The bound's last digits may depend on the version of SciPy.
        if not np.allclose(claimed, found[name], rtol=0, atol=1e-9, equal_nan=True):
            return False
    return True
