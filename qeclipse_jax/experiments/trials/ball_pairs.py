"""Classes that are made of many balls, in the form that lets all pairs share one Gram matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Leaf
from ..._core.exact import as_given
from ...margins.ball_pairs import BallsAtDistances
from ...margins.concentric import MOST_SOLVED_TOGETHER
from ...sets.union import pieces_of

_EPS = float(np.finfo(float).eps)
_MOST_MISFIT = 1e-4  # of a shared pattern, as a share of the distance that it spans
_MOST_SCALE = 2.0**100


class BallPairs(NamedTuple):
    """The balls, and which of them must be kept apart.

    Attributes:
        runs: the balls in the unit 2^`exponent`, as `as_given` returns them. Each leaf has one more
            axis in front, for the runs of σ that share a pattern: one in all, or one for each σ.
        exponent: an integer.
        pairs: (P, 2), the balls that belong to different classes.
        owners: each ball's class.
    """

    runs: BallsAtDistances
    exponent: Leaf
    pairs: Leaf
    owners: Leaf

    @classmethod
    def of(cls, classes: Sequence[Any]) -> "BallPairs":
        """From balls and unions of balls, in float64 and with an axis for σ on every leaf."""
        balls, owners = owned_pieces(classes)
        centers = np.stack([ball.center for ball in balls], axis=1)
        radii = np.stack([ball.radius for ball in balls], axis=1)
        _, exponent = np.frexp(max(np.abs(centers).max(), radii.max()))
        centers = np.ldexp(centers, -exponent)
        radii = np.ldexp(radii, -exponent)
        runs = as_given(_in_runs(centers, radii))
        return cls(runs, np.array(exponent, np.int32), rival_pairs(owners), owners)


def owned_pieces(classes: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The convex pieces of all the classes, in order, and the index of each one's class."""
    by_class = [pieces_of(one) for one in classes]
    owners = np.repeat(np.arange(len(classes), dtype=np.int32), list(map(len, by_class)))
    return [piece for pieces in by_class for piece in pieces], owners


def rival_pairs(owners: np.ndarray) -> np.ndarray:
    """(P, 2) in ascending order: the pieces of different classes, given each piece's class."""
    later_classes = np.searchsorted(owners, owners, side="right")
    first = np.repeat(np.arange(len(owners)), len(owners) - later_classes)
    second = np.concatenate([np.arange(start, len(owners)) for start in later_classes])
    return np.stack([first, second], axis=1).astype(np.int32)


def _in_runs(centers: np.ndarray, radii: np.ndarray) -> BallsAtDistances:
    """In one run if the centres of all σ are nearly multiples of one pattern, as is usual.

    The covering radii make up for any misfit, so this choice changes only the speed.
    """
    shifted = centers - centers[:, :1]
    lengths = np.linalg.norm(shifted, axis=2)
    pattern = shifted[-1]
    with np.errstate(all="ignore"):  # the centres may all coincide
        scales = np.einsum("skn,kn->s", shifted, pattern) / np.sum(pattern**2)
        misfit = np.linalg.norm(shifted - scales[:, None, None] * pattern, axis=2)
    is_moderate = ((scales > 1 / _MOST_SCALE) & (scales < _MOST_SCALE)).all()
    fits = (misfit.max(axis=1) <= _MOST_MISFIT * lengths.max(axis=1)).all()

    def covering(misfit: Any, scales: Any) -> np.ndarray:
        """With room for the rounding of the shift, of the misfit and of this quotient."""
        return (radii + 2 * misfit + 4 * _EPS * lengths) / scales * (1 + 8 * _EPS)

    # Each solve updates every σ of its run, so with many σ a run for each is cheaper.
    if is_moderate and fits and len(centers) <= MOST_SOLVED_TOGETHER:
        one_run = centers, radii, pattern, scales, covering(misfit, scales[:, None])
        return BallsAtDistances(*(x[None] for x in one_run))
    return BallsAtDistances(
        centers=centers[:, None],
        radii=radii[:, None],
        pattern=shifted,
        scales=np.ones((len(centers), 1)),
        covering_radii=covering(misfit=0, scales=1)[:, None],
    )
