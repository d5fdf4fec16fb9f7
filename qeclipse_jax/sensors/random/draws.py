"""Counter-based random draws: entry (j, k) of a matrix is a hash of the key, j and k.

So a draw depends on no shape, chunk, device count, dtype or JAX setting, and a smaller matrix is
a corner of a larger one. Think of a key as naming one table of random bits, 2³² rows by 2³²
columns, of which each draw reads a block. A key is passed as `words`, its two 32-bit integers.

The hash is Threefry-2x32 with 20 rounds, which JAX uses too. Written out, it compiles with the
normal quantile into one pass, which on a CPU is several times as fast as `jax.random.normal`.
Numbers are drawn in float32 and cast by the caller.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jax.fusion import divided_once
from ..._jax.wide import wide

# Stored with every sweep. Any change to what a seed draws needs a new number.
SCHEME = 1

# Rows and columns that no matrix reaches hold the other draws.
_LAST = 2**32 - 1
_DIRECTION_ROW = _LAST
_DITHER_COLUMN = _LAST
SPARE_COLUMNS = _LAST - 256

# The constants of Threefry-2x32.
_KEY_PARITY = 0x1BD11BDA
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))

# √2·erfinv(x)/x as a ratio of polynomials in t = −log(1 − x²), highest power first: a minimax
# fit on 0 <= t <= 16, which covers every 24-bit x, with a relative error of 1.4e-8.
_NUMERATOR = (3.43815294e-05, 9.10604028e-04, 0.0109822555, 0.0842723507, 0.433516977, 1.25331415)
_DENOMINATOR = (1.29075678e-06, 1.79528437e-04, 0.00187707865, 0.0321892569, 0.084097486, 1.0)


def _is_key(key: Array) -> bool:
    if not hasattr(key, "dtype"):
        return False
    if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        return True
    return jnp.issubdtype(key.dtype, jnp.integer) and key.size >= 2


def key_words(key: Array) -> Array:
    """Two 32-bit words from a JAX key of any generator, typed or raw."""
    if not _is_key(key):
        raise ValueError(f"key must be a JAX key, such as jax.random.key(0), got {key!r}")
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    words = jax.random.key_data(key) if is_typed else jnp.asarray(key, jnp.uint32)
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


def _rotated_left(word: Array, places: int) -> Array:
    return (word << places) | (word >> (32 - places))


def bits(words: Array, row: Array, column: Array) -> Array:
    """32 random bits for each (row, column): the two words of Threefry, joined by exclusive or."""
    schedule = (words[0], words[1], words[0] ^ words[1] ^ np.uint32(_KEY_PARITY))
    x = row + schedule[0]
    y = column + schedule[1]
    # There are five groups of four rounds, and the key is added again after each group.
    for group in range(1, 6):
        for places in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = _rotated_left(y, places) ^ x
        x = x + schedule[group % 3]
        y = y + (schedule[(group + 1) % 3] + np.uint32(group))
    return x ^ y


def _repeated_keys(words: Array, shape: tuple[int, int]) -> Array:
    """A column or a row of keys, repeated in turn until there is one for each row or column."""
    for axis, size in enumerate(shape, start=1):
        count = words.shape[axis]
        if count > 1:
            words = jnp.take(words, np.arange(size) % count, axis)
    return words


def block(words: Array, shape: tuple[int, int], row: int = 0, column: int = 0) -> Array:
    """32 random bits for each entry of the block whose corner is (row, column).

    `words` is one key, or a column (2, G, 1) or a row (2, 1, G) of G keys. With several keys, a
    rare-event sampler can draw some rows or columns afresh and keep the others.
    """
    if words.ndim > 1:
        words = _repeated_keys(words, shape)
    rows = lax.broadcasted_iota(jnp.uint32, shape, 0) + np.uint32(row)
    columns = lax.broadcasted_iota(jnp.uint32, shape, 1) + np.uint32(column)
    return bits(words, rows, columns)


def _integers(bits: Array) -> Array:
    """Uniform integers below 2²⁴, which a float32 holds exactly."""
    return (bits >> 8).astype(jnp.int32)


def signs(bits: Array) -> Array:
    """±1, from the last bit."""
    sign = 1 - 2 * (bits & 1).astype(jnp.float32)
    return divided_once(1, sign)  # a sign is its own reciprocal


def uniform(words: Array, shape: tuple[int, int], row: int = 0, column: int = 0) -> Array:
    """Uniform numbers in [0, 1), for the block whose corner is (row, column)."""
    return uniform_from(block(words, shape, row, column))


def uniform_from(bits: Array) -> Array:
    return _integers(bits).astype(jnp.float32) * 2.0**-24


def normal(words: Array, shape: tuple[int, int], row: int = 0, column: int = 0) -> Array:
    """Standard normal numbers, for the block whose corner is (row, column)."""
    return normal_from(block(words, shape, row, column))


def normal_from(bits: Array) -> Array:
    """√2·erfinv(x), for an x that these bits make uniform on (−1, 1)."""
    # The odd multiples of 2⁻²⁴ are symmetric about zero, and stop short of ±1.
    odd = 2 * _integers(bits) + (1 - 2**24)
    x = odd.astype(jnp.float32) * 2.0**-24
    t = -jnp.log((1 - x) * (1 + x))

    numerator = jnp.zeros_like(t)
    denominator = numerator
    for above, below in zip(_NUMERATOR, _DENOMINATOR, strict=True):  # Horner's rule
        numerator = numerator * t + above
        denominator = denominator * t + below
    return divided_once(x * numerator, denominator)


def unit_dither(words: Array, m: int) -> Array:
    """The dither of m rows in units of δ, uniform on [0, 1)."""
    return uniform(words, (m, 1), column=_DITHER_COLUMN)[:, 0]


def direction(words: Array, n: int, dtype: np.dtype) -> Array:
    """A uniform unit vector. Its norm is summed in float64, so that no order of terms shows."""

    @wide
    def unit(vector: Array) -> Array:
        vector = vector.astype(float)
        length = jnp.sqrt(jnp.sum(vector * vector))
        return (vector / length).astype(dtype)

    return unit(normal(words, (1, n), row=_DIRECTION_ROW)[0])
