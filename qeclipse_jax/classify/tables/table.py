"""A table of text whose header has been found: its columns by name, and its cells as numbers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..._core.text import counted, folded
from ...io.pipes import Source
from ..points import check_size, checked_points
from .dialect import Dialect
from .layout import find_layout
from .numerals import is_grouped, is_number, parse_number
from .parsing import check_quotes, header_names, numbered_names, read_frame, read_frames, unnamed

MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "?"}  # how an empty cell is written
_MOST_NAMES_SHOWN = 8
_FEWEST_ROWS_WITH_TOTAL = 3  # above it; fewer add up to the next too often by chance


class TextTable:
    """Columns are numbered from 0, and data rows from 1.

    Attributes:
        dialect: the one that was given, with what it left open found.
        names: of the columns. Without a header they are "1", "2" and so on.
        notes: the list to which notes for the user are added.
    """

    def __init__(
        self,
        path: Source,
        dialect: Dialect,
        notes: list[str],
        wanted: Sequence[str],
        wanted_are_features: bool = False,
    ) -> None:
        """The `wanted` names help to find the header, as `find_layout` says."""
        self.path = path
        self.dialect, layout_notes = find_layout(path, dialect, wanted, wanted_are_features)
        first_row = read_frame(path, self.dialect, header=None, nrows=1, dtype=str).iloc[0]
        if dialect.header:
            self.names = header_names(first_row.fillna(""))
        else:
            self.names = numbered_names(len(first_row))
        if not dialect.as_is:
            check_quotes(path, self.dialect, len(self.names))
        self.notes = notes
        self.notes += layout_notes
        self._dropped_rows = 0
        self._has_noted_grouping = False
        self._column_sums = np.zeros(1)
        self._total_row: int | None = None  # the last row so far, if it sums those above it

    def find_columns(self, wanted: Sequence[str]) -> list[int]:
        """The columns with these names, in another letter case if need be."""
        by_name = defaultdict(list)
        by_folded_name = defaultdict(list)
        for column, name in enumerate(self.names):
            by_name[name].append(column)
            by_folded_name[folded(name)].append(column)

        columns = []
        inexact = []
        for name in wanted:
            found = by_name[name]
            if not found:
                alike = by_folded_name[folded(name)]
                found = [column for column in alike if self.names[column] not in wanted]
            if len(found) > 1:
                raise ValueError(f"{self.path} has {len(found)} columns named {name!r}")
            if not found:
                raise ValueError(f"{self.path} has no column {name!r}; {self._advice_on_names()}")
            (column,) = found
            columns.append(column)
            if self.names[column] != name:
                inexact.append(f"the column {self.names[column]!r} is taken for {name!r}")
        if inexact:
            first, *others = inexact
            self.notes.append(f"{first}, and {len(others)} more likewise" if others else first)
        return columns

    def feature_columns(self, frame: pd.DataFrame, excluded: Sequence[int]) -> list[int]:
        """All columns but the `excluded`, a saved index, and empty ones with no name."""
        columns = []
        for column, name in enumerate(self.names):
            if column in excluded:
                continue
            cells = frame[column]
            is_nameless = name == unnamed(column)
            if (is_nameless or not self.dialect.header) and cells.isna().all():
                continue
            if is_nameless and _counts_rows(cells):
                self.notes.append(
                    f"column {column + 1} has no name and counts the rows, so it is left out"
                )
                continue
            if name.startswith("Unnamed: "):
                escaped = name.encode("unicode_escape").decode()
                raise ValueError(
                    f"column {column + 1} of {self.path} has no name, like a saved index; leave it "
                    f"out with --ignore '{escaped}', or name it"
                )
            columns.append(column)
        if not columns:
            raise ValueError(f"{self.path} has no column of features")
        return columns

    def check_no_index(self, frame: pd.DataFrame, features: Sequence[int]) -> None:
        """Refuse a feature that numbers the rows. In a table sorted by label, it would certify."""
        if self.dialect.as_is:
            return
        for column in features:
            name = self.names[column]
            if _counts_rows(frame[column]) or name.lower() in ("index", "id", "level_0"):
                raise ValueError(
                    f"column {name!r} of {self.path} looks like an index; leave it out with "
                    f"--ignore {name!r}, or give --as-is if it is a feature"
                )

    def has_numbers_for_names(self, columns: Iterable[int]) -> bool:
        """Whether the header of these columns looks like a row of data."""
        as_pandas_counts = [str(column) for column in range(len(self.names))]
        if not self.dialect.header or self.names == as_pandas_counts:
            return False
        named = (column for column in columns if self.names[column] != unnamed(column))
        names = {self.names[column].lower() for column in named}
        names -= {*MISSING_VALUES, "true", "false"}
        return bool(names) and all(map(is_number, names))

    def read_all(self, text_columns: Sequence[int]) -> pd.DataFrame:
        """The rows that are not blank, indexed by their numbers. `text_columns` stay text."""
        with self.path.open("rb") as file:
            line_count = sum(1 for _ in file)
        check_size(line_count - 1 - self.dialect.skip_rows, len(self.names) - len(text_columns))
        whole = read_frame(self.path, self.dialect, **self._pandas_options(text_columns))
        (frame,) = self._without_blank_rows([whole])
        return frame

    def read_chunks(self, text_columns: Sequence[int], rows: int) -> Iterator[pd.DataFrame]:
        """The same, so many `rows` at a time."""
        frames = read_frames(self.path, self.dialect, rows, **self._pandas_options(text_columns))
        return self._without_blank_rows(frames)

    def points(
        self, frame: pd.DataFrame, columns: Sequence[int], text_cells: Sequence[pd.Series] = ()
    ) -> pd.DataFrame:
        """These columns as float64, by name, less the rows to drop for any empty cell."""
        decimal = self.dialect.decimal or "."
        features = frame[list(columns)].copy(deep=False)
        for column, dtype in features.dtypes.items():
            if dtype.kind not in "iufb":  # pandas could not read all of its cells
                self._note_grouping(features[column], decimal)
                features[column] = _parsed(features[column], decimal)

        if self.dialect.drop_empty:
            is_incomplete = features.isna().any(axis=1)
            for cells in text_cells:
                is_incomplete |= cells == ""
            features = features[~is_incomplete]
            self._dropped_rows += int(is_incomplete.sum())

        features = features.set_axis([self.names[column] for column in columns], axis=1)
        rows = features.index
        try:
            points = checked_points(features, lambda row: f"{self.path}, data row {rows[row]}")
        except ValueError as error:
            if "is empty" in str(error):
                hint = "--drop-empty drops such rows"
            else:
                hint = f"--decimal sets the decimal mark, now {decimal!r}"
            raise ValueError(f"{error}; {hint}, and --ignore COLUMN leaves a column out") from None
        self._look_for_total(points, rows)
        return pd.DataFrame(points, rows, features.columns, copy=False)

    def finish(self) -> None:
        """Once every row has been through `points`: refuse a total, and note what was dropped."""
        if self._total_row is not None and not self.dialect.as_is:
            raise ValueError(
                f"data row {self._total_row} of {self.path} is the sum of the rows above it; "
                "remove it if it is a total, or give --as-is if it is a point"
            )
        if self.dialect.drop_empty:
            rows = counted(self._dropped_rows, "row")
            self.notes.append(f"dropped {rows} of {self.path} for an empty cell")

    def _look_for_total(self, points: np.ndarray, rows: pd.Index) -> None:
        if not len(points):
            return
        sums_above = self._column_sums + points[:-1].sum(axis=0)
        last = points[-1]
        # A spreadsheet may have rounded the total.
        is_total = last.any() and np.allclose(last, sums_above, rtol=1e-3, atol=0)
        self._total_row = rows[-1] if is_total and rows[-1] > _FEWEST_ROWS_WITH_TOTAL else None
        self._column_sums = sums_above + last

    def _advice_on_names(self) -> str:
        if not self.dialect.header:
            return f"with --no-header, its columns go by number, from 1 to {len(self.names)}"
        shown = [f"{name!r:.60}" for name in self.names[:_MOST_NAMES_SHOWN]]
        if len(self.names) > len(shown):
            shown.append("...")
        sep = self.dialect.separator(self.path)
        return (
            f"its header reads as {', '.join(shown)}. If that is data, give --no-header, and "
            f"columns by number from 1. Give --sep if fields are not split at {sep!r}, "
            "--skip-rows if a title stands above the header, or --encoding if it is garbled"
        )

    def _pandas_options(self, text_columns: Sequence[int]) -> dict[str, Any]:
        return {
            "header": 0 if self.dialect.header else None,
            "names": range(len(self.names)),
            "dtype": dict.fromkeys(text_columns, str),
        }

    def _without_blank_rows(self, frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        row_count = 0
        last_row = 0
        for frame in frames:
            frame.index += 1
            is_blank = frame.isna().all(axis=1)
            if is_blank.all():
                continue
            if is_blank.any():
                frame = frame[~is_blank]
            row_count += len(frame)
            last_row = frame.index[-1]
            yield frame
        if not row_count:
            raise ValueError(f"{self.path} has no rows below its header")
        skipped = last_row - row_count  # those after the last row of data are not worth a note
        if skipped:
            self.notes.append(
                f"skipped {skipped:,} of the rows of {self.path}, whose cells are all empty"
            )

    def _note_grouping(self, cells: pd.Series, decimal: str) -> None:
        if self._has_noted_grouping:
            return
        for cell in cells:
            if isinstance(cell, str) and is_grouped(cell, decimal):
                self._has_noted_grouping = True
                self.notes.append(
                    f"the numbers of {self.path} have thousands marks: {cell.strip()!r} is read as "
                    f"{parse_number(cell, decimal):.15g}"
                )
                return


def _counts_rows(cells: pd.Series) -> bool:
    """Whether they are numbers that go up by one from row to row."""
    return cells.dtype.kind in "if" and len(cells) > 2 and (cells.diff()[1:] == 1).all()


def _parsed(cells: pd.Series, decimal: str) -> pd.Series:
    """The cells that are numbers as floats, the empty ones as NaN, and the others as they are."""

    def parse(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        value = parse_number(cell, decimal)
        if value is not None:
            return value
        return np.nan if cell.strip().lower() in MISSING_VALUES else _NotANumber(cell)

    return cells.astype(object).map(parse)


class _NotANumber(str):
    """Text that is no number in this dialect, even if Python would take it for one."""

    def __float__(self) -> float:
        return np.nan
