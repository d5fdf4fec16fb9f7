"""Random numbers from which a user's subclass of `Ensemble` can make its matrix."""

from jax import Array

from ..random import draws


def uniform_draws(words: Array, m: int, n: int) -> Array:
    """Independent numbers that are uniform on [0, 1), for `Ensemble.draw`.

    Each entry is a hash of the key and of its place, so a smaller matrix is a corner of a larger
    one. Two calls with the same words give the same numbers. For two independent matrices, draw 2n
    columns and split them.

    Args:
        words: What `draw` was given.
        m: The number of rows.
        n: The number of columns.

    Returns:
        A float32 array of shape (m, n).
    """
    return draws.uniform(words, (m, n))


def normal_draws(words: Array, m: int, n: int) -> Array:
    """Independent standard normal numbers, for `Ensemble.draw`.

    They are the normal quantiles of `uniform_draws` with the same words, so they nest in the same
    way, and are not independent of those.

    Args:
        words: What `draw` was given.
        m: The number of rows.
        n: The number of columns.

    Returns:
        A float32 array of shape (m, n).
    """
    return draws.normal(words, (m, n))
