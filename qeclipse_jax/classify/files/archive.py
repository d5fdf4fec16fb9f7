"""A certificate's file: an NPZ of its arrays, and of a JSON header with all the rest."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._version import __version__
from ...io.files import UNREADABLE_NUMPY
from ...io.formats import CERTIFICATE
from ...io.overwriting import Output
from ...io.pipes import rereadable

FILE_NAME = "certificate.npz"

_ARRAYS = (
    "labels",
    "phi",
    "dither",
    "offset",
    "margins",
    "duals",
    "thresholds",
    "code_range",
    "centers",
    "axes",
)
_PLAIN_FIELDS = ("model", "delta", "bits", "columns", "learned", "seed", "fingerprint")
# A field is left out where it has this value, and an array where it is None or empty.
_OPTIONAL_FIELDS = {
    "ensemble": "gaussian",
    "budget": None,
    "outliers": 0.0,
    "needed": None,
    "noise": 0.0,
    "weight_bits": None,
}
_OPTIONAL_ARRAYS = (
    "scale",
    "left_out",
    "phi_integers",
    "phi_scales",
    "lost",
    "would_lose",
    "class_sizes",
    "zero_weight_rows",
)
_HOLDOUT_FIELDS = ("accuracy", "unclassified", "predict_accuracy", "low", "group_accuracy")
_HOLDOUT_ARRAYS = ("rows", "recall", "groups")


def to_bytes(cert: Any) -> bytes:
    """`cert` is a `classify.certificate.Certificate`, which imports this module."""
    optional_fields = {
        name: getattr(cert, name)
        for name, usual in _OPTIONAL_FIELDS.items()
        if getattr(cert, name) != usual
    }
    optional_arrays = {
        name: array for name, array in _present(cert, _OPTIONAL_ARRAYS).items() if array.size
    }

    arrays = {name: getattr(cert, name) for name in _ARRAYS}
    labels = cert.labels.tolist()
    header = {
        **CERTIFICATE.header(),
        "qeclipse_jax_version": __version__,
        **optional_fields,
        **{name: getattr(cert, name) for name in _PLAIN_FIELDS},
        "failures": [_stored_failure(failure, labels) for failure in cert.failures],
        "table": None,
        "holdout": None,
    }
    if cert.table is not None:
        header["table"] = cert.table[["m", "delta", "bits"]].to_dict("list")
    if cert.holdout is not None:
        header["holdout"] = _present(cert.holdout, _HOLDOUT_FIELDS)
        for name, array in _present(cert.holdout, _HOLDOUT_ARRAYS).items():
            arrays[f"holdout_{name}"] = array

    buffer = io.BytesIO()
    np.savez_compressed(buffer, header=json.dumps(header), **arrays, **optional_arrays)
    return buffer.getvalue()


def _present(result: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """Those of its attributes that are not None."""
    values = {name: getattr(result, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _stored_failure(failure: Any, labels: list) -> dict[str, Any]:
    """Its classes are stored by their indices, since JSON cannot hold every label."""
    return {
        "pair": [labels.index(label) for label in failure.pair],
        "margin": failure.margin,
        "more_rows_help": failure.more_rows_help,
    }


def read_fields(path: Path) -> dict[str, Any]:
    """A certificate's fields. Its failures and its holdout come as dictionaries."""
    header, arrays = _header_and_arrays(path)
    CERTIFICATE.check(path, header)
    try:
        return _fields(header, arrays)
    except (KeyError, TypeError, IndexError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _header_and_arrays(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with rereadable(path) as source, source.open("rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            return dict(json.loads(arrays.pop("header").item())), arrays
        except (*UNREADABLE_NUMPY, KeyError, TypeError, OSError) as error:
            raise ValueError(f"{source} is damaged, or is not a saved certificate") from error


def _is_certificate(path: Path) -> bool:
    try:
        header, _ = _header_and_arrays(path)
    except ValueError:
        return False
    return bool(header.get("format") == CERTIFICATE.name)


SAVED_CERTIFICATE = Output("a certificate", _is_certificate)


def _fields(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    fields: dict[str, Any] = {name: arrays[name] for name in _ARRAYS}
    fields |= {name: arrays[name] for name in _OPTIONAL_ARRAYS if name in arrays}
    fields |= {name: header[name] for name in _PLAIN_FIELDS}
    fields |= {name: header.get(name, usual) for name, usual in _OPTIONAL_FIELDS.items()}
    if header["columns"]:
        fields["columns"] = tuple(header["columns"])

    labels = arrays["labels"].tolist()
    fields["failures"] = [
        failure | {"pair": tuple(labels[index] for index in failure["pair"])}
        for failure in header["failures"]
    ]
    fields["table"] = None if header["table"] is None else pd.DataFrame(header["table"])
    fields["holdout"] = None
    if header["holdout"]:
        fields["holdout"] = header["holdout"] | {
            "rows": arrays["holdout_rows"],
            "recall": arrays.get("holdout_recall"),
            "groups": arrays.get("holdout_groups"),
        }
    return fields


def is_archive(path: Path) -> bool:
    """Whether it starts as every ZIP file does, and so every NPZ file."""
    with path.open("rb") as file:
        return file.read(2) == b"PK"
