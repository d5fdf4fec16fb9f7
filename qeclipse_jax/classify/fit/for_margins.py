"""Fit for the widest margins: draw or learn Φ, choose m and δ, and solve each pair's test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._core.progress import progress_bar
from ..certificate import Failure
from ..class_sets import ClassSet
from .enclosing import enclose_kept
from .logistic import hyperplanes_of_pair
from .options import ClassPair, FitOptions, FitResult, KeptMasks, count_left_out
from .outliers import keep_all, keep_disjoint, keep_separated
from .pair_margins import PairMargins, delta_below
from .search import search_bits, search_rows
from .separation import PairTest, widest_test


def fit_for_margins(classes: Sequence[np.ndarray], names: list, options: FitOptions) -> FitResult:
    """Points are left out to end overlaps before Φ is chosen, or else afterwards to suit Φ."""
    kept, refused = _without_overlaps(classes, options)
    margins = PairMargins(enclose_kept(classes, kept, options), options)

    table = None
    with progress_bar("choosing the rows", None, options.progress) as advance:
        margins.on_solve = advance
        if options.m is not None:
            m = options.m
        elif options.delta is not None:
            m = search_rows(margins, options.delta, options.max_m)
        else:
            m, table = search_bits(margins, options.max_m)
        phi = margins.phi(m)
        margins.on_solve = None
    result = _solve_all_pairs(margins, m, kept, names, options)
    result = replace(result, table=table)
    if not (result.failures and options.allowance):
        return result
    if refused is not None:
        return replace(result, refused=_confirmed(refused, classes, names, options))

    kept_for_phi = _kept_under(phi, classes, options)
    if kept_for_phi is None:
        return result
    if not options.allows(kept_for_phi):
        return replace(result, refused=kept_for_phi)
    margins = PairMargins(enclose_kept(classes, kept_for_phi, options), options)
    margins.reuse_learned(phi)
    return _solve_all_pairs(margins, m, kept_for_phi, names, options)


def _without_overlaps(
    classes: Sequence[np.ndarray], options: FitOptions
) -> tuple[KeptMasks, KeptMasks | None]:
    """The points to choose Φ for, and those that would do if the allowance were larger."""
    phi_depends_on_points = options.m is None or options.learn
    if not phi_depends_on_points:
        return keep_all(classes), None
    kept = keep_disjoint(classes, options)
    if kept is None:
        return keep_all(classes), None
    if not options.allows(kept):
        return keep_all(classes), kept
    return kept, None


def _confirmed(
    refused: KeptMasks, classes: Sequence[np.ndarray], names: list, options: FitOptions
) -> KeptMasks | None:
    """A choice of points whose number, as the allowance, would certify. None if none was found.

    To end the overlaps may not be enough, since δ or the number of rows can ask for more.
    """
    if not options.spares_classes(refused):
        return refused  # it shows which class stands in the way
    generous = replace(options, allowance=sum(map(len, classes)), progress=False)
    result = fit_for_margins(classes, names, generous)
    if result.failures:
        return result.refused
    return max(refused, result.kept, key=count_left_out)


def _kept_under(
    phi: np.ndarray, classes: Sequence[np.ndarray], options: FitOptions
) -> KeptMasks | None:
    """The points to keep so that every margin under `phi` exceeds δ."""
    delta = options.delta or 0
    largest_class = max(map(len, classes))

    def is_separated(_: ClassPair, a: ClassSet, b: ClassSet) -> bool:
        return widest_test(phi, a, b, largest_class).margin > delta

    return keep_separated(classes, options, is_separated, phi, delta)


def _solve_all_pairs(
    pair_margins: PairMargins, m: int, kept: KeptMasks, names: list, options: FitOptions
) -> FitResult:
    """The embedding with `m` rows, and what it does for each pair."""
    sets = pair_margins.sets
    phi = pair_margins.phi(m)
    class_count = len(names)
    margins = np.full((class_count, class_count), np.nan)
    duals = np.zeros((class_count, class_count, m))
    thresholds = np.zeros((class_count, class_count))
    failures = []
    with progress_bar(f"pairs at m = {m}", len(pair_margins.pairs), options.progress) as advance:
        for a, b in sorted(pair_margins.pairs):
            test = pair_margins.test((a, b), m)
            if test.margin <= (options.delta or 0):
                are_disjoint = pair_margins.disjoint((a, b))
                failures.append(Failure((names[a], names[b]), test.margin, are_disjoint))
            if test.margin == 0:
                weights = [options.weights[own][kept[own]] for own in (a, b)]
                test = _logistic_test(phi, sets[a], sets[b], weights, options)
            margins[a, b] = test.margin
            margins[b, a] = test.margin
            duals[a, b] = test.dual
            thresholds[a, b] = test.threshold
            advance(1)

    delta = options.delta
    if delta is None and (margins > 0).any():
        delta = delta_below(float(margins[margins > 0].min()))
    code_range = np.zeros((2, m), np.int64)
    if delta is not None:
        code_range = pair_margins.code_range(m, delta)
    return FitResult(
        kept=kept,
        sets=list(sets),
        phi=phi.copy(),  # it may be a view of more rows
        dither=pair_margins.dither(m, delta or 0),
        delta=delta,
        code_range=code_range,
        duals=duals - duals.swapaxes(0, 1),
        thresholds=thresholds - thresholds.T,
        margins=margins,
        failures=tuple(failures),
    )


def _logistic_test(
    phi: np.ndarray, a: ClassSet, b: ClassSet, weights: list[np.ndarray], options: FitOptions
) -> PairTest:
    """For two images that overlap. The solver has no test for them, and `predict` needs one."""
    images = [a.points @ phi.T, b.points @ phi.T]
    hyperplanes = next(hyperplanes_of_pair(images, weights, replace(options, noise=0.0)))
    (normal,) = hyperplanes.normals
    (constant,) = hyperplanes.constants
    norm = np.abs(normal).sum() or 1
    return PairTest(margin=0.0, dual=normal / norm, threshold=-constant / norm)
