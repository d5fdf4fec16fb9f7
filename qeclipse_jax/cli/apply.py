"""`qeclipse encode` and `qeclipse classify`: a saved certificate, applied to a new file."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import numpy as np
import typer

from .._core.checks import warn_ignored
from ..io.files import atomically, errors_naming, is_stream
from ..io.pipes import DASH, STANDARD_INPUT, Source, rereadable
from . import options as flags
from .stopping import unwinding_on_sigterm

if TYPE_CHECKING:
    from ..classify.certificate import Certificate
    from ..io.tables.dialect import Dialect

Saved = Annotated[Path, typer.Argument(help="A certificate, or the folder that holds it.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace that file.")]
Chunks = Iterator[tuple[np.ndarray, np.ndarray]]  # the rows' numbers, and their codes

_CODES = 2**19  # held at once
# What a spreadsheet would take for a formula, a number or a date.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NOT_TEXT = re.compile(
    rf"(?is)\s*[-=+@'].*|[\t\r].*|(?!e)(?=.*\d)[-\d.,/($€£ ]*({_MONTH})?[-+\d.,:/e%) ]*"
)


def encode(
    context: typer.Context,
    certificate: Saved,
    data: Annotated[Path, typer.Argument(help="A table, NPY or NPZ; - is standard input.")],
    out: Annotated[
        Path | None, typer.Option(help="A file: text if .csv or .txt, and otherwise bytes.")
    ] = None,
    overwrite: Overwrite = False,
    ignore: flags.Ignore = None,
    sep: flags.Sep = None,
    decimal: flags.Decimal = ".",
    skip_rows: flags.SkipRows = 0,
    encoding: flags.Encoding = "utf-8-sig",
    no_header: flags.NoHeader = False,
    drop_empty: flags.DropEmpty = False,
) -> None:
    """Write each point's packed signature. Columns are matched by name."""
    from ..io.signatures import write_signatures

    out = _checked_out(context, out, "signatures", "points.sig")
    dialect = flags.dialect_of(context)
    cert = _opened(certificate, data)
    with _files(certificate, data, out, overwrite) as (source, file):
        packed = (
            cert.pack(codes) for _, codes in _from_points(cert, source, ignore or [], dialect)
        )
        write_signatures(file, cert, packed, out is None or out.suffix.lower() in (".csv", ".txt"))


def classify(
    context: typer.Context,
    certificate: Saved,
    data: Annotated[
        Path,
        typer.Argument(help="A table, NPY or NPZ, or what `encode` wrote; - is standard input."),
    ],
    out: Annotated[Path | None, typer.Option(help="A file for the labels.")] = None,
    overwrite: Overwrite = False,
    json: Annotated[
        bool, typer.Option("--json", help="Write JSON lines, with labels exactly as they are.")
    ] = False,
    packed: Annotated[
        bool, typer.Option("--packed", help="DATA is bare signatures: bytes, or an array of them.")
    ] = False,
    ignore: flags.Ignore = None,
    sep: flags.Sep = None,
    decimal: flags.Decimal = ".",
    skip_rows: flags.SkipRows = 0,
    encoding: flags.Encoding = "utf-8-sig",
    no_header: flags.NoHeader = False,
    drop_empty: flags.DropEmpty = False,
) -> None:
    """Name the class of each point or signature, as CSV.

    `unanimous` says whether that class won all of its tests, each of them certified.
    """
    from ..io.signatures import holds_signatures

    out = _checked_out(context, out, "labels", "labels.csv")
    dialect = flags.dialect_of(context)
    cert = _opened(certificate, data)
    names = [
        _spelled(name, json, out is None and sys.stdout.isatty()) for name in cert.labels.tolist()
    ]
    line = '{{"row": {}, "label": {}, "unanimous": {}}}\n' if json else "{},{},{}\n"
    # A spreadsheet reads a file as UTF-8 only if it starts with this mark.
    mark = "\ufeff" * (out is not None and not "".join(names).isascii())
    head = "" if json else f"{mark}row,label,unanimous\n"
    with _files(certificate, data, out, overwrite) as (source, file):
        if packed or holds_signatures(source):
            chunks = _from_signatures(cert, source, ignore or [], dialect, packed)
        else:
            chunks = _from_points(cert, source, ignore or [], dialect)
        for rows, codes in chunks:
            answers = zip(rows.tolist(), *(x.tolist() for x in cert._winners(codes)), strict=True)
            lines = (
                line.format(row, names[k], ("false", "true")[sure]) for row, k, sure in answers
            )
            file.write((head + "".join(lines)).encode())
            head = ""
        file.write(head.encode())


def _checked_out(context: typer.Context, out: Path | None, what: str, example: str) -> Path | None:
    """The file to write, or None for standard output."""
    from ..io.tables.reading import NUMPY_SUFFIXES

    if out is None or out == DASH:
        flags.warn_nothing_saved(context, "overwrite")
        return None
    if out.suffix.lower() in NUMPY_SUFFIXES:
        raise ValueError(f"--out: {what} are not saved as NumPy files; name one such as {example}")
    return out


def _opened(path: Path, data: Path) -> "Certificate":
    from ..classify.certificate import read_certificate
    from ..io.certificate import FILE_NAME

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
    from ..io.certificate import FILE_NAME

    if path == DASH:
        return STANDARD_INPUT
    return path / FILE_NAME if path.is_dir() else path


@contextmanager
def _files(
    certificate: Path, data: Path, out: Path | None, overwrite: bool
) -> Iterator[tuple[Source, BinaryIO]]:
    """The input and the output. The output comes first, so that its refusal uses up no pipe."""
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
    if out.exists() and not is_stream(out):
        if any(own.exists() and out.samefile(own) for own in map(_on_disk, inputs)):
            raise ValueError(f"--out {out} is one of the inputs")
        if not (overwrite and out.is_file()):
            raise ValueError(f"{out} exists; give another --out, or --overwrite for a plain file")
    with atomically(out) as file:
        yield file


def _pieces(cert: "Certificate", rows: np.ndarray, values: np.ndarray) -> Chunks:
    step = max(_CODES // max(cert.m, cert.bits or 0), 1)
    return ((rows[k : k + step], values[k : k + step]) for k in range(0, len(rows), step))


def _from_points(
    cert: "Certificate", path: Source, ignore: list[str], dialect: "Dialect"
) -> Chunks:
    from ..io.tables.reading import stream_points

    notes: list[str] = []
    try:
        for chunk in stream_points(path, cert.columns, len(cert.offset), ignore, dialect, notes):
            yield from ((rows, cert.encode(points)) for rows, points in _pieces(cert, *chunk))
    finally:
        for note in notes:
            print("note:", note, file=sys.stderr)


def _from_signatures(
    cert: "Certificate", path: Source, ignore: list[str], dialect: "Dialect", said_packed: bool
) -> Chunks:
    from ..io.signatures import holds_signatures, holds_table, read_signatures
    from ..io.tables.reading import is_numpy, slices, warn_not_a_table

    chunks: Iterator[np.ndarray]
    if is_numpy(path):
        chunks = (part for _, part in slices(path, ignore))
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
    done = 0
    for chunk in chunks:
        for rows, packed in _pieces(cert, done + 1 + np.arange(len(chunk)), chunk):
            yield rows, cert.unpack(packed)
        done += len(chunk)


def _spelled(label: Any, json: bool, terminal: bool) -> str:
    """A label as it is written. In CSV, an apostrophe in front keeps it text in a spreadsheet."""
    from ..classify.inputs import printable

    if json:
        return dumps(label, default=str)
    if isinstance(label, str):
        label = "'" * bool(_NOT_TEXT.fullmatch(label)) + label
    cell = io.StringIO()
    # A spreadsheet may split at a semicolon or a tab, and start a formula after it.
    quoting: Any = csv.QUOTE_ALL if re.search("[;\t]", str(label)) else csv.QUOTE_MINIMAL
    csv.writer(cell, quoting=quoting).writerow([printable(label, 10**6) if terminal else label])
    return cell.getvalue().removesuffix("\r\n")
