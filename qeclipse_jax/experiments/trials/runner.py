"""Run numbered trials in chunks, on every core or device, and hand the results back in order.

Each worker thread calls the compiled program on its own chunk. JAX runs such calls side by side
even on its single CPU device, so every core is used without a change to JAX's settings.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import cycle
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from threadpoolctl import ThreadpoolController

from ..._jax.exported import traced_once
from ..._jax.programs import compiler_options, one_job_only, while_compiling
from ...ensembles import ENSEMBLES
from ...random import draws
from .devices import Placement, place
from .lowest import Lowest
from .measures import Measure
from .trial import Question, Trial

T = TypeVar("T")
Span = TypeVar("Span", range, list[int])  # the numbers of some trials
_CHUNK_SECONDS = 0.2  # short enough for a lively progress bar and a prompt Ctrl-C
_LEAST_SECONDS = 2e-3  # of work in a chunk, or handing it to a worker would cost as much
_BRIEF = 2**32  # entries of Φ and G, over all margins; they take about half a second
_compiling = threading.Lock()


def run_chunk(
    trial: Trial, measure: Measure, question: Question, words: Array, numbers: Array, count: Array
) -> Any:
    """The trials with these `numbers`, stacked. Entries from `count` on are padding."""
    solve = jax.jit(lambda number: measure(trial, trial.pose(question, words, number), question))
    if trial.vectorize:
        return jax.vmap(solve)(numbers)

    def record(index: Array, results: Any) -> Any:
        found = solve(numbers[index])
        return jax.tree.map(lambda all_, one: all_.at[index].set(one), results, found)

    shapes = jax.eval_shape(solve, numbers[0])
    blank = jax.tree.map(lambda one: jnp.zeros((len(numbers), *one.shape), one.dtype), shapes)
    return lax.fori_loop(jnp.zeros_like(count), count, record, blank)


def chunk_of(trials: Sequence[int], size: int) -> tuple[np.ndarray, np.ndarray]:
    """The `numbers` and the `count` of a chunk that has room for `size` trials."""
    # The padding repeats the last trial, since any other could hold a pooled least margin.
    numbers = np.full(size, trials[-1], np.uint32)
    numbers[: len(trials)] = trials
    return numbers, np.array(len(trials), np.int32)


def _is_ours(tree: Any) -> bool:
    module = "builtins" if tree.node_data() is None else tree.node_data()[0].__module__
    return module.startswith(("builtins", "qeclipse_jax.")) and all(map(_is_ours, tree.children()))


@lru_cache(maxsize=16)
def _compiled(trial: Trial, measure: Measure, device: Any, tree: Any, avals: Any) -> Any:
    home = jax.sharding.make_single_device_sharding(device)
    shapes = [jax.ShapeDtypeStruct(shape, dtype, sharding=home) for shape, dtype in avals]

    def chunk(*leaves: Array) -> Any:
        return run_chunk(trial, measure, *jax.tree.unflatten(tree, leaves))

    # A user's set or ensemble brings code that may have changed since the last process.
    ours = _is_ours(tree) and measure.__module__.startswith("qeclipse_jax.")
    ours &= type(trial.ensemble) in ENSEMBLES.values()
    with while_compiling.get()():
        name = repr((trial, measure.__name__, tree))
        traced = traced_once(chunk, shapes, device, name) if ours else chunk
        program = jax.jit(traced).lower(*shapes).compile(compiler_options(device.platform))
    return lambda *arguments: program(*jax.tree.leaves(arguments))


@lru_cache
def _libraries(lapack_loaded: bool) -> ThreadpoolController:
    return ThreadpoolController()


def _trial_bytes(trial: Trial, question: Question) -> int:
    """A generous count of one trial's working memory: Φ, G, each σ's vectors, and the proof."""
    rows, leaves = trial.groups[-1][0], jax.tree.leaves(question.classes)
    columns, sigmas = trial.n if trial.sampler == "dense" else min(trial.n, rows), len(leaves[0])
    numbers = 10 * rows * columns + 2 * rows**2 + max(sigmas, 64) * (32 * rows + 10 * columns)
    if not trial.is_concentric(question):
        width = 2 * columns + sum(max(leaf.shape[1:], default=0) for leaf in leaves)
        numbers += 8 * sum(x.size for x in leaves) + sigmas * (
            rows * 8 * (width + rows) + 60 * width
        )
    if question.effort is not None:
        numbers += 7 * rows**2 + rows * 2400 + len(question.m) * sigmas * question.cells.delta.size
    return (numbers + 8 * len(question.m) * sigmas) * question.limits.tol.dtype.itemsize


def _is_brief(trial: Trial, question: Question, trials: int) -> bool:
    """Whether padding every m to the largest would cost less than compiling the smaller sizes."""
    if not trial.is_concentric(question) or question.effort is not None:
        return False
    rows = trial.groups[-1][0]
    columns = trial.n if trial.sampler == "dense" else rows
    margins = trials * len(question.m) * len(question.classes.sigma)
    return margins * rows * (rows + columns) <= _BRIEF


@dataclass(frozen=True)
class Job:
    trial: Trial
    measure: Measure
    question: Question  # of NumPy arrays
    seed: int
    placement: Placement
    lowest: int | None = None  # how many of each cell's least margins are needed; None for all

    @classmethod
    def of(
        cls,
        trial: Trial,
        measure: Measure,
        question: Question,
        seed: int,
        lowest: int | None = None,
        **where: Any,
    ) -> "Job":
        """`where` holds the arguments of `place`."""
        placement = place(trial_bytes=_trial_bytes(trial, question), **where)
        if one_job_only.get() and _is_brief(trial, question, where["trials"]):
            trial = trial.in_one_size()
        vectorize = placement.vectorize
        trial = replace(trial, vectorize=vectorize, pooled=vectorize and lowest == 1)
        if lowest is not None:
            question = question._replace(least=Lowest(lowest, question).least(0))
        return cls(trial, measure, question, seed, placement, lowest)

    def compile(self, device: Any) -> Callable[..., Any]:
        """A function from the numbers of some trials, and `Question.least` to host arrays."""
        x64 = self.question.limits.tol.dtype == np.float64
        size = self.placement.chunk
        with _compiling, jax.enable_x64(x64):
            shared = jax.device_put((self.question, draws.seed_words(self.seed)), device)
            leaves, tree = jax.tree.flatten((*shared, *chunk_of([0], size)))
            avals = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
            chunk = _compiled(self.trial, self.measure, device, tree, avals)

        def run(trials: Sequence[int], least: Any = self.question.least) -> Any:
            question, words = shared
            with jax.enable_x64(x64):  # the setting belongs to the thread
                results = chunk(question._replace(least=least), words, *chunk_of(trials, size))
            return jax.tree.map(lambda x: x[: len(trials)].copy(), jax.device_get(results))

        return run

    def run(
        self, spans: Iterable[Span], digest: Callable[[Span, Any], T]
    ) -> Generator[T, None, None]:
        """Yield `digest(trials, results)` for consecutive chunks of each span.

        The spans are read only as they are needed, and their numbers must rise.
        """
        plan = self.placement
        runners = cycle([self.compile(device) for device in plan.devices])
        pace = _CHUNK_SECONDS  # seconds a trial, as last measured
        lowest = None if self.lowest is None else Lowest(self.lowest, self.question)

        def work(runner: Callable[..., Any], trials: Span) -> T:
            nonlocal pace
            began = time.perf_counter()
            if lowest is None:
                results = runner(trials)
            else:
                least = lowest.least(trials[0])
                results = lowest.add(trials, runner(trials, least), least)
            pace = (time.perf_counter() - began) / len(trials)
            return digest(trials, results)

        def count(left: int) -> int:
            if plan.vectorize:
                return plan.chunk
            # Chunks shrink towards the end, so that the workers finish together.
            share = max(left / (2 * plan.workers) + 1, _LEAST_SECONDS / pace)
            wanted = min(plan.chunk, _CHUNK_SECONDS / pace, share)
            if lowest is not None:  # a chunk learns nothing from its own trials, so start small
                wanted = min(wanted, lowest.trials / plan.workers)
            return max(1, int(wanted))

        flying: deque[Future[T]] = deque()
        pool = ThreadPoolExecutor(plan.workers)
        # LAPACK's own threads would fight the workers, and double the time of a factorisation.
        alone = _libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")
        try:
            for span in spans:
                while span:
                    if len(flying) >= 2 * plan.workers:
                        yield flying.popleft().result()
                    size = count(len(span))
                    flying.append(pool.submit(work, next(runners), span[:size]))
                    span = span[size:]
            while flying:
                yield flying.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            alone.restore_original_limits()
