"""Open anything that the package has stored."""

import os
from pathlib import Path
from typing import Any

from .classify.certificate import read_certificate
from .experiments.storage.folder import read_result
from .io.certificate import FILE_NAME, is_archive
from .io.files import is_stream
from .io.pipes import DASH, rereadable


def load(path: str | os.PathLike[str]) -> Any:
    """Read a saved sweep or certificate, from its file or its folder, wholly into memory."""
    path = Path(path).expanduser()
    if path == DASH:  # only the command takes it for standard input
        path = path.absolute()
    if is_stream(path):
        with rereadable(path) as copy:
            try:
                return load(copy)
            except ValueError as error:
                raise ValueError(str(error).replace(os.fspath(copy), str(path))) from None
    if (path / FILE_NAME).is_file():
        if (path / "sweep.nc").exists():
            raise ValueError(f"{path} holds both sweep.nc and {FILE_NAME}; name one of them")
        path /= FILE_NAME
    return read_certificate(path) if path.is_file() and is_archive(path) else read_result(path)
