"""Open anything that the package has stored."""

import os
from pathlib import Path
from typing import Any

from .benchmark import report
from .classify.certificate import read_certificate
from .classify.files.archive import FILE_NAME, is_archive
from .io.files import is_stream
from .io.pipes import DASH, rereadable
from .runs.storage.results import read_result, results_in


def load(path: str | os.PathLike[str]) -> Any:
    """Read a saved sweep, transition, benchmark or certificate wholly into memory.

    Args:
        path: Its file, the folder that holds it, or a pipe.

    Returns:
        An `xarray.Dataset` for a sweep or a transition, a `pandas.DataFrame` for a benchmark, or a
        `Certificate`.

    Raises:
        ValueError: If the file is damaged, is of another kind, or has a format version that is
            newer than this release reads.
    """
    path = Path(path).expanduser()
    if path == DASH:  # only the command takes it for standard input
        path = path.absolute()
    if is_stream(path):
        with rereadable(path) as copy:
            try:
                return load(copy)
            except ValueError as error:  # it should name the pipe, and not the copy
                raise ValueError(str(error).replace(os.fspath(copy), str(path))) from None
    if (path / FILE_NAME).is_file():
        for result in results_in(path):
            raise ValueError(f"{path} holds both {result.name} and {FILE_NAME}; name one of them")
        path /= FILE_NAME
    if path.is_file() and is_archive(path):
        return read_certificate(path)
    holds_only_a_report = (path / report.FILE_NAME).is_file() and not results_in(path)
    if holds_only_a_report or (path.is_file() and _starts_as_json(path)):
        return report.as_table(*report.read(path))
    return read_result(path)


def _starts_as_json(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"{"
