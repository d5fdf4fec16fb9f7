"""Fit for a budget of bits: spend it on accuracy, and give some up only to keep more points.

A pair's test is a hyperplane, so the sign of one row reads it exactly. Where the budget has a bit
for every pair, that is the embedding. Otherwise the pairs share a few rows of several bits.

Either way there is a sequence of candidates, from the most accurate on new points to the one that
is sure of the most given points. The first that leaves out few enough points is taken.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..._core.progress import progress_bar
from ..certificate import Failure
from ..class_sets import ClassSet
from ..classifier import PairwiseClassifier
from ..guarantee import sure_margins, sure_points, sure_wins
from .enclosing import enclose_kept
from .for_margins import fit_for_margins
from .options import ClassPair, FitOptions, FitResult, KeptMasks
from .outliers import count_left_out, keep_all, keep_separated
from .separation import separability
from .shared_rows import shared_row_candidates
from .sign_rows import sign_row_candidates, with_natural_delta

_MOST_CLASSES_TO_SEARCH = 12  # for which a search over learned rows takes under a minute


def fit_for_budget(classes: Sequence[np.ndarray], names: list, options: FitOptions) -> FitResult:
    """If no candidate is within the allowance, the most accurate is given, with its failures."""
    assert options.budget is not None
    pair_count = math.comb(len(classes), 2)
    fits_budget = pair_count <= min(options.budget, options.max_m)
    has_row_per_pair = fits_budget and options.m in (None, pair_count)
    candidates = sign_row_candidates if has_row_per_pair else shared_row_candidates

    with progress_bar("learning", None, options.progress):
        classifier, kept, needed = _first_allowed(candidates(classes, options), classes, options)
    is_allowed = kept is not None
    kept = kept or keep_all(classes)
    sets = enclose_kept(classes, kept, options.model)
    if is_allowed and has_row_per_pair:
        classifier = with_natural_delta(classifier, sets)

    margins = sure_margins(classifier, sets)
    largest_class = max(map(len, classes))
    failures = []
    for a, b in combinations(range(len(classes)), 2):
        if margins[a, b] == 0:
            are_disjoint = separability(sets[a], sets[b], largest_class).disjoint
            failures.append(Failure((names[a], names[b]), 0.0, are_disjoint))

    all_are_separable = all(failure.more_rows_help for failure in failures)
    if failures and all_are_separable and len(classes) <= _MOST_CLASSES_TO_SEARCH:
        # Rows that are learned for the worst point alone may still fit the budget.
        max_m = min(options.max_m, options.budget)
        for_all_points = replace(options, learn=True, max_m=max_m, allowance=0)
        widest = fit_for_margins(classes, names, for_all_points)
        if not widest.failures and widest.bits is not None and widest.bits <= options.budget:
            return widest

    return FitResult(
        kept=kept,
        sets=sets,
        phi=classifier.phi,
        dither=classifier.dither,
        delta=classifier.delta,
        code_range=classifier.code_range,
        duals=classifier.duals,
        thresholds=classifier.thresholds,
        margins=margins,
        failures=tuple(failures),
        needed=needed,
    )


def _first_allowed(
    candidates: Iterator[PairwiseClassifier], classes: Sequence[np.ndarray], options: FitOptions
) -> tuple[PairwiseClassifier, KeptMasks | None, int | None]:
    """The first candidate that is within the allowance, the points that it keeps, and None.

    If there is none: the very first, None, and the fewest points that any candidate left out.
    """
    tried = []
    counts = []
    for classifier in candidates:
        tried.append(classifier)
        kept = _kept_by(classifier, classes, options.model)
        if kept is None:
            continue
        if count_left_out(kept) <= options.allowance:
            return classifier, kept, None
        counts.append(count_left_out(kept))
    return tried[0], None, min(counts, default=None)


def _kept_by(
    classifier: PairwiseClassifier, classes: Sequence[np.ndarray], model: str
) -> KeptMasks | None:
    """The points whose sets this classifier is sure of, or None if a whole class would go."""
    kept = [sure_points(classifier, own, points) for own, points in enumerate(classes)]
    if not all(is_kept.any() for is_kept in kept):
        return None
    if model == "hull":  # a test that is sure of some points is sure of their hull
        return kept

    def is_separated(pair: ClassPair, set_a: ClassSet, set_b: ClassSet) -> bool:
        a, b = pair
        return bool(sure_wins(classifier, a, set_a)[b] and sure_wins(classifier, b, set_b)[a])

    return keep_separated(classes, model, is_separated)
