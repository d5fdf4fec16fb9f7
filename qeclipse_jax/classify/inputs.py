"""A user's labels: checked, and searched for likely slips."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from ..io.text import folded

MAX_CLASSES = 100


class LabelWarning(UserWarning):
    """A label may not be what was meant."""


def checked_labels(labels: Any, count: int) -> np.ndarray:
    """A vector of numbers or of strings, which can be sorted and stored without pickle."""
    # From a list of numbers and strings, NumPy would silently make strings of all.
    array = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(f"there are {count:,} points, but the labels have shape {array.shape}")
    array = array.reshape(count)
    missing = np.flatnonzero(pd.isna(array))
    if len(missing):
        raise ValueError(f"the label of row {missing[0]} is missing")
    if array.dtype.kind in "OT":  # objects, and strings of variable width
        values = array.tolist()
        array = np.array(values)
        is_mixed = len({isinstance(value, str) for value in values}) > 1
        if array.dtype.kind == "O" or is_mixed:
            raise ValueError("the labels must be all numbers or all strings")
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


def label_warnings(names: np.ndarray) -> list[str]:
    """A message for each name that spans lines, and for each group of names that look alike."""
    messages = []
    alike = defaultdict(list)
    for name in names.tolist():
        if "\n" in str(name):
            messages.append(
                f"the label {name!r:.60} spans lines; a stray quote may have joined rows"
            )
        # A final full stop goes, and so do the zeros of 1.0.
        simplified = re.sub(r"\.0*$", "", folded(str(name)))
        alike[simplified].append(repr(name))
    for group in alike.values():
        if len(group) > 1:
            messages.append(
                f"the labels {' and '.join(group)} differ only in case, width or a final point, "
                "and count as different classes"
            )
    return messages
