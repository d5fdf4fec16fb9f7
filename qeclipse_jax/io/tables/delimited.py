"""Delimited text: which columns are which, and their cells as numbers and labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._core.checks import warn_ignored
from ..pipes import Source
from ..points import check_size, checked_points
from ..text import folded
from .dialect import Dialect, header_names
from .numerals import is_grouped, is_number, number

_NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "?"}  # how an empty cell is written
_CHUNK = 2**19  # numbers held at once


class Table:
    """A file whose header has been found. Columns are numbered from 0, and data rows from 1."""

    def __init__(
        self, path: Source, dialect: Dialect, wanted: Sequence[str], numeric: bool = False
    ) -> None:
        self.path, (self.dialect, self.notes) = path, dialect.settled(path, wanted, numeric)
        cells = self.dialect.read(path, header=None, nrows=1, dtype=str).iloc[0].fillna("")
        numbers = [str(k + 1) for k in range(len(cells))]
        self.names = header_names(cells) if dialect.header else numbers
        self.dropped = 0
        self.has_grouping = False

    def places(self, wanted: Iterable[str]) -> list[int]:
        """Of the columns with these names, in another letter case if need be."""
        exact, loose, places = dict[str, list[int]](), dict[str, list[int]](), []
        for k, name in enumerate(self.names):
            exact.setdefault(name, []).append(k)
            loose.setdefault(folded(name), []).append(k)
        wanted = list(wanted)
        for name in wanted:
            found = exact.get(name) or [
                k for k in loose.get(folded(name), []) if self.names[k] not in wanted
            ]
            if len(found) > 1:
                raise ValueError(f"{self.path} has {len(found)} columns named {name!r}")
            if not found:
                raise ValueError(f"{self.path} has no column {name!r}; {self._advice()}")
            places += found
        taken = [
            (self.names[k], name)
            for k, name in zip(places, wanted, strict=True)
            if self.names[k] != name
        ]
        if taken:
            more = f", and {len(taken) - 1} more likewise" * (len(taken) > 1)
            self.notes.append("the column {!r} is taken for {!r}".format(*taken[0]) + more)
        return places

    def _advice(self) -> str:
        if not self.dialect.header:
            return f"with --no-header, its columns go by number, from 1 to {len(self.names)}"
        shown = ", ".join(f"{name!r:.60}" for name in self.names[:8]) + ", ..." * (
            len(self.names) > 8
        )
        sep = self.dialect.separator(self.path)
        return (
            f"its header reads as {shown}. If that is data, give --no-header, and columns by "
            f"number from 1. Give --sep if fields are not split at {sep!r}, "
            "--skip-rows if a title stands above the header, or --encoding if it is garbled"
        )

    def has_numbers_for_names(self, columns: Sequence[int]) -> bool:
        counted = self.names == list(map(str, range(len(self.names))))  # as pandas writes them
        names = {self.names[k].lower() for k in columns if self.names[k] != f"Unnamed: {k}"}
        names -= {*_NO_NUMBER, "true", "false"}
        numeric = bool(names) and all(map(is_number, names))
        return numeric and self.dialect.header and not counted

    def is_data(self) -> ValueError:
        return ValueError(
            f"the first row of {self.path} is data; add a header that names the columns, or give "
            "--no-header, and columns by number from 1"
        )

    def frames(self, text: Sequence[int], rows: int | None = None) -> Iterator[pd.DataFrame]:
        """The rows that are not blank: all at once, or so many at a time."""
        top, width = 0 if self.dialect.header else None, len(self.names)
        options = {"header": top, "names": range(width), "dtype": dict.fromkeys(text, str)}
        if rows is None:
            with self.path.open("rb") as file:
                check_size(sum(1 for _ in file) - 1 - self.dialect.skip_rows, width - len(text))
        frames = (
            self.dialect.chunks(self.path, rows, **options)
            if rows
            else [self.dialect.read(self.path, **options)]
        )
        count = last = 0
        for frame in frames:
            frame.index += 1
            if not (blank := frame.isna().all(axis=1)).all():
                frame = frame[~blank] if blank.any() else frame
                count, last = count + len(frame), frame.index[-1]
                yield frame
        if not count:
            raise ValueError(f"{self.path} has no rows below its header")
        if last > count:
            self.notes.append(
                f"skipped {last - count:,} of the rows of {self.path}, whose cells are all empty"
            )

    def points(
        self, frame: pd.DataFrame, columns: Sequence[int], labels: Any = None
    ) -> pd.DataFrame:
        """These columns as numbers, less any rows that are to be dropped."""
        decimal, features = self.dialect.decimal or ".", frame[list(columns)].copy(deep=False)
        for k, kind in features.dtypes.items():
            if kind.kind not in "iufb":
                self._note_grouping(features[k], decimal)
                features[k] = _numbers(features[k], decimal)
        if self.dialect.drop_empty:
            empty = features.isna().any(axis=1) | (labels == "")
            features, self.dropped = features[~empty], self.dropped + int(empty.sum())
        features = features.set_axis([self.names[k] for k in columns], axis=1)
        try:
            points = checked_points(
                features, lambda row: f"{self.path}, data row {features.index[row]}"
            )
        except ValueError as error:
            hint = f"--decimal sets the decimal mark, now {decimal!r}"
            hint = "--drop-empty drops such rows" if "is empty" in str(error) else hint
            raise ValueError(f"{error}; {hint}, and --ignore COLUMN leaves a column out") from None
        return pd.DataFrame(points, features.index, features.columns, copy=False)

    def _note_grouping(self, column: pd.Series, decimal: str) -> None:
        if self.has_grouping:
            return
        for cell in column:
            if isinstance(cell, str) and is_grouped(cell, decimal):
                self.has_grouping = True
                self.notes.append(
                    f"the numbers of {self.path} have thousands marks: {cell.strip()!r} is read as "
                    f"{number(cell, decimal):.15g}"
                )
                return

    def note_dropped(self) -> None:
        if self.dialect.drop_empty:
            rows = f"{self.dropped:,} row{'s' * (self.dropped != 1)}"
            self.notes.append(f"dropped {rows} of {self.path} for an empty cell")

    def features(self, frame: pd.DataFrame, others: Sequence[int]) -> list[int]:
        """All columns but those `others`, a saved index, and empty ones with no name."""
        kept = []
        for k, name in enumerate(self.names):
            column, nameless = frame[k], name == f"Unnamed: {k}"
            if k in others or ((nameless or not self.dialect.header) and column.isna().all()):
                continue
            counts = (
                column.dtype.kind in "if" and len(column) > 2 and (column.diff()[1:] == 1).all()
            )
            if nameless and counts:
                self.notes.append(
                    f"column {k + 1} has no name and counts the rows, so it is left out"
                )
            elif name.startswith("Unnamed: "):
                raise ValueError(
                    f"column {k + 1} of {self.path} has no name, like a saved index; leave it out "
                    f"with --ignore '{name.encode('unicode_escape').decode()}', or name it"
                )
            else:
                if counts or name.lower() in ("index", "id", "level_0"):
                    self.notes.append(
                        f"column {name!r} looks like an index, and is used as a feature; leave it "
                        f"out with --ignore {name!r}"
                    )
                kept.append(k)
        if not kept:
            raise ValueError(f"{self.path} has no column of features")
        return kept


def _trimmed(column: pd.Series) -> pd.Series:
    return column.fillna("").str.strip().str.normalize("NFC")


def _labels(path: Source, text: pd.Series) -> np.ndarray:
    """Text, unless every label is an integer as Python would write it."""
    for row in text.index[text == ""]:
        raise ValueError(f"{path}, data row {row}, has no label")
    whole = text.str.fullmatch("0|-?[1-9][0-9]{0,17}").all()
    return np.array(text.tolist(), dtype=np.int64 if whole else str)


def read_labels(path: Source, label: str | None, dialect: Dialect) -> tuple[np.ndarray, list[str]]:
    """The column `label` of a table, or else one label on each line. Also notes for the user."""
    if label is None:
        frame = dialect.read(path, header=None, dtype=str)
        if frame.shape[1] > 1:
            raise ValueError(f"{path} has {frame.shape[1]} columns; name one with --label")
        frame.index += 1
        labels = _labels(path, _trimmed(frame[0]))
        note = f"the first line of {path} is a class of one point; if it is a header, give --label"
        return labels, [note] * bool((labels == labels[0]).sum() == 1)
    table = Table(path, replace(dialect, decimal="."), [label])
    (place,) = table.places([label])
    (frame,) = table.frames(range(len(table.names)))
    return _labels(path, _trimmed(frame[place])), table.notes


def _numbers(column: pd.Series, decimal: str) -> pd.Series:
    """A column that pandas left as text: the cells that are numbers, and the others as they are."""

    def parse(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        value = number(cell, decimal)
        if value is not None:
            return value
        return np.nan if cell.strip().lower() in _NO_NUMBER else _Text(cell)

    return column.astype(object).map(parse)


class _Text(str):
    """Not a number in this dialect, even if Python would take it for one."""

    def __float__(self) -> float:
        return np.nan


def read_table(
    path: Source, label: str | None, ignore: list[str], dialect: Dialect
) -> tuple[pd.DataFrame, np.ndarray | None, np.ndarray, list[str]]:
    """The features, the labels if they are in this file, a mask of the rows kept, and notes."""
    wanted = [*ignore, *([] if label is None else [label])]
    table = Table(path, dialect, wanted)
    text = table.places(wanted)
    if label is not None and text[-1] in text[:-1]:
        warn_ignored(f"--ignore {label}", "that column holds the labels, and is no feature anyway")
    (frame,) = table.frames(text)
    labels = None if label is None else _trimmed(frame[text[-1]])
    if labels is not None and table.has_numbers_for_names([k for k in frame if k not in text]):
        if (labels == table.names[text[-1]]).any():
            raise table.is_data()
        table.notes.append(
            f"the first row of {path} is taken as its header, though it holds numbers; give "
            "--no-header if it is data"
        )
    if labels is not None and dialect.drop_empty:
        missing = labels.str.lower().isin(_NO_NUMBER)
        if labels[~missing].map(is_number).all():  # among words, NA may be a label
            labels = labels.mask(missing, "")
    points = table.points(frame, table.features(frame, text), labels)
    table.note_dropped()
    found = None if labels is None else _labels(path, labels[points.index])
    return points, found, frame.index.isin(points.index), table.notes


def stream_table(
    path: Source,
    columns: Sequence[str] | None,
    count: int,
    ignore: list[str],
    dialect: Dialect,
    notes: list[str],
) -> Iterator[pd.DataFrame]:
    """These `columns`, or without names `count` of them in order, a few rows at a time."""
    named = list(columns or []) if dialect.header else []
    if named and ignore:
        warn_ignored("--ignore", "the certificate names its columns, and exactly those are read")
    table = Table(path, dialect, named or ignore, bool(named))
    notes += table.notes
    table.notes = notes
    places = table.places(named)
    others = sorted(set(range(len(table.names))) - set(places)) if named else table.places(ignore)
    for frame in table.frames(others, max(_CHUNK // len(table.names), 1)):
        if not places:
            places = table.features(frame, others)
            if table.has_numbers_for_names(places):
                raise table.is_data()
            if len(places) != count and columns and all(map(str.isdecimal, columns)):
                places = table.places(columns)
            if len(places) != count:
                raise ValueError(
                    f"{path} has {len(places)} columns of features, but the certificate takes "
                    f"{count}, in order; leave the others out with --ignore"
                )
        yield table.points(frame, places)
    table.note_dropped()
