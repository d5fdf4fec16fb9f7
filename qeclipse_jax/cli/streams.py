"""Standard output and standard error, when they are closed, full, or no longer read."""

import io
import os
import sys
from contextlib import suppress

from ..io.files import errors_naming


def say(*words: str) -> None:
    """A last line on standard error. If it cannot be written, the exit status still has to be."""
    with suppress(OSError):
        print(*words, file=sys.stderr)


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
