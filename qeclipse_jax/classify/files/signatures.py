"""A file of packed signatures: one line that names it, and then each in hexadecimal or as bytes."""

import codecs
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from ...io.formats import SIGNATURES
from ...io.pipes import Source

_BYTES_AT_ONCE = 2**18
_PADDING = ' \t\r\n",;'  # what a spreadsheet may put around a cell


def certificate_digest(cert: Any) -> str:
    """A digest of all that gives a signature its meaning."""
    scale = [] if cert.scale is None else cert.scale
    parts = cert.phi, cert.dither, cert.delta, cert.offset, scale, cert.code_range
    digest = hashlib.sha256(b"".join(np.asarray(part, "<f8").tobytes() for part in parts))
    return digest.hexdigest()[:16]


def write_signatures(file: BinaryIO, cert: Any, chunks: Iterable[np.ndarray], text: bool) -> None:
    """Each chunk is what `pack` returns. With `text`, a signature is a line of hexadecimal."""
    form = "hex" if text else "bytes"
    first_line = f"{SIGNATURES.name} {SIGNATURES.version} {form} {certificate_digest(cert)}\n"
    # It waits for the first chunk, so that input that is refused at once leaves no output.
    unwritten = first_line.encode()
    for packed in chunks:
        file.write(unwritten + (_as_hex_lines(packed) if text else packed.tobytes()))
        unwritten = b""
    file.write(unwritten)


def _as_hex_lines(packed: np.ndarray) -> bytes:
    # With 0x in front, a spreadsheet keeps 0012 and 1e10 as they are.
    return b"".join(f"0x{signature.tobytes().hex()}\n".encode() for signature in packed)


def holds_signatures(path: Source) -> bool:
    """Whether its first line says so."""
    with path.open("rb") as file:
        name, *_ = _words(_first_line(file))
    return name == SIGNATURES.name


def holds_table(path: Source) -> bool:
    """Whether what is given as bare bytes is rather lines of text with numbers in fields."""
    with path.open("rb") as file:
        head = file.read(2**16)
    has_control_bytes = re.search(rb"[\x00-\x08\x0e-\x1f]", head)
    lines_with_two_numbers = re.findall(rb"\d\"?[,;|\t ]+[\"-]*\d[^\r\n]*", head)
    # Signatures of a few bits repeat a few bytes, and those may happen to be digits and commas.
    is_varied = len(set(head)) > 5
    return not has_control_bytes and len(lines_with_two_numbers) > 1 and is_varied


def read_signatures(path: Source, cert: Any) -> Iterator[np.ndarray]:
    """A few at a time, as `pack` returns them. A file without the first line is bare bytes."""
    size = math.ceil(cert.bits / 8)
    count = max(_BYTES_AT_ONCE // size, 1)
    with path.open("rb") as file:
        if _read_form(path, file, cert) == "hex":
            signatures = _hex_signatures(path, size)
            blocks = iter(lambda: b"".join(islice(signatures, count)), b"")
        else:
            blocks = iter(lambda: file.read(count * size), b"")
        for block in blocks:
            if len(block) % size:
                raise ValueError(f"{path} is cut short: a signature takes {size} bytes")
            yield np.frombuffer(block, np.uint8).reshape(-1, size)


def _first_line(file: IO[bytes]) -> bytes:
    """With its end, which may be LF, CR or both. The file is left just after it."""
    line, *_ = file.read(200).splitlines(keepends=True) or [b""]
    file.seek(len(line))
    return line


def _words(line: bytes) -> list[str]:
    text = line.removeprefix(codecs.BOM_UTF8).decode("ascii", "replace")
    return text.strip(_PADDING).lower().split() or [""]


def _read_form(path: Source, file: IO[bytes], cert: Any) -> str:
    """Check the first line, and return "hex" or "bytes". The signatures can be read next."""
    line = _first_line(file)
    name, *words = _words(line)
    if name != SIGNATURES.name:
        file.seek(0)
        return "bytes"
    version, *words = words or [""]
    if not version.isdecimal():
        raise ValueError(f"{path} is damaged in its first line")
    SIGNATURES.check(Path(str(path)), {"format": name, "format_version": int(version)})
    form, *digest = words or [""]
    if digest != [certificate_digest(cert)]:
        raise ValueError(f"{path} was encoded with another certificate")
    if form != "hex" and b"\r" in line:
        raise ValueError(
            f"{path} holds bytes, and its line ends have been converted as if it were text, which "
            "damages them; copy it again as a binary file, or encode to a .csv"
        )
    return form


def _hex_signatures(path: Source, size: int) -> Iterator[bytes]:
    """From the lines after the first. Blank ones are skipped."""
    pattern = re.compile(f"0x[0-9a-f]{{{2 * size}}}")
    with path.open(encoding="latin-1") as lines:  # as text, in which a CR ends a line too
        for number, line in islice(enumerate(lines, start=1), 1, None):
            cell = line.strip(_PADDING).lower()
            if not cell:
                continue
            if not pattern.fullmatch(cell):
                raise ValueError(
                    f"{path}, line {number}, is not 0x and {2 * size} hexadecimal digits"
                )
            yield bytes.fromhex(cell.removeprefix("0x"))
