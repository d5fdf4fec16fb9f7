"""Plain tables for the terminal. Nothing in a cell is read as markup."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def _padded(cell: str, width: int, to_left: bool) -> str:
    # `cell_len` counts the terminal's columns, of which a Chinese character takes two.
    padding = " " * (width - cell_len(cell))
    return cell + padding if to_left else padding + cell


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = ()
) -> None:
    """Print a table. Columns are aligned to the right, except those whose indices are in `left`."""
    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [_padded(cell, widths[i], to_left=i in left) for i, cell in enumerate(line)]
        print("  ".join(cells).rstrip())
