"""What a benchmark takes as a `method`, and what vouches that its code is unchanged."""

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import cloudpickle

from ..solvers import Solver
from ..solvers.builtin import METHODS, choose_solver, stored_name
from . import conic
from .entrants import Host
from .outside import Stopwatch
from .suites import Case, Problem


@dataclass(frozen=True)
class Method:
    """A solver, as its user gave it.

    Attributes:
        name: for the report.
        code: a digest. It is empty where nothing vouches for the solver on another run.
        solver: a `Solver` or a built-in one's name, unless it is a function.
        resident: what its process holds, unless it is built in and needs none.
        home: the name of the module in which it is written.
        prepares: whether a function takes several problems together.
        has_setting: False if a function is known to take no tolerance.
        version: what its author calls its version.
        options: from a setting, what the report should say of its options.
    """

    name: str
    code: str
    solver: str | Solver | None = None
    resident: Host | Stopwatch | None = None
    home: str = ""
    prepares: bool = False
    has_setting: bool = True
    version: str = ""
    options: Callable[[float], str] = lambda _: ""

    @classmethod
    def of(cls, given: Any) -> "Method":
        if isinstance(given, Solver) and stored_name(given) in METHODS:
            given = given.name
        if isinstance(given, str) and given in METHODS:
            return cls(given, digest(given), solver=given)
        if isinstance(given, str) and given.startswith("cvxpy:"):
            return cls._of_cvxpy(conic.installed(given.removeprefix("cvxpy:")))
        if isinstance(given, Solver):
            functions = vars(given.solve).values() if given.shares_gram else [given.solve]
            written = max(functions, key=_version)  # one that has a version, if any has
            return cls._own(stored_name(given), given, written, solver=given, resident=Host(given))
        if not callable(given):
            raise ValueError(
                f"method must be one of {', '.join(METHODS)}, cvxpy:NAME, a qe.solvers.Solver or a "
                f"function; got {given!r}"
            )
        prepares = bool(getattr(given, "prepares", False))
        options = _as_text(getattr(given, "options", None))
        return cls._own(
            f"own:{getattr(given, '__name__', type(given).__name__)}",
            given,
            given,
            resident=Stopwatch(given if prepares else partial(_one_at_a_time, given)),
            prepares=prepares,
            options=lambda _: options,
        )

    @classmethod
    def _own(cls, name: str, given: Any, written: Any, **others: Any) -> "Method":
        """Plain Python may read any module or file, so only its author can vouch for it."""
        version = _version(written)
        pickled = _pickled(given) if version else None
        attributes = version, _as_text(getattr(written, "options", None))
        code = "" if pickled is None else digest(name, attributes, pickled, _source(written))
        home = getattr(written.func if isinstance(written, partial) else written, "__module__", "")
        return cls(name, code, home=home or "", version=version, **others)

    @classmethod
    def _of_cvxpy(cls, solver: str) -> "Method":
        version = conic.version(solver)
        return cls(
            f"cvxpy:{solver.lower()}",
            digest(solver, version) if version else "",
            resident=Stopwatch(partial(conic.prepare, solver)),
            has_setting=bool(conic.accuracy(solver, 1)),
            version=version,
            options=lambda setting: _as_text(conic.accuracy(solver, setting)),
        )

    def ran_on(self, case: Case) -> str | None:
        """The name of what really runs on this case. None for a `Solver` that does not take it."""
        if self.solver is None:
            return self.name
        try:
            return stored_name(choose_solver(self.solver, case.kinds))
        except ValueError:
            return None


def _one_at_a_time(
    function: Callable[..., Any], problems: Sequence[Problem], tol: float
) -> Callable[[], Sequence[Any]]:
    (problem,) = problems
    return lambda: [function(*problem, tol)]


def _as_text(options: Any) -> str:
    if not isinstance(options, Mapping):
        return ""
    return json.dumps({str(name): value for name, value in options.items()}, default=str)


def _version(written: Any) -> str:
    version = getattr(written, "version", None)
    return str(version) if isinstance(version, str | int) else ""


def _pickled(given: Any) -> bytes | None:
    """It holds an object's fields, a closure's values, and the code of a notebook's function.

    It may differ in another process though nothing has changed, as it does for a script's own
    class. That only has the cases timed again.
    """
    with suppress(Exception):  # its row will say why it cannot be sent
        return cloudpickle.dumps(given)
    return None


def _source(written: Any) -> bytes:
    """A pickle holds only the name of what can be imported."""
    if isinstance(written, partial):
        return _source(written.func)
    with suppress(TypeError, OSError):  # a notebook has no file
        definition = written if inspect.isroutine(written) else type(written)
        return Path(inspect.getfile(definition)).read_bytes()
    return b""


@cache
def _package_digest() -> bytes:
    """A checkout can be edited with no change in its version."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def digest(*parts: Any) -> str:
    """Of these, and of the package, which draws the problems and judges the answers."""
    return hashlib.sha256(_package_digest() + repr(parts).encode()).hexdigest()[:16]
