"""A certificate's file: an NPZ of its arrays, and of a JSON header with all the rest."""

import io
import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from .._version import __version__
from ..experiments.files import check_format, write_atomically

FORMAT = "qeclipse_jax.certificate"
FORMAT_VERSION = 1
FILE_NAME = "certificate.npz"
# What NumPy raises for a file that is cut short, altered, pickled or of another kind.
UNREADABLE = (ValueError, EOFError, BadZipFile, zlib.error, NotImplementedError)


def write_fields(path: Path, fields: dict[str, Any]) -> None:
    arrays: dict = {name: x for name, x in fields.items() if isinstance(x, np.ndarray)}
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "qeclipse_jax_version": __version__,
        **{name: value for name, value in fields.items() if name not in arrays},
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, header=json.dumps(header), **arrays)
    write_atomically(path, buffer.getbuffer())


def read_fields(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            header = dict(json.loads(arrays.pop("header").item()))
        except (*UNREADABLE, KeyError, TypeError, OSError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved certificate") from error
    check_format(path, header, FORMAT, FORMAT_VERSION)
    about = ("format", "format_version", "qeclipse_jax_version")
    return arrays | {name: value for name, value in header.items() if name not in about}


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"
