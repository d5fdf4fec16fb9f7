"""A solver as an object: its method, its name, and what it can do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import Tree, as_array, is_traced
from .._core.checks import check_count, check_flag, check_positive, check_rank
from .._jax.batching import in_turn_on_cpu
from .._jax.fingerprints import Fingerprint
from .._jax.sharding import left_to_xla
from .._jax.wide import wide
from ..sets import Ball
from ..sets.base import Lift, LiftedSet
from .center import CenterImage
from .gram.iteration import GramIteration
from .gram.posing import solve_margins
from .gram.rows import Rows
from .limits import Limits, default_tol
from .norms import checked_norm
from .problem import Best, Problem, Proposal, checked_proposal

_MOST_STEPS = 10**7  # the dual method counts its steps in a float32, which is exact up to here


def _any_kind(kind: type) -> bool:
    return True


@dataclass(frozen=True)
class Solver:
    """A method for the margin problem, to pass as `method=`.

    Two solvers share compiled programs only if all their fields are equal, and functions are equal
    only to themselves. So make a solver once and use it many times. Each call traces it again, and
    compiles again only if it now computes something else.

    `dataclasses.replace(DUAL, max_steps=50)` makes a variant that keeps a solver's abilities. To
    check one solver against another, compare their brackets: `tau` is only a bracket's lower end,
    and is 0 until a separation is proved.

    Attributes:
        name: a label, which is stored with a sweep. It has no effect on any result.
        solve: a function from a `Problem` to the `Best` that it finds, which JAX must be able to
            trace. `iterate` writes its loop. For balls alone, it may be a `GramIteration`.
        takes: whether the solver can handle a class of set, such as `Hull`. A set of your own
            is shown to it as a wrapper class. By default it takes all.
        norms: the orders of the norms that it can minimise, from 1, 2 and `math.inf`.
        max_steps: the limit on its steps, unless the caller gives another.
        retries: whether to solve again in float64 where float32 leaves the gap open, as it does
            for thin sets. Small problems are then solved in float64 at once.
        float64: whether to solve every problem in float64, whatever the dtype of the inputs.
    """

    name: str
    solve: Callable[[Problem], Best] | GramIteration = field(repr=False)
    _: KW_ONLY
    takes: Callable[[Any], bool] = field(default=_any_kind, repr=False)
    norms: tuple[float, ...] = field(default=(math.inf,), repr=False)
    max_steps: int = 20_000
    retries: bool = False
    float64: bool = False
    # The package sets this on its own copy of a user's solver; see `solvers/own.py`.
    fingerprint: Fingerprint | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name in ("", "auto"):
            raise ValueError(f"a solver's name must be a word other than 'auto', got {self.name!r}")
        if not self.shares_gram:
            _check_function("solve", self.solve)
        _check_function("takes", self.takes)
        orders = tuple(checked_norm(order).order for order in self.norms)
        if self.shares_gram and orders != (math.inf,):
            raise ValueError("a solver that shares a Gram matrix can minimise only the norm inf")
        object.__setattr__(self, "norms", orders)  # a list could not be hashed
        check_count("max_steps", self.max_steps, least=0, most=_MOST_STEPS)
        check_flag("retries", self.retries)
        check_flag("float64", self.float64)

    @property
    def shares_gram(self) -> bool:
        """Whether `solve` is a `GramIteration`, as that of `DUAL` is.

        Such a solver takes only balls, and solves all those under one Φ with one Gram matrix ΦΦᵀ.
        Any other solver is called once for each pair of sets, m and σ.
        """
        return isinstance(self.solve, GramIteration)

    def accepts(self, kind: type[LiftedSet]) -> bool:
        """Whether it can be used on sets of this class."""
        if self.shares_gram and kind is not Ball:
            return False
        return self.takes(kind)

    # The methods below are how the package's kernels call a solver.

    @property
    def iteration(self) -> GramIteration:
        """`solve`, for a caller who knows that the solver `shares_gram`."""
        assert isinstance(self.solve, GramIteration)
        return self.solve

    def limits(self, dtype: np.dtype, tol: Any = None, max_steps: Any = None) -> Limits:
        """The caller's `tol` and `max_steps`, checked, or else the defaults."""
        if tol is None:
            tol = default_tol(dtype)
        if max_steps is None:
            max_steps = self.max_steps
        check_rank("tol", tol, 0)
        check_positive("tol", tol)
        if not is_traced(max_steps):
            max_steps = check_count("max_steps", max_steps, least=0, most=_MOST_STEPS)
        return Limits(as_array(tol, dtype), as_array(max_steps, np.dtype("int32")))

    def in_float64(self) -> "Solver":
        """If it would retry: in float64 from the start, so that it is compiled only once."""
        return replace(self, retries=False, float64=True) if self.retries else self

    def kernel(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function(solver, ...)` with 64-bit types on, and batched as suits this solver."""
        with_solver = partial(function, self)
        # Problems that share a Gram matrix gain by stepping together: a step is then one product.
        return left_to_xla(wide(in_turn_on_cpu(with_solver, self.shares_gram)))

    def propose(self, center_image: CenterImage, lifts: Sequence[Lift], limits: Limits) -> Proposal:
        """Run the method on min ‖Φc + Φ·Σ lift.move(u)‖∞. The arguments are in float64."""
        if isinstance(self.solve, GramIteration):
            (ball,) = lifts
            return self._propose_for_ball(center_image, ball, limits)

        return self.proposal_for(Problem.of(center_image, lifts, limits))

    def proposal_for(self, problem: Problem) -> Proposal:
        """What `solve` finds, checked. It is for a solver that does not share a Gram matrix."""
        assert not isinstance(self.solve, GramIteration)
        # Many libraries widen a float32 by accident if 64-bit types are on.
        with jax.enable_x64(problem.offset.dtype == jnp.float64):
            best = self.solve(problem)
        source = f"the solver {self.name!r}"
        if not isinstance(best, Best):
            raise ValueError(f"{source} must return a qe.solvers.Best, got {type(best).__name__}")
        proposal = checked_proposal(source, problem, best.dual, best.points, best.steps)
        return proposal._replace(prices=best.prices)

    def _propose_for_ball(self, center_image: CenterImage, ball: Lift, limits: Limits) -> Proposal:
        all_rows = jnp.full(1, len(center_image.image), jnp.int32)
        rows = Rows.of(center_image.phi.astype(limits.tol.dtype))
        radii = ball.axes[:1]  # every axis of a ball is its radius
        limits = limits.mapped(lambda x: x[None])
        weights, steps = solve_margins(self.iteration, center_image, rows, all_rows, radii, limits)
        return Proposal(dual=weights[0], points=None, steps=steps[0])


def _check_function(name: str, function: Any) -> None:
    if not callable(function):
        raise ValueError(f"a solver's {name} must be a function, got {function!r}")
    try:
        hash(function)
    except TypeError:
        raise ValueError(
            f"a solver's {name} must be hashable, since compiled programs are kept under it; "
            f"wrap this {type(function).__name__} in a function"
        ) from None
