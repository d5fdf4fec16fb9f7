"""One call of a kernel: whether its problem is padded, and which program runs it.

A call is one of three kinds:

- Inside the caller's `jit`, `vmap` or `grad`, it becomes part of the caller's program.
- A small problem on concrete arrays is padded to one of a few shapes, and runs a *draft*: a hardly
  optimised program that all problems of that padded shape share (see `_jax/programs.py`).
- Any other problem gets a program of its own.

The choice rests on the arguments alone, so the same call always gives the same bits.
The padding changes no answer. A row of zeros has the same image for every point, a column of zeros
ignores its coordinate, and a hull's further points are masked.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np

from .._core.arrays import doubles, is_sequence, shape_of
from .._core.exact import as_given
from .._jax.options import Optimisation
from .._jax.programs import PROGRAMS
from .._jax.tracing import eager_device
from ..sensors.matrices import Operator
from ..sets import Ball, Box, Ellipsoid, Hull, SparseBall
from ..sets.base import ConvexSet, LiftedSet
from ..sets.custom import lifted
from ..solvers.norms import MAX_NORM, Norm
from ..solvers.own import fingerprinted
from ..solvers.solver import Solver
from .proof import rounding

Result = TypeVar("Result")

# The sizes that a draft may have.
_ROWS = (32, 64, 128, 256)
_COLUMNS = (64, 256, 1024)
_AXES = (64, 256, 1024)  # of an ellipsoid, or the points of a hull
_ROUNDINGS_IN_TOL = 1000  # the proof allows for the padding's sums too, which must not show


def _padded_size(length: int, sizes: Sequence[int]) -> int | None:
    """The least of the sizes that holds this length, if any does."""
    return next((size for size in sizes if size >= length), None)


def _zeros_added(x: Any, *shape: int) -> np.ndarray:
    """In float64, so that inputs of every dtype share a program."""
    padded = np.zeros(shape)
    padded[tuple(map(slice, np.shape(x)))] = doubles(x)
    return padded


def _padded_hull(hull: Hull, n: int, k: int) -> Hull:
    mask = np.ones(len(hull.points)) if hull.mask is None else hull.mask
    return Hull(_zeros_added(hull.points, k, n), _zeros_added(mask, k))


# For n coordinates and k axes. Any other set keeps its shape, and so do the columns of its Φ.
_PADDED: dict[type, Callable[[Any, int, int], LiftedSet]] = {
    Ball: lambda one, n, k: replace(one, center=_zeros_added(one.center, n)),
    SparseBall: lambda one, n, k: replace(one, center=_zeros_added(one.center, n)),
    Box: lambda one, n, k: Box(_zeros_added(one.lower, n), _zeros_added(one.upper, n)),
    Ellipsoid: lambda one, n, k: Ellipsoid(
        _zeros_added(one.center, n), _zeros_added(one.axes, n, k)
    ),
    Hull: _padded_hull,
}


def _axis_count(one: ConvexSet) -> int:
    """The axes or points that need padding apart from the coordinates."""
    if type(one) is Hull:
        return len(one.points)
    return shape_of(one.axes)[1] if type(one) is Ellipsoid else 0


@dataclass(frozen=True)
class Call:
    """Φ and the sets as the program takes them, and how to run it."""

    solver: Solver
    phi: Any
    sets: list[LiftedSet]
    shape: tuple[int, ...]  # of Φ as it was given
    platform: str = ""  # of the device, unless the call is part of the caller's program
    optimisation: Optimisation = Optimisation.USUAL

    @property
    def is_eager(self) -> bool:
        """If so, no derivative can be asked of the result, and the host may look at it."""
        return self.optimisation is not Optimisation.USUAL

    @property
    def is_padded(self) -> bool:
        return self.optimisation is Optimisation.DRAFT

    def run(self, kernel: Callable[..., Result], *arguments: Any, static: tuple = ()) -> Result:
        """`kernel(solver, *static, phi, sets, *arguments)`."""
        all_static = self.solver, *static
        all_traced = self.phi, self.sets, *arguments
        return PROGRAMS.run(kernel, all_static, all_traced, self.platform, self.optimisation)

    def for_each_row(self, values: Any) -> Any:
        """An argument such as the dither, with a zero for each row that was added."""
        if not self.is_padded:
            return values
        return _zeros_added(values, len(self.phi.words))

    def cut(self, vector: jax.Array, axis: int) -> jax.Array:
        """A result over the rows (0) or the columns (1), without its padding."""
        if len(vector) == self.shape[axis]:
            return vector
        return jax.device_put(np.asarray(vector)[: self.shape[axis]])  # slicing there would compile


def _draft(exact: Call, phi: Any, sets: Sequence[Any], tol: float) -> Call | None:
    """The padded call, unless the problem is too large for one."""
    rows = _padded_size(exact.shape[0], _ROWS)
    columns = _padded_size(exact.shape[1], _COLUMNS)
    axes = _padded_size(max(map(_axis_count, sets)), _AXES)
    if rows is None or columns is None or axes is None:
        return None
    if tol < _ROUNDINGS_IN_TOL * rounding((rows, columns), axes):
        return None
    if all(type(one) in _PADDED for one in sets):
        sets = [_PADDED[type(one)](one, columns, axes) for one in sets]
        sets = [lifted(jax.tree.map(doubles, one, is_leaf=is_sequence)) for one in sets]
    else:
        sets = exact.sets
        columns = exact.shape[1]
    return replace(
        exact,
        solver=exact.solver.in_float64(),
        phi=as_given(_zeros_added(phi, rows, columns)),
        sets=list(sets),
        optimisation=Optimisation.DRAFT,
    )


def plan_call(
    solver: Solver,
    phi: Any,
    sets: Sequence[ConvexSet],
    tol: Any,
    others: Any,
    may_pad: bool = True,
    norm: Norm = MAX_NORM,
) -> Call:
    """The call to make, for checked arguments.

    Args:
        solver: the solver that the kernels use.
        phi: the matrix, as an array or an `Operator`.
        sets: one or two sets.
        tol: the least tolerance that a margin will be solved to.
        others: all the other arguments, since the call is traced if any of them is.
        may_pad: whether a draft may serve.
        norm: in which margins will be measured.
    """
    call = Call(solver, as_given(phi), [lifted(one) for one in sets], shape_of(phi))
    device = eager_device((call.phi, call.sets, tol, others))
    if device is not None:
        call = replace(call, platform=device.platform, optimisation=Optimisation.BRISK)
    if device is not None and may_pad and not isinstance(phi, Operator):
        call = _draft(call, phi, sets, float(tol)) or call
    shape = call.phi.words.shape[:2] if call.is_padded else call.shape
    return replace(call, solver=fingerprinted(call.solver, shape, [call.sets], tol.dtype, norm))


def run_unpadded(kernel: Callable[..., Result], static: tuple, arguments: tuple) -> Result:
    """`kernel(*static, *arguments)`, for a problem that has no draft, such as many classes."""
    device = eager_device(arguments)
    if device is None:
        return PROGRAMS.run(kernel, static, arguments)
    return PROGRAMS.run(kernel, static, arguments, device.platform, Optimisation.BRISK)
