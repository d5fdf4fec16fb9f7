"""How a table of text is written, as the command's flags say."""

from dataclasses import dataclass

from ...io.pipes import Source

ANY_SPACES = r"\s+"  # the one separator that is longer than a character
_NAMES_OF_TAB = (r"\t", "tab")


@dataclass(frozen=True)
class Dialect:
    """The flags for tables.

    Attributes:
        sep: the separator of fields, or None if it is to be found.
        decimal: the decimal mark, or None if it is to be found.
        skip_rows: lines above the header. A title below them is still found.
        encoding: of the text.
        header: whether the first row names the columns.
        drop_empty: whether a row with an empty cell is dropped, and not refused.
        as_is: whether what looks like an index, a total or a stray quote is data all the same.
    """

    sep: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    encoding: str = "utf-8-sig"
    header: bool = True
    drop_empty: bool = False
    as_is: bool = False

    def __post_init__(self) -> None:
        decimal = "." if self.decimal is None else self.decimal
        if len(decimal) != 1 or decimal.isalnum() or decimal.isspace() or decimal in '+-"':
            raise ValueError(
                "--decimal must be one character, such as . or a comma, and no digit, letter, "
                f"sign, space or quote; got {decimal!r}"
            )
        if self.sep is None or self.sep in (*_NAMES_OF_TAB, ANY_SPACES):
            return
        if len(self.sep) != 1:
            raise ValueError(rf"--sep must be one character, tab or \s+; got {self.sep!r}")
        # Only with commas do programs quote the numbers that hold the separator.
        splits_numbers = self.sep == decimal and decimal != ","
        if self.sep in '0123456789"\r\n' or splits_numbers:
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
            "--as-is": self.as_is,
        }
        return [flag for flag, is_given in given.items() if is_given]

    def separator(self, path: Source) -> str:
        """The separator that was given, or else the usual one for the file's extension."""
        if self.sep is None:
            return "\t" if path.suffix.lower() in (".tsv", ".tab") else ","
        return "\t" if self.sep in _NAMES_OF_TAB else self.sep
