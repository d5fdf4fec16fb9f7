"""A user's labels, groups and weights: checked, and searched for likely slips."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from .._core.text import folded
from .points import MAX_MAGNITUDE, check_unmasked

MAX_CLASSES = 100
_LEAST_POINTS_TO_WARN = 16  # of a pair of classes; fewer are plainly a toy
_MOST_REPEATED = 0.1  # the share of held-out rows that may equal fitted ones without a warning


class LabelWarning(UserWarning):
    """The labels may not be what was meant, or a certificate may say little about them."""


def checked_labels(labels: Any, count: int, noun: str = "label") -> np.ndarray:
    """A vector of numbers or of strings, which can be sorted and stored without pickle."""
    check_unmasked(f"the list of {noun}s", labels)
    # From a list of numbers and strings, NumPy would silently make strings of all.
    array = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(f"there are {count:,} points, but the {noun}s have shape {array.shape}")
    array = array.reshape(count)
    missing = np.flatnonzero(pd.isna(array))
    if len(missing):
        raise ValueError(f"the {noun} of row {missing[0]} is missing")
    if array.dtype.kind in "OT":  # objects, and strings of variable width
        values = array.tolist()
        array = np.array(values)
        is_mixed = len({isinstance(value, str) for value in values}) > 1
        if array.dtype.kind == "O" or is_mixed:
            raise ValueError(f"the {noun}s must be all numbers or all strings")
    return array


def class_names(labels: np.ndarray) -> np.ndarray:
    """The distinct labels, sorted."""
    names = np.unique(labels)
    if len(names) < 2:
        found = f"every label is {names.item(0)!r}" if len(names) else "there are no points"
        raise ValueError(f"at least two classes are needed, but {found}")
    if len(names) > MAX_CLASSES:
        raise ValueError(
            f"there are {len(names):,} different labels, and the limit is {MAX_CLASSES} classes; "
            "check that these are the labels, or certify a few classes at a time"
        )
    return names


def label_warnings(names: np.ndarray, noun: str = "label") -> list[str]:
    """A message for each name that spans lines, and for each group of names that look alike."""
    messages = []
    alike = defaultdict(list)
    for name in names.tolist():
        if "\n" in str(name):
            messages.append(
                f"the {noun} {name!r:.60} spans lines; a stray quote may have joined rows"
            )
        # A final full stop goes, and so do the zeros of 1.0.
        simplified = re.sub(r"\.0*$", "", folded(str(name)))
        alike[simplified].append(repr(name))
    for group in alike.values():
        if len(group) > 1:
            messages.append(
                f"the {noun}s {' and '.join(group)} differ only in case, width or a final point, "
                "and count as different ones"
            )
    return messages


def too_few_points(classes: Sequence[np.ndarray], dimensions: int) -> str | None:
    """A warning if even the two largest classes would be separable under nearly any labels.

    By Cover's theorem, a hyperplane splits N points in general position in d dimensions, under
    random labels, with the chance that a binomial count of N − 1 fair trials is at most d. Each
    test sees at most `dimensions` of the points' own.
    """
    two_largest = sorted(classes, key=len)[-2:]
    count = sum(map(len, two_largest))

    def nearly_always_split(d: int) -> bool:
        chance_of_failing = 1 - bdtr(min(d, count - 1), count - 1, 0.5)
        return bool(math.comb(len(classes), 2) * chance_of_failing <= 0.05)  # for any of the pairs

    if count < _LEAST_POINTS_TO_WARN or not nearly_always_split(dimensions):
        return None
    points = np.vstack(two_largest)
    spans = np.ptp(points, axis=0)
    rank = int(np.linalg.matrix_rank((points - points[0]) / np.where(spans > 0, spans, 1)))
    if not nearly_always_split(min(rank, dimensions)):
        return None
    return (
        f"the two largest classes have only {count:,} points in {rank:,} dimensions, so almost any "
        "labels would certify; give holdout to see how it does on new points"
    )


def repeated_rows(
    points: np.ndarray, held_rows: np.ndarray, members: Sequence[np.ndarray]
) -> str | None:
    """A warning if many held-out points are also among the `members` that were fitted."""
    fitted = {hash(points[row].tobytes()) for rows in members for row in rows}
    repeats = sum(hash(points[row].tobytes()) in fitted for row in held_rows)
    if repeats <= max(_MOST_REPEATED * len(held_rows), 1):
        return None
    return (
        f"{repeats:,} of the {len(held_rows):,} held-out points also appear in the fit. If they "
        "are copies, the rows are not independent and the accuracy is too high; give groups"
    )


def checked_sample_weight(sample_weight: Any, count: int) -> np.ndarray:
    """A weight for each point."""
    if sample_weight is None:
        return np.ones(count)
    check_unmasked("sample_weight", sample_weight)
    weights = np.asarray(sample_weight)
    if weights.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must hold numbers, got {weights.dtype}")
    if weights.shape != (count,):
        raise ValueError(f"there are {count:,} points, but sample_weight has shape {weights.shape}")
    weights = weights.astype(float)
    bad = np.flatnonzero(~((weights >= 0) & (weights < MAX_MAGNITUDE)))
    if len(bad):
        raise ValueError(
            f"sample_weight must be from 0 to below {MAX_MAGNITUDE:g}, but row {bad[0]} has "
            f"{weights[bad[0]]:g}"
        )
    if count and not weights.any():
        raise ValueError("sample_weight is zero for every point")
    return weights


def checked_class_weight(class_weight: Any, names: list, totals: np.ndarray) -> np.ndarray:
    """A factor for each class. `totals` holds the sum of each class's sample weights."""
    if class_weight is None:
        return np.ones(len(names))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.mean() / totals
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            "class_weight must be 'balanced' or a dictionary from labels to weights, got "
            f"{class_weight!r:.60}"
        )
    # A part of the data, such as a fold, may lack a class that the dictionary names.
    names_every_class = all(name in class_weight for name in names)
    for name, weight in class_weight.items():
        if name not in names and not names_every_class:
            raise ValueError(f"class_weight names {name!r}, which is not one of the classes")
        if not (isinstance(weight, Real) and 0 < float(weight) < MAX_MAGNITUDE):
            raise ValueError(
                f"class_weight must be above 0 and below {MAX_MAGNITUDE:g}, but {name!r} has "
                f"{weight!r}"
            )
    return np.array([class_weight.get(name, 1) for name in names], float)
