"""Released pickles of a margin name this module."""

from ..margins.result import Bracket, Margin

__all__ = ["Bracket", "Margin"]
