"""Find from a table's first lines what the flags leave open: the separator, a title, the marks."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from statistics import mode
from typing import NamedTuple

from ..._core.text import folded
from ...io.pipes import Source
from .decimal_mark import find_decimal_mark
from .dialect import Dialect
from .numerals import is_number
from .parsing import explaining_errors, header_names, numbered_names, split_fields

_HEAD_CHARACTERS = 2**20  # that are looked at
_MOST_TITLE_LINES = 50


class _TextRow(NamedTuple):
    lines_above: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many of its cells are not empty."""
        return sum(map(bool, self.cells))


def find_layout(
    path: Source, given: Dialect, wanted: Sequence[str], wanted_are_features: bool
) -> tuple[Dialect, list[str]]:
    """The dialect with the separator, the title and the decimal mark found, and a note for each.

    `wanted` are names that the header has: those of the features, or else of all other columns. A
    table that fits the flags as they are is read so, and so is one in which no header is found.
    """
    with explaining_errors(path, given), path.open(encoding=given.encoding) as file:
        lines = file.readlines(_HEAD_CHARACTERS)[given.skip_rows :]
    _check_format(path, lines)

    usual_sep = given.separator(path)
    sniffed = [] if given.sep else _sniff_separator(lines)
    # Names confirm a separator, so with them the usual one can go first. Without, it would fit a
    # table of any other as one column.
    candidates = [usual_sep, *sniffed] if given.header and wanted else [*sniffed, usual_sep]
    for sep in candidates:
        rows = _nonblank_rows(lines, sep)
        first_row = _find_header(rows, wanted) if given.header else next(iter(rows), None)
        if first_row is not None:
            break
    else:
        return given, []

    found = replace(given, sep=sep)
    notes = []
    if sep != usual_sep:
        notes.append(f"the fields of {path} are split at {sep!r}")
    lines_above = given.skip_rows + first_row.lines_above
    if first_row is not rows[0]:
        found = replace(found, skip_rows=lines_above)
        notes.append(f"the header of {path} is on line {lines_above + 1}, below a title")
    if given.decimal is not None:
        return found, notes

    if given.header:
        names = header_names(first_row.cells)
        lines_above += 1
    else:
        names = numbered_names(len(first_row.cells))
    wanted_keys = set(map(folded, wanted))
    named = {column for column, name in enumerate(names) if folded(name) in wanted_keys}
    features = named if wanted_are_features else set(range(len(names))) - named
    with explaining_errors(path, given):
        decimal = find_decimal_mark(path, found, lines_above, features)
    if decimal == ",":
        found = replace(found, decimal=",")
        notes.append(f"the numbers of {path} have decimal commas")
    return found, notes


def _check_format(path: Source, lines: list[str]) -> None:
    """Refuse by name two formats that hold a table, and would fail later for some other reason."""
    starts = [line.lstrip().lower() for line in lines]
    if any(line.startswith("@attribute") for line in starts):
        raise ValueError(f"{path} is an ARFF file; save its data as CSV, under a row of names")
    if any(line.startswith(("```", "~~~")) for line in starts):
        raise ValueError(f"{path} holds a Markdown fence; keep only the lines inside it")


def _sniff_separator(lines: list[str]) -> list[str]:
    """One guess or none, from the later lines, which hold no title."""
    nonblank = list(islice(filter(str.strip, lines), 2 * _MOST_TITLE_LINES))
    later_half = nonblank[len(nonblank) // 2 :]
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # beside any of the others, a comma is a decimal mark
    try:
        return [sniffer.sniff("".join(later_half[-10:]), "\t;|,").delimiter]
    except csv.Error:
        return []


def _nonblank_rows(lines: list[str], sep: str) -> list[_TextRow]:
    """No more are read after one that cannot be."""
    rows = []
    with suppress(csv.Error):
        for lines_above, cells in enumerate(split_fields(lines, sep)):
            if len(cells) > 1 or "".join(cells).strip():
                rows.append(_TextRow(lines_above, [cell.strip() for cell in cells]))
    return rows


def _find_header(rows: list[_TextRow], wanted: Sequence[str]) -> _TextRow | None:
    """The first row that could be the header. What stands above it must not look like data."""
    later_widths = [row.filled for row in rows[len(rows) // 2 :] if row.filled]
    if not later_widths:
        return None
    data_width = mode(later_widths)
    wanted_keys = set(map(folded, wanted))
    for index, row in enumerate(rows[:_MOST_TITLE_LINES]):
        if _could_be_header(row, wanted_keys, data_width):
            return row
        # In a narrow table, a first line such as "Year, 2020" may still be a title.
        may_be_title = index == 0 and data_width <= 2
        is_mostly_numbers = 2 * sum(map(is_number, row.cells)) >= row.filled
        if row.filled >= data_width and is_mostly_numbers and not may_be_title:
            return None
    return None


def _could_be_header(row: _TextRow, wanted_keys: set[str], data_width: int) -> bool:
    if wanted_keys:
        keys = set(map(folded, header_names(row.cells)))
        return wanted_keys <= keys and len(row.cells) >= data_width
    # A title seldom fills its line. A header does, but for a saved index, which has no name.
    starts_with_index = row.filled > 0 and not row.cells[0]
    width = row.filled + 1 if starts_with_index else row.filled
    return len(row.cells) > 1 and width >= data_width
