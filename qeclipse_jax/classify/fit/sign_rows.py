"""Classifiers whose rows have one bit, the side of a hyperplane, and whose tests read one row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..class_sets import ClassSet
from ..classifier import PairwiseClassifier
from ..guarantee import sure_margins
from .enclosing import enclose_kept
from .logistic import Hyperplanes, logistic_hyperplanes
from .options import FitOptions
from .outliers import keep_disjoint
from .rounding import rounded
from .separation import separability
from .splits import pairs_told_apart, sides_for_few_rows, sides_for_pairs

# A row of one bit has a single edge, so δ only sets the room that the proof asks of a point. It
# starts at this share of the data's width.
_THINNEST_CELL = 1e-9
_ENOUGH_GAP = 1e-2  # between two sets, as a share of their joint width


def pair_row_candidates(
    classes: Sequence[np.ndarray], options: FitOptions
) -> Iterator[PairwiseClassifier]:
    """A row for each pair: one for each stage of the fit, then one that the solver has mended."""
    sides = sides_for_pairs(len(classes))
    hulls = [ClassSet(points, noise=options.noise) for points in classes]
    stages = []
    for hyperplanes in logistic_hyperplanes(classes, options):
        stages.append(hyperplanes)
        yield _sign_classifier(hyperplanes, sides, hulls, options)

    # No descent finds a hair's breadth between two classes, but the solver does.
    kept = keep_disjoint(classes, options)
    if kept is None:
        return
    sets = enclose_kept(classes, kept, options)
    largest_class = max(map(len, classes))
    most_accurate = stages[0]
    pairs = combinations(sets, 2)
    normals = [
        _turned_to_split(normal, a, b, largest_class)
        for normal, (a, b) in zip(most_accurate.normals, pairs, strict=True)
    ]
    mended = Hyperplanes(np.array(normals), most_accurate.constants)
    yield _sign_classifier(mended, sides, sets, options)


def split_row_candidates(
    classes: Sequence[np.ndarray], options: FitOptions
) -> Iterator[PairwiseClassifier]:
    """A few rows that each split all the classes in two: one for each stage of the fit, or none."""
    sides = sides_for_few_rows(classes, options)
    if sides is None:
        return

    def by_side(by_class: Sequence[np.ndarray], split: np.ndarray) -> list[np.ndarray]:
        members = [np.flatnonzero(split == side).tolist() for side in (1, -1)]
        return [np.concatenate([by_class[own] for own in of_side]) for of_side in members]

    fits = [
        logistic_hyperplanes(
            by_side(classes, split), replace(options, weights=by_side(options.weights, split))
        )
        for split in sides
    ]
    hulls = [ClassSet(points, noise=options.noise) for points in classes]
    for by_row in zip(*fits, strict=True):
        normals = np.concatenate([row.normals for row in by_row])
        constants = np.concatenate([row.constants for row in by_row])
        yield _sign_classifier(Hyperplanes(normals, constants), sides, hulls, options)


def with_natural_delta(
    classifier: PairwiseClassifier, sets: Sequence[ClassSet]
) -> PairwiseClassifier:
    """Where each test reads one row of one bit, no δ changes it. Take half the smallest margin."""
    has_one_bit_rows = (classifier.code_range[1] == 1).all()
    reads_one_row = (np.count_nonzero(classifier.duals, axis=2) <= 1).all()
    if not (has_one_bit_rows and reads_one_row):
        return classifier
    margins = sure_margins(classifier, sets)
    if not (margins > 0).any():
        return classifier
    delta = max(float(margins[margins > 0].min()) / 2, classifier.delta)
    # The edge between the codes 0 and 1 lies at δ − dither, and must stay there.
    dither = classifier.dither + (delta - classifier.delta)
    return replace(classifier, dither=dither, delta=delta)


def _sign_classifier(
    hyperplanes: Hyperplanes, sides: np.ndarray, sets: Sequence[ClassSet], options: FitOptions
) -> PairwiseClassifier:
    """Each row is a normal, scaled to the norm √n, and its one edge is the hyperplane."""
    m, n = hyperplanes.normals.shape
    scales = np.linalg.norm(hyperplanes.normals, axis=1) / n**0.5
    scales[scales == 0] = 1
    phi = rounded(hyperplanes.normals / scales[:, None], options.weight_bits)
    edges = -hyperplanes.constants / scales

    extents = [class_set.extent(phi) for class_set in sets]
    lows = np.array([extent.low for extent in extents])  # by class and row
    highs = np.array([extent.high for extent in extents])
    gap_top = np.where(sides.T > 0, lows, np.inf).min(axis=0)
    gap_bottom = np.where(sides.T < 0, highs, -np.inf).max(axis=0)

    # Where a row leaves a gap between its two sides, the edge moves into the gap's middle half.
    quarter = (gap_top - gap_bottom) / 4
    edges = np.where(quarter > 0, edges.clip(gap_bottom + quarter, gap_top - quarter), edges)

    # Each pair's test reads the first row that tells its classes apart.
    signs = pairs_told_apart(sides).T
    is_read = np.arange(m) == np.abs(signs).argmax(axis=1, keepdims=True)
    duals = np.where(is_read, signs, 0.0)

    width = float((highs.max(axis=0) - lows.min(axis=0)).max())
    delta = _THINNEST_CELL * width or 1.0
    return PairwiseClassifier.from_pairs(
        phi=phi,
        dither=delta - edges,
        delta=delta,
        row_bits=np.ones(m, int),
        duals=duals,
        thresholds=duals @ edges,
    )


def _turned_to_split(
    normal: np.ndarray, a: ClassSet, b: ClassSet, largest_class: int
) -> np.ndarray:
    """The normal, turned towards one that splits the sets, no further than it takes."""
    if _relative_gaps(normal[None], a, b).item() > 1e3 * _THINNEST_CELL:
        return normal
    splitting = separability(a, b, largest_class).normal
    if splitting is None:
        return normal

    # The shares of the splitting normal rise from about 2⁻¹² to 1, in fine steps at both ends.
    odds_against = 2.0 ** np.linspace(12, -24, 73)
    shares = np.append(1 / (1 + odds_against), 1)[:, None]
    blends = (1 - shares) * normal / (np.linalg.norm(normal) or 1)
    blends += shares * splitting / np.linalg.norm(splitting)
    gaps = _relative_gaps(blends, a, b)
    is_wide_enough = gaps >= min(gaps.max(), _ENOUGH_GAP) / 4
    return blends[np.argmax(is_wide_enough)]


def _relative_gaps(normals: np.ndarray, a: ClassSet, b: ClassSet) -> np.ndarray:
    """Along each normal, how far `a` lies above `b`, as a share of their joint width."""
    on_a = a.extent(normals)
    on_b = b.extent(normals)
    return (on_a.low - on_b.high) / np.maximum(np.abs(on_a.high - on_b.low), 1e-300)
