"""Input that can be read only once, made into a file that can be read again."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

from .files import errors_naming, is_stream

DASH = Path("-")  # standard input, or for --out standard output
STANDARD_INPUT = Path("/dev/stdin")


@dataclass(frozen=True)
class Spooled:
    """A copy of all that a pipe held. It opens as the copy, and messages call it by its origin."""

    origin: Path
    copy: Path

    def __str__(self) -> str:
        return "standard input" if self.origin == DASH else str(self.origin)

    def __fspath__(self) -> str:
        return str(self.copy)

    @property
    def suffix(self) -> str:
        return self.origin.suffix

    def open(self, mode: str = "r", **options: Any) -> IO[Any]:
        return self.copy.open(mode, **options)


Source = Path | Spooled


@contextmanager
def rereadable(path: Source) -> Iterator[Source]:
    """A file as it is, and a pipe as a temporary copy on disk.

    Readers look at the start of their input before they read it, which would eat a pipe's rows.
    """
    if isinstance(path, Spooled) or not _is_read_once(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="qeclipse-") as folder:
        spooled = Spooled(path, Path(folder, "input"))
        name = f"{spooled}, while it was copied to {tempfile.gettempdir()} (TMPDIR)"
        with _opened(path) as pipe, errors_naming(name), spooled.copy.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield spooled


def _is_read_once(path: Path) -> bool:
    # On macOS, opening a descriptor's name again does not rewind it, even if it is a plain file.
    is_descriptor = path in (DASH, STANDARD_INPUT) or path.parent == Path("/dev/fd")
    return is_descriptor or is_stream(path)


def _opened(path: Path) -> AbstractContextManager[BinaryIO]:
    if path not in (DASH, STANDARD_INPUT):
        return path.open("rb")
    if sys.stdin is None:
        raise ValueError(f"{path} means standard input, which is closed")
    return nullcontext(sys.stdin.buffer)
