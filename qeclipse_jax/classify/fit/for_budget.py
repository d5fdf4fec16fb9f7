"""Fit for a budget of bits: spend it on accuracy, and give some up only to keep more points.

A pair's test is a hyperplane, so the sign of one row reads it exactly. Where the budget has a bit
for every pair, that is the embedding. Otherwise the pairs share a few rows of several bits, or else
a few rows of one bit.

Either way there is a sequence of candidates, from the most accurate on new points to the one that
is sure of the most given points. The first that leaves out few enough points is taken.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..._core.progress import progress_bar
from ..certificate import Failure
from ..class_sets import ClassSet
from ..classifier import PairwiseClassifier
from ..guarantee import sure_margins, sure_points, sure_wins
from .enclosing import enclose_kept
from .options import ClassPair, FitOptions, FitResult, KeptMasks, count_left_out
from .outliers import keep_all, keep_separated
from .separation import separability
from .shared_rows import shared_row_candidates, with_solved_tests
from .sign_rows import pair_row_candidates, split_row_candidates, with_natural_delta


class Selection(NamedTuple):
    """A candidate, and the points that it keeps if so few may be left out."""

    classifier: PairwiseClassifier
    kept: KeptMasks | None
    refused: KeptMasks | None = None  # if they may not, the best choice that any candidate made


def has_row_per_pair(class_count: int, options: FitOptions) -> bool:
    """Whether a budget goes to one bit for each pair of classes."""
    pair_count = math.comb(class_count, 2)
    fits_budget = pair_count <= min(options.budget or 0, options.max_m)
    return fits_budget and options.m in (None, pair_count)


def fit_for_budget(classes: Sequence[np.ndarray], names: list, options: FitOptions) -> FitResult:
    """If no candidate is within the allowance, the most accurate is given, with its failures."""
    with progress_bar("learning", None, options.progress) as advance:
        candidates = _candidates(classes, replace(options, on_step=advance))
        selection = first_allowed(candidates, classes, options)
    assert selection is not None
    return as_result(selection, classes, names, options)


def as_result(
    selection: Selection, classes: Sequence[np.ndarray], names: list, options: FitOptions
) -> FitResult:
    """With each pair's margin, or its failure."""
    classifier = selection.classifier
    kept = selection.kept or keep_all(classes)
    sets = enclose_kept(classes, kept, options)
    if selection.kept is not None:
        classifier = with_natural_delta(classifier, sets)

    margins = sure_margins(classifier, sets)
    largest_class = max(map(len, classes))
    failures = []
    for a, b in combinations(range(len(classes)), 2):
        if margins[a, b] == 0:
            are_disjoint = separability(sets[a], sets[b], largest_class).disjoint
            failures.append(Failure((names[a], names[b]), 0.0, are_disjoint))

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
        budget=options.budget,
        refused=selection.refused if failures else None,
    )


def _candidates(classes: Sequence[np.ndarray], options: FitOptions) -> Iterator[PairwiseClassifier]:
    if has_row_per_pair(len(classes), options):
        yield from pair_row_candidates(classes, options)
        return
    stages = shared_row_candidates(classes, options)
    most_accurate = next(stages)
    yield most_accurate
    yield from stages
    yield from split_row_candidates(classes, options)
    yield with_solved_tests(most_accurate, classes, options)


def first_allowed(
    candidates: Iterator[PairwiseClassifier], classes: Sequence[np.ndarray], options: FitOptions
) -> Selection | None:
    """The first candidate that is within the allowance, or else the very first, if there is one."""
    first = None
    refused = []
    for classifier in candidates:
        first = first or classifier
        kept = _kept_by(classifier, classes, options)
        if kept is None:
            continue
        if options.allows(kept):
            return Selection(classifier, kept)
        refused.append(kept)
    if first is None:
        return None
    sparing = [kept for kept in refused if options.spares_classes(kept)]
    return Selection(first, None, min(sparing or refused, key=count_left_out, default=None))


def _kept_by(
    classifier: PairwiseClassifier, classes: Sequence[np.ndarray], options: FitOptions
) -> KeptMasks | None:
    """The points whose sets this classifier is sure of, or None if none were found."""
    kept = [
        sure_points(classifier, own, points, options.noise) for own, points in enumerate(classes)
    ]
    # A test that is sure of some points is sure of their hull. A round set would only lose more.
    if options.model == "hull" or not options.spares_classes(kept):
        return kept

    def is_separated(pair: ClassPair, set_a: ClassSet, set_b: ClassSet) -> bool:
        a, b = pair
        return bool(sure_wins(classifier, a, set_a)[b] and sure_wins(classifier, b, set_b)[a])

    return keep_separated(classes, options, is_separated)
