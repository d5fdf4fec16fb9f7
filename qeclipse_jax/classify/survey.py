"""The margins of a data set's pairs at any m, each solved at most once and only when needed."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..embedding import draw_embedding
from ..ensembles import Ensemble
from ..quantisers.converter import Converter
from ..random import draws
from .bodies import Body, code_range, rounding
from .learn import Lesson, learned
from .splits import padded_rows, separator, split

Pair = tuple[int, int]
SLACK = 1e-4  # the share of the smallest margin that a chosen δ leaves unused
_HELD = 2**24  # numbers in the images that are kept for the next pair


class Test(NamedTuple):
    margin: float  # less what rounding could take from it
    dual: np.ndarray
    threshold: float


def solved(phi: np.ndarray, bodies: Sequence[Body], images: Sequence[Body], largest: int) -> Test:
    """For two bodies, and their images under `phi`."""
    (a, b), dual = bodies, split(images[0], images[1], largest).dual
    low, high = a.extent((dual @ phi)[None])[0].item(), b.extent((dual @ phi)[None])[1].item()
    sizes = np.maximum(a.sizes(), b.sizes())
    gap = low - high - 4 * float(rounding(dual, phi, sizes, max(low - high, 0)))
    return Test(max(gap, 0.0), dual, (low + high) / 2)


class Survey:
    def __init__(self, bodies: Sequence[Body], seed: int, learn: bool, law: Ensemble) -> None:
        self.bodies, self.seed, self.learn, self.law = bodies, seed, learn, law
        self.nested = law.nests and not learn
        self.advance: Callable[[int], None] = lambda _: None
        self.sizes = np.max([body.sizes() for body in bodies], axis=0)
        means = [body.middle for body in bodies]
        pairs = combinations(range(len(bodies)), 2)
        # Nearest first, since those are likeliest to settle a question.
        self.pairs = sorted(pairs, key=lambda p: float(np.linalg.norm(means[p[0]] - means[p[1]])))
        self._largest = max(len(body.points) for body in bodies)
        self._drawn = np.empty((0, len(self.sizes))), np.empty(0)
        self._learned: dict[int, np.ndarray] = {}
        self._solved: dict[Pair, dict[int, Test]] = {p: {} for p in self.pairs}
        self._images: dict[tuple[int, int], Body] = {}
        self._disjoint: dict[Pair, bool | None] = {}

    def _draw(self, m: int) -> tuple[np.ndarray, np.ndarray]:
        held = len(self._drawn[1])
        if m > held or (m < held and not self.law.nests):
            key, n = draws.seed_words(self.seed), len(self.sizes)
            rows = padded_rows(m) if self.law.nests else m
            drawn = draw_embedding(key, rows, n, np.float32(1), self.law)  # type: ignore[arg-type]
            # Rows that were drawn before stay as they are, to the last bit.
            kept, phi = self._drawn[0][: held * self.law.nests], np.asarray(drawn.phi, float)
            self._drawn = np.vstack([kept, phi[len(kept) :]]), np.asarray(drawn.dither, float)
        return self._drawn[0][:m], self._drawn[1][:m]

    @cached_property
    def _lesson(self) -> Lesson:
        wanted = np.zeros((len(self.bodies),) * 2, bool)
        for pair in self.pairs:
            wanted[pair] = self.disjoint(pair) is not False
        return Lesson.of(self.bodies, wanted)

    def phi(self, m: int) -> np.ndarray:
        if not self.learn:
            return self._draw(m)[0]
        if m not in self._learned:
            start = self._draw(max(16, 1 << (m - 1).bit_length()))[0]
            self._learned[m] = learned(self._lesson, start, m)
        return self._learned[m]

    def unit_dither(self, m: int) -> np.ndarray:
        return self._draw(m)[1]

    def pin(self, phi: np.ndarray) -> None:
        """Use this matrix for its number of rows, in place of learning one."""
        self._learned[len(phi)] = phi

    def _image(self, own: int, m: int) -> Body:
        if (own, m) not in self._images:
            if sum(image.points.size for image in self._images.values()) > _HELD:
                self._images.clear()
            self._images[own, m] = self.bodies[own].under(self.phi(m))
        return self._images[own, m]

    def solve(self, pair: Pair, m: int) -> Test:
        if m not in self._solved[pair]:
            bodies, images = [self.bodies[k] for k in pair], [self._image(k, m) for k in pair]
            self._solved[pair][m] = solved(self.phi(m), bodies, images, self._largest)
            self.advance(1)
        return self._solved[pair][m]

    def known(self, pair: Pair, m: int) -> float:
        """A lower bound that takes no solve: rows that are added never lower a margin."""
        tests = self._solved[pair]
        return max((tests[k].margin for k in tests if k == m or (k < m and self.nested)), default=0)

    def exceeds(self, pair: Pair, m: int, delta: float) -> bool:
        return self.known(pair, m) > delta or self.solve(pair, m).margin > delta

    def disjoint(self, pair: Pair) -> bool | None:
        if any(test.margin > 0 for test in self._solved[pair].values()):
            return True
        if pair not in self._disjoint:
            a, b = (self.bodies[k] for k in pair)
            self._disjoint[pair] = separator(a, b, self._largest)[0]
        return self._disjoint[pair]

    def hopeful(self) -> list[Pair]:
        """The pairs that are not known to overlap."""
        return [pair for pair in self.pairs if self._disjoint.get(pair) is not False]

    def resolution(self, m: int) -> float:
        """The δ for the smallest margin of the hopeful pairs; zero if one of them eclipses."""
        least = math.inf
        for pair in sorted(self.hopeful(), key=lambda pair: self.known(pair, m)):
            if self.known(pair, m) >= least:
                break
            least = min(least, self.solve(pair, m).margin)
        return least * (1 - SLACK) if least < math.inf else 0.0

    def code_range(self, m: int, delta: float) -> np.ndarray:
        return code_range(self.bodies, self.phi(m), Converter(delta * self.unit_dither(m), delta))
