"""Which points to leave out, so that the rest of every two classes come apart.

Finding the fewest is NP-hard. So the likely culprits go first, pair by pair, and then each point
that can be is put back.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from ..class_sets import ClassSet
from .enclosing import enclose, enclose_kept
from .logistic import logistic_hyperplanes
from .options import ClassPair, KeptMasks
from .separation import separability

# Whether a pair of classes would be far enough apart with these two sets.
SeparationCheck = Callable[[ClassPair, ClassSet, ClassSet], bool]

_PUT_BACK_WORK = 2**12  # the points that it tries to put back, times the rows of one solve


def keep_all(classes: Sequence[np.ndarray]) -> KeptMasks:
    return [np.ones(len(points), bool) for points in classes]


def count_left_out(kept: KeptMasks) -> int:
    return sum(int((~is_kept).sum()) for is_kept in kept)


def keep_disjoint(classes: Sequence[np.ndarray], model: str, allowance: int) -> KeptMasks | None:
    """The points to keep so that no two sets overlap. With no allowance, it keeps them all."""
    if not allowance:
        return keep_all(classes)
    largest_class = max(map(len, classes))

    def may_be_disjoint(_: ClassPair, a: ClassSet, b: ClassSet) -> bool:
        return separability(a, b, largest_class).disjoint is not False

    return keep_separated(classes, model, may_be_disjoint)


def keep_separated(
    classes: Sequence[np.ndarray],
    model: str,
    is_separated: SeparationCheck,
    phi: np.ndarray | None = None,
    delta: float = 0,
) -> KeptMasks | None:
    """As many points as were found to pass `is_separated` for every pair, or None if none were.

    If the check asks for a margin above `delta` under `phi`, these two guide the choice.
    """
    kept = keep_all(classes)
    sets = enclose_kept(classes, kept, model)

    def keep(own: int, is_kept: np.ndarray) -> None:
        kept[own] = is_kept
        sets[own] = enclose(classes[own][is_kept], model)

    def passes(pair: ClassPair) -> bool:
        a, b = pair
        return is_separated(pair, sets[a], sets[b])

    pairs = list(combinations(range(len(classes)), 2))
    trimmed_pairs = []
    for pair in pairs:
        if passes(pair):
            continue
        trimmed_pairs.append(pair)
        two_classes = [sets[own].points for own in pair]
        if model == "hull":
            images = two_classes if phi is None else [points @ phi.T for points in two_classes]
            staying = _split_by_slab(images, delta)
        else:
            staying = _peeled(two_classes, model, partial(is_separated, pair))
        for own, stays in zip(pair, staying, strict=True):
            is_kept = kept[own].copy()
            is_kept[kept[own]] = stays  # `stays` has an entry for each point still kept
            keep(own, is_kept)
        if not passes(pair):
            return None

    # A hull never outgrows its whole class, but a ball or an ellipsoid moves as points come back.
    pairs_at_risk = trimmed_pairs if model == "hull" else pairs
    solve_rows = classes[0].shape[1] if phi is None else len(phi)
    for own, point in _points_to_put_back(kept, solve_rows):
        mask_before = kept[own]
        set_before = sets[own]
        with_point = mask_before.copy()
        with_point[point] = True
        keep(own, with_point)
        if not all(passes(pair) for pair in pairs_at_risk if own in pair):
            kept[own] = mask_before
            sets[own] = set_before
    return kept


def _points_to_put_back(kept: KeptMasks, solve_rows: int) -> list[tuple[int, int]]:
    """The class and the index of each point left out. Each costs solves, so many are thinned."""
    left_out = [
        (own, int(point)) for own, is_kept in enumerate(kept) for point in np.flatnonzero(~is_kept)
    ]
    work = len(left_out) * max(solve_rows, 32)
    stride = max(math.ceil(work / _PUT_BACK_WORK), 1)
    return left_out[::stride]


def _split_by_slab(two_classes: list[np.ndarray], delta: float) -> KeptMasks:
    """The most points, and some of each class, that a slab of width δ was found to split."""
    a, b = two_classes
    best = [np.arange(len(points)) == 0 for points in two_classes]  # at worst, one point of each
    for hyperplanes in logistic_hyperplanes(two_classes, delta):
        (normal,) = hyperplanes.normals
        scores_a = a @ normal
        scores_b = b @ normal
        score_span = np.ptp(np.append(scores_a, scores_b))
        width = delta * np.abs(normal).sum() + 1e-6 * score_span

        # Try the slab just above each point of b in turn, and count the points on their own side.
        bottoms = np.sort(scores_b)
        a_above = len(a) - np.searchsorted(np.sort(scores_a), bottoms + width, "right")
        b_below = np.searchsorted(bottoms, bottoms, "right")
        counts = np.where(a_above > 0, a_above + b_below, 0)
        bottom = bottoms[np.argmax(counts)]

        is_above = scores_a > bottom + width
        kept = [is_above, scores_b <= bottom]
        if is_above.any() and count_left_out(kept) < count_left_out(best):
            best = kept
    return best


def _peeled(
    two_classes: list[np.ndarray], model: str, is_separated: Callable[[ClassSet, ClassSet], bool]
) -> KeptMasks:
    """Drop the outermost points of both classes, until their balls or ellipsoids come apart."""
    distances = [_relative_distances(points, model) for points in two_classes]
    cutoffs = np.unique(np.concatenate(distances))[::-1]

    def within(cutoff: float) -> KeptMasks:
        # The innermost point of each class always stays.
        return [of_class <= max(cutoff, of_class.min()) for of_class in distances]

    def works(cutoff: float) -> bool:
        return is_separated(*enclose_kept(two_classes, within(cutoff), model))

    first_working = bisect_left(cutoffs, True, hi=len(cutoffs) - 1, key=works)
    return within(cutoffs[first_working])


def _relative_distances(points: np.ndarray, model: str) -> np.ndarray:
    """Each point's distance from the median, in the model's own norm, over the median distance."""
    offsets = points - np.median(points, axis=0)
    if model == "ellipsoid":
        scaled = offsets / (np.ptp(points, axis=0) + 1e-300)
        offsets = np.linalg.svd(scaled, full_matrices=False).U  # whitened
    distances = np.linalg.norm(offsets, axis=1)
    return distances / (np.median(distances) or 1)
