"""Whether a table's decimal mark is a point or a comma.

A table has only one, so a number that can be read in one way alone, such as 0,5 or 1.237,0, settles
it for those that can be read in two, such as 1.500.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ...io.pipes import Source
from .dialect import Dialect
from .numerals import is_number, possible_decimals
from .parsing import split_fields

_VOTERS = 1000  # cells that choose the mark, so that one stray cell does not


class _MarkedNumber(NamedTuple):
    line: int
    column: int
    text: str


def find_decimal_mark(
    path: Source, dialect: Dialect, lines_above: int, columns: set[int], is_sep_given: bool
) -> str:
    """The mark of the numbers in these columns.

    If no number settles it, it is a point, unless there is reason to doubt that. The table is then
    refused.
    """
    sep = dialect.separator(path)

    def numbers_with(marks: str, most_rows: int | None = None) -> Iterator[_MarkedNumber]:
        has_mark = re.compile(f"[{marks}]").search
        with path.open(encoding=dialect.encoding, newline="") as file, suppress(csv.Error):
            rows = enumerate(split_fields(file, sep), start=1)
            data_rows = islice(rows, lines_above, None)
            for line, cells in islice(data_rows, most_rows):
                if not has_mark("".join(cells)):  # much quicker than asking each cell
                    continue
                for column, cell in enumerate(cells):
                    if column in columns and has_mark(cell) and is_number(cell):
                        yield _MarkedNumber(line, column, cell.strip())

    def first_doubtful() -> _MarkedNumber | None:
        # Semicolons suggest a country where 1.500 is a thousand and a half.
        marks = ",." if sep == ";" and not is_sep_given else ","
        doubtful = next(numbers_with(marks), None)
        # That country does not split its fields at commas.
        if doubtful is not None or sep == "," or not any(numbers_with(".")):
            return doubtful
        return _point_beside_whole_numbers(numbers_with("0-9"))

    first_numbers = islice(numbers_with(".,", most_rows=_VOTERS), _VOTERS)
    votes = Counter(_sure_marks(first_numbers))
    if votes:
        return "," if votes[","] > votes["."] else "."

    doubtful = first_doubtful()
    if doubtful is None:
        return "."
    settled = next(_sure_marks(numbers_with(".,")), None)
    if settled is not None:
        return settled

    mark = "," if "," in doubtful.text else "."
    other_mark = "." if mark == "," else ","
    raise ValueError(
        f"{path}, line {doubtful.line}: the mark in {doubtful.text!r} may be a decimal one, or may "
        f"group thousands. Give --decimal {mark} if it is decimal, or --decimal {other_mark} if "
        f"the number is {doubtful.text.replace(mark, '')}"
    )


def _point_beside_whole_numbers(numbers: Iterable[_MarkedNumber]) -> _MarkedNumber | None:
    """A number such as 1.520, in a column that also has one such as 410.

    A program that writes three decimals would have written 410.000.
    """
    with_point: dict[int, _MarkedNumber] = {}
    with_whole = set()
    for number in numbers:
        if "." in number.text:
            with_point.setdefault(number.column, number)
        elif len(number.text.lstrip("+-")) <= 3:
            with_whole.add(number.column)
        if number.column in with_point and number.column in with_whole:
            return with_point[number.column]
    return None


def _sure_marks(numbers: Iterable[_MarkedNumber]) -> Iterator[str]:
    """The decimal mark of each number that can be read in only one way."""
    for number in numbers:
        marks = possible_decimals(number.text)
        if len(marks) == 1:
            yield marks[0]
