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
from .._jax.guest import on_its_own
from ..sensors.ensembles import EnsembleLike, Gaussian, as_ensemble
from ..sensors.quantisers.uniform import checked_bits
from .certificate import Certificate, Holdout
from .class_sets import MODELS, stacked_axes, stacked_centers
from .fit.choice import fit
from .fit.options import FitOptions, FitResult, losses_by_class
from .fit.preparation import hold_out_groups, hold_out_rows, standardise, wild_rows
from .fit.rounding import MOST_WEIGHT_BITS, integer_form
from .holdout import classify_scores, predict_scores
from .inputs import (
    LabelWarning,
    checked_class_weight,
    checked_labels,
    checked_sample_weight,
    class_names,
    label_warnings,
    repeated_rows,
    too_few_points,
)
from .points import MAX_MAGNITUDE, checked_points, column_names
from .verify import points_fingerprint

MAX_ROWS = 4096
MAX_IMAGE = 2**24  # m times the points of the largest class, the features, or the classes squared
_LEAST_ROW_LIMIT = 64  # data that leave room for fewer rows than this are refused
_SLIGHT_NOISE = 0.01  # of the widest column's span


@on_its_own()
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
    noise: float = 0.0,
    weight_bits: int | None = None,
    groups: Any = None,
    class_weight: Any = None,
    sample_weight: Any = None,
) -> Certificate:
    """Find an embedding under which the classes of `x` can be told apart without error.

    Given `m`, it takes the largest safe δ. Given `delta`, it finds the fewest rows. Given neither,
    it takes the fewest bits among the embeddings that it tries. Given both, it checks them. Given
    `bits`, it learns the embedding within that budget that should serve new points best.

    A budget may not be used up. A pair's test is a hyperplane, and one bit says on which side of it
    a point lies. So K classes take at most K(K − 1)/2 bits, and two classes take one. With a
    smaller budget, or where `m`, `max_m` or the limits allow fewer rows than that, the pairs share
    a few rows of several bits. If those do not certify, and there are at most 12 classes, it tries
    rows of one bit that each split all the classes in two.

    Points are read as float64, so the guarantee for an integer above 2⁵³ is for its nearest float.

    The fit makes room for the noise, and the margins are those of the widened sets. Without `bits`,
    they are proven but may be slightly below the widest, and so may the δ that is chosen. Classes
    that come within twice the noise of each other cannot be certified unless points are left out.

    Where points may be left out:

    - A point with a wild cell goes first. An example is a fill value that lies a thousand times its
      column's spread away from the rest of its class. Such points are taken for real data if there
      are so many that they would use over half of the share.
    - With `bits`, accuracy comes first. `certify` leaves out the points that the most accurate
      classifier cannot be sure of. It turns to a less accurate one only to keep within the share.
    - If the share is too small, no point is left out, wild ones aside. `needed` then gives a
      number of points that would do, if one was found.

    The share in `outliers`, the limit of half a class and the figures in `holdout` count points,
    not weights. Keep the weights near 1 on average, since very small ones act like very few points.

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
            No class may lose over half of its points.
        scale: Divide each column by its standard deviation, inside the certificate.
        holdout: The share of each class, or of the `groups`, to keep from the fit and to measure
            accuracy on.
        seed: The seed of Φ, the dither and the held-out rows.
        max_m: The most rows that a search tries. Unless given it is 4n, but from 256 to 1,024,
            or as many as `bits` needs to give each pair of classes its own.
        progress: Show progress on standard error.
        noise: Certify every point within this Euclidean distance of a class's set too. With
            `scale`, it is measured in the scaled columns.
        weight_bits: Make each row of Φ a scale times integers of this width, from 1 to 24. At one
            bit they are ±1. The rounded matrix is the one that is certified.
        groups: A number or a string for each point, such as its subject. `holdout` then keeps
            whole groups from the fit, and its lower bound counts groups and not rows.
        class_weight: A factor on the weights of each class: "balanced", which makes their sums
            equal, or a dictionary by label.
        sample_weight: A weight for each point, which counts in the fit as that many copies of it.
            Heavy points are the last to be left out. A point of weight 0 belongs to no set.

    Returns:
        A `Certificate`. If some pair of classes cannot be separated, it is not `certified`, and
        its `failures` say why.

    Raises:
        ValueError: If the input is malformed or past a limit, or if two options conflict.

    Warns:
        UserWarning: If labels look alike, if the points are so few for their dimension that
            almost any labels would certify, or if many held-out rows are copies of fitted ones.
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
    noise = _checked_noise(noise)
    weight_bits = checked_bits("weight_bits", weight_bits, most=MOST_WEIGHT_BITS)
    holdout = _checked_holdout(holdout)

    points = checked_points(x)
    n = points.shape[1]
    labels = checked_labels(labels, len(points))
    weights = checked_sample_weight(sample_weight, len(points))
    has_weight = weights > 0
    names = class_names(labels[has_weight])
    for message in label_warnings(names):
        warnings.warn(message, LabelWarning, stacklevel=2)
    if groups is not None:
        groups = checked_labels(groups, len(points), "group")
        for message in label_warnings(np.unique(groups), "group"):
            warnings.warn(message, LabelWarning, stacklevel=2)

    # `members` holds, for each class, the rows of the data that go into the fit.
    members = [np.flatnonzero((labels == name) & has_weight) for name in names]
    held_rows = None
    if holdout is not None and groups is not None:
        members, held_rows = hold_out_groups(members, names.tolist(), groups, holdout, seed)
    elif holdout is not None:
        members, held_rows = hold_out_rows(members, holdout, seed)
    elif groups is not None:
        warn_ignored("groups", "it says which rows to hold out together, and holdout is not given")
    m, max_m = _checked_rows(m, max_m, n, members, bits)
    law = law.checked([m or max_m], n)

    class_sizes = np.array([len(rows) for rows in members])
    fit_weights = _with_class_weight(weights, class_weight, names.tolist(), members)
    # A product such as 0.29 × 100 falls just short of the whole number that is meant.
    allowance = math.floor(outliers * class_sizes.sum() + 1e-9)
    if bits is None and not allowance:
        fit_weights = np.ones(len(points))
        reason = (
            "without bits or room for an outlier, every point must be right, whatever it weighs"
        )
        if class_weight is not None:
            warn_ignored("class_weight", reason)
        if sample_weight is not None and has_weight.all() and not scale:
            warn_ignored("sample_weight", reason)

    wild = wild_rows(points, members, allowance)
    members = [np.setdiff1d(rows, wild) for rows in members]
    wild_counts = class_sizes - [len(rows) for rows in members]

    data = standardise(points, members, weights, scale)
    needs_squares = bool(model != "hull" or bits or outliers or noise)
    _check_spans(data.spans, delta, noise, needs_squares)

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
        class_allowances=class_sizes // 2 - wild_counts,
        noise=noise,
        weight_bits=weight_bits,
        weights=[fit_weights[rows] for rows in members],
        progress=progress,
    )
    fitted = fit(data.classes, names.tolist(), options)

    left_out = [rows[~is_kept] for rows, is_kept in zip(members, fitted.kept, strict=True)]
    phi_integers = None
    phi_scales = None
    if weight_bits is not None:
        phi_integers, phi_scales = integer_form(fitted.phi, weight_bits)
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
        budget=fitted.budget,
        outliers=outliers,
        left_out=np.sort(np.concatenate([wild, *left_out])),
        noise=noise,
        weight_bits=weight_bits,
        phi_integers=phi_integers,
        phi_scales=phi_scales,
        zero_weight_rows=None if has_weight.all() else np.flatnonzero(~has_weight),
    )
    cert = _with_losses(cert, fitted, class_sizes, wild_counts)
    if held_rows is not None:
        warning = None if groups is not None else repeated_rows(points, held_rows, members)
        if warning is not None:
            warnings.warn(warning, LabelWarning, stacklevel=2)
        return replace(cert, holdout=_measured(cert, points, labels, groups, held_rows))

    # Chance labels leave only a sliver between classes, which a shared row of few bits would miss.
    has_own_rows = cert.learned and cert.m >= math.comb(len(names), 2)
    is_exact = noise <= _SLIGHT_NOISE * data.spans.max() and delta is None
    needs_no_room = model == "hull" and is_exact and (has_own_rows or not bits)
    if cert.certified and needs_no_room:
        warning = too_few_points(data.classes, n if has_own_rows else min(n, cert.m))
        if warning is not None:
            warnings.warn(warning, LabelWarning, stacklevel=2)
    return cert


def _with_class_weight(
    weights: np.ndarray, class_weight: Any, names: list, members: list[np.ndarray]
) -> np.ndarray:
    """Each point's weight times its class's."""
    totals = np.array([weights[rows].sum() for rows in members])
    factors = checked_class_weight(class_weight, names, totals)
    combined = weights.copy()
    for rows, factor in zip(members, factors, strict=True):
        combined[rows] *= factor
    return combined


def _with_losses(
    cert: Certificate, fitted: FitResult, class_sizes: np.ndarray, wild_counts: np.ndarray
) -> Certificate:
    """With what each class lost, and with what more it would take to certify."""
    if len(cert.left_out):
        lost = wild_counts + losses_by_class(fitted.kept)
        cert = replace(cert, lost=lost, class_sizes=class_sizes)
    if fitted.refused is None:
        return cert
    would_lose = wild_counts + losses_by_class(fitted.refused)
    if (2 * would_lose <= class_sizes).all():
        return replace(cert, needed=int(would_lose.sum()))
    return replace(cert, would_lose=would_lose, class_sizes=class_sizes) if cert.outliers else cert


def _measured(
    cert: Certificate,
    points: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
    rows: np.ndarray,
) -> Holdout:
    """How the certificate does on these rows."""
    held_groups = None
    if groups is not None:
        _, held_groups = np.unique(groups[rows], return_inverse=True)
    accuracy, unclassified = classify_scores(cert, points[rows], labels[rows])
    of_predict = predict_scores(cert, points[rows], labels[rows], held_groups)
    return Holdout(rows, accuracy, unclassified, groups=held_groups, **of_predict)


def _checked_noise(noise: Any) -> float:
    distance = 0.0 if noise is None else noise
    is_number = isinstance(distance, numbers.Real) and not isinstance(distance, bool)
    if not (is_number and 0 <= float(distance) < MAX_MAGNITUDE):
        raise ValueError(
            f"noise must be one distance, from 0 to below {MAX_MAGNITUDE:g}, got {noise!r:.60}"
        )
    return float(distance)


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
    m: int | None, max_m: int | None, n: int, members: list[np.ndarray], bits: int | None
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
    pair_count = math.comb(len(members), 2)
    if pair_count <= min(bits or 0, row_limit):  # the budget has a bit for each pair
        default_max_m = max(default_max_m, pair_count)
    if m is None:
        return None, default_max_m if max_m is None else int(max_m)
    if max_m is not None:
        warn_ignored("max_m", "it bounds the search for m, and m is given")
    return int(m), default_max_m


def _check_spans(spans: np.ndarray, delta: float | None, noise: float, needs_squares: bool) -> None:
    """Refuse a δ or a noise that float64 cannot resolve, and data whose squares would underflow."""
    if delta is not None and delta < 1e-12 * np.linalg.norm(spans):
        raise ValueError(
            f"delta = {delta:g} is below 1e-12 of the data's width, too fine to encode"
        )
    if 0 < spans.max() < 1e-12 * noise:
        raise ValueError(f"noise = {noise:g} is over 1e12 times the data's width")
    least_span = 1 / MAX_MAGNITUDE
    if needs_squares and 0 < spans.max() < least_span:
        raise ValueError(f"the data span less than {least_span:g}; scale them up")
