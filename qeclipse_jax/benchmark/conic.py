"""A margin as a conic program, for any solver that CVXPY has installed."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from typing import Any, NamedTuple

import jax
import numpy as np

from ..sets import Ball, Box, Ellipsoid, Hull, Intersection, LowRankBall, SparseBall
from .outside import Clocked
from .suites import Problem

# The options by which each solver is told its tolerance. Any other keeps its defaults.
_TOLERANCES = {
    "CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "ECOS": ("abstol", "reltol", "feastol"),
    "SCS": ("eps_abs", "eps_rel"),
    "OSQP": ("eps_abs", "eps_rel"),
    "MPAX": ("eps_abs", "eps_rel"),
    "HIGHS": ("primal_feasibility_tolerance", "dual_feasibility_tolerance"),
    "MOREAU": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
}
_DISTRIBUTIONS = {"HIGHS": "highspy", "GUROBI": "gurobipy"}  # where the names differ


def accuracy(solver: str, setting: float) -> dict[str, Any]:
    """The options that give a solver this tolerance."""
    options = dict.fromkeys(_TOLERANCES.get(solver, ()), setting)
    return {"ipm_settings": options} if solver == "MOREAU" else options


def version(solver: str) -> str:
    """It is empty if the solver's package is not known."""
    name = _DISTRIBUTIONS.get(solver, solver.lower())
    with suppress(metadata.PackageNotFoundError):
        return f"{name} {metadata.version(name)}"
    return ""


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


@cache
def mpax_program(most_steps: int) -> Any:
    """MPAX's fastest method, for min cost·x with equal·x = sums, rows·x >= least, and bounds.

    Its arguments are the tolerance, then those arrays in that order. They are dense.
    """
    from mpax import create_lp, r2HPDHG

    def solve(tol: Any, *arrays: Any) -> Any:
        solver = r2HPDHG(
            eps_abs=tol, eps_rel=tol, infeasibility_detection=False, iteration_limit=most_steps
        )
        return solver.optimize(create_lp(*arrays, use_sparse_matrix=False))

    return jax.jit(solve)


def _compiled_mpax(data: Mapping[str, Any], setting: float) -> Callable[[], Any]:
    """CVXPY's own call of MPAX compiles it every time, and in float32."""
    bounds = [
        np.full(len(data["q"]), default) if data[name] is None else data[name]
        for name, default in (("lower_bounds", -np.inf), ("upper_bounds", np.inf))
    ]
    arrays = data["q"], -data["A"].toarray(), -data["b"], -data["F"].toarray(), -data["G"], *bounds
    with jax.enable_x64(True):
        arguments = jax.block_until_ready(jax.device_put((setting, *arrays)))
        program = mpax_program(np.iinfo(np.int32).max).lower(*arguments).compile()

    def solve() -> Any:
        with jax.enable_x64(True):
            return jax.device_get(program(*arguments))

    return solve


def prepare(
    solver: str, problems: Sequence[Problem], setting: float, tuned: Mapping[str, Any] | None = None
) -> Callable[[], Clocked]:
    """For one problem. CVXPY builds the program here, and `tuned` has further options."""
    import cvxpy as cp

    ((phi, a, b),) = problems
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

    options = accuracy(solver, setting) | dict(tuned or {})
    try:
        data, chain, inverse = program.get_problem_data(solver, solver_opts=options)
    except cp.SolverError:  # it has no cone for these sets
        raise NotImplementedError from None

    run: Callable[[], Any] = partial(chain.solve_via_data, program, data, solver_opts=options)
    if solver == "MPAX":
        run = _compiled_mpax(data, setting)

    def solve() -> Clocked:
        began = time.perf_counter()
        solution = run()
        seconds = time.perf_counter() - began
        with warnings.catch_warnings(action="ignore"):  # of an answer that may be inaccurate
            program.unpack_results(solution, chain, inverse)
        if above.dual_value is None:
            raise cp.SolverError(f"it gave no answer, but the status {program.status}")
        # Even that call holds some of CVXPY's work, so the solver's own clock counts if it has one.
        clock = program.solver_stats
        if clock.solve_time:
            seconds = min(seconds, clock.solve_time + (clock.setup_time or 0))
        points = [one.center + one.move(one.u.value) for one in (first, second)]
        return Clocked([(above.dual_value - below.dual_value, points)], seconds)

    return solve
