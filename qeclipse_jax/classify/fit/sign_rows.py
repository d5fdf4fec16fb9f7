"""Classifiers with a row of one bit for each pair: the side of that pair's hyperplane."""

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
from .separation import separability

# A row of one bit has a single edge, so δ only sets the room that the proof asks of a point. It
# starts at this share of the data's width.
_THINNEST_CELL = 1e-9
_ENOUGH_GAP = 1e-2  # between two sets, as a share of their joint width


def sign_row_candidates(
    classes: Sequence[np.ndarray], options: FitOptions
) -> Iterator[PairwiseClassifier]:
    """One for each stage of the logistic fit, and then one that the solver has mended."""
    hulls = [ClassSet(points) for points in classes]
    stages = []
    for hyperplanes in logistic_hyperplanes(classes):
        stages.append(hyperplanes)
        yield _sign_classifier(hyperplanes, hulls)

    # No descent finds a hair's breadth between two classes, but the solver does.
    kept = keep_disjoint(classes, options.model, options.allowance)
    if kept is None:
        return
    sets = enclose_kept(classes, kept, options.model)
    largest_class = max(map(len, classes))
    most_accurate = stages[0]
    pairs = combinations(sets, 2)
    normals = [
        _turned_to_split(normal, a, b, largest_class)
        for normal, (a, b) in zip(most_accurate.normals, pairs, strict=True)
    ]
    yield _sign_classifier(Hyperplanes(np.array(normals), most_accurate.constants), sets)


def with_natural_delta(
    classifier: PairwiseClassifier, sets: Sequence[ClassSet]
) -> PairwiseClassifier:
    """Rows of one bit have the same codes for any δ. Take half of the smallest margin."""
    margins = sure_margins(classifier, sets)
    if not (margins > 0).any():
        return classifier
    delta = max(float(margins[margins > 0].min()) / 2, classifier.delta)
    # The edge between the codes 0 and 1 lies at δ − dither, and must stay there.
    dither = classifier.dither + (delta - classifier.delta)
    return replace(classifier, dither=dither, delta=delta)


def _sign_classifier(hyperplanes: Hyperplanes, sets: Sequence[ClassSet]) -> PairwiseClassifier:
    """Row k is the normal of pair k, scaled to the norm √n, and its one edge is the hyperplane."""
    pair_count, n = hyperplanes.normals.shape
    scales = np.linalg.norm(hyperplanes.normals, axis=1) / n**0.5
    scales[scales == 0] = 1
    phi = hyperplanes.normals / scales[:, None]
    edges = -hyperplanes.constants / scales

    extents = [class_set.extent(phi) for class_set in sets]
    lows = np.array([extent.low for extent in extents])  # by class and row
    highs = np.array([extent.high for extent in extents])
    rows = np.arange(pair_count)
    first_class, second_class = np.triu_indices(len(sets), 1)
    gap_top = lows[first_class, rows]
    gap_bottom = highs[second_class, rows]

    # Where a row leaves a gap between its two sets, the edge moves into the gap's middle half.
    quarter = (gap_top - gap_bottom) / 4
    edges = np.where(quarter > 0, edges.clip(gap_bottom + quarter, gap_top - quarter), edges)

    width = float((highs.max(axis=0) - lows.min(axis=0)).max())
    delta = _THINNEST_CELL * width or 1.0
    return PairwiseClassifier.from_pairs(
        phi=phi,
        dither=delta - edges,
        delta=delta,
        row_bits=np.ones(pair_count, int),
        duals=np.eye(pair_count),
        thresholds=edges,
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
