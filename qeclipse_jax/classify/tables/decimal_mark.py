"""Whether a table's decimal mark is a point or a comma.

A table has only one, so a number that can be read in one way alone, such as 0,5 or 1.237,0, settles
it for those that can be read in two, such as 1.500.

A decimal point is also taken from a column that is no feature. If no cell settles it, the table is
refused, with both readings. The one exception is a table that is split at commas, in which a point
is decimal. The groups of thousands must be whole, so 1,50.5 is not a number.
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
    text: str


def find_decimal_mark(path: Source, dialect: Dialect, lines_above: int, columns: set[int]) -> str:
    """The mark of the numbers in these columns. If one is doubtful and none settles it, refuse."""
    sep = dialect.separator(path)

    def numbers_with(
        marks: str, most_rows: int | None = None, in_any_column: bool = False
    ) -> Iterator[_MarkedNumber]:
        has_mark = re.compile(f"[{marks}]").search
        with path.open(encoding=dialect.encoding, newline="") as file, suppress(csv.Error):
            rows = enumerate(split_fields(file, sep), start=1)
            data_rows = islice(rows, lines_above, None)
            for line, cells in islice(data_rows, most_rows):
                if not has_mark("".join(cells)):  # much quicker than asking each cell
                    continue
                for column, cell in enumerate(cells):
                    is_wanted = in_any_column or column in columns
                    if is_wanted and has_mark(cell) and is_number(cell):
                        yield _MarkedNumber(line, cell.strip())

    first_numbers = islice(numbers_with(".,", most_rows=_VOTERS), _VOTERS)
    votes = Counter(_sure_marks(first_numbers))
    if votes:
        return "," if votes[","] > votes["."] else "."

    # Where 1.500 is a thousand and a half, fields are not split at commas.
    doubtful = next(numbers_with("," if sep == "," else ".,"), None)
    if doubtful is None:
        return "."
    settled = next(_sure_marks(numbers_with(".,")), None)
    if settled is not None:
        return settled

    mark = "," if "," in doubtful.text else "."
    # In a column that is no feature, 1,2 may be a list. So only a decimal point is taken from one.
    if mark == "." and set(_sure_marks(numbers_with(".,", in_any_column=True))) == {"."}:
        return "."
    other_mark = "." if mark == "," else ","
    raise ValueError(
        f"{path}, line {doubtful.line}: the mark in {doubtful.text!r} may be a decimal one, or may "
        f"group thousands. Give --decimal {mark} if it is decimal, or --decimal {other_mark} if "
        f"the number is {doubtful.text.replace(mark, '')}"
    )


def _sure_marks(numbers: Iterable[_MarkedNumber]) -> Iterator[str]:
    """The decimal mark of each number that can be read in only one way."""
    for number in numbers:
        marks = possible_decimals(number.text)
        if len(marks) == 1:
            yield marks[0]
