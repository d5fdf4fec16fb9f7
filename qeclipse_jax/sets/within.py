"""The domain of an `Intersection`: those points of another domain that lie in every signal model.

The uncut set is the points A·w, for w in the *base* domain. Each model K is a `Cut`. The domain
carries its own copy of A, so it stays true when its lift is scaled or mirrored. All is in float64.

Lower bounds. For any *prices* μⱼ, one vector for each cut, the support along g is at most

    h_base(g − AᵀΣμⱼ) + Σ h_Kⱼ(μⱼ).

So a solver may propose the prices. Upper bounds need a point of every set. A point of the base is
moved towards an *anchor*, which is proved to lie inside every cut, until it is proved to as well.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import dot, norm, peak, select
from .._jax.fusion import total
from .._jax.loops import varying
from .._jax.reversible import plain_loop
from .base import Lift
from .domain import Contact, Domain

_EPS = float(np.finfo(np.float64).eps)
_BLOCK = 8  # steps of a search between looks at its result
_MOST_STEPS = 4096
_DEEPENING_STEPS = 16  # after so many, any anchor will do
_ROUGH_STEPS = 48  # for a bound that need not be tight
_TOL = 1e-10  # of a support or a projection, beside the size of the base
_SAME_POINT = 1e-9


class Cut(NamedTuple):
    """A signal model, as the points offset + scales·v for v in a symmetric domain.

    Attributes:
        offset: (n,): from the centre of the uncut set.
        scales: (n,), positive. They are all equal, unless the domain is a cube.
        error: (n,): a bound on the rounding of these, and of a point's offset from them.
        domain: Where v lies. It has a `gauge`.
    """

    offset: Array
    scales: Array
    error: Array
    domain: Domain

    def reach(self, price: Array) -> Array:
        """The support function about the offset."""
        return self.domain.support(self.scales * price)

    def beyond(self, point: Array, shrink: Array | float) -> Array:
        """To the point from the nearest one of the model, once that has shrunk by this factor."""
        scales = shrink * self.scales
        v = (point - self.offset) / scales
        return scales * (v - self.domain.project(v))


class _Pair(NamedTuple):
    """The variables of a search."""

    w: Array
    prices: Array  # (cuts, n)


class _AnchorSearch(NamedTuple):
    pair: _Pair
    shrink: Array  # of the cuts, in which a point is sought
    anchor: Array  # the best point so far
    gauge: Array  # of that point
    least: Array  # no point has a lower gauge
    steps: Array


class Support(NamedTuple):
    """What a search along one direction has found."""

    bound: Array  # on the support, from above
    u: Array
    prices: Array  # for a direction of length 1


class _SupportSearch(NamedTuple):
    pair: _Pair
    length: Array  # of a step in w
    best: Support
    gap: Array
    steps: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Within(Domain):
    """Its u stands for the point w = origin + u of the base. `Within.of` makes one.

    Attributes:
        base: The uncut set's domain.
        axes: A, of about unit size.
        cuts: The models.
        axes_norm: About the spectral norm of A, and no less.
        anchor: The w that lies deepest in the cuts, of those that were tried.
        anchor_gauge: Its `gauge`. Unless that is below 1, no point can be proved to be in the set.
        origin: The w of the set's centre.
        keeps_center: Whether that is the centre of the uncut set.
        is_valid: False if the set is proved to be empty.
    """

    base: Domain
    axes: Array
    cuts: list[Cut]
    axes_norm: Array
    anchor: Array
    anchor_gauge: Array
    origin: Array
    keeps_center: Array
    is_valid: Array

    @classmethod
    def of(
        cls, base: Domain, axes: Array, cuts: list[Cut], is_valid: Array, loop: Any = plain_loop
    ) -> "Within":
        """Find the anchor. The centre is where the way from the uncut one to it enters the cuts."""
        middle = base.repair(jnp.zeros(axes.shape[-1]))
        unfinished = cls(
            base=base,
            axes=axes,
            cuts=cuts,
            axes_norm=_spectral_norm(axes),
            anchor=middle,
            anchor_gauge=jnp.array(np.inf),
            origin=middle,
            keeps_center=is_valid,
            is_valid=is_valid,
        )
        found = loop(cls._lacks_anchor, cls._seek_anchor, unfinished, unfinished._first_guess())
        anchored = replace(unfinished, anchor=found.anchor, anchor_gauge=found.gauge)
        share = jnp.nan_to_num(_share_inside(found.gauge, anchored._gauge(middle)))
        return replace(
            anchored,
            origin=anchored._from_anchor(middle, share),
            keeps_center=share > 1 - _SAME_POINT,
            is_valid=is_valid & ~(found.least > 1),
        )

    @property
    def uncut(self) -> Lift:
        """The uncut set, about its own centre."""
        return Lift(jnp.zeros(len(self.axes)), self.axes, self.base)

    def no_prices(self) -> Array:
        return jnp.zeros((len(self.cuts), len(self.axes)))

    def support(self, direction: Array) -> Array:
        return self.search(direction).bound

    def rough_support(self, direction: Array) -> Array:
        return self.search(direction, _ROUGH_STEPS).bound

    def prices_along(self, direction: Array) -> Array:
        return self.search(direction).prices

    def priced_support(self, direction: Array, prices: Array | None) -> Array:
        if prices is None:
            return self.support(direction)
        fixed, reaches = self._bound(direction, prices * norm(direction))
        return fixed + reaches - dot(direction, self.origin)

    def project(self, u: Array) -> Array:
        target = self.origin + u

        def step(state: tuple[_Pair, Array, Array]) -> tuple[_Pair, Array, Array]:
            pair, _, steps = state
            # With a length of 1 and this force, a step in w is the exact one for ½‖w − target‖².
            force = (pair.w - target - self.uncut.pull(pair.prices.sum(axis=0))) / 2
            new = self._step(pair, force, length=1)
            change = norm(new.w - pair.w) + norm(new.prices - pair.prices)
            return new, change, steps + 1

        def unfinished(state: tuple[_Pair, Array, Array]) -> Array:
            _, change, steps = state
            return (change > _TOL) & (steps < _MOST_STEPS)

        first = _Pair(self.origin, self.no_prices()), jnp.array(np.inf), jnp.int32(0)
        pair, _, _ = lax.while_loop(unfinished, step, varying(first, (self, u)))
        return self.repair(pair.w - self.origin)

    def repair(self, u: Array) -> Array:
        """It is NaN if there is no anchor."""
        w = self.base.repair(self.origin + u)
        share = _share_inside(self.anchor_gauge, self._gauge(w))
        return self._from_anchor(w, share) - self.origin

    def held(self, u: Array, rounding: Array) -> Array:
        w = self.base.repair(self.origin + u)
        gauges = (self._gauge(own, rounding * peak(self.axes)) for own in (self.anchor, w))
        return self._from_anchor(w, _share_inside(*gauges)) - self.origin

    def extent(self, sizes: Array) -> Array:
        return 3 * self.base.extent(sizes)  # for w and the origin, which moves the centre too

    def safe_step(self, entries: Array) -> Array:
        return self.base.safe_step(entries)

    def narrowed(self, dtype: np.dtype) -> Self:
        return self  # solvers work in float64 on it

    def contact(self, u: Array, point: Array, normal: Array, prices: Array | None) -> Contact:
        assert prices is not None
        length = norm(normal)
        per_length = norm(self.uncut.pull(normal)) / jnp.where(length > 0, length, 1)
        w = self.origin + jnp.nan_to_num(u)
        return Contact(w, point, prices * per_length)

    def price_length(self, length: Array | int) -> Array:
        """The longest stable step in the prices, beside one of this length in w."""
        return 0.95 / (length * len(self.cuts) * self.axes_norm**2)

    def half_step(
        self, u: Array, prices: Array, gradient: Array, length: Array
    ) -> tuple[Array, Array]:
        """A solver's step in u and the prices, which leaves half of what is stable to its λ."""
        w, prices = self._step(_Pair(self.origin + u, prices), gradient, length, share=0.5)
        return w - self.origin, prices

    def search(self, direction: Array, most_steps: int = _MOST_STEPS) -> Support:
        """Find the prices along a direction, for a caller who has no solver to propose them."""
        size = norm(direction)
        unit = direction / jnp.where(size > 0, size, 1)

        def block(state: _SupportSearch) -> _SupportSearch:
            pair = lax.fori_loop(
                0, _BLOCK, lambda _, pair: self._step(pair, -unit, state.length), state.pair
            )
            u = self.repair(pair.w - self.origin)
            bound = self.priced_support(unit, pair.prices)
            best = select(bound < state.best.bound, Support(bound, u, pair.prices), state.best)
            # The lengths are balanced by how far w and the prices have each come.
            balanced = norm(pair.w - self.anchor) / (1 + self.axes_norm * norm(pair.prices))
            length = jnp.where(balanced > 0, state.length**0.75 * balanced**0.25, state.length)
            gap = best.bound - dot(unit, u)
            return _SupportSearch(pair, length, best._replace(u=u), gap, state.steps + _BLOCK)

        def unfinished(state: _SupportSearch) -> Array:
            return ~(state.gap <= _TOL) & (state.steps < most_steps) & (size > 0) & self.is_valid

        prices = self.no_prices()
        uncut = Support(self.priced_support(unit, prices), 0 * direction, prices)
        first = _SupportSearch(
            _Pair(self.anchor, prices), jnp.ones(()), uncut, jnp.array(np.inf), jnp.int32(0)
        )
        best = lax.while_loop(unfinished, block, varying(first, (self, direction))).best
        return best._replace(bound=size * best.bound)

    @property
    def _theta(self) -> float:
        """The relative rounding of a sum over the coordinates and the axes."""
        return (sum(self.axes.shape) + 16) * _EPS

    def _gauge(self, w: Array, rounding: Array | float = 0) -> Array:
        """A factor by which the cuts could shrink about their offsets and still hold A·w.

        It is convex in w. Each error counts twice, so that it covers a mixture of two such points.
        """
        point = self.uncut.move(w)
        term_sizes = self.uncut._replace(stored_axes=jnp.abs(self.axes)).move(jnp.abs(w))
        error = self._theta * term_sizes + rounding
        gauges = [
            cut.domain.gauge(
                (point - cut.offset) / cut.scales, 2 * (error + cut.error) / cut.scales
            )
            for cut in self.cuts
        ]
        return jnp.stack(gauges).max() * (1 + 2 * self._theta)

    def _from_anchor(self, w: Array, share: Array) -> Array:
        return self.anchor + share * (w - self.anchor)

    def _bound(self, direction: Array, prices: Array) -> tuple[Array, Array]:
        """The bound on the support of w, in two parts: the second is the cuts' summed reaches."""
        extents = coordinate_extents(self.uncut)
        fixed = self.base.support(direction - self.uncut.pull(prices.sum(axis=0)))
        reaches = jnp.zeros(())
        for cut, price in zip(self.cuts, prices, strict=True):
            error = 2 * self._theta * (extents + jnp.abs(cut.offset)) + cut.error
            fixed += total(price * cut.offset + jnp.abs(price) * error)
            reaches += cut.reach(price) * (1 + 2 * self._theta)
        return fixed, reaches

    def _step(
        self,
        pair: _Pair,
        force: Array | int,
        length: Array | int,
        shrink: Array | int = 1,
        share: float = 1,
    ) -> _Pair:
        """Chambolle and Pock's step, for the least ⟨force, w⟩ within the shrunken cuts.

        The step in w has this `length`, and that in the prices this `share` of a stable one.
        """
        gradient = force + self.uncut.pull(pair.prices.sum(axis=0))
        w = self.base.project(pair.w - length * gradient)
        ahead = self.uncut.move(2 * w - pair.w)
        rate = share * self.price_length(length)
        parts = zip(self.cuts, pair.prices, strict=True)
        prices = [rate * cut.beyond(ahead + own / rate, shrink) for cut, own in parts]
        return _Pair(w, jnp.stack(prices))

    def _first_guess(self) -> _AnchorSearch:
        return _AnchorSearch(
            pair=_Pair(self.anchor, self.no_prices()),
            shrink=jnp.array(0.5),
            anchor=self.anchor,
            gauge=self._gauge(self.anchor),
            least=jnp.zeros(()),
            steps=jnp.int32(0),
        )

    def _seek_anchor(self, state: _AnchorSearch) -> _AnchorSearch:
        """Seek a point in shrunken cuts. Where there is none, the prices say how much to relent."""
        pair = lax.fori_loop(
            0, _BLOCK, lambda _, pair: self._step(pair, 0, 1, state.shrink), state.pair
        )
        w = self.base.repair(pair.w)
        gauge = self._gauge(w)
        anchor, gauge = select(gauge < state.gauge, (w, gauge), (state.anchor, state.gauge))

        # The support of the direction 0 is 0 wherever there is a point at all.
        fixed, reaches = self._bound(0 * w, pair.prices)
        least = jnp.fmax(-fixed / jnp.where(reaches > 0, reaches, 1), state.least)
        pair = pair._replace(prices=jnp.where(least > state.shrink, 0, pair.prices))
        return _AnchorSearch(pair, (1 + least) / 2, anchor, gauge, least, state.steps + _BLOCK)

    def _lacks_anchor(self, state: _AnchorSearch) -> Array:
        is_deep = state.gauge <= (1 + state.shrink) / 2
        will_do = (state.gauge < 1) & (is_deep | (state.steps >= _DEEPENING_STEPS))
        return self.is_valid & ~will_do & (state.least < 1) & (state.steps < _MOST_STEPS)


def _share_inside(at_anchor: Array, at_end: Array) -> Array:
    """How much of a way with these gauges at its ends is proved to lie in the cuts, or else NaN."""
    rise = jnp.where(at_end == at_anchor, 1, at_end - at_anchor)  # 0 would spoil the derivative
    share = jnp.where(at_end <= 1, 1, (1 - at_anchor) / rise)
    return jnp.where(at_anchor < 1, share, np.nan)


def coordinate_extents(lift: Lift) -> Array:
    """For each coordinate, a bound on the summed sizes of the terms of a move, and so on a move."""
    sizes = jnp.abs(lift.axes)
    sizes = jnp.where(sizes == 0, 0, sizes)  # a row of zeros has a length with no derivative
    # No domain with diagonal axes has an entry above 1.
    return sizes if sizes.ndim == 1 else lift.domain.extent(sizes)


def _spectral_norm(axes: Array) -> Array:
    """It only sets the length of steps, so the power method and a tenth to spare will do."""
    if axes.ndim == 1:
        # A radius that is a power of two ties with 1, where `maximum` would halve the derivative.
        return jnp.where(peak(axes) < 1, 1, peak(axes))

    def multiplied(_: Array, x: Array) -> Array:
        return dot(axes, dot(x / jnp.maximum(norm(x), 1e-300), axes))

    longest_axis = axes[:, jnp.argmax((axes * axes).sum(axis=0))]
    return jnp.maximum(1.1 * jnp.sqrt(norm(lax.fori_loop(0, 16, multiplied, longest_axis))), 1)
