"""How a table is written: what the flags say, and what its first lines show of the rest."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import pandas as pd

from .inputs import folded

# Before 3.1, pandas reads most floats with an error in the last place unless it is told not to.
_OLDER = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT = {"float_precision": "round_trip"} if _OLDER else {}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # a decimal, or a number of thousands
_HEAD = 2**20  # characters that are looked at
_TITLE = 50  # the most lines above a header

Row = tuple[int, list[str]]  # its number among the lines, and its cells


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def header_names(cells: Sequence[str]) -> list[str]:
    return [cell.strip() or f"Unnamed: {k}" for k, cell in enumerate(cells)]


@dataclass(frozen=True)
class Dialect:
    sep: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    encoding: str = "utf-8-sig"
    header: bool = True
    drop_empty: bool = False

    def separator(self, path: Path) -> str:
        if self.sep is None:
            return "\t" if path.suffix.lower() in (".tsv", ".tab") else ","
        return "\t" if self.sep in (r"\t", "tab") else self.sep

    @contextmanager
    def _explained(self, path: Path) -> Iterator[None]:
        sep = self.separator(path)
        if len("." if self.decimal is None else self.decimal) != 1 or (
            len(sep) != 1 and sep != r"\s+"
        ):
            raise ValueError(
                r"--decimal must be one character, and --sep one character, tab or \s+"
            )
        try:
            with warnings.catch_warnings():
                # With only a warning, pandas drops the cells that lie beyond the header.
                warnings.simplefilter("error", pd.errors.ParserWarning)
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                yield
        except UnicodeError:
            raise ValueError(
                f"{path} is not {self.encoding} text; give its --encoding, such as cp1252 or "
                "utf-16. A workbook or an archive must be saved as CSV first"
            ) from None
        except LookupError as error:
            raise ValueError(f"--encoding: {error}") from None
        except pd.errors.EmptyDataError:
            past = f" past --skip-rows {self.skip_rows}" if self.skip_rows else ""
            raise ValueError(f"{path} is empty{past}") from None
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            detail = str(error).split("C error: ")[-1].split(". This leads")[0].strip(" \n.")
            raise ValueError(
                f"the rows of {path} do not fit its header, with fields split at {sep!r} "
                f"({detail}). Check --sep, and give --skip-rows if a title stands above the header"
            ) from None

    def _open(self, path: Path, **options: Any) -> Any:
        return pd.read_csv(
            path,
            sep=self.separator(path),
            decimal=self.decimal or ".",
            skiprows=self.skip_rows,
            encoding=self.encoding,
            compression=None,
            index_col=False,
            **_EXACT,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            **options,
        )

    def read(self, path: Path, **options: Any) -> pd.DataFrame:
        with self._explained(path):
            return self._open(path, **options)

    def _check_widths(self, path: Path, width: int) -> None:
        """Before 3.1, pandas silently cuts a long row that starts a chunk."""
        with path.open(encoding=self.encoding, newline="") as file:
            rows = enumerate(_split(file, self.separator(path)), 1)
            with suppress(csv.Error):
                for number, row in islice(rows, self.skip_rows, None):
                    if "".join(row[width:]).strip():
                        raise pd.errors.ParserError(f"line {number} has {len(row)} fields")

    def chunks(self, path: Path, rows: int, **options: Any) -> Iterator[pd.DataFrame]:
        with self._explained(path):
            if _OLDER:
                self._check_widths(path, len(options["names"]))
            reader = self._open(path, chunksize=rows, **options)
        with reader:
            while True:
                with self._explained(path):
                    frame = next(reader, None)
                if frame is None:
                    return
                yield frame

    def settled(
        self, path: Path, wanted: Sequence[str], numeric: bool
    ) -> tuple["Dialect", list[str]]:
        """With the separator, the title and the decimal mark found, and a note for each.

        `wanted` are names that the header has: the `numeric` columns, or else all the others. A
        table that fits the flags as they are is read so.
        """
        with self._explained(path), path.open(encoding=self.encoding) as file:
            lines = file.readlines(_HEAD)[self.skip_rows :]
        usual = self.separator(path)
        sniffed = [] if self.sep else _sniffed(lines)
        for sep in [usual, *sniffed] if self.header and wanted else [*sniffed, usual]:
            rows = _rows(lines, sep)
            if (top := _header_row(rows, wanted) if self.header else 0) is not None and rows:
                break
        else:
            return self, []
        found, notes = replace(self, sep=sep), []
        if sep != usual:
            notes.append(f"the fields of {path} are split at {sep!r}")
        if top:
            found = replace(found, skip_rows=self.skip_rows + rows[top][0])
            notes.append(f"the header of {path} is on line {found.skip_rows + 1}, below a title")
        if self.decimal is None and sep != ",":
            first, keys = rows[top][1], set(map(folded, wanted))
            names = header_names(first) if self.header else map(str, range(1, len(first) + 1))
            used = {k for k, name in enumerate(names) if (folded(name) in keys) == numeric}
            body = (enumerate(row) for _, row in rows[top + self.header :])
            cells = [cell for row in body for k, cell in row if k in used]
            if _decimal_commas(path, cells, doubt_points=sep == ";" and not self.sep):
                found = replace(found, decimal=",")
                notes.append(f"the numbers of {path} have decimal commas")
        return found, notes


def _sniffed(lines: list[str]) -> list[str]:
    """From the later lines, which hold no title."""
    lines = list(islice(filter(str.strip, lines), 2 * _TITLE))
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # beside any of the others, a comma is a decimal mark
    with suppress(csv.Error):
        return [sniffer.sniff("".join(lines[len(lines) // 2 :][-10:]), "\t;|,").delimiter]
    return []


def _split(lines: Iterable[str], sep: str) -> Iterator[list[str]]:
    if len(sep) > 1:
        return map(str.split, lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True)


def _rows(lines: list[str], sep: str) -> list[Row]:
    """Those that are not blank. No more are read after one that cannot be."""
    rows = []
    with suppress(csv.Error):
        for number, row in enumerate(_split(lines, sep)):
            if len(row) > 1 or "".join(row).strip():
                rows.append((number, [cell.strip() for cell in row]))
    return rows


def _header_row(rows: list[Row], wanted: Sequence[str]) -> int | None:
    """The first row that could be the header. What stands above it must not look like data."""
    cells = [row for _, row in rows]
    if not (
        filled := [count for row in cells[len(cells) // 2 :] if (count := sum(map(bool, row)))]
    ):
        return None
    usual, keys = mode(filled), set(map(folded, wanted))
    for index, row in enumerate(cells[:_TITLE]):
        names, own = set(map(folded, header_names(row))), sum(map(bool, row))
        if keys:
            fits = keys <= names and len(row) >= usual
        else:  # a saved index has no name, and a title seldom fills its line
            fits = len(row) > 1 and own + (not row[0] and own > 0) >= usual
        if fits:
            return index
        if own >= usual and 2 * sum(map(is_number, row)) >= own and usual > 2 * (index == 0):
            break
    return None


def _decimal_commas(path: Path, cells: list[str], doubt_points: bool) -> bool:
    commas, points = ([c for c in cells if mark in c and is_number(c)] for mark in ",.")
    marked = commas if len(commas) > len(points) else points * doubt_points
    if marked and all(map(_GROUPED.fullmatch, marked)):
        raise ValueError(
            f"in {path}, the mark in numbers such as {marked[0]!r} may be a decimal one, or may "
            f"group thousands. Give --decimal {marked[0][-4]} if it is decimal, or else remove it"
        )
    return marked is commas
