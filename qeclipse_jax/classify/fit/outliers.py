"""Which points to leave out, so that the rest of every two classes come apart.

Finding the fewest, or the lightest, is NP-hard. So the likely culprits go first, pair by pair, and
then each point that can be is put back, the heaviest first.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Literal

import numpy as np

from ..class_sets import ClassSet
from .enclosing import enclose, enclose_kept
from .logistic import hyperplanes_of_pair
from .options import ClassPair, FitOptions, KeptMasks
from .separation import separability

# Whether a pair of classes would be far enough apart with these two sets.
SeparationCheck = Callable[[ClassPair, ClassSet, ClassSet], bool]

_PUT_BACK_WORK = 2**12  # the points that it tries to put back, times the rows of one solve


def keep_all(classes: Sequence[np.ndarray]) -> KeptMasks:
    return [np.ones(len(points), bool) for points in classes]


def keep_disjoint(classes: Sequence[np.ndarray], options: FitOptions) -> KeptMasks | None:
    """The points to keep so that no two sets overlap. With no allowance, it keeps them all."""
    if not options.allowance:
        return keep_all(classes)
    largest_class = max(map(len, classes))

    def may_be_disjoint(_: ClassPair, a: ClassSet, b: ClassSet) -> bool:
        return separability(a, b, largest_class).disjoint is not False

    return keep_separated(classes, options, may_be_disjoint)


def keep_separated(
    classes: Sequence[np.ndarray],
    options: FitOptions,
    is_separated: SeparationCheck,
    phi: np.ndarray | None = None,
    delta: float = 0,
) -> KeptMasks | None:
    """As many points as were found to pass `is_separated` for every pair, or None if none were.

    If the check asks for a margin above `delta` under `phi`, these two guide the choice.
    """
    kept = keep_all(classes)
    sets = enclose_kept(classes, kept, options)

    def keep(own: int, is_kept: np.ndarray) -> None:
        kept[own] = is_kept
        sets[own] = enclose(classes[own][is_kept], options)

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
        weights = [options.weights[own][kept[own]] for own in pair]
        if options.model == "hull":
            staying = _split_by_slab(two_classes, weights, phi, delta, options)
        else:
            staying = _peeled(two_classes, weights, options, partial(is_separated, pair))
        for own, stays in zip(pair, staying, strict=True):
            is_kept = kept[own].copy()
            is_kept[kept[own]] = stays  # `stays` has an entry for each point still kept
            keep(own, is_kept)
        if not passes(pair):
            return None

    # A hull never outgrows its whole class, but a ball or an ellipsoid moves as points come back.
    pairs_at_risk = trimmed_pairs if options.model == "hull" else pairs
    solve_rows = classes[0].shape[1] if phi is None else len(phi)
    for own, point in _points_to_put_back(kept, options.weights, solve_rows):
        mask_before = kept[own]
        set_before = sets[own]
        with_point = mask_before.copy()
        with_point[point] = True
        keep(own, with_point)
        if not all(passes(pair) for pair in pairs_at_risk if own in pair):
            kept[own] = mask_before
            sets[own] = set_before
    return kept


def _points_to_put_back(
    kept: KeptMasks, weights: list[np.ndarray], solve_rows: int
) -> list[tuple[int, int]]:
    """The class and the index of each point left out. Each costs solves, so many are thinned."""
    left_out = [
        (own, int(point)) for own, is_kept in enumerate(kept) for point in np.flatnonzero(~is_kept)
    ]
    left_out.sort(key=lambda place: -weights[place[0]][place[1]])
    work = len(left_out) * max(solve_rows, 32)
    stride = max(math.ceil(work / _PUT_BACK_WORK), 1)
    return left_out[::stride]


def _split_by_slab(
    two_classes: list[np.ndarray],
    weights: list[np.ndarray],
    phi: np.ndarray | None,
    delta: float,
    options: FitOptions,
) -> KeptMasks:
    """The most weight, and some of each class, that a slab was found to split under `phi`.

    The slab is as wide as δ and the noise need.
    """
    noise = options.noise
    if phi is not None:
        two_classes = [points @ phi.T for points in two_classes]
        options = replace(options, noise=0.0)  # it is not round among the images
    a, b = two_classes
    weights_a, weights_b = weights
    best = [np.arange(len(points)) == 0 for points in two_classes]  # at worst, one point of each
    best_weight = weights_a[0] + weights_b[0]
    for hyperplanes in hyperplanes_of_pair(two_classes, weights, options, delta):
        (normal,) = hyperplanes.normals
        scores_a = a @ normal
        scores_b = b @ normal
        score_span = np.ptp(np.append(scores_a, scores_b))
        noise_reach = noise * np.linalg.norm(normal if phi is None else normal @ phi)
        width = delta * np.abs(normal).sum() + 2 * noise_reach + 1e-6 * score_span

        # Try the slab just above each point of b in turn, and weigh the points on their own side.
        bottoms = np.sort(scores_b)
        a_above = _weight_up_to(-scores_a, weights_a, -(bottoms + width), "left")
        b_below = _weight_up_to(scores_b, weights_b, bottoms, "right")
        kept_weights = np.where(a_above > 0, a_above + b_below, 0)
        if kept_weights.max() > best_weight:
            bottom = bottoms[np.argmax(kept_weights)]
            best = [scores_a > bottom + width, scores_b <= bottom]
            best_weight = kept_weights.max()
    return best


def _weight_up_to(
    scores: np.ndarray, weights: np.ndarray, limits: np.ndarray, side: Literal["left", "right"]
) -> np.ndarray:
    """The weight of the scores below each limit. With the side "right", ties count too."""
    order = np.argsort(scores)
    running_totals = np.append(0, np.cumsum(weights[order]))
    return running_totals[np.searchsorted(scores[order], limits, side)]


def _peeled(
    two_classes: list[np.ndarray],
    weights: list[np.ndarray],
    options: FitOptions,
    is_separated: Callable[[ClassSet, ClassSet], bool],
) -> KeptMasks:
    """Drop the outermost points of both classes, until their balls or ellipsoids come apart."""
    # A heavy point counts as nearer, and so goes later. The root keeps a moderate weight from
    # stripping the other class bare.
    distances = [
        _relative_distances(points, options.model) / own_weights**0.25
        for points, own_weights in zip(two_classes, weights, strict=True)
    ]
    cutoffs = np.unique(np.concatenate(distances))[::-1]

    def within(cutoff: float) -> KeptMasks:
        # The innermost point of each class always stays.
        return [of_class <= max(cutoff, of_class.min()) for of_class in distances]

    def works(cutoff: float) -> bool:
        return is_separated(*enclose_kept(two_classes, within(cutoff), options))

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
