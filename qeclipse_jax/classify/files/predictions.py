"""The output of `qeclipse classify`: a label for each row of the data, as CSV or JSON lines.

A label that a spreadsheet would take for a formula, a number or a date, such as `=1+1` or `007`,
gets an apostrophe in front. `--json` writes labels as they are.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..._core.text import printable

# What a spreadsheet would not keep as text.
_FORMULA = r"\s*[-=+@'].*|[\t\r].*"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER_OR_DATE = rf"(?!e)(?=.*\d)[-\d.,/($€£ ]*({_MONTH})?[-+\d.,:/e%) ]*"
_NOT_TEXT = re.compile(f"{_FORMULA}|{_NUMBER_OR_DATE}", re.IGNORECASE | re.DOTALL)


class Predictions(NamedTuple):
    """For some rows of the data, the class with the most wins and whether it won every test."""

    rows: np.ndarray
    classes: np.ndarray  # indices into the labels
    is_unanimous: np.ndarray


def write_json_lines(file: BinaryIO, labels: Sequence[Any], chunks: Iterable[Predictions]) -> None:
    cells = [json.dumps(label, default=str) for label in labels]
    template = '{{"row": {}, "label": {}, "unanimous": {}}}\n'
    _write_lines(file, "", template, cells, chunks)


def write_csv(
    file: BinaryIO,
    labels: Sequence[Any],
    chunks: Iterable[Predictions],
    *,
    is_named_file: bool,
    is_terminal: bool,
) -> None:
    cells = [csv_cell(label, is_terminal) for label in labels]
    header = "row,label,unanimous\n"
    if is_named_file and not "".join(cells).isascii():
        header = "\ufeff" + header  # without this mark, a spreadsheet does not read UTF-8
    _write_lines(file, header, "{},{},{}\n", cells, chunks)


def csv_cell(label: Any, is_terminal: bool = False) -> str:
    """A label in CSV. An apostrophe in front keeps it text in a spreadsheet."""
    if isinstance(label, str) and _NOT_TEXT.fullmatch(label):
        label = "'" + label
    # A spreadsheet may split at a semicolon or a tab, and start a formula after it.
    quoting: Any = csv.QUOTE_ALL if re.search("[;\t]", str(label)) else csv.QUOTE_MINIMAL
    if is_terminal:
        label = printable(label, width=10**6)
    line = io.StringIO()
    csv.writer(line, quoting=quoting).writerow([label])
    return line.getvalue().removesuffix("\r\n")


def _write_lines(
    file: BinaryIO, header: str, template: str, cells: list[str], chunks: Iterable[Predictions]
) -> None:
    # The header waits for the first chunk, so that input that is refused at once leaves no output.
    unwritten = header
    for chunk in chunks:
        lines = (
            template.format(row, cells[index], "true" if is_unanimous else "false")
            for row, index, is_unanimous in zip(*(column.tolist() for column in chunk), strict=True)
        )
        file.write((unwritten + "".join(lines)).encode())
        unwritten = ""
    file.write(unwritten.encode())
