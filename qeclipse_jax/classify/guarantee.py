"""When a pair's test is sure to be right, though it reads codes in place of the image y = Φx.

The test compares the score λ·ŷ with a threshold t, where ŷ holds the middles of the codes' cells.

**Without clipping**, each row of ŷ is within δ/2 of y, so the score is within ‖λ‖₁·δ/2 of λ·y. The
test is right on a set if λ·y − t exceeds that all over the set. With ‖λ‖₁ = 1, two classes that
lie more than δ apart along λ are thus told apart by a threshold midway.

**With clipping** to the images from `bottom` to `top`, each row has

    min(y, top) − δ/2  <=  ŷ  <=  max(y, bottom) + δ/2.

Take the left side where λ is positive, and the right side where it is negative:

    λ·ŷ  >=  λ₊·min(y, top) + λ₋·max(y, bottom) − ‖λ‖₁·δ/2.

This bound is concave in x, so its least value over a hull is at one of the hull's points.

In both cases, a bound on the rounding of float64 is subtracted too.
"""

from collections.abc import Sequence

import numpy as np

from .class_sets import ClassSet, ValueRange
from .classifier import PairwiseClassifier

# The fit claims a margin only after it has taken off this many times the bound on rounding, so
# that the verifier, which takes it off once for each class, agrees in any order of summing.
ROUNDING_RESERVE = 4


def rounding_bound(
    duals: np.ndarray, phi: np.ndarray, magnitudes: np.ndarray, shifts: np.ndarray | float
) -> np.ndarray:
    """A bound on all that rounding adds to λ·Φx, in checking, encoding and classifying together.

    `magnitudes` bounds the coordinates of x, and `shifts` what quantising adds to each row.
    """
    m, n = phi.shape
    # A sum of k terms is off by at most k·eps times the sum of their sizes.
    relative_error = 4 * (m + n + 8) * np.finfo(float).eps
    term_sizes = np.abs(duals) @ (np.abs(phi) @ magnitudes + shifts)
    return relative_error * term_sizes


def least_leads(
    classifier: PairwiseClassifier, own: int, class_set: ClassSet, reserve: int = 1
) -> np.ndarray:
    """For each test of class `own`, a lower bound on λ·Φx − t over its set, before quantising."""
    normals = classifier.duals[own] @ classifier.phi
    leads = class_set.extent(normals).low - classifier.thresholds[own]
    return leads - reserve * _rounding_in_tests(classifier, own, class_set.magnitudes)


def sure_wins(classifier: PairwiseClassifier, own: int, class_set: ClassSet) -> np.ndarray:
    """For each class, whether every point of this set of class `own` beats it, even if clipped."""
    if class_set.is_hull:
        images = class_set.points @ classifier.phi.T
        scores = _clipped_scores(classifier, own, ValueRange(images, images))
        least_scores = scores.min(axis=0, initial=np.inf)
    else:
        least_scores = _least_clipped_scores_on_ellipsoid(classifier, own, class_set)
    return _clears_thresholds(classifier, own, least_scores, class_set.magnitudes)


def sure_points(classifier: PairwiseClassifier, own: int, points: np.ndarray) -> np.ndarray:
    """Which points of class `own` win all its tests, with room to spare for any later check."""
    images = points @ classifier.phi.T
    scores = _clipped_scores(classifier, own, ValueRange(images, images))
    magnitudes = 2 * ROUNDING_RESERVE * ClassSet(points).magnitudes
    return np.asarray(_clears_thresholds(classifier, own, scores, magnitudes).all(axis=1))


def sure_margins(classifier: PairwiseClassifier, sets: Sequence[ClassSet]) -> np.ndarray:
    """A lower bound on each pair's margin. It is 0 where the pair's test is not sure."""
    leads = np.zeros(classifier.thresholds.shape)
    for own, class_set in enumerate(sets):
        is_sure = sure_wins(classifier, own, class_set)
        leads[own] = np.where(is_sure, least_leads(classifier, own, class_set, ROUNDING_RESERVE), 0)
    # The threshold need not lie midway, so the nearer class decides.
    margins = 2 * np.minimum(leads, leads.T)
    margins[~classifier.quantiser.separates(margins)] = 0
    np.fill_diagonal(margins, np.nan)
    return margins


def _rounding_in_tests(
    classifier: PairwiseClassifier, own: int, magnitudes: np.ndarray
) -> np.ndarray:
    shifts = np.abs(classifier.dither) + classifier.delta
    return rounding_bound(classifier.duals[own], classifier.phi, magnitudes, shifts)


def _clipped_scores(classifier: PairwiseClassifier, own: int, images: ValueRange) -> np.ndarray:
    """The least λ₊·min(y, top) + λ₋·max(y, bottom) of each test, for y anywhere in `images`."""
    bottom, top = classifier.unclipped_images
    duals = classifier.duals[own].T
    of_positive_rows = images.low.clip(max=top) @ duals.clip(min=0)
    of_negative_rows = images.high.clip(min=bottom) @ duals.clip(max=0)
    return of_positive_rows + of_negative_rows


def _least_clipped_scores_on_ellipsoid(
    classifier: PairwiseClassifier, own: int, class_set: ClassSet
) -> np.ndarray:
    """A round set has no corners to try, so this is the better of two lower bounds."""
    duals = classifier.duals[own]
    images = class_set.extent(classifier.phi)

    # The first lets every row be at its worst at once. It is exact for a test of one row.
    row_by_row = _clipped_scores(classifier, own, images)

    # The second takes the most that clipping can cost from the least score without clipping.
    bottom, top = classifier.unclipped_images
    excess_above = (images.high - top).clip(min=0)
    excess_below = (bottom - images.low).clip(min=0)
    clipping_cost = duals.clip(min=0) @ excess_above - duals.clip(max=0) @ excess_below
    as_a_whole = class_set.extent(duals @ classifier.phi).low - clipping_cost
    return np.maximum(row_by_row, as_a_whole)


def _clears_thresholds(
    classifier: PairwiseClassifier, own: int, scores: np.ndarray, magnitudes: np.ndarray
) -> np.ndarray:
    """Whether each score stays above its threshold after quantising and rounding."""
    quantising = classifier.delta / 2 * np.abs(classifier.duals[own]).sum(axis=1)
    rounding = _rounding_in_tests(classifier, own, magnitudes)
    clears = scores - classifier.thresholds[own] > quantising + rounding
    is_own = np.arange(classifier.class_count) == own  # a class has no test against itself
    return clears | is_own
