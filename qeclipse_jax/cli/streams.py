"""Writing to standard output and standard error, also when they are closed or full."""

import io
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from rich.console import Console
from rich.table import Table

from ..io.files import errors_naming


def say(*words: str) -> None:
    """A last line on standard error. If it cannot be written, the exit status still has to be."""
    with suppress(OSError):
        print(*words, file=sys.stderr)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = ()
) -> None:
    """Columns are aligned to the right, except those whose indices are in `left`."""
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index in left else "right")
    for row in rows:
        table.add_row(*row)
    # Nothing in a cell is markup, and no line is folded.
    text = io.StringIO()
    Console(file=text, width=10**6, markup=False, emoji=False, color_system=None).print(table)
    print(*map(str.rstrip, text.getvalue().splitlines()), sep="\n")


def prepare_streams() -> None:
    """Set up both streams so that every failed write is seen, and no character is refused."""
    if sys.stderr is None:  # `print` would then put the notes among the results
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        return
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, a write that fills the disk is cut short with no error.
        buffer = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, line_buffering=True)
    # A label that the terminal cannot show must not cost the verdict.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def flush_output() -> None:
    """Write what is buffered, with an error that names standard output if that fails."""
    with errors_naming("standard output"):
        sys.stdout.flush()


def release_streams() -> None:
    """Drop what cannot be written. Python would try again at exit, and end with status 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
