"""A file of packed signatures: one line that names it, and then each in hexadecimal or as bytes."""

import codecs
import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from .formats import SIGNATURES
from .pipes import Source

_CHUNK = 2**18  # bytes of signatures held at once
_PADDING = b' \t\r\n",;'  # what a spreadsheet may put around a cell


def owner(cert: Any) -> str:
    """A digest of all that gives a signature its meaning."""
    scale = [] if cert.scale is None else cert.scale
    parts = cert.phi, cert.dither, cert.delta, cert.offset, scale, cert.code_range
    digest = hashlib.sha256(b"".join(np.asarray(part, "<f8").tobytes() for part in parts))
    return digest.hexdigest()[:16]


def write_signatures(file: BinaryIO, cert: Any, chunks: Iterable[np.ndarray], text: bool) -> None:
    head = f"{SIGNATURES.name} {SIGNATURES.version} {'hex' if text else 'bytes'} {owner(cert)}\n"
    for packed in chunks:
        # With 0x in front, a spreadsheet keeps 0012 and 1e10 as they are.
        rows = (f"0x{row.tobytes().hex()}\n".encode() for row in packed)
        file.write(head.encode() + (b"".join(rows) if text else packed.tobytes()))
        head = ""
    file.write(head.encode())


def _first_line(file: IO[bytes]) -> list[str]:
    line = file.readline(200).removeprefix(codecs.BOM_UTF8)
    return line.strip(_PADDING).decode("ascii", "replace").lower().split() or [""]


def holds_signatures(path: Source) -> bool:
    with path.open("rb") as file:
        return _first_line(file)[0] == SIGNATURES.name


def holds_table(path: Source) -> bool:
    """Whether what is given as bare bytes is rather lines of text with numbers in fields."""
    with path.open("rb") as file:
        head = file.read(2**16)
    is_text = not re.search(rb"[\x00-\x08\x0e-\x1f]", head)
    rows = re.findall(rb"(?m)^[^\n]*?\d[\"]?[,;|\t ]+[\"-]*\d", head)
    # Signatures of a few bits repeat a few bytes, and those may happen to be digits and commas.
    return is_text and len(rows) > 1 and len(set(head)) > 5


def read_signatures(path: Source, cert: Any) -> Iterator[np.ndarray]:
    """A few at a time. A file without the first line is taken as bare bytes."""
    size, form = -(-cert.bits // 8), "bytes"
    step = max(_CHUNK // size, 1)
    with path.open("rb") as file:
        name, *rest = _first_line(file)
        if name != SIGNATURES.name:
            file.seek(0)
        elif not (rest and rest[0].isdecimal()):
            raise ValueError(f"{path} is damaged in its first line")
        else:
            SIGNATURES.check(Path(str(path)), {"format": name, "format_version": int(rest[0])})
            if rest[2:] != [owner(cert)]:
                raise ValueError(f"{path} was encoded with another certificate")
            form = rest[1]
        if form == "hex":
            rows = (
                _from_hex(path, k, line, size)
                for k, line in enumerate(file, 2)
                if line.strip(_PADDING)
            )
        while data := b"".join(islice(rows, step)) if form == "hex" else file.read(step * size):
            if len(data) % size:
                raise ValueError(f"{path} is cut short: a signature takes {size} bytes")
            yield np.frombuffer(data, np.uint8).reshape(-1, size)


def _from_hex(path: Source, number: int, line: bytes, size: int) -> bytes:
    if not re.fullmatch(rb"0x[0-9a-f]{%d}" % (2 * size), cell := line.strip(_PADDING).lower()):
        raise ValueError(f"{path}, line {number}, is not 0x and {2 * size} hexadecimal digits")
    return bytes.fromhex(cell[2:].decode())
