"""Points and labels from a user's files, by their extension."""

from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from ..store.certificate import UNREADABLE
from .inputs import MAX_NUMBERS
from .tables import Dialect, read_labels, read_table


def _is_numpy(path: Path) -> bool:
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
    if _is_numpy(path):
        arrays = _arrays(path, ignore)
        labels = None if own is None else _take(path, arrays, own, "")
        points = _take(path, arrays, None, "leave the others out with --ignore")
        if points.ndim > 2 and points.size:
            points = points.reshape(len(points), -1)
    else:
        points, labels, notes = read_table(path, own, ignore, dialect)
    if labels_path is not None:
        if _is_numpy(labels_path):
            labels = _take(labels_path, _arrays(labels_path, []), label, "name it with --label")
        else:
            labels = read_labels(labels_path, label, dialect)
        if points.ndim and np.shape(labels)[:1] != (len(points),):
            raise ValueError(
                f"{path} has {len(points):,} points, but {labels_path} has {np.size(labels):,} "
                "labels. A table needs a header; if the labels have one, name it with --label"
            )
    return points, labels, notes
