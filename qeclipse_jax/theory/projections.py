"""The points of a difference set D = A − B that are nearest to multiples of normal vectors.

D is c plus the sum of one or two lifts. The point nearest to y minimises ½‖c + Σ move(uᵢ) − y‖²
over the lifts' domains, which the accelerated projected gradient method solves. The support
functions bound how far that value is from its least, and so say when to stop. This is no proof.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import dot
from .._jax.guest import on_its_own
from .._jax.programs import PROGRAMS
from ..margins.scaling import ScaledInputs
from ..sets.base import Lift, LiftedSet, Summands
from ..sets.box import Cube
from ..sets.custom import check_pair, lifted

_PAIRS = 8  # of opposite vectors, in one batch
_MOST_STEPS = 1000
_TOL = 1e-3  # of the gap, beside μ·hᵀz. It moves m* by at most twice that share


class Projections(NamedTuple):
    """Of μh on D. Each field has the mean of each pair h and −h of a batch."""

    reach: np.ndarray  # hᵀz
    square: np.ndarray  # ‖z‖²


class Difference(NamedTuple):
    """The set A − B, in a `unit` that brings its numbers near 1."""

    center: np.ndarray
    lifts: list[Lift]
    step_lengths: list[np.ndarray]
    unit: float

    @classmethod
    def of(cls, sets: Any) -> "Difference":
        is_list = type(sets) in (list, tuple)  # a named tuple may be a user's set
        if not is_list or len(sets) != 2:
            raise ValueError("sets must be a list of two convex sets")
        check_pair(*sets)
        center, lifts, exponent, is_valid = _run(_posed, [lifted(one) for one in sets])
        if not is_valid:
            raise ValueError("sets must hold finite numbers, and at least one point each")
        lengths = [_step_length(lift) / len(lifts) for lift in lifts]
        return cls(center, lifts, lengths, unit=2.0 ** int(exponent))

    @property
    def n(self) -> int:
        return len(self.center)

    @property
    def distance(self) -> float:
        """Between the centres, in the `unit`."""
        return float(np.linalg.norm(self.center))

    def at_distance(self, distance: float) -> "Difference":
        """With the sets moved whole, to this distance in the caller's unit."""
        return self._replace(center=self.center * (distance / self.unit / self.distance))

    def projections(self, mu: float, batch: int) -> Projections:
        """For the batch of vectors h with this number.

        They are normal but for two changes, which leave a ball no variance at all. Each is
        orthogonal to c, and has the length √(n − 1). Both stand for a typical normal vector.
        """
        line = self.center / self.distance
        normals = np.random.default_rng(batch).standard_normal((_PAIRS, self.n))
        normals -= np.outer(normals @ line, line)
        normals *= np.sqrt(self.n - 1) / np.linalg.norm(normals, axis=1, keepdims=True)
        normals = np.concatenate([normals, -normals])
        points, _ = self._nearest(mu * normals)
        products = (normals * points).sum(axis=1), (points * points).sum(axis=1)
        return Projections(*(both.reshape(2, _PAIRS).mean(axis=0) for both in products))

    def excludes_origin(self) -> bool:
        """Whether a plane is found that has the origin on one side, and all of D on the other."""
        (point,), (gap,) = self._nearest(np.zeros((1, self.n)))
        return bool(max(gap, 1e-20 * self.distance**2) < point @ point)

    def _nearest(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Padded to one batch, so that there is one program.
        padded = np.resize(targets, (2 * _PAIRS, self.n))
        arguments = self.center, self.lifts, self.step_lengths
        points, gaps = _run(_nearest_to_each, *arguments, padded)
        return points[: len(targets)], gaps[: len(targets)]


def _run(function: Any, *arguments: Any) -> Any:
    with on_its_own(), jax.enable_x64(True):
        return jax.device_get(PROGRAMS.run(function, (), arguments))


def _posed(sets: Sequence[LiftedSet]) -> tuple[Array, list[Lift], Array, Array]:
    scaled = ScaledInputs.of(jnp.zeros((1, 1)), sets)
    first, second = scaled.lifts
    lifts = Summands.of([first, second._replace(gain=-1.0)]).lifts
    is_valid = scaled.valid & jnp.logical_not(scaled.is_absent)
    return first.center - second.center, lifts, scaled.exponent, is_valid


def _step_length(lift: Lift) -> np.ndarray:
    """The longest that is stable for this lift alone. A cube has one for each coordinate."""
    axes = np.asarray(lift.axes)
    if axes.ndim == 2:
        gram = axes.T @ axes if len(axes) > axes.shape[1] else axes @ axes.T
        curvature = np.linalg.eigvalsh(gram)[-1]
    else:
        curvature = axes**2 if isinstance(lift.domain, Cube) else np.max(axes**2)
    return 1 / np.where(curvature > 0, curvature, 1)


class _State(NamedTuple):
    points: list[Array]  # each lift's u
    ahead: list[Array]  # where the next gradient is taken
    age: Array  # steps since the momentum was dropped
    z: Array
    gap: Array
    steps: Array


def _nearest(
    center: Array, lifts: list[Lift], lengths: list[Array], y: Array
) -> tuple[Array, Array]:
    """The point z, and the gap that is left."""

    def point(points: list[Array]) -> Array:
        return sum((lift.move(u) for lift, u in zip(lifts, points, strict=True)), center)

    def step(state: _State) -> _State:
        descent = y - point(state.ahead)
        parts = zip(lifts, state.ahead, lengths, strict=True)
        points = [lift.domain.project(u + length * lift.pull(descent)) for lift, u, length in parts]
        z = point(points)
        gap = sum(lift.reach(y - z) for lift in lifts) - dot(y - z, z - center)

        has_risen = dot(y - z, y - z) > dot(y - state.z, y - state.z)
        age = jnp.where(has_risen, 0, state.age + 1)
        momentum = jnp.maximum(age - 1, 0) / (age + 2)
        ahead = jax.tree.map(lambda new, old: new + momentum * (new - old), points, state.points)
        return _State(points, ahead, age, z, gap, state.steps + 1)

    def unfinished(state: _State) -> Array:
        # At y = 0 it is enough to see which side of z the set lies on.
        enough = jnp.where(y.any(), _TOL * jnp.abs(dot(y, state.z)), dot(state.z, state.z) / 2)
        rounding = 1e-12 * dot(center, center)
        return (state.gap > jnp.maximum(enough, rounding)) & (state.steps < _MOST_STEPS)

    start = [lift.domain.repair(jnp.zeros(lift.axes.shape[-1])) for lift in lifts]
    first = _State(start, start, jnp.zeros(()), center, jnp.array(np.inf), jnp.zeros((), int))
    end = lax.while_loop(unfinished, step, first)
    return end.z, end.gap


def _nearest_to_each(center: Array, lifts: Any, lengths: Any, targets: Array) -> Any:
    return lax.map(lambda y: _nearest(center, lifts, lengths, y), targets)
