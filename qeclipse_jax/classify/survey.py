"""The margins of a data set's pairs at any m, each solved at most once and only when needed."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from ..embedding import draw_embedding
from ..ensembles import Ensemble
from ..quantisers import Quantiser
from ..random import draws
from .bodies import Body, code_range, rounding
from .learn import Lesson, learned
from .splits import Split, disjoint, padded_rows, split

Pair = tuple[int, int]
SLACK = 1e-4  # the share of the smallest margin that a chosen δ leaves unused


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
        self._solved: dict[Pair, dict[int, tuple[float, Split]]] = {p: {} for p in self.pairs}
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

    def solve(self, pair: Pair, m: int) -> tuple[float, Split]:
        """The pair's margin, less what rounding could take from it, and its test."""
        if m not in self._solved[pair]:
            phi = self.phi(m)
            found = split(phi, self.bodies[pair[0]], self.bodies[pair[1]], self._largest)
            gap = found.low - found.high
            gap -= 4 * float(rounding(found.dual, phi, self.sizes, max(gap, 0)))
            self._solved[pair][m] = max(gap, 0.0), found
            self.advance(1)
        return self._solved[pair][m]

    def known(self, pair: Pair, m: int) -> float:
        """A lower bound that takes no solve: rows that are added never lower a margin."""
        solved = self._solved[pair]
        return max((solved[k][0] for k in solved if k == m or (k < m and self.nested)), default=0)

    def exceeds(self, pair: Pair, m: int, delta: float) -> bool:
        return self.known(pair, m) > delta or self.solve(pair, m)[0] > delta

    def disjoint(self, pair: Pair) -> bool | None:
        if any(margin > 0 for margin, _ in self._solved[pair].values()):
            return True
        if pair not in self._disjoint:
            a, b = (self.bodies[k] for k in pair)
            self._disjoint[pair] = disjoint(a, b, self._largest)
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
            least = min(least, self.solve(pair, m)[0])
        return least * (1 - SLACK) if least < math.inf else 0.0

    def code_range(self, m: int, delta: float) -> np.ndarray:
        return code_range(self.bodies, self.phi(m), Quantiser(delta * self.unit_dither(m), delta))
