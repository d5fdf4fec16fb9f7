"""Plain tables for the terminal. Nothing in a cell is read as markup."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = ()
) -> None:
    """Columns are aligned to the right, except those listed in `left`."""
    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = (cell + pads[i] if i in left else pads[i] + cell for i, cell in enumerate(line))
        print("  ".join(cells).rstrip())
