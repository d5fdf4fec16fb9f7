"""Writing a file so that no failure leaves half of it, and so that it stays the user's own."""

import os
import stat
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile

# What NumPy raises for a file that is cut short, altered, pickled or of another kind.
UNREADABLE_NUMPY = (ValueError, EOFError, BadZipFile, zlib.error, NotImplementedError)


@contextmanager
def errors_naming(name: str, instead_of: Path | None = None) -> Iterator[None]:
    """Give a name to errors that have none, as a full disk's has not."""
    try:
        yield
    except OSError as error:
        is_of_another_file = error.filename is not None and error.filename != str(instead_of)
        if is_of_another_file or error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, name) from error


def is_stream(path: Path) -> bool:
    """A pipe, a terminal or a device such as /dev/null, none of which holds anything."""
    return path.is_fifo() or path.is_char_device()


@contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    """After any failure, `path` holds either its old content or all that was written.

    A file keeps its mode, and a symbolic link is written through. A stream is simply written.
    """
    if is_stream(path):
        with errors_naming(str(path)), path.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    old = _status(path)
    with errors_naming(str(path), instead_of=draft):
        try:
            with _created_like(draft, old) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    with atomically(path) as file:
        file.write(data)


def discard(path: Path) -> None:
    """Get rid of a result that will be written again.

    A link, or a file that is private, is emptied instead, so that it stays so for the next result.
    """
    if not path.is_file():
        return
    if path.is_symlink() or not path.stat().st_mode & stat.S_IROTH:
        write_atomically(path, b"")
    else:
        path.unlink()


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


@contextmanager
def _created_like(path: Path, old: os.stat_result | None) -> Iterator[BinaryIO]:
    # Private from the start, or others could open it before it has the old file's mode.
    mode = 0o666 if old is None else 0o600
    with open(str(path), "wb", opener=partial(os.open, mode=mode)) as file:
        if old is not None:
            _copy_permissions(old, path)
        yield file


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """As far as is allowed: only root may give a file away, and FAT has no modes."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
