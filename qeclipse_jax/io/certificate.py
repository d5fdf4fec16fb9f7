"""A certificate's file: an NPZ of its arrays, and of a JSON header with all the rest."""

import io
import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from .._version import __version__
from .files import write_atomically
from .formats import CERTIFICATE
from .pipes import rereadable

ARRAYS = (
    *("labels", "phi", "dither", "offset", "margins", "duals", "thresholds", "code_range"),
    *("centers", "axes"),
)
PLAIN = ("model", "delta", "bits", "columns", "learned", "seed", "fingerprint")
# From format version 2. Each is left out where it has this value, and an array where it is empty.
OPTIONAL = {"ensemble": "gaussian", "budget": None, "outliers": 0.0, "needed": None}
OPTIONAL_ARRAYS = ("scale", "left_out")
FAILURE = ("pair", "margin", "more_rows_help")
HOLDOUT = ("accuracy", "unclassified")
FILE_NAME = "certificate.npz"
# What NumPy raises for a file that is cut short, altered, pickled or of another kind.
UNREADABLE = (ValueError, EOFError, BadZipFile, zlib.error, NotImplementedError)


def write_certificate(path: Path, cert: Any) -> None:
    arrays, names = {name: getattr(cert, name) for name in ARRAYS}, cert.labels.tolist()
    added = {key: own for key, usual in OPTIONAL.items() if (own := getattr(cert, key)) != usual}
    extra = {
        key: own for key in OPTIONAL_ARRAYS if (own := getattr(cert, key)) is not None and own.size
    }
    header = CERTIFICATE.header(2 if added or extra else 1)
    header |= {"qeclipse_jax_version": __version__} | added
    header |= {name: getattr(cert, name) for name in PLAIN}
    header["failures"] = [
        {name: getattr(one, name) for name in FAILURE} | {"pair": list(map(names.index, one.pair))}
        for one in cert.failures
    ]
    header["table"] = (
        None if cert.table is None else cert.table[["m", "delta", "bits"]].to_dict("list")
    )
    header["holdout"] = cert.holdout and {name: getattr(cert.holdout, name) for name in HOLDOUT}
    if cert.holdout:
        arrays["holdout_rows"] = cert.holdout.rows
    buffer = io.BytesIO()
    np.savez_compressed(buffer, header=json.dumps(header), **arrays, **extra)
    write_atomically(path, buffer.getbuffer())


def read_fields(path: Path) -> dict[str, Any]:
    """A certificate's fields. Its failures and its holdout come as dictionaries."""
    with rereadable(path) as source, source.open("rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            header = dict(json.loads(arrays.pop("header").item()))
        except (*UNREADABLE, KeyError, TypeError, OSError) as error:
            raise ValueError(f"{source} is damaged, or is not a saved certificate") from error
    CERTIFICATE.check(path, header)
    try:
        fields = {name: arrays[name] for name in ARRAYS} | {name: header[name] for name in PLAIN}
        fields |= {name: header.get(name, usual) for name, usual in OPTIONAL.items()}
        fields |= {name: arrays[name] for name in OPTIONAL_ARRAYS if name in arrays}
        names, table, held = fields["labels"].tolist(), header["table"], header["holdout"]
        return fields | {
            "failures": [
                f | {"pair": tuple(names[k] for k in f["pair"])} for f in header["failures"]
            ],
            "table": None if table is None else pd.DataFrame(table),
            "columns": header["columns"] and tuple(header["columns"]),
            "holdout": held and held | {"rows": arrays["holdout_rows"]},
        }
    except (KeyError, TypeError, IndexError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"
