"""The questions that a `GramIteration` is asked about a ball of centre c and radius r.

With b = Φc and G = ΦΦᵀ, both are answered by the solution of the Lasso problem

    min ½wᵀGw − bᵀw + t‖w‖₁   over all w,

at the right threshold t. A problem says what any w proves, and which t to try next. Write
q = √(wᵀGw) = ‖Φᵀw‖₂. The point c − αΦᵀw lies αq from the centre, and has the image b − αGw.

- A `MarginProblem` asks for τ. It is at least (bᵀw − rq)/‖w‖₁, and the right threshold is τ itself.
- A `GrowthProblem` asks by what factor the ball can grow with its margin above a `Level`. That is
  the margin problem of a ball whose radius changes from step to step.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.arrays import peak
from ..._jax.fusion import largest
from ..limits import Limits
from .rows import Rows

SOLVER_SHARE = 0.6  # of a tolerance. The rest is kept for rounding, the solver's and the proof's


class SharedTerms(NamedTuple):
    """What all the ball problems under one Φ have in common.

    Attributes:
        rows: `rows.gram_product(w)` is Gw, and `rows.norms` holds the length of each row of Φ.
        image: b = Φc.
        inverse_diagonal: 1/Gⱼⱼ, or 0 for a row of zeros.
    """

    rows: Rows
    image: Array
    inverse_diagonal: Array


class Bounds(NamedTuple):
    """What one w shows. These numbers only steer a solver, and are proved afresh from w.

    Attributes:
        lower: a lower bound on the problem's answer.
        norm: ‖Φz‖∞ at a point z of the ball. For a margin, it is the upper bound.
        alpha: the α for which c − αΦᵀw is w's point of the ball.
        breadth: q/‖w‖₁, which is ‖Φᵀλ‖₂ for the λ in the direction of w.
    """

    lower: Array
    norm: Array
    alpha: Array
    breadth: Array


@dataclass(frozen=True, eq=False)
class BallProblem:
    """A question about one ball, under the leading rows of Φ.

    Attributes:
        m: the number of rows in use.
        radius: r.
        limits: `limits.max_steps` is the most steps. `open_gap` applies all the limits for you.
    """

    m: Array
    radius: Array
    limits: Limits

    def used(self, size: int) -> Array:
        """Which of `size` rows are in use. The weights of the others must stay at 0."""
        return jnp.arange(size, dtype=jnp.int32) < self.m

    def bounds(
        self, shared: SharedTerms, gw: Array, w_g_w: Array, b_w: Array, l1_norm: Array
    ) -> Bounds:
        """What a point w shows, from Gw, wᵀGw, bᵀw and ‖w‖₁."""
        q = jnp.sqrt(w_g_w)
        lower = jnp.fmax(self._lower(b_w, q, l1_norm), 0)  # `fmax` drops the NaN of w = 0
        radius = self._aimed_radius(lower)
        # If w separates that ball from Φ's kernel, the solution is on its surface. Otherwise
        # Gw = b is the aim, so α = 1.
        alpha = jnp.where(b_w > radius * q, radius / q, jnp.minimum(1, radius / q))
        norm = peak(jnp.where(self.used(gw.size), shared.image - alpha * gw, 0))
        return Bounds(lower, jnp.fmin(norm, self._ceiling(lower)), alpha, jnp.fmax(q / l1_norm, 0))

    def best_row(self, shared: SharedTerms) -> tuple[Array, Bounds]:
        """The best w that has a single entry, and what it shows. That needs no product with G."""
        b = shared.image
        norms = shared.rows.norms
        by_row = jnp.where(self.used(b.size), jnp.fmax(self._lower(jnp.abs(b), norms, 1), 0), 0)
        lower = largest(by_row)
        row = jnp.argmax(by_row)
        w = jnp.where((jnp.arange(b.size) == row) & (lower > 0), jnp.sign(b), 0)
        return w, Bounds(lower, self._ceiling(lower), jnp.zeros_like(lower), norms[row])

    def threshold(self, best_lower: Array, bounds: Bounds) -> Array:
        """The t for the next step, from the greatest `lower` so far and the latest bounds."""
        raise NotImplementedError

    def open_gap(self, bounds: Bounds, steps: Array | int) -> Array:
        """Positive while there is more to do, and zero if a run should end with these bounds."""
        raise NotImplementedError

    def _lower(self, b_w: Array, q: Array, l1_norm: Array | int) -> Array:
        raise NotImplementedError

    def _aimed_radius(self, lower: Array) -> Array:
        """That of the ball in which a point with a small image is sought."""
        raise NotImplementedError

    def _ceiling(self, lower: Array) -> Array:
        """The norm at that ball's point nearest the origin, which needs no solver."""
        raise NotImplementedError


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MarginProblem(BallProblem):
    """The ball's margin. Its lengths are in `unit`, but those of `limits` are not."""

    ceiling: Array
    target: Array  # the gap at which to stop
    scale: Array  # what the tolerance is relative to
    unit: Array

    def threshold(self, best_lower: Array, bounds: Bounds) -> Array:
        return best_lower

    def open_gap(self, bounds: Bounds, steps: Array | int) -> Array:
        gap = bounds.norm - bounds.lower
        is_settled = self.limits.may_stop(
            self.unit * bounds.lower, self.unit * bounds.norm, self.unit * self.scale
        )
        running = (gap > self.target) & ~is_settled & (steps < self.limits.max_steps)
        return jnp.where(running, gap, 0)

    def _lower(self, b_w: Array, q: Array, l1_norm: Array | int) -> Array:
        return (b_w - self.radius * q) / l1_norm

    def _aimed_radius(self, lower: Array) -> Array:
        return self.radius

    def _ceiling(self, lower: Array) -> Array:
        return self.ceiling


class Level(NamedTuple):
    """What the margin of sets that have grown by the factor t must exceed: `fixed` + t·`rate`.

    The clearance has the level (δ, 0), and the separation ratio has (0, δ).
    """

    fixed: Array
    rate: Array

    @classmethod
    def rising(cls, rate: Array) -> "Level":
        """The separation ratio's."""
        return cls(fixed=jnp.zeros_like(rate), rate=rate)

    def at(self, growth: Array) -> Array:
        return self.fixed + growth * self.rate


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class GrowthProblem(BallProblem):
    """The largest factor by which the ball can grow with its margin above the level.

    It is at least (bᵀw − fixed·‖w‖₁)/(rate·‖w‖₁ + rq). The run aims past that, by the share
    `limits.tol`, and ends once the ball that has grown so far has a point whose image is within the
    level. The overshoot leaves room for that image, however small the level is.
    """

    level: Level
    center_length: Array
    norm_at_center: Array  # ‖b‖∞
    floor: Array  # a gap that is as good as closed. At a level of 0 there is no other

    def threshold(self, best_lower: Array, bounds: Bounds) -> Array:
        """The margin of the ball that is aimed at, as far as it is known."""
        lost_by_overshoot = self.limits.tol * best_lower * self.radius * bounds.breadth
        return jnp.maximum(self.level.at(best_lower) - lost_by_overshoot, 0)

    def open_gap(self, bounds: Bounds, steps: Array | int) -> Array:
        threshold = self.threshold(bounds.lower, bounds)
        room = self.level.at(self._aim(bounds.lower)) - threshold
        gap = bounds.norm - threshold
        is_wide = gap > jnp.maximum(SOLVER_SHARE * room, self.floor)
        return jnp.where(is_wide & (steps < self.limits.max_steps), gap, 0)

    def _aim(self, lower: Array) -> Array:
        return lower * (1 + self.limits.tol)

    def _lower(self, b_w: Array, q: Array, l1_norm: Array | int) -> Array:
        return (b_w - self.level.fixed * l1_norm) / (self.level.rate * l1_norm + self.radius * q)

    def _aimed_radius(self, lower: Array) -> Array:
        return self._aim(lower) * self.radius

    def _ceiling(self, lower: Array) -> Array:
        share_left = jnp.fmax(1 - self._aimed_radius(lower) / self.center_length, 0)
        return share_left * self.norm_at_center
