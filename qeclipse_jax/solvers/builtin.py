"""The built-in solvers, and the choice of a solver for given kinds of set.

To build one more in, put its function in a new file here, and add a `Solver` for it to `BUILT_IN`,
whose order is that in which "auto" tries them. Its name then works as a `method` in the functions
and in the command.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..sets.base import ConvexSet, Lift, LiftedSet
from ..sets.custom import kind_of
from . import interior, splitting, subgradient
from .gram import dual
from .norms import NORMS, Norm
from .pivoting import pivots_suffice
from .solver import Solver


def _has_barrier(kind: type[LiftedSet]) -> bool:
    return kind.BARRIER


DUAL = Solver("dual", dual.ITERATION)
INTERIOR = Solver("interior", interior.solve, takes=_has_barrier, norms=tuple(NORMS), retries=True)
SPLITTING = Solver("splitting", splitting.solve, norms=tuple(NORMS))
SUBGRADIENT = Solver("subgradient", subgradient.solve, max_steps=4_000)

# From the fastest to the slowest. "auto" is the first that takes the sets.
BUILT_IN = {solver.name: solver for solver in (DUAL, INTERIOR, SPLITTING, SUBGRADIENT)}
METHODS = ("auto", *BUILT_IN)
# As a string, "dual" also picks the fastest solver of sets that are not balls.
_FASTEST = ("auto", "dual")


def finds_contact(solver: Solver) -> bool:
    """Whether, for sets that meet, it comes within the rounding of float64 of a common point."""
    has_float64 = solver.retries or solver.float64
    return solver.shares_gram or (solver.solve is INTERIOR.solve and has_float64)


def only_pivots(solver: Solver, m: int, lifts: Sequence[Lift], norm: Norm) -> bool:
    """Whether a CPU solves this problem by the simplex method alone."""
    return solver.solve is INTERIOR.solve and pivots_suffice(m, lifts, norm)


def check_method(name: str, method: object) -> None:
    """Refuse an argument that is neither a `Solver` nor the shorthand for one."""
    if isinstance(method, Solver) or (isinstance(method, str) and method in METHODS):
        return
    hint = "; wrap a function as Solver(name, function)" if callable(method) else ""
    raise ValueError(
        f"{name} must be one of {', '.join(METHODS)}, or a qe.solvers.Solver; got {method!r}{hint}"
    )


def choose_solver(
    method: str | Solver, kinds: Sequence[type[LiftedSet]], norm: float = math.inf
) -> Solver:
    """The solver that a `method` argument stands for, given the classes of the sets."""
    check_method("method", method)
    if isinstance(method, Solver):
        candidates = [method]
    elif method in _FASTEST:
        candidates = list(BUILT_IN.values())
    else:
        candidates = [BUILT_IN[method]]

    name = candidates[0].name
    candidates = [solver for solver in candidates if norm in solver.norms]
    if not candidates:
        raise ValueError(f"method {name!r} does not take norm={norm:g}; use 'auto'")
    for solver in candidates:
        if all(map(solver.accepts, kinds)):
            return solver
    raise ValueError(f"method {name!r} does not take these sets; use 'auto'")


def solver_for(method: str | Solver, sets: Sequence[ConvexSet], norm: float = math.inf) -> Solver:
    """The same, given the sets themselves."""
    return choose_solver(method, [kind_of(one) for one in sets], norm)


def built_in_method(solver: Solver) -> str | None:
    """The name of the built-in solver whose `solve` this one has, whatever its other fields."""
    return next((name for name, ours in BUILT_IN.items() if solver.solve == ours.solve), None)


def built_in_name(solver: Solver) -> str | None:
    """The name of the built-in solver that this one equals, whatever it is called itself.

    Only such a solver is described in full by a name, so that another process can find it again.
    """
    for name, original in BUILT_IN.items():
        if replace(solver, name=name) == original:
            return name
    return None


def stored_name(solver: Solver) -> str:
    """For a file. A user's solver is marked, so that no name can pass for a built-in one."""
    is_built_in = built_in_name(solver) == solver.name
    return solver.name if is_built_in else f"own:{solver.name}"
