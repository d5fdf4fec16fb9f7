"""Signatures as bytes. `docs/formats.md` gives the layout, which stored signatures depend on.

Each row has a field just wide enough for its range, which holds the code less the row's lowest.
The fields follow each other with the highest bit first, and zeros fill the last byte.
"""

import math
from typing import Any

import numpy as np

from .points import check_unmasked


def field_widths(code_counts: np.ndarray) -> np.ndarray:
    """The bits of each row, given how many codes it has."""
    return np.ceil(np.log2(np.maximum(code_counts, 1))).astype(int)


def signature_bits(code_range: np.ndarray) -> int:
    """The bits of a whole signature."""
    first, last = code_range
    return int(field_widths(last - first + 1).sum())


def pack(codes: np.ndarray, code_range: np.ndarray) -> np.ndarray:
    """Codes (count, m) as bytes (count, ceil(bits/8))."""
    _check_range("the codes", codes, code_range)
    first, _ = code_range
    rows, powers = _bit_places(code_range)
    fields = codes.astype(np.int64) - first
    bits = (fields[:, rows] >> powers) & 1
    return np.packbits(bits, axis=1)


def unpack(packed: Any, code_range: np.ndarray) -> np.ndarray:
    """The inverse of `pack`. It also takes one signature, as a vector or as `bytes`."""
    rows, powers = _bit_places(code_range)
    bit_count = len(rows)
    packed = _checked_bytes(packed, math.ceil(bit_count / 8))
    bits = np.unpackbits(np.atleast_2d(packed), axis=1)
    if bits[:, bit_count:].any():
        raise ValueError(
            f"the signatures are not this certificate's: they use over {bit_count} bits"
        )

    first, _ = code_range
    codes = np.tile(first, (len(bits), 1))
    # A row with a single code has no field.
    rows_with_fields, field_starts = np.unique(rows, return_index=True)
    bit_values = bits[:, :bit_count] << powers
    codes[:, rows_with_fields] += np.add.reduceat(bit_values, field_starts, axis=1)
    _check_range("the signatures", codes, code_range)
    return codes if packed.ndim == 2 else codes[0]


def _bit_places(code_range: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each bit of a signature, its row and its power of two."""
    first, last = code_range
    widths = field_widths(last - first + 1)
    rows = np.repeat(np.arange(len(widths)), widths)
    last_bit_of_field = widths.cumsum()[rows] - 1
    return rows, last_bit_of_field - np.arange(len(rows))


def _checked_bytes(packed: Any, size: int) -> np.ndarray:
    check_unmasked("packed", packed)
    array = np.frombuffer(packed, np.uint8) if isinstance(packed, bytes) else np.asarray(packed)
    are_bytes = array.dtype.kind in "iu" and ((array >= 0) & (array < 256)).all()
    if array.ndim not in (1, 2) or array.shape[-1] != size or not are_bytes:
        raise ValueError(
            f"packed must be {size} bytes for each point, as `pack` returns them; got "
            f"{array.dtype} of shape {array.shape}"
        )
    return array.astype(np.uint8)


def _check_range(name: str, codes: np.ndarray, code_range: np.ndarray) -> None:
    first, last = code_range
    outside = np.argwhere((codes < first) | (codes > last))
    if len(outside):
        point, row = outside[0]
        raise ValueError(
            f"{name} are not this certificate's: point {point} has the code {codes[point, row]} "
            f"in row {row}, whose range is {first[row]} to {last[row]}"
        )
