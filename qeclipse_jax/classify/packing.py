"""Signatures as bytes. `docs/formats.md` gives the layout, which stored signatures depend on."""

from typing import Any

import numpy as np

from .bodies import field_widths


def _places(code_range: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each bit of a signature, its row and its power of two."""
    widths = field_widths(code_range[1] - code_range[0] + 1)
    rows = np.repeat(np.arange(len(widths)), widths)
    return rows, widths.cumsum()[rows] - 1 - np.arange(len(rows))


def _check_range(name: str, codes: np.ndarray, code_range: np.ndarray) -> None:
    first, last = code_range
    for point, row in np.argwhere((codes < first) | (codes > last))[:1]:
        raise ValueError(
            f"{name} are not this certificate's: point {point} has the code {codes[point, row]} "
            f"in row {row}, whose range is {first[row]} to {last[row]}"
        )


def pack(codes: np.ndarray, code_range: np.ndarray) -> np.ndarray:
    _check_range("the codes", codes, code_range)
    rows, powers = _places(code_range)
    return np.packbits((codes.astype(np.int64) - code_range[0])[:, rows] >> powers & 1, axis=1)


def unpack(packed: Any, code_range: np.ndarray) -> np.ndarray:
    rows, powers = _places(code_range)
    size = -(-len(rows) // 8)
    packed = np.frombuffer(packed, np.uint8) if isinstance(packed, bytes) else np.asarray(packed)
    whole = packed.dtype.kind in "iu" and ((packed >= 0) & (packed < 256)).all()
    if packed.ndim not in (1, 2) or packed.shape[-1] != size or not whole:
        raise ValueError(
            f"packed must be {size} bytes for each point, as `pack` returns them; got "
            f"{packed.dtype} of shape {packed.shape}"
        )
    bits = np.unpackbits(np.atleast_2d(packed).astype(np.uint8), axis=1)
    if bits[:, len(rows) :].any():
        raise ValueError(
            f"the signatures are not this certificate's: they use over {len(rows)} bits"
        )
    codes = np.tile(code_range[0], (len(bits), 1))
    used, starts = np.unique(rows, return_index=True)
    codes[:, used] += np.add.reduceat(bits[:, : len(rows)] << powers, starts, axis=1)
    _check_range("the signatures", codes, code_range)
    return codes if packed.ndim == 2 else codes[0]
