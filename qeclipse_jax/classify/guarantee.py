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

**With noise**, x may move by any vector of length r. That moves λ·y by at most r·‖Φᵀλ‖, and row i
by at most r·‖φᵢ‖. The least value of the bound within r of x is concave in x too, so it is still
enough to bound it around each of the hull's points.

In every case, a bound on the rounding of float64 is subtracted too.
"""

from collections.abc import Sequence

import numpy as np

from .class_sets import ClassSet, ValueRange, row_norms
from .classifier import PairwiseClassifier

# The fit claims a margin only after it has taken off this many times the bound on rounding, so
# that the verifier, which takes it off once for each class, agrees in any order of summing.
ROUNDING_RESERVE = 4

# A radius is sought by bisection of its logarithm, which finds it to a millionth of itself.
_RADIUS_OCTAVES = 60
_RADIUS_STEPS = 26


def rounding_bound(
    duals: np.ndarray, phi: np.ndarray, magnitudes: np.ndarray, shifts: np.ndarray | float
) -> np.ndarray:
    """A bound on all that rounding adds to λ·Φx, in checking, encoding and classifying together.

    `magnitudes` bounds the coordinates of x, and `shifts` what quantising adds to each row.
    """
    term_sizes = np.abs(duals) @ (np.abs(phi) @ magnitudes + shifts)
    return _relative_error(phi) * term_sizes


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
        scores = _least_scores_near(classifier, own, class_set.points, class_set.noise)
        least_scores = scores.min(axis=0, initial=np.inf)
    else:
        images = class_set.extent(classifier.phi)
        unclipped = class_set.extent(classifier.duals[own] @ classifier.phi).low
        least_scores = _least_scores(classifier, own, images, unclipped)
    return _clears_thresholds(classifier, own, least_scores, class_set.magnitudes)


def sure_points(
    classifier: PairwiseClassifier, own: int, points: np.ndarray, noise: float
) -> np.ndarray:
    """Which points of class `own` win all its tests, with room to spare for any later check."""
    scores = _least_scores_near(classifier, own, points, noise)
    magnitudes = 2 * ROUNDING_RESERVE * ClassSet(points, noise=noise).magnitudes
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


def sure_radii(classifier: PairwiseClassifier, own: int, points: np.ndarray) -> np.ndarray:
    """For points whose vote goes to class `own`, a distance within which it always does.

    That is so if no code can change within the distance, or if the class wins all its tests there.
    """
    phi = classifier.phi
    duals = classifier.duals[own]
    quantiser = classifier.quantiser
    bottom, top = classifier.unclipped_images
    images = points @ phi.T
    test_norms = row_norms(duals @ phi)
    is_own = np.arange(classifier.class_count) == own

    shifts = np.abs(classifier.dither) + classifier.delta
    term_sizes = np.abs(points) @ np.abs(phi).T + shifts
    row_sums = np.abs(phi).sum(axis=1)
    middle_sizes = np.maximum(np.abs(bottom), np.abs(top)) + shifts
    score_rounding = _relative_error(phi) * (np.abs(duals) @ middle_sizes)

    def keeps_vote(radii: np.ndarray) -> np.ndarray:
        """`radii` is a column, with one for each point."""
        image_rounding = _relative_error(phi) * (term_sizes + radii * row_sums)
        reach = radii * classifier.row_norms + image_rounding
        reached = ValueRange(images, images).widened(reach)
        lowest = quantiser.codes(reached.low).clip(*classifier.code_range)
        highest = quantiser.codes(reached.high).clip(*classifier.code_range)
        keeps_codes = (lowest == highest).all(axis=1)

        # One bound gives each row its worst code. The other is that of a set with this noise.
        by_codes = quantiser.middle(lowest) @ duals.T.clip(min=0)
        by_codes += quantiser.middle(highest) @ duals.T.clip(max=0)
        by_images = _least_scores(classifier, own, reached, images @ duals.T - radii * test_norms)
        by_images -= (classifier.delta / 2 + image_rounding) @ np.abs(duals).T
        leads = np.maximum(by_codes, by_images) - classifier.thresholds[own]
        wins_all = ((leads > score_rounding) | is_own).all(axis=1)
        return (keeps_codes | wins_all)[:, None]

    # From this far on, each row can take every code.
    to_far_end = np.maximum(images - bottom, top - images)
    norms = np.where(classifier.row_norms > 0, classifier.row_norms, np.inf)
    high = (to_far_end / norms).max(axis=1, keepdims=True)
    low = high * 2.0**-_RADIUS_OCTAVES
    proven = np.zeros_like(high)
    for _ in range(_RADIUS_STEPS):
        middle = np.sqrt(low) * np.sqrt(high)
        holds = keeps_vote(middle)
        proven = np.where(holds, middle, proven)
        low = np.where(holds, middle, low)
        high = np.where(holds, high, middle)
    return proven[:, 0]


def _relative_error(phi: np.ndarray) -> float:
    """A sum of k terms is off by at most k·eps times the sum of their sizes."""
    m, n = phi.shape
    return float(4 * (m + n + 8) * np.finfo(float).eps)


def _rounding_in_tests(
    classifier: PairwiseClassifier, own: int, magnitudes: np.ndarray
) -> np.ndarray:
    shifts = np.abs(classifier.dither) + classifier.delta
    return rounding_bound(classifier.duals[own], classifier.phi, magnitudes, shifts)


def _least_scores_near(
    classifier: PairwiseClassifier, own: int, points: np.ndarray, noise: float
) -> np.ndarray:
    """`_least_scores` for the ball of radius `noise` around each point."""
    duals = classifier.duals[own]
    images = points @ classifier.phi.T
    reached = ValueRange(images, images).widened(noise * classifier.row_norms)
    unclipped = images @ duals.T - noise * row_norms(duals @ classifier.phi)
    return _least_scores(classifier, own, reached, unclipped)


def _least_scores(
    classifier: PairwiseClassifier, own: int, images: ValueRange, unclipped: np.ndarray
) -> np.ndarray:
    """For each test, a lower bound on λ₊·min(y, top) + λ₋·max(y, bottom) over a round set.

    Over the set, each row of y stays within `images`, and λ·y is at least `unclipped`. Such a set
    has no corners to try, so this is the better of two bounds. For a single point both are exact.
    """
    bottom, top = classifier.unclipped_images
    positive = classifier.duals[own].T.clip(min=0)
    negative = classifier.duals[own].T.clip(max=0)

    # The first lets every row be at its worst at once. It is exact for a test of one row.
    row_by_row = images.low.clip(max=top) @ positive + images.high.clip(min=bottom) @ negative

    # The second takes the most that clipping can cost from the least score without clipping.
    excess_above = (images.high - top).clip(min=0)
    excess_below = (bottom - images.low).clip(min=0)
    as_a_whole = unclipped - (excess_above @ positive - excess_below @ negative)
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
