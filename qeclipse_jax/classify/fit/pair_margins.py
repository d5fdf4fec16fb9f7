"""The margins of a data set's pairs at any m, each solved at most once and only when needed."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from ...sensors.embedding import draw_embedding
from ...sensors.ensembles import Ensemble
from ...sensors.random import draws
from ..class_sets import ClassSet
from ..classifier import codes_spanned, uniform_cells
from .margin_ascent import AscentData, ascend
from .options import ClassPair, FitOptions
from .proposals import solver_rows
from .rounding import rounded
from .separation import PairTest, separability, widest_test

_UNUSED_SHARE = 1e-4  # of the smallest margin, which a chosen δ leaves
_MOST_IMAGE_NUMBERS = 2**24  # that are kept for the next pair


def delta_below(margin: float) -> float:
    """The δ that is chosen when this is the smallest margin."""
    return margin * (1 - _UNUSED_SHARE)


class SeededRows:
    """The Φ and the dither that a seed gives for any m, in float64 and for δ = 1."""

    def __init__(self, ensemble: Ensemble, seed: int, n: int, weight_bits: int | None) -> None:
        self._weight_bits = weight_bits
        self._ensemble = ensemble
        self._seed = seed
        self._phi = np.empty((0, n))
        self._dither = np.empty(0)

    def phi(self, m: int) -> np.ndarray:
        self._draw(m)
        return self._phi[:m]

    def unit_dither(self, m: int) -> np.ndarray:
        self._draw(m)
        return self._dither[:m]

    def _draw(self, m: int) -> None:
        held, n = self._phi.shape
        nests = self._ensemble.nests
        if m == held or (nests and m < held):
            return
        key = draws.seed_words(self._seed)
        rows = solver_rows(m) if nests else m
        drawn = draw_embedding(key, rows, n, np.float32(1), self._ensemble)  # type: ignore[arg-type]
        phi = rounded(np.asarray(drawn.phi, float), self._weight_bits)
        # Margins were proven for the rows drawn before, so those must not change in any bit.
        self._phi = np.vstack([self._phi, phi[held:]]) if nests else np.array(phi)
        self._dither = np.asarray(drawn.dither, float)


class PairMargins:
    """Answers a search's questions about some sets, and remembers each solve.

    Attributes:
        pairs: all pairs of classes, the nearest first, since those are likeliest to fail.
        grows_with_m: whether more rows never give a lower margin. That takes fewer rows to be the
            leading rows of the same Φ, and margins that are exact, as those with noise are not.
        on_solve: called with 1 after each solve, for a progress bar.
    """

    def __init__(self, sets: Sequence[ClassSet], options: FitOptions) -> None:
        self.sets = sets
        self.n = sets[0].points.shape[1]
        self.pairs = sorted(combinations(range(len(sets)), 2), key=self._distance)
        self.grows_with_m = options.ensemble.nests and not (options.learn or options.noise)
        self.on_solve: Callable[[int], None] | None = None

        self._learn = options.learn
        self._weight_bits = options.weight_bits
        self._largest_class = max(len(class_set.points) for class_set in sets)
        self._seeded = SeededRows(options.ensemble, options.seed, self.n, options.weight_bits)
        self._learned: dict[int, np.ndarray] = {}  # by m
        self._images: dict[tuple[int, int], ClassSet] = {}  # by class and m
        self._tests: dict[ClassPair, dict[int, PairTest]] = {pair: {} for pair in self.pairs}
        self._disjoint: dict[ClassPair, bool | None] = {}

    def phi(self, m: int) -> np.ndarray:
        if not self._learn:
            return self._seeded.phi(m)
        if m not in self._learned:
            # The ascent compiles once for each power of two.
            start_rows = max(16, 1 << (m - 1).bit_length())
            start = self._seeded.phi(start_rows)
            self._learned[m] = ascend(self._ascent_data, start, m, self._weight_bits)
        return self._learned[m]

    def reuse_learned(self, phi: np.ndarray) -> None:
        """Use this matrix for its number of rows, in place of learning one."""
        self._learned[len(phi)] = phi

    def dither(self, m: int, delta: float) -> np.ndarray:
        return delta * self._seeded.unit_dither(m)

    def code_range(self, m: int, delta: float) -> np.ndarray:
        phi = self.phi(m)
        return codes_spanned(self.sets, phi, uniform_cells(self.dither(m, delta), delta))

    def test(self, pair: ClassPair, m: int) -> PairTest:
        """The pair's test with the widest margin under m rows."""
        if m not in self._tests[pair]:
            a, b = pair
            images = [self._image(a, m), self._image(b, m)]
            self._tests[pair][m] = widest_test(
                self.phi(m), self.sets[a], self.sets[b], self._largest_class, images
            )
            if self.on_solve:
                self.on_solve(1)
        return self._tests[pair][m]

    def exceeds(self, pair: ClassPair, m: int, delta: float) -> bool:
        """Whether the pair's margin under m rows is above δ."""
        return self._known_margin(pair, m) > delta or self.test(pair, m).margin > delta

    def disjoint(self, pair: ClassPair) -> bool | None:
        """Whether the two sets are disjoint, or None if that cannot be settled."""
        if any(test.margin > 0 for test in self._tests[pair].values()):
            return True
        if pair not in self._disjoint:
            a, b = pair
            found = separability(self.sets[a], self.sets[b], self._largest_class)
            self._disjoint[pair] = found.disjoint
        return self._disjoint[pair]

    def viable_pairs(self) -> list[ClassPair]:
        """The pairs that are not yet known to overlap."""
        return [pair for pair in self.pairs if self._disjoint.get(pair) is not False]

    def safe_delta(self, m: int) -> float:
        """The δ for the smallest margin of the viable pairs. It is 0 if one of them has none."""
        least = math.inf
        for pair in sorted(self.viable_pairs(), key=lambda pair: self._known_margin(pair, m)):
            if self._known_margin(pair, m) >= least:
                break  # no later pair can be the smallest
            least = min(least, self.test(pair, m).margin)
        return delta_below(least) if least < math.inf else 0.0

    def _distance(self, pair: ClassPair) -> float:
        a, b = pair
        return float(np.linalg.norm(self.sets[a].middle - self.sets[b].middle))

    def _known_margin(self, pair: ClassPair, m: int) -> float:
        """A lower bound that takes no solve: rows that are added never lower a margin."""
        margins = [
            test.margin
            for rows, test in self._tests[pair].items()
            if rows == m or (rows < m and self.grows_with_m)
        ]
        return max(margins, default=0)

    def _image(self, own: int, m: int) -> ClassSet:
        if (own, m) not in self._images:
            held = sum(image.points.size for image in self._images.values())
            if held > _MOST_IMAGE_NUMBERS:
                self._images.clear()
            self._images[own, m] = self.sets[own].image(self.phi(m))
        return self._images[own, m]

    @cached_property
    def _ascent_data(self) -> AscentData:
        # A pair that overlaps would always be the smallest margin, and draw all of the ascent.
        is_wanted = np.zeros((len(self.sets), len(self.sets)), bool)
        for pair in self.pairs:
            is_wanted[pair] = self.disjoint(pair) is not False
        return AscentData.from_sets(self.sets, is_wanted)
