"""The protocol of an iterative method for balls, which `schedule.py` runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from jax import Array

from .problems import BallProblem, SharedTerms

State = TypeVar("State")


@dataclass(frozen=True)
class GramIteration(Generic[State]):
    """An iterative method for balls that share one Gram matrix. Give it to `Solver` as `solve`.

    It is written as functions of one `BallProblem` and of a state, which is any pytree of arrays
    whose shapes and dtypes do not change. The package runs the loops: one problem after another on
    a CPU, and many at once on a GPU.

    On a GPU the functions are translated into the fused kernel. They may then hold vectors with an
    entry for each row, and other arrays of up to 32 entries. They may use:

    - arithmetic, comparisons, logic, `where`, `sqrt`, `exp` and `log`, in 32 or 64 bits;
    - sums, extremes, `argmax`, `argmin`, `any` and `all` over a whole array;
    - `gram_product`, the product of two vectors, and one entry of a vector, to read, set or add to.

    A method with anything else, such as a loop, a sort, or a look at Φ or at a row of G, is run by
    XLA. In the kernel the rows are padded with zeros to a power of two, and Gw is right only on the
    rows in use.

    Attributes:
        start: `start(shared, problem, previous, same_rows)` gives the first state. `previous` is
            None, or the last state of another problem. That is a good place to start from where
            the boolean array `same_rows` is true, and must not be used elsewhere.
        step: `step(shared, problem, state)` gives the next state. It is also called after the run
            has ended, and must then leave the answer and the open gap as they are.
        open_gap: `open_gap(state)` is positive until the run ends, and larger the more is left to
            do. `BallProblem.open_gap` computes it.
        least_norm: `least_norm(state)` is the least `Bounds.norm` so far.
        answer: `answer(state)` gives the multipliers w, and the steps taken as an int32.
    """

    start: Callable[[SharedTerms, BallProblem, State | None, Array | bool], State]
    step: Callable[[SharedTerms, BallProblem, State], State]
    open_gap: Callable[[State], Array]
    least_norm: Callable[[State], Array]
    answer: Callable[[State], tuple[Array, Array]]

    def cold_start(self, shared: SharedTerms, problem: BallProblem) -> State:
        return self.start(shared, problem, None, False)
