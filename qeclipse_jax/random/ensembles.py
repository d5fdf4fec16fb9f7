"""The laws from which Φ is drawn."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from . import draws
from .reduced import draw_reduced


class Ensemble(NamedTuple):
    """A law whose entries have mean 0 and variance 1, so that δ means the same under each.

    Attributes:
        draw: from two key words and (m, n), a float32 matrix. Rows must nest: a smaller m gives the
            leading rows of the same matrix.
        rotation_invariant: if not, a sweep draws the line between the centres anew in each trial.
        reduced: from the words, m and n, a matrix and a direction that pose the same problem for
            balls at a cost that does not depend on n.
    """

    draw: Callable[[Array, tuple[int, int]], Array]
    rotation_invariant: bool = False
    reduced: Callable[[Array, int, int], tuple[Array, Array]] | None = None


ENSEMBLES = {
    "gaussian": Ensemble(draws.normal, rotation_invariant=True, reduced=draw_reduced),
}
