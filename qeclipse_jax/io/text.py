"""Comparing a user's names, and counting things in messages."""

import unicodedata


def folded(text: str) -> str:
    """The same for texts that differ only in letter case or in the width of their characters."""
    return unicodedata.normalize("NFKC", text).casefold()


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
