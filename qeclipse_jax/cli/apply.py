"""`qeclipse encode` and `qeclipse classify`: a saved certificate, applied to a new file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import numpy as np
import typer

from .._core.checks import warn_ignored
from ..classify.files.predictions import Predictions, write_csv, write_json_lines
from ..classify.files.signatures import (
    holds_signatures,
    holds_table,
    read_signatures,
    write_signatures,
)
from ..classify.tables.dialect import Dialect
from ..io.files import atomically, errors_naming
from ..io.overwriting import NAMED, check_replaceable
from ..io.pipes import DASH, STANDARD_INPUT, Source, rereadable
from . import options as flags
from .stopping import unwinding_on_sigterm

# Modules that need pandas are imported where they are used, so that every command starts quickly.
if TYPE_CHECKING:
    from ..classify.certificate import Certificate

CertificatePath = Annotated[
    Path, typer.Argument(help="A certificate, or the folder that holds it.")
]
OverwriteFile = Annotated[bool, typer.Option("--overwrite", help="Replace that file.")]
NumberedChunks = Iterator[tuple[np.ndarray, np.ndarray]]  # the numbers of some rows, and the rows

_CODES_AT_ONCE = 2**19


def encode(
    context: typer.Context,
    certificate: CertificatePath,
    data: Annotated[Path, typer.Argument(help="A table, NPY or NPZ; - is standard input.")],
    out: Annotated[
        Path | None, typer.Option(help="A file: text if .csv or .txt, and otherwise bytes.")
    ] = None,
    overwrite: OverwriteFile = False,
    ignore: flags.Ignore = None,
    sep: flags.Sep = None,
    decimal: flags.Decimal = None,
    skip_rows: flags.SkipRows = 0,
    encoding: flags.Encoding = "utf-8-sig",
    no_header: flags.NoHeader = False,
    drop_empty: flags.DropEmpty = False,
    as_is: flags.AsIs = False,
) -> None:
    """Write each point's packed signature. Columns are matched by name."""
    out = _checked_out(context, out, "signatures", "points.sig")
    dialect = flags.dialect_of(context)
    cert = _read_usable_certificate(certificate, data)
    as_text = out is None or out.suffix.lower() in (".csv", ".txt")
    with _input_and_output(certificate, data, out, overwrite) as (source, file):
        chunks = _codes_of_points(cert, source, ignore or [], dialect)
        write_signatures(file, cert, (cert.pack(codes) for _, codes in chunks), as_text)


def classify(
    context: typer.Context,
    certificate: CertificatePath,
    data: Annotated[
        Path,
        typer.Argument(help="A table, NPY or NPZ, or what `encode` wrote; - is standard input."),
    ],
    out: Annotated[Path | None, typer.Option(help="A file for the labels.")] = None,
    overwrite: OverwriteFile = False,
    json: Annotated[
        bool, typer.Option("--json", help="Write JSON lines, with labels exactly as they are.")
    ] = False,
    packed: Annotated[
        bool, typer.Option("--packed", help="DATA is bare signatures: bytes, or an array of them.")
    ] = False,
    ignore: flags.Ignore = None,
    sep: flags.Sep = None,
    decimal: flags.Decimal = None,
    skip_rows: flags.SkipRows = 0,
    encoding: flags.Encoding = "utf-8-sig",
    no_header: flags.NoHeader = False,
    drop_empty: flags.DropEmpty = False,
    as_is: flags.AsIs = False,
) -> None:
    """Name the class of each point or signature, as CSV.

    `unanimous` says whether that class won all of its tests, each of them certified.
    """
    out = _checked_out(context, out, "labels", "labels.csv")
    dialect = flags.dialect_of(context)
    cert = _read_usable_certificate(certificate, data)
    labels = cert.labels.tolist()
    with _input_and_output(certificate, data, out, overwrite) as (source, file):
        if packed or holds_signatures(source):
            chunks = _codes_of_signatures(cert, source, ignore or [], dialect, packed)
        else:
            chunks = _codes_of_points(cert, source, ignore or [], dialect)
        predictions = (Predictions(rows, *cert._winners(codes)) for rows, codes in chunks)
        if json:
            write_json_lines(file, labels, predictions)
        else:
            is_terminal = out is None and sys.stdout.isatty()
            write_csv(
                file, labels, predictions, is_named_file=out is not None, is_terminal=is_terminal
            )


def _checked_out(context: typer.Context, out: Path | None, what: str, example: str) -> Path | None:
    """The file to write, or None for standard output."""
    from ..classify.tables.arrays import NUMPY_SUFFIXES

    if out is None or out == DASH:
        flags.warn_nothing_saved(context, "overwrite")
        return None
    if out.suffix.lower() in NUMPY_SUFFIXES:
        raise ValueError(f"--out: {what} are not saved as NumPy files; name one such as {example}")
    return out


def _read_usable_certificate(path: Path, data: Path) -> "Certificate":
    from ..classify.certificate import read_certificate
    from ..classify.files.archive import FILE_NAME

    if _on_disk(path) == _on_disk(data) == STANDARD_INPUT:
        raise ValueError("the certificate and the data cannot both come from standard input")
    cert = read_certificate(path / FILE_NAME if path.is_dir() else path)
    if not cert.bits:
        raise ValueError(
            f"{path} separates no two classes; certify again with --bits or --outliers"
        )
    if not cert.certified:
        print(f"warning: {path} is not certified", file=sys.stderr)
    return cert


def _on_disk(path: Path) -> Path:
    """The file that an argument stands for."""
    from ..classify.files.archive import FILE_NAME

    if path == DASH:
        return STANDARD_INPUT
    return path / FILE_NAME if path.is_dir() else path


@contextmanager
def _input_and_output(
    certificate: Path, data: Path, out: Path | None, overwrite: bool
) -> Iterator[tuple[Source, BinaryIO]]:
    """The output is opened first, so that its refusal uses up no pipe."""
    with (
        unwinding_on_sigterm(),  # so that the draft of `out` and the copy of a pipe are removed
        _output(out, overwrite, certificate, data) as file,
        rereadable(data) as source,
    ):
        yield source, file


@contextmanager
def _output(out: Path | None, overwrite: bool, *inputs: Path) -> Iterator[BinaryIO]:
    if out is None:
        with errors_naming("standard output"):
            yield sys.stdout.buffer
        return
    if out.is_file() and any(
        path.exists() and out.samefile(path) for path in map(_on_disk, inputs)
    ):
        raise ValueError(f"--out {out} is one of the inputs")
    check_replaceable(out, NAMED, overwrite)
    with atomically(out) as file:
        yield file


def _in_batches(cert: "Certificate", rows: np.ndarray, values: np.ndarray) -> NumberedChunks:
    """A chunk of few features or bytes may still make many codes, or many bits."""
    size = max(_CODES_AT_ONCE // max(cert.m, cert.bits or 0), 1)
    for start in range(0, len(rows), size):
        yield rows[start : start + size], values[start : start + size]


def _codes_of_points(
    cert: "Certificate", path: Source, ignore: list[str], dialect: Dialect
) -> NumberedChunks:
    from ..classify.tables.reading import stream_points

    notes: list[str] = []
    chunks = stream_points(path, cert.columns, len(cert.offset), ignore, dialect, notes)
    try:
        for chunk in chunks:
            for rows, points in _in_batches(cert, *chunk):
                yield rows, cert.encode(points)
    finally:  # a note on what was guessed may explain an error
        for note in notes:
            print("note:", note, file=sys.stderr)


def _codes_of_signatures(
    cert: "Certificate", path: Source, ignore: list[str], dialect: Dialect, said_packed: bool
) -> NumberedChunks:
    from ..classify.tables.arrays import is_numpy, stream_array, warn_not_a_table

    chunks: Iterator[np.ndarray]
    if is_numpy(path):
        chunks = (packed for _, packed in stream_array(path, ignore))
    else:
        is_bare = not holds_signatures(path)
        if is_bare and holds_table(path):
            raise ValueError(
                f"--packed is for bare signatures, but {path} is a table; leave it out"
            )
        if said_packed and not is_bare:
            warn_ignored("--packed", f"the first line of {path} says what it holds")
        if ignore:
            warn_ignored("--ignore", f"{path} holds signatures, which have no columns")
        chunks = read_signatures(path, cert)
    warn_not_a_table(path, dialect)

    next_row = 1
    for chunk in chunks:
        for rows, packed in _in_batches(cert, next_row + np.arange(len(chunk)), chunk):
            yield rows, cert.unpack(packed)
        next_row += len(chunk)
