"""A margin as a conic program, for any solver that CVXPY has installed."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..sets import Ball, Box, Ellipsoid, Hull, Intersection, LowRankBall, SparseBall
from .suites import Problem

# The options by which each solver is told its tolerance. Any other keeps its defaults.
_TOLERANCES = {
    "CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "ECOS": ("abstol", "reltol", "feastol"),
    "SCS": ("eps_abs", "eps_rel"),
    "OSQP": ("eps_abs", "eps_rel"),
    "MPAX": ("eps_abs", "eps_rel"),
}
# Their tolerances bound residuals, and not the proved gap. This much less usually earns that gap.
_SAFETY = 0.01


def installed(name: str) -> str:
    """CVXPY's name for this solver."""
    try:
        import cvxpy
    except ImportError:
        raise ValueError(f'cvxpy:{name} needs the extra: pip install ".[bench]"') from None
    if name.upper() not in cvxpy.installed_solvers():
        raise ValueError(
            f"CVXPY has no solver {name!r} installed, but only "
            f"{', '.join(cvxpy.installed_solvers()).lower()}; pip install "
            '".[bench]" brings Clarabel, ECOS, SCS and HiGHS, and '
            f'"cvxpy[{name.upper()}]" any other'
        )
    return name.upper()


class _Model(NamedTuple):
    """A set as the points center + axes·u, for a u that meets the constraints."""

    center: np.ndarray
    axes: np.ndarray  # a matrix, or the diagonal of one
    u: Any
    constraints: list[Any]

    def image(self, phi: np.ndarray) -> np.ndarray:
        return phi * self.axes if self.axes.ndim == 1 else phi @ self.axes

    def move(self, u: np.ndarray) -> np.ndarray:
        return self.axes * u if self.axes.ndim == 1 else self.axes @ u


def _model(cp: Any, one: Any) -> _Model:
    if isinstance(one, Intersection):
        first, *models = one.parts
        uncut = _model(cp, first)
        axes, u = uncut.axes, uncut.u
        point = uncut.center + (cp.multiply(axes, u) if axes.ndim == 1 else axes @ u)
        within = [constraint for model in models for constraint in _within(cp, point, model)]
        return uncut._replace(constraints=uncut.constraints + within)
    if isinstance(one, Hull):
        points = one.points if one.mask is None else one.points[one.mask != 0]
        center = points.mean(axis=0)
        u = cp.Variable(len(points), nonneg=True)
        return _Model(center, (points - center).T, u, [cp.sum(u) == 1])
    if isinstance(one, Box):
        u = cp.Variable(len(one.lower), bounds=[-1, 1])
        return _Model((one.lower + one.upper) / 2, (one.upper - one.lower) / 2, u, [])
    if isinstance(one, Ellipsoid):
        u = cp.Variable(one.axes.shape[1])
        return _Model(one.center, one.axes, u, [cp.norm(u) <= 1])
    if not isinstance(one, Ball | SparseBall | LowRankBall):
        raise NotImplementedError
    u = cp.Variable(len(one.center))
    return _Model(one.center, np.full(len(one.center), one.radius), u, _in_unit(cp, u, one))


def _in_unit(cp: Any, u: Any, one: Any) -> list[Any]:
    """That u lies in a ball, a sparse ball or a low-rank one, of radius 1 about the origin."""
    if isinstance(one, SparseBall) and one.sparsity <= 1:  # the other limit then adds nothing
        return [cp.norm1(u) <= one.sparsity**0.5]
    constraints = [cp.norm(u) <= 1]
    if isinstance(one, SparseBall):
        constraints.append(cp.norm1(u) <= one.sparsity**0.5)
    if isinstance(one, LowRankBall):
        constraints.append(cp.normNuc(cp.reshape(u, one.shape, order="C")) <= one.rank**0.5)
    return constraints


def _within(cp: Any, point: Any, model: Any) -> list[Any]:
    if not isinstance(model, Box):
        return _in_unit(cp, (point - model.center) / model.radius, model)
    sides = [
        (sign, np.broadcast_to(x, point.shape)) for sign, x in ((-1, model.lower), (1, model.upper))
    ]
    finite = [(sign, side, np.flatnonzero(np.isfinite(side))) for sign, side in sides]
    return [sign * (point[kept] - side[kept]) <= 0 for sign, side, kept in finite if kept.size]


def _have_one_shape(a: Any, b: Any) -> bool:
    """Then their difference is one such set too, which halves a solver's work."""
    if type(a) is not type(b) or not isinstance(a, Ball | Box | SparseBall | LowRankBall):
        return False
    return all(getattr(a, x, None) == getattr(b, x, None) for x in ("sparsity", "rank", "shape"))


def _prepared(solver: str, problem: Problem, tol: float) -> Callable[[], Any]:
    import cvxpy as cp

    phi, a, b = problem
    first, second = _model(cp, a), _model(cp, b)
    if _have_one_shape(a, b):
        moves = (first.image(phi) + second.image(phi)) @ first.u
        second = second._replace(u=-first.u, constraints=[])
    else:
        moves = first.image(phi) @ first.u - second.image(phi) @ second.u
    # Naming the image puts the dense Φ in the solver's matrix once, and not twice.
    image = cp.Variable(len(phi))
    bound = cp.Variable()
    above, below = image <= bound, -bound <= image
    constraints = [image == phi @ (first.center - second.center) + moves, above, below]
    program = cp.Problem(cp.Minimize(bound), constraints + first.constraints + second.constraints)

    options = dict.fromkeys(_TOLERANCES.get(solver, ()), _SAFETY * tol)
    try:
        data, chain, inverse = program.get_problem_data(solver, solver_opts=options)
    except cp.SolverError:  # it has no cone for these sets
        raise NotImplementedError from None

    def solve() -> Any:
        solution = chain.solve_via_data(program, dict(data), solver_opts=dict(options))
        with warnings.catch_warnings(action="ignore"):  # of an answer that may be inaccurate
            program.unpack_results(solution, chain, inverse)
        points = [one.center + one.move(one.u.value) for one in (first, second)]
        return above.dual_value - below.dual_value, points

    return solve


def prepare(solver: str, problems: Sequence[Problem], tol: float) -> Callable[[], Sequence[Any]]:
    """CVXPY's own work of building each program is done here, off the clock."""
    solves = [_prepared(solver, problem, tol) for problem in problems]
    return lambda: [solve() for solve in solves]
