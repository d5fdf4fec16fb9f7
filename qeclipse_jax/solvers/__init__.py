"""The solvers of the margin problem, and what is needed to write one of your own.

A solver only proposes a point and multipliers. The bracket is then proved from Φ and the sets, so a
solver can be slow or wrong, but it cannot make an answer false. Pass one as `method=` to `margin`,
`margin_grid` or `sweep`.

Attributes:
    DUAL: conjugate and accelerated gradient steps on the dual problem, for balls.
    INTERIOR: an interior-point method, for all the built-in sets. On a CPU it first tries the
        simplex method for hulls and small boxes.
    SPLITTING: primal-dual splitting, for any set that has a projection.
    SUBGRADIENT: projected subgradient descent, a slow baseline for any set.
"""

from .builtin import DUAL, INTERIOR, SPLITTING, SUBGRADIENT
from .gram.iteration import GramIteration
from .gram.problems import BallProblem, Bounds, SharedTerms
from .problem import Best, Problem, iterate
from .solver import Solver

__all__ = [
    "DUAL",
    "INTERIOR",
    "SPLITTING",
    "SUBGRADIENT",
    "BallProblem",
    "Best",
    "Bounds",
    "GramIteration",
    "Problem",
    "SharedTerms",
    "Solver",
    "iterate",
]
