"""A user's points and labels, checked and turned into plain arrays."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

MAX_NUMBERS = 2**27  # points times features
MAX_CLASSES = 100
LARGEST = 1e100  # so that squares stay finite


def check_size(points: int, features: int) -> None:
    if points * features > MAX_NUMBERS:
        raise ValueError(
            f"{points:,} points of {features:,} features are past the limit of {MAX_NUMBERS:,} "
            "numbers; keep fewer features, or certify a few classes at a time"
        )


def column_names(x: Any) -> tuple[str, ...] | None:
    named = isinstance(x, pd.DataFrame) and all(isinstance(name, str) for name in x.columns)
    return tuple(x.columns) if named and x.columns.is_unique else None


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def checked_points(x: Any, row_name: Callable[[int], str] = "row {} of x".format) -> np.ndarray:
    """`x` as a float64 matrix. An error names the first cell that is not a finite number."""
    try:
        shape = np.shape(x)
    except ValueError:
        raise ValueError("the rows of x differ in length") from None
    if len(shape) != 2 or shape[1] == 0:
        raise ValueError(f"x must have a row of features for each point, got shape {shape}")
    check_size(*shape)
    cells = x.toarray() if issparse(x) else np.asarray(x)
    if cells.dtype.kind in "cmM":
        raise ValueError(f"x must hold real numbers, got {cells.dtype}")
    if cells.dtype.kind in "OUS":
        points = np.frompyfunc(_number, 1, 1)(cells).astype(float)
    else:
        points = cells.astype(float, copy=False)
    good = (points > -LARGEST) & (points < LARGEST)
    if np.ma.isMaskedArray(x):
        good &= ~x.mask
    if not good.all():
        row, column = map(int, np.unravel_index(np.argmin(good), shape))
        cell = cells.item(row, column)
        name = x.columns.tolist()[column] if isinstance(x, pd.DataFrame) else column
        empty = np.all(pd.isna(cell)) or abs(points[row, column]) < LARGEST
        fault = "is empty" if empty else f"holds {cell!r:.60}, not a number below {LARGEST:g}"
        raise ValueError(f"{row_name(row)}, column {name!r}, {fault}")
    return points


def checked_labels(labels: Any, count: int) -> np.ndarray:
    """A vector of numbers or of strings, which can be sorted and stored without pickle."""
    array = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(f"there are {count:,} points, but the labels have shape {array.shape}")
    array = array.reshape(count)
    for row in np.flatnonzero(pd.isna(array)):
        raise ValueError(f"the label of row {row} is missing")
    if array.dtype.kind in "OT":
        values = array.tolist()
        array = np.array(values)
        if array.dtype.kind == "O" or len({isinstance(value, str) for value in values}) > 1:
            raise ValueError("the labels must be all numbers or all strings")
    return array


def class_names(labels: np.ndarray) -> np.ndarray:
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


class LabelWarning(UserWarning):
    """A label may not be what was meant."""


def folded(text: str) -> str:
    """The same for texts that differ only in letter case or in the width of their characters."""
    return unicodedata.normalize("NFKC", text).casefold()


def label_warnings(names: np.ndarray) -> list[str]:
    groups, found = defaultdict(list), []
    for name in names.tolist():
        # A final full stop goes, and so do the zeros of 1.0.
        groups[re.sub(r"\.0*$", "", folded(str(name)))].append(repr(name))
        if "\n" in str(name):
            found.append(f"the label {name!r:.60} spans lines; a stray quote may have joined rows")
    return found + [
        f"the labels {' and '.join(group)} differ only in case, width or a final point, and count "
        "as different classes"
        for group in groups.values()
        if len(group) > 1
    ]


def fingerprint(points: np.ndarray) -> str:
    """Stored with a certificate. Any change needs a new format version."""
    return hashlib.sha256(np.ascontiguousarray(points, "<f8").data).hexdigest()


def printable(label: Any, width: int) -> str:
    """A label for a table or an axis: control characters spelled out, and a long middle cut."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))
    return text if len(text) <= width else f"{text[: width // 2]}...{text[3 - width // 2 :]}"
