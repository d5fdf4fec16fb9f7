"""Points and labels from a user's files, by their extension."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from ..store.certificate import UNREADABLE
from .dialect import Dialect
from .inputs import MAX_NUMBERS, checked_points
from .tables import read_labels, read_table, stream_table

_CHUNK = 2**19  # numbers held at once


def is_numpy(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def _arrays(path: Path, ignore: list[str]) -> dict[str, np.ndarray]:
    """An NPY file is mapped, so that its size is checked before it is read."""
    try:
        if path.suffix.lower() == ".npy":
            return {path.stem: np.lib.format.open_memmap(path, "r")}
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


def _take(path: Path, arrays: dict[str, np.ndarray], name: str | None, hint: str) -> np.ndarray:
    """Remove and return the array called `name`, or else the only one."""
    listed = ", ".join(map(repr, arrays)) or "nothing else"
    if name is None and len(arrays) != 1:
        raise ValueError(f"{path} holds {listed}, where one array is needed; {hint}")
    if name is not None and name not in arrays:
        raise ValueError(f"{path} has no array {name!r}; it holds {listed}")
    return arrays.pop(next(iter(arrays)) if name is None else name)


def read_data(
    path: Path, label: str | None, labels_path: Path | None, ignore: list[str], dialect: Dialect
) -> tuple[Any, Any, list[str]]:
    """The points, their labels, and notes. `label` names a column of the file with the labels."""
    if labels_path is None and (label is None or path.suffix.lower() == ".npy"):
        raise ValueError(
            "name the labels' column or array with --label, or their file with --labels"
        )
    own, notes = label if labels_path is None else None, list[str]()
    points: Any
    labels: Any
    if is_numpy(path):
        arrays = _arrays(path, ignore)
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


def sole_array(path: Path, ignore: list[str]) -> np.ndarray:
    return _take(path, _arrays(path, ignore), None, "leave the others out with --ignore")


def slices(path: Path, ignore: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A NumPy file's rows, a few at a time and flattened, with their numbers from 1."""
    array = sole_array(path, ignore)
    if array.ndim < 2 or not array.size:
        raise ValueError(f"{path} must have a row for each point, got shape {array.shape}")
    step = max(_CHUNK // array[0].size, 1)
    for start in range(0, len(array), step):
        if isinstance(array, np.memmap):  # mapped anew, or the pages that were read would stay
            array = sole_array(path, ignore)
        part = np.array(array[start : start + step])
        yield start + 1 + np.arange(len(part)), part.reshape(len(part), -1)


def stream_points(
    path: Path,
    columns: Sequence[str] | None,
    count: int,
    ignore: list[str],
    dialect: Dialect,
    notes: list[str],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers and points, a few at a time. It adds to `notes` as it reads."""
    if not is_numpy(path):
        for frame in stream_table(path, columns, count, ignore, dialect, notes):
            yield frame.index.to_numpy(), frame.to_numpy()
        return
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


def _row_name(path: Path, rows: np.ndarray, row: int) -> str:
    return f"{path}, data row {rows[row]}"
