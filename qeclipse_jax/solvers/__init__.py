"""Methods that propose a certificate, and the choice among them. Nothing they return is trusted."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Tree, as_array, is_traced
from .._core.checks import check_choice, check_count, check_positive, check_rank
from .._jax.batching import in_turn_on_cpu
from .._jax.sharding import left_to_xla
from .._jax.wide import wide
from ..margins.proof import CenterImage
from ..margins.result import Limits, Proposal, default_tol
from ..sets import Ball
from ..sets.base import Lift, LiftedSet
from . import balls, interior, splitting, subgradient
from .problem import in_working_precision


class Solver(NamedTuple):
    """A method for min |b + Φ·Σ lift.move(u)|∞, where b is the view's image."""

    method: Callable[[CenterImage, Sequence[Lift], Limits], Proposal]  # in float64, inside `wide`
    takes: Callable[[type[LiftedSet]], bool] = lambda kind: True
    max_steps: int = 20_000  # unless the caller says
    shares_phi: bool = False  # under vmap, problems with one Φ gain by stepping together
    retries: bool = False  # in float64, where float32 leaves the gap open, as it does for thin sets
    float64: bool = False  # whether it steps in float64 from the start

    def limits(self, dtype: np.dtype, tol: Any = None, max_steps: Any = None) -> Limits:
        """The caller's, checked, or else the defaults."""
        tol = default_tol(dtype) if tol is None else tol
        max_steps = self.max_steps if max_steps is None else max_steps
        check_rank("tol", tol, 0)
        check_positive("tol", tol)
        if not is_traced(max_steps):
            max_steps = check_count("max_steps", max_steps, least=0, most=10**7)
        return Limits(as_array(tol, dtype), as_array(max_steps, np.dtype("int32")))

    def in_float64(self) -> "Solver":
        """If it would retry: in float64 from the start, so that only one solver is compiled."""
        return self._replace(retries=False, float64=True) if self.retries else self

    def kernel(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function(solver, ...)` inside `wide`, batched as suits this solver."""
        return left_to_xla(wide(in_turn_on_cpu(partial(function, self), self.shares_phi)))


# "auto" is the first that takes the sets.
SOLVERS = {
    "dual": Solver(balls.propose, lambda kind: kind is Ball, shares_phi=True),
    "interior": Solver(
        in_working_precision(interior.solve), lambda kind: kind.BARRIER, retries=True
    ),
    "splitting": Solver(in_working_precision(splitting.solve)),
    "subgradient": Solver(in_working_precision(subgradient.solve), max_steps=4_000),
}
METHODS = ("auto", *SOLVERS)


def chosen(method: str, kinds: Sequence[type[LiftedSet]]) -> str:
    """The solver's name. This is the one place where the kinds of the sets are looked at."""
    check_choice("method", method, METHODS)
    for name, solver in SOLVERS.items():
        # Released programs say "dual" for the fast method of any sets.
        if method in ("auto", "dual", name) and all(map(solver.takes, kinds)):
            return name
    raise ValueError(f"method {method!r} does not take these sets; use 'auto'")
