"""`qeclipse encode` and `qeclipse classify`: a saved certificate, applied to a new file."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import numpy as np
import typer

from .._core.files import atomically
from . import options as flags

if TYPE_CHECKING:
    from ..classify.certificate import Certificate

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
    data: Annotated[Path, typer.Argument(help="A table, NPY or NPZ.")],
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
    from ..classify.reading import is_numpy
    from ..store.signatures import write_signatures

    if out is not None and is_numpy(out):
        raise ValueError("signatures are not saved as NumPy files; name one such as points.sig")
    cert = _opened(certificate)
    with _output(out, overwrite, certificate, data) as file:
        packed = (cert.pack(codes) for _, codes in _from_points(cert, data, ignore or [], context))
        write_signatures(file, cert, packed, out is None or out.suffix.lower() in (".csv", ".txt"))


def classify(
    context: typer.Context,
    certificate: Saved,
    data: Annotated[Path, typer.Argument(help="A table, NPY or NPZ, or what `encode` wrote.")],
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
    from ..store.signatures import holds_signatures

    cert = _opened(certificate)
    if packed or holds_signatures(data):
        chunks = _from_signatures(cert, data, ignore or [])
    else:
        chunks = _from_points(cert, data, ignore or [], context)
    names = [
        _spelled(name, json, out is None and sys.stdout.isatty()) for name in cert.labels.tolist()
    ]
    line = '{{"row": {}, "label": {}, "unanimous": {}}}\n' if json else "{},{},{}\n"
    # A spreadsheet reads a file as UTF-8 only if it starts with this mark.
    mark = "\ufeff" * (out is not None and not "".join(names).isascii())
    head = "" if json else f"{mark}row,label,unanimous\n"
    with _output(out, overwrite, certificate, data) as file:
        for rows, codes in chunks:
            answers = zip(rows.tolist(), *(x.tolist() for x in cert._winners(codes)), strict=True)
            lines = (
                line.format(row, names[k], ("false", "true")[sure]) for row, k, sure in answers
            )
            file.write((head + "".join(lines)).encode())
            head = ""
        file.write(head.encode())


def _opened(path: Path) -> "Certificate":
    from ..classify.certificate import read_certificate
    from ..store.certificate import FILE_NAME

    cert = read_certificate(path / FILE_NAME if path.is_dir() else path)
    if not cert.bits:
        raise ValueError(
            f"{path} separates no two classes; certify again with --bits or --outliers"
        )
    if not cert.certified:
        print(f"warning: {path} is not certified", file=sys.stderr)
    return cert


def _output(out: Path | None, overwrite: bool, *inputs: Path) -> AbstractContextManager[BinaryIO]:
    from ..store.certificate import FILE_NAME

    if out is None:
        return nullcontext(sys.stdout.buffer)
    if out.exists():
        if any(out.samefile(own / FILE_NAME if own.is_dir() else own) for own in inputs):
            raise ValueError(f"--out {out} is one of the inputs")
        if not (overwrite and out.is_file()):
            raise ValueError(f"{out} exists; give another --out, or --overwrite for a plain file")
    return atomically(out)


def _pieces(cert: "Certificate", rows: np.ndarray, values: np.ndarray) -> Chunks:
    step = max(_CODES // max(cert.m, cert.bits or 0), 1)
    return ((rows[k : k + step], values[k : k + step]) for k in range(0, len(rows), step))


def _from_points(
    cert: "Certificate", path: Path, ignore: list[str], context: typer.Context
) -> Chunks:
    from ..classify.reading import stream_points

    notes, dialect = list[str](), flags.dialect_of(context)
    try:
        for chunk in stream_points(path, cert.columns, len(cert.offset), ignore, dialect, notes):
            yield from ((rows, cert.encode(points)) for rows, points in _pieces(cert, *chunk))
    finally:
        for note in notes:
            print("note:", note, file=sys.stderr)


def _from_signatures(cert: "Certificate", path: Path, ignore: list[str]) -> Chunks:
    from ..classify.reading import is_numpy, slices
    from ..store.signatures import read_signatures

    chunks = (
        (part for _, part in slices(path, ignore))
        if is_numpy(path)
        else read_signatures(path, cert)
    )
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
