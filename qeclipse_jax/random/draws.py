"""Counter-based random draws: entry (j, k) of a matrix is a hash of the key, j and k.

So a draw depends on no shape, chunk, device count, dtype or JAX setting, and a smaller matrix is
a corner of a larger one. The hash is Threefry-2x32 with 20 rounds, which JAX uses too. Written
out, it fuses with the normal quantile into one pass, which on a CPU is several times as fast as
`jax.random.normal`. Numbers are drawn in float32 and cast by the caller.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._jax.wide import wide

# Stored with every sweep. Any change to what a seed draws needs a new number.
SCHEME = 1

# Rows and columns that no matrix reaches hold the other draws.
_LAST = 2**32 - 1
_DIRECTION_ROW = _LAST
_DITHER_COLUMN = _LAST
SPARE_COLUMNS = _LAST - 256

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))

# √2·erfinv(x)/x as a ratio of polynomials in t = −log(1 − x²), highest power first: a minimax
# fit on 0 <= t <= 16, which covers every 24-bit x, with a relative error of 1.4e-8.
_NUMERATOR = (3.43815294e-05, 9.10604028e-04, 0.0109822555, 0.0842723507, 0.433516977, 1.25331415)
_DENOMINATOR = (1.29075678e-06, 1.79528437e-04, 0.00187707865, 0.0321892569, 0.084097486, 1.0)


def key_words(key: Array) -> Array:
    """Two 32-bit words from a JAX key of any generator, typed or raw."""
    if not hasattr(key, "dtype") or (jnp.issubdtype(key.dtype, jnp.number) and key.ndim == 0):
        raise ValueError(f"key must be a JAX key, such as jax.random.key(0), got {key!r}")
    typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not typed and (not jnp.issubdtype(key.dtype, jnp.integer) or key.size < 2):
        raise ValueError(f"key must be a JAX key, such as jax.random.key(0), got {key!r}")
    words = jax.random.key_data(key) if typed else jnp.asarray(key, jnp.uint32)
    if words.ndim != 1:
        raise ValueError(f"key must be a single key, got shape {key.shape}; use jax.vmap")
    return words[:2]


def seed_words(seed: int) -> np.ndarray:
    """The words of `jax.random.key(seed)`, as Threefry makes it with 64-bit types on."""
    return np.array(divmod(seed, 2**32), np.uint32)


def trial_words(words: Array, trial: Array) -> Array:
    """The key of one trial: Threefry's `fold_in(key, trial)`."""
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    return jax.random.key_data(jax.random.fold_in(key, trial))


def bits(words: Array, row: Array, column: Array) -> Array:
    """32 random bits for each (row, column)."""
    schedule = (words[0], words[1], words[0] ^ words[1] ^ np.uint32(0x1BD11BDA))
    x, y = row + schedule[0], column + schedule[1]
    for block in range(1, 6):
        for turn in _ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = (y << turn | y >> (32 - turn)) ^ x
        x = x + schedule[block % 3]
        y = y + (schedule[(block + 1) % 3] + np.uint32(block))
    return x ^ y


def block(words: Array, shape: tuple[int, int], row: int = 0, column: int = 0) -> Array:
    """32 random bits for each entry of the block whose corner is (row, column).

    `words` is one key, or a column (2, G, 1) or a row (2, 1, G) of keys that repeats as needed.
    """
    for axis, size in enumerate(shape if words.ndim > 1 else (), 1):
        if (count := words.shape[axis]) > 1:
            words = jnp.take(words, np.arange(size) % count, axis)
    rows = lax.broadcasted_iota(jnp.uint32, shape, 0) + np.uint32(row)
    columns = lax.broadcasted_iota(jnp.uint32, shape, 1) + np.uint32(column)
    return bits(words, rows, columns)


def _ticks(words: Array, shape: tuple[int, int], row: int, column: int) -> Array:
    return (block(words, shape, row, column) >> 8).astype(jnp.int32)


def signs(bits: Array) -> Array:
    """±1, from the last bit. The division is there for the reason given in `normal`."""
    return 1 / (1 - 2 * (bits & 1).astype(jnp.float32))


def uniform(words: Array, shape: tuple[int, int], row: int = 0, column: int = 0) -> Array:
    """Uniform numbers in [0, 1), for the block whose corner is (row, column)."""
    return _ticks(words, shape, row, column).astype(jnp.float32) * 2.0**-24


def normal(words: Array, shape: tuple[int, int], row: int = 0, column: int = 0) -> Array:
    """Standard normal numbers, for the block whose corner is (row, column)."""
    odd = 2 * _ticks(words, shape, row, column) + (1 - 2**24)
    x = odd.astype(jnp.float32) * 2.0**-24
    t = -jnp.log((1 - x) * (1 + x))
    top = bottom = jnp.zeros_like(t)
    for above, below in zip(_NUMERATOR, _DENOMINATOR, strict=True):
        top, bottom = top * t + above, bottom * t + below
    # XLA never repeats a division, so ending on one keeps it from redrawing for each reader.
    return x * top / bottom


def unit_dither(words: Array, m: int) -> Array:
    return uniform(words, (m, 1), column=_DITHER_COLUMN)[:, 0]


def direction(words: Array, n: int, dtype: np.dtype) -> Array:
    """A uniform unit vector. Its norm is summed in float64, so that no order of terms shows."""

    @wide
    def unit(vector: Array) -> Array:
        vector = vector.astype(float)
        return (vector / jnp.sqrt(jnp.sum(vector * vector))).astype(dtype)

    return unit(normal(words, (1, n), row=_DIRECTION_ROW)[0])
