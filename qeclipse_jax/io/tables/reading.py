"""Points and labels from a user's files or pipes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from zipfile import ZipFile

import numpy as np

from ..._core.checks import warn_ignored
from ..certificate import UNREADABLE
from ..pipes import Source, Spooled, rereadable
from ..points import MAX_NUMBERS, checked_points
from .delimited import read_labels, read_table, stream_table
from .dialect import Dialect

NUMPY_SUFFIXES = (".npy", ".npz")
_NO_LABELS = "name the labels' column or array with --label, or their file with --labels"
_CHUNK = 2**19  # numbers held at once


def _numpy_kind(path: Source) -> str | None:
    """The extension says which, except for a pipe, which has no name or any name."""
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
    return _numpy_kind(path) is not None


def warn_not_a_table(path: Source, dialect: Dialect, used: Sequence[str] = ()) -> None:
    """Warn of each flag for tables, but for those that are `used` all the same."""
    for flag in dialect.flags():
        if flag not in used:
            warn_ignored(flag, f"{path} is not a table of text")


def _arrays(path: Source, ignore: list[str]) -> dict[str, np.ndarray]:
    """An NPY file is mapped, so that its size is checked before it is read."""
    try:
        if _numpy_kind(path) == ".npy":
            name = os.path.splitext(os.path.basename(str(path)))[0]
            return {name: np.lib.format.open_memmap(os.fspath(path), "r")}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            names = [name for name in stored if name not in ignore]
            size = sum(x.file_size for x in ZipFile(file).infolist() if x.filename[:-4] in names)
            if size <= 9 * MAX_NUMBERS:
                return {name: np.asarray(stored[name]) for name in names}
    except UNREADABLE as error:
        cause = "is damaged, or is not the NumPy file that its name says"
        if "object" in str(error).lower():
            cause = "holds Python objects, which need pickle; save labels with .astype(str)"
        raise ValueError(f"{path} {cause}") from None
    raise ValueError(f"{path} unpacks to {size / 2**30:.1f} GiB, past the limit of 2^27 numbers")


def _warn_not_held(path: Source, ignore: list[str]) -> None:
    """Warn of each name that leaves nothing out. The file is known to be readable."""
    held = []
    if _numpy_kind(path) == ".npz":
        with path.open("rb") as file:
            held = [name.removesuffix(".npy") for name in ZipFile(file).namelist()]
    for name in ignore:
        if name not in held:
            warn_ignored(f"--ignore {name}", f"{path} has no array of that name")


def _take(path: Source, arrays: dict[str, np.ndarray], name: str | None, hint: str) -> np.ndarray:
    """Remove and return the array called `name`, or else the only one."""
    listed = ", ".join(map(repr, arrays)) or "nothing else"
    if name is None and len(arrays) != 1:
        raise ValueError(f"{path} holds {listed}, where one array is needed; {hint}")
    if name is not None and name not in arrays:
        raise ValueError(f"{path} has no array {name!r}; it holds {listed}")
    return arrays.pop(next(iter(arrays)) if name is None else name)


def read_data(
    path: Source, label: str | None, labels_path: Source | None, ignore: list[str], dialect: Dialect
) -> tuple[Any, Any, list[str]]:
    """The points, their labels, and notes. `label` names a column of the file with the labels."""
    if labels_path is None and label is None:
        raise ValueError(_NO_LABELS)
    with ExitStack() as stack:
        source = stack.enter_context(rereadable(path))
        if labels_path == path:  # a pipe can be read only once
            labels_path = source
        elif labels_path is not None:
            labels_path = stack.enter_context(rereadable(labels_path))
        return _read_files(source, label, labels_path, ignore, dialect)


def _flags_for_labels(labels_path: Source | None, label: str | None) -> list[str]:
    """Those of a table's flags that matter to a separate file of labels."""
    if labels_path is None or is_numpy(labels_path):
        return []
    flags = ["--sep", "--skip-rows", "--encoding"]
    return flags if label is None else [*flags, "--no-header"]


def _read_files(
    path: Source, label: str | None, labels_path: Source | None, ignore: list[str], dialect: Dialect
) -> tuple[Any, Any, list[str]]:
    if labels_path is None and _numpy_kind(path) == ".npy":
        raise ValueError(_NO_LABELS)
    own, notes = label if labels_path is None else None, list[str]()
    points: Any
    labels: Any
    if is_numpy(path):
        arrays = _arrays(path, ignore)
        _warn_not_held(path, ignore)
        warn_not_a_table(path, dialect, ["--drop-empty", *_flags_for_labels(labels_path, label)])
        labels = None if own is None else _take(path, arrays, own, "")
        points = _take(path, arrays, None, "leave the others out with --ignore")
        if points.ndim > 2 and points.size:
            points = points.reshape(len(points), -1)
        kept = np.ones(points.shape[:1], bool)
        if dialect.drop_empty and points.ndim == 2 and points.dtype.kind == "f":
            kept = ~np.isnan(points).any(axis=1)
            points = points[kept]
            notes.append(f"dropped {(~kept).sum():,} rows of {path} for a NaN")
    else:
        points, labels, kept, notes = read_table(path, own, ignore, dialect)
        if own is not None:
            return points, labels, notes
    if labels_path is not None and is_numpy(labels_path):
        labels = _take(labels_path, _arrays(labels_path, []), label, "name it with --label")
    elif labels_path is not None:
        labels, more = read_labels(labels_path, label, dialect)
        notes += more
    if (rows := getattr(points, "index", None)) is not None and len(rows):
        # A label may stand for a row of empty cells too.
        spans = len(kept) < np.size(labels) == rows[-1]
        kept = np.isin(np.arange(1, rows[-1] + 1), rows) if spans else kept
    if not kept.ndim:
        return points, labels, notes
    if np.shape(labels)[:1] != kept.shape:
        raise ValueError(
            f"{path} has {len(kept):,} points, but {labels_path or path} has {np.size(labels):,} "
            "labels. Give --no-header for a table that has none; if the labels have one, name it "
            "with --label"
        )
    return points, labels[kept], notes


def sole_array(path: Source, ignore: list[str]) -> np.ndarray:
    return _take(path, _arrays(path, ignore), None, "leave the others out with --ignore")


def slices(path: Source, ignore: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A NumPy file's rows, a few at a time and flattened, with their numbers from 1."""
    array = sole_array(path, ignore)
    _warn_not_held(path, ignore)
    if array.ndim < 2 or not array.size:
        raise ValueError(f"{path} must have a row for each point, got shape {array.shape}")
    step = max(_CHUNK // array[0].size, 1)
    for start in range(0, len(array), step):
        if isinstance(array, np.memmap):  # mapped anew, or the pages that were read would stay
            array = sole_array(path, ignore)
        part = np.array(array[start : start + step])
        yield start + 1 + np.arange(len(part)), part.reshape(len(part), -1)


def stream_points(
    path: Source,
    columns: Sequence[str] | None,
    count: int,
    ignore: list[str],
    dialect: Dialect,
    notes: list[str],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers and points, a few at a time. It adds to `notes`, and takes no raw pipe."""
    if not is_numpy(path):
        for frame in stream_table(path, columns, count, ignore, dialect, notes):
            yield frame.index.to_numpy(), frame.to_numpy()
        return
    warn_not_a_table(path, dialect, ["--drop-empty"])
    dropped = 0
    for rows, points in slices(path, ignore):
        if points.shape[1] != count:
            raise ValueError(
                f"{path} has {points.shape[1]} features, but the certificate takes {count}"
            )
        if dialect.drop_empty and points.dtype.kind == "f":
            kept = ~np.isnan(points).any(axis=1)
            rows, points, dropped = rows[kept], points[kept], dropped + int((~kept).sum())
        yield rows, checked_points(points, partial(_row_name, path, rows))
    if dialect.drop_empty:
        notes.append(f"dropped {dropped:,} rows of {path} for a NaN")


def _row_name(path: Source, rows: np.ndarray, row: int) -> str:
    return f"{path}, data row {rows[row]}"
