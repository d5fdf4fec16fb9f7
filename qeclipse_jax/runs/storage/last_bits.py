"""A digest of floats that allows each entry to differ in its last bits, and misses nothing else.

A constant that the user has computed, such as a random matrix, differs between machines in its last
bits. A hash allows no difference, and sums allow too much, since a large entry swamps the others.
So a file holds a hash of all the floats, and the last five bits of each. Another machine moves each
of its own floats to the nearest one that ends in those bits. If the hash of these is the stored
one, it has found the very numbers that were stored, and compares them with its own one by one.
"""

import base64
import hashlib
import io
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

_ENDINGS = 32  # of five bits
_MOST_MOVED = _ENDINGS // 2 - 1  # units in the last place


def digest(arrays: Iterable[np.ndarray]) -> str:
    """A hash of the values, whatever their dtypes."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(array.astype("<f8").tobytes())
    return hashed.hexdigest()


def last_bits(arrays: Sequence[np.ndarray], dtype: str) -> str:
    """As text: for each array, the bytes that one of its floats takes, and each float's ending."""
    packed = bytearray()
    for array in arrays:
        floats = _as_computed(array, dtype)
        packed.append(floats.itemsize)
        packed += (_bits(floats) % _ENDINGS).astype(np.uint8).tobytes()
    return base64.b64encode(zlib.compress(packed, level=1)).decode()


def differ_by_rounding(
    arrays: Sequence[np.ndarray], dtype: str, stored_digest: str, stored_bits: str, most: float
) -> bool:
    """Whether each entry is within 15 units in the last place of the stored one, and `most`."""
    try:
        stream = io.BytesIO(zlib.decompress(base64.b64decode(stored_bits)))
    except (ValueError, zlib.error):  # they are lost or damaged
        return False

    restored = []
    for array in arrays:
        packed = np.frombuffer(stream.read(1 + array.size), np.uint8)
        if len(packed) <= array.size or packed[0] not in (4, 8):  # they are of other arrays
            return False
        ours = _as_computed(array, dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            theirs = _with_endings(ours.astype(f"f{packed[0]}"), packed[1:])
            # If one of the two needs float64, it was not computed in float32.
            finer = ours.astype(np.result_type(ours, theirs))
            allowed = np.minimum(_MOST_MOVED * np.spacing(np.abs(finer)), most)
            is_equal = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            is_near = np.isfinite(theirs) & (np.abs(finer - theirs) <= allowed)
        if not (is_equal | is_near).all():
            return False
        restored.append(theirs)
    return digest(restored) == stored_digest


def _as_computed(array: np.ndarray, dtype: str) -> np.ndarray:
    """Flat, in float32 or float64. Code that runs in float32 may have had its numbers widened."""
    floats = array.ravel()
    if floats.itemsize <= 4:
        return floats.astype(np.float32)
    with np.errstate(over="ignore"):
        narrowed = floats.astype(dtype)
    return narrowed if np.array_equal(narrowed, floats, equal_nan=True) else floats


def _bits(floats: np.ndarray) -> np.ndarray:
    """Neighbouring floats of one sign are neighbouring integers."""
    return floats.view(f"i{floats.itemsize}")


def _with_endings(floats: np.ndarray, endings: np.ndarray) -> np.ndarray:
    """For each float, the nearest one with that ending."""
    bits = _bits(floats)
    half = _ENDINGS // 2
    moves = (endings - bits + half) % _ENDINGS - half
    moved: np.ndarray = (bits + moves).view(floats.dtype)
    return moved
