"""What a benchmark takes as a `method`, and how each becomes an `Entrant` for a case."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..sets.custom import kind_of, lifted
from ..solvers import Solver
from ..solvers.builtin import METHODS, choose_solver, stored_name
from ..solvers.own import fingerprinted
from . import conic
from .entrants import Preparer
from .suites import Case, Problem


@dataclass(frozen=True)
class Method:
    """A solver of ours, which is a `Solver` or the name of one, or else an outside one."""

    name: str
    ours: str | Solver | None = None
    prepare: Preparer | None = None
    source: str = ""  # a digest of the file that an outside one is written in

    @classmethod
    def of(cls, given: Any) -> "Method":
        if isinstance(given, Solver):
            return cls(stored_name(given), ours=given)
        if isinstance(given, str) and given in METHODS:
            return cls(given, ours=given)
        if isinstance(given, str) and given.startswith("cvxpy:"):
            solver = conic.installed(given.removeprefix("cvxpy:"))
            return cls(given.lower(), prepare=partial(conic.prepare, solver))
        if not callable(given):
            raise ValueError(
                f"method must be one of {', '.join(METHODS)}, cvxpy:NAME, a qe.solvers.Solver or a "
                f"function; got {given!r}"
            )
        name = getattr(given, "__name__", type(given).__name__)
        prepare = given if getattr(given, "prepares", False) else partial(_one_at_a_time, given)
        return cls(f"own:{name}", prepare=prepare, source=_source_digest(given))

    def solver_for(self, case: Case) -> Solver | None:
        """Which of our solvers runs on this case, with its fingerprint. None if none takes it."""
        assert self.ours is not None
        phi, *sets = case.problems[0]
        try:
            solver = choose_solver(self.ours, list(map(kind_of, sets)))
        except ValueError:
            return None
        with suppress(Exception):  # it fails again as it is run, and that is recorded
            return fingerprinted(solver, phi.shape, [list(map(lifted, sets))], "float32")
        return solver


def _one_at_a_time(
    function: Callable[..., Any], problems: Sequence[Problem], tol: float
) -> Callable[[], Sequence[Any]]:
    return lambda: [function(*problem, tol) for problem in problems]


def _source_digest(function: Any) -> str:
    """Plain Python cannot be traced. Without a file, nothing vouches for it on another run."""
    with suppress(TypeError, OSError):
        return hashlib.sha256(Path(inspect.getfile(function)).read_bytes()).hexdigest()[:16]
    return ""
