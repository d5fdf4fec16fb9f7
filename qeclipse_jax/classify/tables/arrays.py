"""Arrays from a user's NPY and NPZ files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from ..._core.checks import warn_ignored
from ...io.files import UNREADABLE_NUMPY
from ...io.pipes import Source, Spooled
from ..points import MAX_NUMBERS
from .dialect import Dialect

NUMPY_SUFFIXES = (".npy", ".npz")
_NUMBERS_AT_ONCE = 2**19
_MOST_UNPACKED_BYTES = 9 * MAX_NUMBERS  # float64 points, and some room for their labels


def numpy_kind(path: Source) -> str | None:
    """One of `NUMPY_SUFFIXES`, or None for a file of another kind.

    The extension says which, except for a pipe, which has no name or any name.
    """
    suffix = path.suffix.lower()
    if suffix in NUMPY_SUFFIXES:
        return suffix
    if suffix and not isinstance(path, Spooled):
        return None
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start == np.lib.format.MAGIC_PREFIX:
        return ".npy"
    return ".npz" if start.startswith(b"PK\x03\x04") else None


def is_numpy(path: Source) -> bool:
    return numpy_kind(path) is not None


def read_arrays(path: Source, ignore: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """By name. An NPY file is mapped, so that its size can be checked before it is read."""
    try:
        if numpy_kind(path) == ".npy":
            return {Path(str(path)).stem: np.lib.format.open_memmap(os.fspath(path), "r")}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            names = [name for name in stored if name not in ignore]
            size = sum(
                member.file_size
                for member in ZipFile(file).infolist()
                if member.filename.removesuffix(".npy") in names
            )
            if size <= _MOST_UNPACKED_BYTES:
                return {name: np.asarray(stored[name]) for name in names}
    except UNREADABLE_NUMPY as error:
        if "object" in str(error).lower():
            cause = "holds Python objects, which need pickle; save labels with .astype(str)"
        else:
            cause = "is damaged, or is not the NumPy file that its name says"
        raise ValueError(f"{path} {cause}") from None
    raise ValueError(f"{path} unpacks to {size / 2**30:.1f} GiB, past the limit of 2^27 numbers")


def take_named(path: Source, arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
    """Remove the array of this name from `arrays`, and return it."""
    if name not in arrays:
        raise ValueError(f"{path} has no array {name!r}; it holds {_listed(arrays)}")
    return arrays.pop(name)


def only_array(
    path: Source, arrays: dict[str, np.ndarray], hint: str = "leave the others out with --ignore"
) -> np.ndarray:
    if len(arrays) != 1:
        raise ValueError(f"{path} holds {_listed(arrays)}, where one array is needed; {hint}")
    (array,) = arrays.values()
    return array


def stream_array(path: Source, ignore: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows of the file's one array, a few at a time: their numbers from 1, and each flat."""
    array = only_array(path, read_arrays(path, ignore))
    warn_of_absent_arrays(path, ignore)
    if array.ndim < 2 or not array.size:
        raise ValueError(f"{path} must have a row for each point, got shape {array.shape}")
    rows_at_once = max(_NUMBERS_AT_ONCE // array[0].size, 1)
    for start in range(0, len(array), rows_at_once):
        if isinstance(array, np.memmap):  # mapped anew, or the pages that were read would stay
            array = only_array(path, read_arrays(path, ignore))
        chunk = np.array(array[start : start + rows_at_once])
        yield start + 1 + np.arange(len(chunk)), chunk.reshape(len(chunk), -1)


def warn_of_absent_arrays(path: Source, ignore: list[str]) -> None:
    """Warn of each name that leaves nothing out. The file is known to be readable."""
    held = []
    if numpy_kind(path) == ".npz":
        with path.open("rb") as file:
            held = [name.removesuffix(".npy") for name in ZipFile(file).namelist()]
    for name in ignore:
        if name not in held:
            warn_ignored(f"--ignore {name}", f"{path} has no array of that name")


def warn_not_a_table(path: Source, dialect: Dialect, used: Sequence[str] = ()) -> None:
    """Warn of each flag for tables, but for those that are `used` all the same."""
    for flag in dialect.flags():
        if flag not in used:
            warn_ignored(flag, f"{path} is not a table of text")


def _listed(arrays: dict[str, np.ndarray]) -> str:
    return ", ".join(map(repr, arrays)) or "nothing else"
