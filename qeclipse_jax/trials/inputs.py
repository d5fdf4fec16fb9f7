"""The arguments of the compiled program, which `Experiment.inputs` derives from an experiment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Leaf, padded_rows
from .._jax.fingerprints import Fingerprint
from .._jax.jaxprs import TracedFunction
from ..balls import lazy
from ..balls.batches import RowGroup
from ..balls.line import BallsOnALine
from ..sensors.quantisers.converter import Converter
from ..sensors.quantisers.partition import Partition
from ..solvers import Solver
from ..solvers.limits import Limits
from .drawing import Drawing, Fair, Trial, TrialLaw

_GRAIN = 64  # rows; a padded size is a multiple of this, unless it is the last
_STATIC = {"static": True}


@dataclass(frozen=True)
class Padding:
    """How the m of a grid are padded to a few sizes.

    Each size is compiled once, so a fine grid compiles no more than a coarse one.
    """

    sizes: tuple[int, ...]  # ascending
    counts: tuple[int, ...]  # how many of the m each size holds

    @classmethod
    def of(cls, m: Sequence[int]) -> "Padding":
        """For ascending m."""
        groups = [list(members) for _, members in groupby(m, padded_rows)]
        rounded_up = [_GRAIN * math.ceil(group[-1] / _GRAIN) for group in groups]
        sizes = tuple(min(size, m[-1]) for size in rounded_up)
        return cls(sizes, counts=tuple(map(len, groups)))

    @property
    def most_rows(self) -> int:
        return self.sizes[-1]

    def with_spare_rows(self) -> "Padding":
        """With the last size rounded up as well, so that other m can share the program."""
        return replace(self, sizes=(*self.sizes[:-1], padded_rows(self.most_rows)))

    def in_one_size(self) -> "Padding":
        """With every m padded to the largest size. That runs longer, and is compiled sooner."""
        return Padding((self.most_rows,), (sum(self.counts),))

    def split(self, over_m: Array) -> list[Array]:
        """An array whose first axis is m, cut into each size's part."""
        return jnp.split(over_m, np.cumsum(self.counts)[:-1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Measure:
    """A user's measure, as `trials/measure.py` has traced it.

    Attributes:
        classes: the classes that it is given, which keep the user's own types.
        m: the numbers of rows.
        traces: for each m, a function from (classes, trial, deltas) to named arrays over (σ, δ).
    """

    classes: Any
    m: tuple[int, ...] = field(metadata=_STATIC)
    traces: tuple[TracedFunction, ...] = field(metadata=_STATIC)

    @property
    def names(self) -> list[str]:
        return sorted(self.traces[0].result)

    @property
    def fingerprint(self) -> Fingerprint:
        """Of what it computes."""
        return Fingerprint.of([trace.jaxpr for trace in self.traces])

    @property
    def bytes_a_grid_point(self) -> int:
        """Of its values for one (m, σ, δ) in one trial."""
        results = [trace.result for trace in self.traces]
        return sum(max(result[name].dtype.itemsize for result in results) for name in self.names)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class TrialInputs:
    """All that a trial is computed from, but for its number.

    A new value of a static field needs a new program. The other fields are traced, so new values
    compile nothing, unless they change a shape or take the place of None.
    """

    law: TrialLaw = field(metadata=_STATIC)
    padding: Padding = field(metadata=_STATIC)
    solver: Solver = field(metadata=_STATIC)  # one that `shares_gram` gets the engine for balls
    share_a_pattern: bool = field(metadata=_STATIC)  # of balls; see `balls/scaled.py`

    seed: Leaf  # the two words of a key
    classes: Any  # `BallsOnALine`; or two sets, or `Classes`, with an axis for σ on every leaf
    distance: Leaf  # in a transition of sets, two bounds on that between the nearest centres
    m: Leaf  # ascending
    partition: Partition  # the quantiser's cells
    deltas: Leaf
    is_dithered: Leaf
    noise: Leaf  # None where there is none, so that the program does nothing for it
    limits: Limits
    effort: Leaf  # of the search for true eclipses; None asks for margins only
    measure: Measure | None

    # The rest say how the trials are run, and are no part of the experiment.

    vectorize: bool = field(default=False, metadata=_STATIC)  # whether a `vmap` runs over trials
    # Whether each grid point's smallest margin over that `vmap` is the only value that is needed.
    pooled: bool = field(default=False, metadata=_STATIC)
    fused: bool = field(default=False, metadata=_STATIC)  # whether the device has the fused kernel
    has_tiny_threshold: bool = field(default=False, metadata=_STATIC)  # in a transition
    has_full_room: bool = field(default=False, metadata=_STATIC)  # see `runs/reruns.py`
    cutoff: Leaf = None  # over (m, σ): `every_grid_point` needs no value of a margin above this
    enough_rows: Leaf = None  # `first_rows` need not look below this many rows
    drawing: Drawing = field(default_factory=Fair)

    @property
    def dtype(self) -> np.dtype:
        return self.law.dtype

    @property
    def sigma_count(self) -> int:
        return len(jax.tree.leaves(self.classes)[0])

    @property
    def thresholds(self) -> Leaf:
        """For each δ, the margin at which a count changes, to rounding. They only steer solvers."""
        return self.deltas if self.noise is None else self.deltas + 2 * self.noise

    @property
    def is_lazy(self) -> bool:
        """Whether some m is too large for the lazy sampler to reveal its matrix at once."""
        return self.law.is_lazy_at(self.padding.most_rows)

    def lazy_room(self, size: int) -> int:
        """How many columns a lazy solve may reveal, under this many padded rows."""
        first, full = lazy.rooms(size, self.law.n, self.dtype)
        return full if self.has_full_room else first

    def row_groups(self) -> list[RowGroup]:
        return list(map(RowGroup, self.padding.sizes, self.padding.split(self.m)))

    def draw(self, number: Array, size: int, m: Array | int) -> Trial:
        """The trial with this number. It has `size` rows, of which the first m will be used."""
        return self.directed(self.drawing.draw(self.law, self.seed, number, size, m))

    def directed(self, trial: Trial) -> Trial:
        """With the balls' own direction, if they have one, in place of the one that was drawn."""
        if isinstance(self.classes, BallsOnALine) and self.classes.direction is not None:
            return trial._replace(direction=self.classes.direction)
        return trial

    def classes_in(self, trial: Trial) -> Any:
        """`classes`, where two balls on a line have been given the trial's direction."""
        if isinstance(self.classes, BallsOnALine):
            return replace(self.classes, direction=trial.direction)
        return self.classes

    def converters(self, trial: Trial, size: int) -> Converter:
        """For the trial's first `size` rows. The dither and δ have a first axis over `deltas`."""
        unit_dither = jnp.where(self.is_dithered, trial.unit_dither[:size], 0)
        return Converter(
            jnp.outer(self.deltas, unit_dither), self.deltas, self.partition, self.noise
        )
