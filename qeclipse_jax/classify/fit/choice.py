"""Run the fit that the options call for, and ask the other one where it may do better."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..._core.progress import progress_bar
from .for_budget import as_result, first_allowed, fit_for_budget, has_row_per_pair
from .for_margins import fit_for_margins
from .options import FitOptions, FitResult, count_left_out
from .sign_rows import pair_row_candidates, split_row_candidates

_MOST_CLASSES_TO_SEARCH = 12  # for which a search over learned rows takes under a minute


def fit(classes: Sequence[np.ndarray], names: list, options: FitOptions) -> FitResult:
    if options.budget is not None:
        result = _or_widest_margins(
            fit_for_budget(classes, names, options), classes, names, options
        )
    else:
        result = fit_for_margins(classes, names, options)
        if options.learn and options.m is None and options.delta is None:
            result = _or_one_bit_rows(result, classes, names, options)
    return _judged_with_outliers(result, classes, options)


def _or_widest_margins(
    result: FitResult, classes: Sequence[np.ndarray], names: list, options: FitOptions
) -> FitResult:
    """If a budget's fit failed, rows that are learned for the worst point alone may still fit."""
    assert options.budget is not None
    all_are_separable = all(failure.more_rows_help for failure in result.failures)
    if not (result.failures and all_are_separable and len(classes) <= _MOST_CLASSES_TO_SEARCH):
        return result
    max_m = min(options.max_m, options.budget)
    widest = fit_for_margins(classes, names, replace(options, learn=True, max_m=max_m, allowance=0))
    if widest.failures or widest.bits is None or widest.bits > options.budget:
        return result
    return replace(widest, budget=options.budget)


def _or_one_bit_rows(
    result: FitResult, classes: Sequence[np.ndarray], names: list, options: FitOptions
) -> FitResult:
    """A narrow margin takes many bits of a uniform range, but only one bit of a sign."""
    if any(failure.more_rows_help is False for failure in result.failures):
        return result
    budget = options.max_m
    if not result.failures and result.bits is not None:
        budget = min(result.bits - 1, budget)
        options = replace(options, allowance=count_left_out(result.kept))
    options = replace(options, budget=budget)

    families = [split_row_candidates]
    if has_row_per_pair(len(classes), options):
        families.append(pair_row_candidates)
    for candidates in families:
        selection = first_allowed(candidates(classes, options), classes, options)
        if selection is None or selection.kept is None:
            continue
        signs = as_result(selection, classes, names, options)
        if signs.failures:
            continue
        row = pd.DataFrame({"m": [len(signs.phi)], "delta": [signs.delta], "bits": [signs.bits]})
        table = pd.concat([row, result.table], ignore_index=True).sort_values(
            "m", kind="stable", ignore_index=True
        )
        return replace(signs, table=table, budget=signs.bits)
    return result


def _judged_with_outliers(
    result: FitResult, classes: Sequence[np.ndarray], options: FitOptions
) -> FitResult:
    """Sets that overlap may come apart once points are left out, so their failure proves nothing.

    More rows are known to help if a bit for each pair certifies within the allowance.
    """
    has_overlap = any(failure.more_rows_help is False for failure in result.failures)
    if not (has_overlap and options.allowance):
        return result
    rows_help = None
    is_untried = not has_row_per_pair(len(classes), options)
    if is_untried and math.comb(len(classes), 2) <= options.max_m:
        with progress_bar("trying a bit for each pair", None, options.progress) as advance:
            candidates = pair_row_candidates(classes, replace(options, on_step=advance))
            selection = first_allowed(candidates, classes, options)
        if selection is not None and selection.kept is not None:
            rows_help = True
    failures = tuple(
        failure if failure.more_rows_help else replace(failure, more_rows_help=rows_help)
        for failure in result.failures
    )
    return replace(result, failures=failures)
