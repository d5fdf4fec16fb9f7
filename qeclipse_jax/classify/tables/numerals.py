"""Numbers as spreadsheets write them, with a decimal mark and marks between the thousands."""

import re
from functools import cache

# Spaces (plain, no-break, thin and narrow) and apostrophes are never decimal marks.
_GROUP_MARKS = " \u00a0\u2009\u202f'\u2019\u02bc"
_MINUS = "\u2212"


@cache
def _grouped(decimal: str) -> re.Pattern[str]:
    """The groups must be whole, so that 1,5 is never 15. India's 12,34,567 has groups of two."""
    marks = re.escape((_GROUP_MARKS + ".,").replace(decimal, ""))
    threes = rf"[1-9]\d{{0,2}}(?P<mark>[{marks}])\d{{3}}((?P=mark)\d{{3}})*"
    twos = r"[1-9]\d?(,\d\d)+,\d{3}"
    whole = f"{threes}|{twos}" if decimal == "." else threes
    return re.compile(rf"[-+{_MINUS}]?({whole})({re.escape(decimal)}\d*)?")


@cache
def _to_python(decimal: str) -> dict[int, str]:
    """Python would take a point, or an underscore, whatever the table's decimal mark is."""
    return {ord("."): "!", ord("_"): "!", ord(_MINUS): "-", ord(decimal): "."}


def is_grouped(cell: str, decimal: str) -> bool:
    """Whether the cell is a number with marks between its thousands."""
    return bool(_grouped(decimal).fullmatch(cell.strip()))


def parse_number(cell: str, decimal: str) -> float | None:
    """What the cell is worth with this decimal mark, or None if it is then no number."""
    grouped = _grouped(decimal).fullmatch(cell.strip())
    if grouped:
        cell = cell.replace(grouped["mark"] or ",", "")
    try:
        return float(cell.translate(_to_python(decimal)))
    except ValueError:
        return None


def possible_decimals(cell: str) -> list[str]:
    """The marks under which the cell is a number: a point for 1.5, but either for 1.500 or 15."""
    if not any(map(str.isdecimal, cell)):  # Python takes "nan" and "infinity" for numbers
        return []
    return [mark for mark in ".," if parse_number(cell, mark) is not None]


def is_number(cell: str) -> bool:
    return bool(possible_decimals(cell))
