"""A user's points as a float64 matrix, and the limits on their number and size."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

MAX_NUMBERS = 2**27  # points times features
MAX_MAGNITUDE = 1e100  # so that squares stay finite


def check_size(points: int, features: int) -> None:
    if points * features > MAX_NUMBERS:
        raise ValueError(
            f"{points:,} points of {features:,} features are past the limit of {MAX_NUMBERS:,} "
            "numbers; keep fewer features, or certify a few classes at a time"
        )


def check_unmasked(name: str, given: Any) -> None:
    """NumPy's conversions drop a mask, and would take the numbers under it for data."""
    rows = given if isinstance(given, list | tuple) else [given]
    if any(map(np.ma.is_masked, rows)):
        raise ValueError(f"{name} has masked entries; fill them in, or leave their rows out")


def column_names(x: Any) -> tuple[str, ...] | None:
    """The names of a DataFrame's columns, if they are distinct strings."""
    if not isinstance(x, pd.DataFrame):
        return None
    are_strings = all(isinstance(name, str) for name in x.columns)
    return tuple(x.columns) if are_strings and x.columns.is_unique else None


def checked_points(x: Any, row_name: Callable[[int], str] = "row {} of x".format) -> np.ndarray:
    """`x` as a float64 matrix. An error names the first cell that is not a finite number."""
    check_unmasked("x", x)
    try:
        shape = np.shape(x)
    except ValueError:
        raise ValueError("the rows of x differ in length") from None
    if len(shape) != 2 or shape[1] == 0:
        raise ValueError(f"x must have a row of features for each point, got shape {shape}")
    check_size(*shape)

    if issparse(x) and x.dtype == np.float32:
        x = x.tocoo().astype(np.float64, copy=True)  # or duplicates would be summed in float32
    cells = x.toarray() if issparse(x) else np.asarray(x)
    if cells.dtype.kind in "cmM":  # complex numbers, durations and dates
        raise ValueError(f"x must hold real numbers, got {cells.dtype}")
    if cells.dtype.kind in "OUS":  # objects and strings
        points = np.frompyfunc(_float_or_nan, 1, 1)(cells).astype(float)
    else:
        points = cells.astype(float, copy=False)

    is_good = (points > -MAX_MAGNITUDE) & (points < MAX_MAGNITUDE)
    if is_good.all():
        return points

    row, column = map(int, np.unravel_index(np.argmin(is_good), shape))
    cell = cells.item(row, column)
    name = x.columns.tolist()[column] if isinstance(x, pd.DataFrame) else column
    if np.all(pd.isna(cell)):
        fault = "is empty"
    else:
        fault = f"holds {cell!r:.60}, not a number below {MAX_MAGNITUDE:g}"
    raise ValueError(f"{row_name(row)}, column {name!r}, {fault}")


def _float_or_nan(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan
