"""The one rule for a file that is already where a call would write.

1. A file that this package did not write is never replaced, or removed.
2. One that it did write is replaced only with `overwrite`.

Writing what a file holds already replaces nothing, and nor does writing to a stream or an empty
file. A file is known as ours by its content, so the rule holds wherever it is copied to.

Two kinds of caller depart from the user's flag. What only continues or shows the result in its
folder, as a sweep's summary and figures do, passes `overwrite=True` itself. And where the user has
named the very file, it counts as `NAMED`, so that the flag is consent to replace whatever it is.
"""

import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .files import is_stream, write_atomically
from .formats import Format
from .upgrade import is_unmarked_figure

FIGURE_MARK = "drawn by qeclipse_jax"  # in a figure's metadata
FOLDER_REMEDY = "choose another folder (--out), or discard its results (--overwrite)"


class Output(NamedTuple):
    """A kind of file that the package writes."""

    noun: str  # for a message
    recognises: Callable[[Path], bool]  # whether the package wrote this file


def starts_with(path: Path, *starts: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(max(map(len, starts))).startswith(starts)


def json_output(noun: str, file_format: Format) -> Output:
    """Of any version. The format comes first, so even a file that is cut short is known."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return f'"format": "{file_format.name}"'.encode() in file.read(100)

    return Output(noun, recognises)


def _is_figure(path: Path) -> bool:
    content = path.read_bytes()
    return FIGURE_MARK.encode() in content or is_unmarked_figure(content)


FIGURE = Output("a figure", _is_figure)
NAMED = Output("a file", lambda _: True)


def holds_something(path: Path) -> bool:
    # One look, since another run may make or remove the file between two.
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    is_empty = stat.S_ISREG(status.st_mode) and status.st_size == 0
    return not is_empty and not is_stream(path)


def is_ours(path: Path, output: Output) -> bool:
    return path.is_file() and output.recognises(path)


def check_replaceable(path: Path, output: Output, overwrite: bool) -> None:
    """Refuse to write this kind of `output` at `path`. Ask before any long work, too."""
    if not holds_something(path):
        return
    if not is_ours(path, output):
        raise ValueError(
            f"{path} is not {output.noun} that this package can tell for its own, so it is never "
            "replaced; move it away, or choose another place (--out)"
        )
    if not overwrite:
        raise ValueError(
            f"{path} exists; choose another place (--out), or replace it (--overwrite)"
        )


def write_output(path: Path, content: bytes | memoryview, output: Output, overwrite: bool) -> None:
    """Write it atomically, unless the rule refuses."""
    has_same_size = path.is_file() and path.stat().st_size == len(content)
    if has_same_size and path.read_bytes() == content:
        return
    check_replaceable(path, output, overwrite)
    write_atomically(path, content)
