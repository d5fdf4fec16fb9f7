"""Points and labels from a user's files or pipes, whether they hold text or NumPy arrays.

A file of labels may be a NumPy file, a text with one label on each line, or a table. It need not be
laid out as the points are: the flags of the layout apply to it only if they fit it. If it has one
line too many, and the first is its only label that does not repeat, that line is taken as a header.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...io.pipes import Source, rereadable
from ..points import checked_points
from .arrays import (
    is_numpy,
    numpy_kind,
    only_array,
    read_arrays,
    stream_array,
    take_named,
    warn_not_a_table,
    warn_of_absent_arrays,
)
from .delimited import ExtraColumns, read_labels, read_table, stream_table
from .dialect import Dialect

_NO_LABELS = "name the labels' column or array with --label, or their file with --labels"
_NO_EXTRAS = ExtraColumns()


class LabelledPoints(NamedTuple):
    points: Any  # an array, or a DataFrame that is indexed by the numbers of its data rows
    labels: Any
    notes: list[str]  # for the user, on what was guessed or dropped
    groups: np.ndarray | None
    weights: np.ndarray | None


def read_data(
    path: Source,
    label: str | None,
    labels_path: Source | None,
    ignore: list[str],
    dialect: Dialect,
    extras: ExtraColumns = _NO_EXTRAS,
) -> LabelledPoints:
    """All of the data. `label` names a column or an array of the file that has the labels."""
    if labels_path is None and label is None:
        raise ValueError(_NO_LABELS)
    with ExitStack() as stack:
        source = stack.enter_context(rereadable(path))
        if labels_path == path:  # a pipe can be read only once
            labels_path = source
        elif labels_path is not None:
            labels_path = stack.enter_context(rereadable(labels_path))
        read = _read_numpy_data if is_numpy(source) else _read_text_data
        return read(source, label, labels_path, ignore, dialect, extras)


def _read_text_data(
    path: Source,
    label: str | None,
    labels_path: Source | None,
    ignore: list[str],
    dialect: Dialect,
    extras: ExtraColumns,
) -> LabelledPoints:
    notes: list[str] = []
    if labels_path is None:
        table = read_table(path, label, ignore, extras, dialect, notes)
        return LabelledPoints(table.points, table.labels, notes, table.groups, table.weights)

    table = read_table(path, None, ignore, extras, dialect, notes)
    is_kept = table.is_kept
    rows = table.points.index
    # The other file may have a label for each blank row of the table too.
    counts = {len(is_kept), max([len(is_kept), *rows[-1:]])}
    labels = _labels_beside_a_table(labels_path, label, dialect, counts, notes)
    if len(rows) and np.size(labels) == rows[-1] and np.size(labels) > len(is_kept):
        is_kept = np.isin(np.arange(1, rows[-1] + 1), rows)
    labels = _kept_labels(path, labels_path, labels, is_kept)
    return LabelledPoints(table.points, labels, notes, table.groups, table.weights)


def _read_numpy_data(
    path: Source,
    label: str | None,
    labels_path: Source | None,
    ignore: list[str],
    dialect: Dialect,
    extras: ExtraColumns,
) -> LabelledPoints:
    if labels_path is None and numpy_kind(path) == ".npy":
        raise ValueError(_NO_LABELS)
    arrays = read_arrays(path, ignore)
    warn_of_absent_arrays(path, ignore)
    warn_not_a_table(path, dialect, used=["--drop-empty", *_flags_for_labels(labels_path, label)])
    if labels_path is None:
        assert label is not None
        labels = take_named(path, arrays, label)
    groups = None if extras.groups is None else take_named(path, arrays, extras.groups)
    weights = None if extras.weights is None else take_named(path, arrays, extras.weights)
    points = only_array(path, arrays)
    if points.ndim > 2 and points.size:  # images
        points = points.reshape(len(points), -1)

    notes = []
    is_kept = np.ones(points.shape[:1], bool)
    if dialect.drop_empty and points.ndim == 2 and points.dtype.kind == "f":
        is_kept = ~np.isnan(points).any(axis=1)
        points = points[is_kept]
        notes.append(_note_on_nans(path, int((~is_kept).sum())))
    if labels_path is not None:
        labels = _read_separate_labels(labels_path, label, dialect, {is_kept.size}, notes)
    if points.ndim > 0:  # a lone number is refused later, for its shape
        labels = _kept_labels(path, labels_path or path, labels, is_kept)
    groups = _kept_entries(path, extras.groups, groups, is_kept)
    weights = _kept_entries(path, extras.weights, weights, is_kept)
    return LabelledPoints(points, labels, notes, groups, weights)


def _kept_entries(
    path: Source, name: str | None, array: np.ndarray | None, is_kept: np.ndarray
) -> np.ndarray | None:
    if array is None:
        return None
    if array.shape != is_kept.shape:
        raise ValueError(
            f"{path} has {is_kept.size:,} points, but its array {name!r} has shape {array.shape}"
        )
    return array[is_kept]


def _labels_beside_a_table(
    path: Source, label: str | None, dialect: Dialect, counts: set[int], notes: list[str]
) -> np.ndarray:
    """The flags may be for both files, or for the points alone. The count of labels shows which."""
    unflagged = Dialect(encoding=dialect.encoding, as_is=dialect.as_is, header=False)
    for tried in (dialect, unflagged):
        its_notes: list[str] = []
        with suppress(ValueError):
            labels = _read_separate_labels(path, label, tried, counts, its_notes)
            if np.size(labels) in counts:
                notes += its_notes
                return labels
    return _read_separate_labels(path, label, dialect, counts, notes)  # for its own refusal


def _is_a_name(label: str | None) -> bool:
    """A column that is asked for by name has a header, whatever the points have."""
    return label is not None and not label.isdecimal()


def _read_separate_labels(
    path: Source, label: str | None, dialect: Dialect, counts: set[int], notes: list[str]
) -> np.ndarray:
    if not is_numpy(path):
        has_header = dialect.header or _is_a_name(label)
        return read_labels(path, label, replace(dialect, header=has_header), counts, notes)
    arrays = read_arrays(path)
    if label is None:
        return only_array(path, arrays, hint="name it with --label")
    return take_named(path, arrays, label)


def _flags_for_labels(labels_path: Source | None, label: str | None) -> list[str]:
    """Those of a table's flags that matter to a separate file of labels."""
    if labels_path is None or is_numpy(labels_path):
        return []
    flags = ["--sep", "--skip-rows", "--encoding"]
    return flags if label is None or _is_a_name(label) else [*flags, "--no-header"]


def _kept_labels(
    path: Source, labels_path: Source, labels: np.ndarray, is_kept: np.ndarray
) -> np.ndarray:
    if labels.shape[:1] != is_kept.shape:
        raise ValueError(
            f"{path} has {len(is_kept):,} points, but {labels_path} has {labels.size:,} labels. "
            "Give --no-header for a table that has none; if the labels have one, name it with "
            "--label"
        )
    return labels[is_kept]


def stream_points(
    path: Source,
    names: Sequence[str] | None,
    count: int,
    ignore: list[str],
    dialect: Dialect,
    notes: list[str],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers, and points of `count` features with these `names`, a few at a time.

    It adds to `notes` as it goes. A pipe must have been made `rereadable`.
    """
    if not is_numpy(path):
        for frame in stream_table(path, names, count, ignore, dialect, notes):
            yield frame.index.to_numpy(), frame.to_numpy()
        return

    warn_not_a_table(path, dialect, used=["--drop-empty"])
    dropped = 0
    for rows, points in stream_array(path, ignore):
        if points.shape[1] != count:
            raise ValueError(
                f"{path} has {points.shape[1]} features, but the certificate takes {count}"
            )
        if dialect.drop_empty and points.dtype.kind == "f":
            has_nan = np.isnan(points).any(axis=1)
            rows = rows[~has_nan]
            points = points[~has_nan]
            dropped += int(has_nan.sum())
        yield rows, checked_points(points, partial(_row_name, path, rows))
    if dialect.drop_empty:
        notes.append(_note_on_nans(path, dropped))


def _row_name(path: Source, rows: np.ndarray, index: int) -> str:
    return f"{path}, data row {rows[index]}"


def _note_on_nans(path: Source, dropped: int) -> str:
    return f"dropped {dropped:,} rows of {path} for a NaN"
