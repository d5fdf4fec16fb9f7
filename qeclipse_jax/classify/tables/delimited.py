"""Points and labels from delimited text. Each function adds its notes for the user to a list."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._core.checks import warn_ignored
from ...io.pipes import Source
from .dialect import Dialect
from .numerals import is_number
from .parsing import read_frame
from .table import MISSING_VALUES, TextTable

_NUMBERS_AT_ONCE = 2**19


class ExtraColumns(NamedTuple):
    """The names of the columns, or arrays, that describe each point and are no features."""

    groups: str | None = None
    weights: str | None = None


class TableContents(NamedTuple):
    points: pd.DataFrame  # indexed by the numbers of their data rows, from 1
    labels: np.ndarray | None  # None if they are not in this file
    is_kept: np.ndarray  # for each row that is not blank, whether it gave a point
    groups: np.ndarray | None
    weights: np.ndarray | None


def read_table(
    path: Source,
    label: str | None,
    ignore: list[str],
    extras: ExtraColumns,
    dialect: Dialect,
    notes: list[str],
) -> TableContents:
    """All of a table. Every column is a feature but `label`, `extras` and those to `ignore`."""
    wanted = [name for name in (*ignore, extras.groups, label) if name is not None]
    table = TextTable(path, dialect, notes, wanted)
    text_columns = table.find_columns(wanted)
    label_column = None if label is None else text_columns[-1]
    if label_column in text_columns[: len(ignore)]:
        warn_ignored(f"--ignore {label}", "that column holds the labels, and is no feature anyway")
    group_column = None if extras.groups is None else text_columns[len(ignore)]
    weight_columns = table.find_columns([] if extras.weights is None else [extras.weights])
    if set(weight_columns) & set(text_columns):
        raise ValueError(f"--sample-weight names {extras.weights!r}, which another flag names too")
    if group_column is not None and group_column == label_column:
        raise ValueError(f"--groups names {extras.groups!r}, which holds the labels")
    frame = table.read_all(text_columns)

    label_cells = None
    if label_column is not None:
        label_cells = _trimmed(frame[label_column])
        other_columns = [column for column in frame.columns if column not in text_columns]
        if table.has_numbers_for_names(other_columns):
            if (label_cells == table.names[label_column]).any():
                raise _header_is_data(path)
            notes.append(
                f"the first row of {path} is taken as its header, though it holds numbers; give "
                "--no-header if it is data"
            )
        if dialect.drop_empty:
            label_cells = _with_missing_emptied(label_cells)

    group_cells = None
    if group_column is not None:
        group_cells = _trimmed(frame[group_column])
        if dialect.drop_empty:
            group_cells = _with_missing_emptied(group_cells)

    # The weights are numbers, so they are read along with the features.
    features = table.feature_columns(frame, [*text_columns, *weight_columns])
    table.check_no_index(frame, features)
    text_cells = [cells for cells in (label_cells, group_cells) if cells is not None]
    points = table.points(frame, [*features, *weight_columns], text_cells)
    weights = None
    if weight_columns:
        weights = points.iloc[:, -1].to_numpy()
        points = points.iloc[:, :-1]
    table.finish()
    labels = None if label_cells is None else _as_labels(path, label_cells[points.index])
    groups = None if group_cells is None else _as_labels(path, group_cells[points.index], "group")
    return TableContents(points, labels, frame.index.isin(points.index), groups, weights)


def read_labels(
    path: Source, label: str | None, dialect: Dialect, counts: Collection[int], notes: list[str]
) -> np.ndarray:
    """The column `label` of a table, or else one label on each line. One of `counts` would fit."""
    if label is None:
        frame = read_frame(path, dialect, header=None, dtype=str)
        if frame.shape[1] > 1:
            raise ValueError(f"{path} has {frame.shape[1]} columns; name one with --label")
        frame.index += 1
        cells = _trimmed(frame[0])
    else:
        # No number is read, so no decimal mark needs to be found.
        table = TextTable(path, replace(dialect, decimal="."), notes, [label])
        (column,) = table.find_columns([label])
        cells = _trimmed(table.read_all(text_columns=range(len(table.names)))[column])
        if dialect.header:
            return _as_labels(path, cells)

    is_alone = ~cells.duplicated(keep=False)
    if is_alone.iloc[0] and is_alone.sum() == 1 and len(cells) - 1 in counts:
        notes.append(f"the first line of {path}, {cells.iloc[0]!r}, is taken as its header")
        return _as_labels(path, cells.iloc[1:])
    if is_alone.iloc[0]:
        notes.append(
            f"the first line of {path} is a class of one point; if it is a header, give --label"
        )
    return _as_labels(path, cells)


def stream_table(
    path: Source,
    names: Sequence[str] | None,
    count: int,
    ignore: list[str],
    dialect: Dialect,
    notes: list[str],
) -> Iterator[pd.DataFrame]:
    """The features with these `names`, or else `count` of them in order, a few rows at a time."""
    columns = None
    if names and dialect.header:
        if ignore:
            warn_ignored(
                "--ignore", "the certificate names its columns, and exactly those are read"
            )
        table = TextTable(path, dialect, notes, names, wanted_are_features=True)
        columns = table.find_columns(names)
        text_columns = sorted(set(range(len(table.names))) - set(columns))
    else:
        table = TextTable(path, dialect, notes, ignore)
        text_columns = table.find_columns(ignore)

    rows_at_once = max(_NUMBERS_AT_ONCE // len(table.names), 1)
    held: list[pd.DataFrame] = []  # the last chunk waits, since its last row may be a total
    for frame in table.read_chunks(text_columns, rows_at_once):
        if columns is None:
            columns = _features_in_order(table, frame, text_columns, names, count)
        yield from held
        held = [table.points(frame, columns)]
    table.finish()
    yield from held


def _features_in_order(
    table: TextTable,
    frame: pd.DataFrame,
    excluded: Sequence[int],
    names: Sequence[str] | None,
    count: int,
) -> list[int]:
    columns = table.feature_columns(frame, excluded)
    if table.has_numbers_for_names(columns):
        raise _header_is_data(table.path)
    # A certificate from a table with no header names its features by their columns' numbers.
    if len(columns) != count and names and all(map(str.isdecimal, names)):
        columns = table.find_columns(names)
    if len(columns) != count:
        raise ValueError(
            f"{table.path} has {len(columns)} columns of features, but the certificate takes "
            f"{count}, in order; leave the others out with --ignore"
        )
    return columns


def _header_is_data(path: Source) -> ValueError:
    return ValueError(
        f"the first row of {path} is data; add a header that names the columns, or give "
        "--no-header, and columns by number from 1"
    )


def _trimmed(cells: pd.Series) -> pd.Series:
    return cells.fillna("").str.strip().str.normalize("NFC")


def _with_missing_emptied(cells: pd.Series) -> pd.Series:
    """Among numbers, a cell such as NA is an empty one. Among words, it may be a label."""
    is_missing = cells.str.lower().isin(MISSING_VALUES)
    others_are_numbers = cells[~is_missing].map(is_number).all()
    return cells.mask(is_missing, "") if others_are_numbers else cells


def _as_labels(path: Source, cells: pd.Series, noun: str = "label") -> np.ndarray:
    """Text, unless every label is an integer as Python would write it."""
    empty_rows = cells.index[cells == ""]
    if len(empty_rows):
        raise ValueError(f"{path}, data row {empty_rows[0]}, has no {noun}")
    are_integers = cells.str.fullmatch("0|-?[1-9][0-9]{0,17}").all()
    return np.array(cells.tolist(), dtype=np.int64 if are_integers else str)
