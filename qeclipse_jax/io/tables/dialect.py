"""How a table is written: what the flags say, and what its first lines show of the rest."""

import csv
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from statistics import mode
from typing import Any

import pandas as pd

from ..pipes import Source
from ..text import folded
from .numerals import is_number, possible_decimals

# Before 3.1, pandas reads most floats with an error in the last place unless it is told not to.
_OLDER = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT = {"float_precision": "round_trip"} if _OLDER else {}
_SPACED_FIELD = re.compile(r'"[^"]*"|[^ \t\r\n]+')  # a no-break space splits nothing
_HEAD = 2**20  # characters that are looked at
_VOTERS = 1000  # cells that choose the decimal mark, so that one stray cell does not
_TITLE = 50  # the most lines above a header

Row = tuple[int, list[str]]  # its number among the lines, and its cells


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

    def __post_init__(self) -> None:
        decimal = "." if self.decimal is None else self.decimal
        if len(decimal) != 1 or decimal.isalnum() or decimal.isspace() or decimal in '+-"':
            raise ValueError(
                "--decimal must be one character, such as . or a comma, and no digit, letter, "
                f"sign, space or quote; got {decimal!r}"
            )
        if self.sep is None or self.sep in (r"\t", "tab", r"\s+"):
            return
        if len(self.sep) != 1:
            raise ValueError(rf"--sep must be one character, tab or \s+; got {self.sep!r}")
        # Only with commas do programs quote the numbers that hold the separator.
        if self.sep in '0123456789"\r\n' or self.sep == decimal != ",":
            raise ValueError(
                f"--sep cannot be a digit, the decimal mark, a quote or a newline; got {self.sep!r}"
            )

    def flags(self) -> list[str]:
        """The flags of the command that made it differ from the default."""
        given = {
            "--sep": self.sep is not None,
            "--decimal": self.decimal is not None,
            "--skip-rows": self.skip_rows > 0,
            "--encoding": self.encoding != Dialect.encoding,
            "--no-header": not self.header,
            "--drop-empty": self.drop_empty,
        }
        return [flag for flag, is_given in given.items() if is_given]

    def separator(self, path: Source) -> str:
        if self.sep is None:
            return "\t" if path.suffix.lower() in (".tsv", ".tab") else ","
        return "\t" if self.sep in (r"\t", "tab") else self.sep

    @contextmanager
    def _explained(self, path: Source) -> Iterator[None]:
        sep = self.separator(path)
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

    def _open(self, path: Source, **options: Any) -> Any:
        return pd.read_csv(
            os.fspath(path),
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

    def read(self, path: Source, **options: Any) -> pd.DataFrame:
        with self._explained(path):
            return self._open(path, **options)

    def _check_widths(self, path: Source, width: int) -> None:
        """Before 3.1, pandas silently cuts a long row that starts a chunk."""
        with path.open(encoding=self.encoding, newline="") as file:
            rows = enumerate(_split(file, self.separator(path)), 1)
            with suppress(csv.Error):
                for number, row in islice(rows, self.skip_rows, None):
                    if "".join(row[width:]).strip():
                        raise pd.errors.ParserError(f"line {number} has {len(row)} fields")

    def chunks(self, path: Source, rows: int, **options: Any) -> Iterator[pd.DataFrame]:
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
        self, path: Source, wanted: Sequence[str], numeric: bool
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
        if self.decimal is None:
            first, keys = rows[top][1], set(map(folded, wanted))
            names = header_names(first) if self.header else map(str, range(1, len(first) + 1))
            used = {k for k, name in enumerate(names) if (folded(name) in keys) == numeric}
            above = self.skip_rows + rows[top][0] + self.header
            # Semicolons suggest a country where 1.500 is a thousand and a half.
            doubted = ",." if sep == ";" and not self.sep else ","
            with self._explained(path):
                decimal = found._decimal_mark(path, above, used, doubted)
            if decimal == ",":
                found = replace(found, decimal=",")
                notes.append(f"the numbers of {path} have decimal commas")
        return found, notes

    def _marked_cells(
        self, path: Source, above: int, columns: set[int], marks: str, most_rows: int | None = None
    ) -> Iterator[tuple[int, str]]:
        """The line and the text of each number in these columns that has one of the marks."""
        has_mark = re.compile(f"[{marks}]").search
        with path.open(encoding=self.encoding, newline="") as file, suppress(csv.Error):
            rows = islice(enumerate(_split(file, self.separator(path)), 1), above, None)
            for line, row in islice(rows, most_rows):
                if not has_mark("".join(row)):
                    continue
                for k, cell in enumerate(row):
                    if k in columns and has_mark(cell) and is_number(cell):
                        yield line, cell.strip()

    def _decimal_mark(self, path: Source, above: int, columns: set[int], doubted: str) -> str:
        """A table has one decimal mark, so a number such as 0,5 or 1.237,0 settles it for 1.500.

        If no number does, the table is refused when it has one of the `doubted` marks.
        """
        cells = partial(self._marked_cells, path, above, columns)
        first = islice(cells(".,", most_rows=_VOTERS), _VOTERS)
        votes = Counter(_sure_decimals(first))
        if votes:
            return max(".,", key=lambda mark: votes[mark])
        doubtful = next(cells(doubted), None)
        if doubtful is None:
            return "."
        for mark in _sure_decimals(cells(".,")):
            return mark
        line, cell = doubtful
        mark = "," if "," in cell else "."
        other = "." if mark == "," else ","
        raise ValueError(
            f"{path}, line {line}: the mark in {cell!r} may be a decimal one, or may group "
            f"thousands. Give --decimal {mark} if it is decimal, or --decimal {other} if the "
            f"number is {cell.replace(mark, '')}"
        )


def _sure_decimals(cells: Iterable[tuple[int, str]]) -> Iterator[str]:
    """The decimal mark of each number that can be read in only one way."""
    for _, cell in cells:
        marks = possible_decimals(cell)
        if len(marks) == 1:
            yield marks[0]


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
        return ([cell.strip('"') for cell in _SPACED_FIELD.findall(line)] for line in lines)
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
