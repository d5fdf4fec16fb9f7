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
_PADDING = b' \t\r\n",;'  # what a spreadsheet may put around a cell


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
        name, *_ = _first_words(file)
    return name == SIGNATURES.name


def holds_table(path: Source) -> bool:
    """Whether what is given as bare bytes is rather lines of text with numbers in fields."""
    with path.open("rb") as file:
        head = file.read(2**16)
    has_control_bytes = re.search(rb"[\x00-\x08\x0e-\x1f]", head)
    lines_with_two_numbers = re.findall(rb"(?m)^[^\n]*?\d[\"]?[,;|\t ]+[\"-]*\d", head)
    # Signatures of a few bits repeat a few bytes, and those may happen to be digits and commas.
    is_varied = len(set(head)) > 5
    return not has_control_bytes and len(lines_with_two_numbers) > 1 and is_varied


def read_signatures(path: Source, cert: Any) -> Iterator[np.ndarray]:
    """A few at a time, as `pack` returns them. A file without the first line is bare bytes."""
    size = math.ceil(cert.bits / 8)
    count = max(_BYTES_AT_ONCE // size, 1)
    with path.open("rb") as file:
        if _read_form(path, file, cert) == "hex":
            signatures = _hex_signatures(path, file, size)
            blocks = iter(lambda: b"".join(islice(signatures, count)), b"")
        else:
            blocks = iter(lambda: file.read(count * size), b"")
        for block in blocks:
            if len(block) % size:
                raise ValueError(f"{path} is cut short: a signature takes {size} bytes")
            yield np.frombuffer(block, np.uint8).reshape(-1, size)


def _first_words(file: IO[bytes]) -> list[str]:
    line = file.readline(200).removeprefix(codecs.BOM_UTF8)
    return line.strip(_PADDING).decode("ascii", "replace").lower().split() or [""]


def _read_form(path: Source, file: IO[bytes], cert: Any) -> str:
    """Check the first line, and return "hex" or "bytes". The signatures can be read next."""
    name, *words = _first_words(file)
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
    return form


def _hex_signatures(path: Source, lines: Iterable[bytes], size: int) -> Iterator[bytes]:
    """From the lines after the first. Blank ones are skipped."""
    pattern = re.compile(rb"0x[0-9a-f]{%d}" % (2 * size))
    for number, line in enumerate(lines, start=2):
        cell = line.strip(_PADDING).lower()
        if not cell:
            continue
        if not pattern.fullmatch(cell):
            raise ValueError(f"{path}, line {number}, is not 0x and {2 * size} hexadecimal digits")
        yield bytes.fromhex(cell.removeprefix(b"0x").decode())
