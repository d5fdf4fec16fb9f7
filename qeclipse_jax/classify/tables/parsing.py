"""A table's text as rows of cells, with errors that name the flag to give."""

import csv
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import pandas as pd

from ...io.pipes import Source
from .dialect import ANY_SPACES, Dialect

_PANDAS_BEFORE_3_1 = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_SPACED_FIELD = re.compile(r'"[^"]*"|[^ \t\r\n]+')  # a no-break space splits nothing


def unnamed(column: int) -> str:
    """What pandas calls a column whose header cell is empty."""
    return f"Unnamed: {column}"


def header_names(cells: Sequence[str]) -> list[str]:
    return [cell.strip() or unnamed(column) for column, cell in enumerate(cells)]


def numbered_names(width: int) -> list[str]:
    """The names of the columns of a table with no header."""
    return [str(number) for number in range(1, width + 1)]


def split_fields(lines: Iterable[str], sep: str) -> Iterator[list[str]]:
    """Each row's cells, without pandas, which needs rows that fit one header."""
    if sep == ANY_SPACES:
        return ([cell.strip('"') for cell in _SPACED_FIELD.findall(line)] for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True)


def read_frame(path: Source, dialect: Dialect, **options: Any) -> pd.DataFrame:
    """The whole table. The options are those of `pandas.read_csv`."""
    with explaining_errors(path, dialect):
        return _read_csv(path, dialect, **options)


def read_frames(
    path: Source, dialect: Dialect, rows: int, **options: Any
) -> Iterator[pd.DataFrame]:
    """The table, so many `rows` at a time. The options must give the columns' `names`."""
    with explaining_errors(path, dialect):
        if _PANDAS_BEFORE_3_1:
            _check_widths(path, dialect, len(options["names"]))
        reader = _read_csv(path, dialect, chunksize=rows, **options)
    with reader:
        while True:
            # Around the read alone, so that the caller's own warnings are left as they are.
            with explaining_errors(path, dialect):
                frame = next(reader, None)
            if frame is None:
                return
            yield frame


@contextmanager
def explaining_errors(path: Source, dialect: Dialect) -> Iterator[None]:
    """Turn the errors of decoding and parsing into advice on the flags."""
    try:
        with warnings.catch_warnings():
            # With only a warning, pandas drops the cells that lie beyond the header.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            yield
    except UnicodeError:
        raise ValueError(
            f"{path} is not {dialect.encoding} text; give its --encoding, such as cp1252 or "
            "utf-16. A workbook or an archive must be saved as CSV first"
        ) from None
    except LookupError as error:
        raise ValueError(f"--encoding: {error}") from None
    except pd.errors.EmptyDataError:
        past = f" past --skip-rows {dialect.skip_rows}" if dialect.skip_rows else ""
        raise ValueError(f"{path} is empty{past}") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        sep = dialect.separator(path)
        detail = str(error).split("C error: ")[-1].split(". This leads")[0].strip(" \n.")
        raise ValueError(
            f"the rows of {path} do not fit its header, with fields split at {sep!r} "
            f"({detail}). Check --sep, and give --skip-rows if a title stands above the header"
        ) from None


def _read_csv(path: Source, dialect: Dialect, **options: Any) -> Any:
    if _PANDAS_BEFORE_3_1:  # which would read most floats with an error in the last place
        options["float_precision"] = "round_trip"
    return pd.read_csv(
        os.fspath(path),
        sep=dialect.separator(path),
        decimal=dialect.decimal or ".",
        skiprows=dialect.skip_rows,
        encoding=dialect.encoding,
        compression=None,
        index_col=False,
        skipinitialspace=True,
        keep_default_na=False,  # NA may be a label
        na_values=[""],
        **options,
    )


def check_quotes(path: Source, dialect: Dialect, width: int) -> None:
    """Refuse a quote, such as a ditto mark, that joins lines each of which is a whole row."""
    sep = dialect.separator(path)
    lines_of_row: list[str] = []

    def remembered(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            lines_of_row.append(line)
            yield line

    def is_whole_row(line: str) -> bool:
        return len(line.split(None if sep == ANY_SPACES else sep)) >= width

    with explaining_errors(path, dialect), path.open(encoding=dialect.encoding) as file:
        if not any('"' in line for line in file):
            return
        file.seek(0)
        lines = remembered(islice(file, dialect.skip_rows, None))
        rows = csv.reader(lines, delimiter=" " if sep == ANY_SPACES else sep, skipinitialspace=True)
        while True:
            first_line = dialect.skip_rows + rows.line_num + 1
            lines_of_row.clear()
            # A quote that stays open for long gives a cell past the limit of `csv`.
            with suppress(csv.Error):
                next(rows, None)
            if not lines_of_row:
                return
            filled = list(filter(str.strip, lines_of_row))
            if len(filled) > 1 and all(map(is_whole_row, filled)):
                raise ValueError(
                    f'{path}, line {first_line}: a " opens a cell that swallows the rows below it. '
                    "If it is a ditto mark, write the value out; if the cell does span those "
                    "lines, give --as-is"
                )


def _check_widths(path: Source, dialect: Dialect, width: int) -> None:
    """Before 3.1, pandas silently cuts a long row that starts a chunk."""
    with path.open(encoding=dialect.encoding, newline="") as file, suppress(csv.Error):
        rows = enumerate(split_fields(file, dialect.separator(path)), start=1)
        for number, cells in islice(rows, dialect.skip_rows, None):
            if "".join(cells[width:]).strip():
                raise pd.errors.ParserError(f"line {number} has {len(cells)} fields")
