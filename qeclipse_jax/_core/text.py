"""A user's names, compared and made fit to print, and counts in messages."""

import unicodedata
from typing import Any


def folded(text: str) -> str:
    """The same for texts that differ only in letter case or in the width of their characters."""
    return unicodedata.normalize("NFKC", text).casefold()


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(label: Any, width: int) -> str:
    """A label for a table or an axis: control characters spelled out, and a long middle cut."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(label))
    if len(text) <= width:
        return text
    half = width // 2
    return f"{text[:half]}...{text[3 - half :]}"
