"""Run an experiment's trials in chunks, on every core or device, and return the results in order.

Each worker thread calls the program on a chunk, which the devices share. JAX runs such calls side
by side even on its single CPU device, so every core is used without a change to JAX's settings.

The clock sets the length of a chunk, and must change no result. A trial's last digits depend on its
cutoff (see `runs/smallest.py`). So that is renewed only between *rounds*, each of which is as
long as all those before it, and waits for them to end.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from .._jax.cuda import runs_kernels
from .._jax.guest import on_its_own
from .._jax.programs import one_job_only
from ..balls.critical_gap import needs_float64
from ..sets.classes import Classes
from ..trials.drawing import Drawing
from ..trials.experiment import Experiment
from ..trials.inputs import TrialInputs
from ..trials.memory import working_bytes
from ..trials.observables import Observable, every_grid_point
from . import reruns
from .devices import Placement, place, runs_together
from .program import Chunk, compile_chunk, on_each_device
from .smallest import SmallestMargins
from .storage.code import OwnCode

Results: TypeAlias = dict[str, np.ndarray]  # of some trials, with the trial as the first axis
Digest = TypeVar("Digest")
Span = TypeVar("Span", range, list[int])  # the numbers of some trials, ascending

_CHUNK_SECONDS = 0.2  # short enough for a lively progress bar and a prompt Ctrl-C
_LEAST_SECONDS = 2e-3  # of work in a chunk, or handing it to a worker would cost as much
_FIRST_ROUND = 2  # trials
_MEASURED_TOGETHER = 8  # trials
_RERUN_TOGETHER = 32  # trials
_BRIEF = 2**32  # entries of Φ and its Gram matrix, over all margins; they take about half a second


@dataclass(frozen=True)
class Runner:
    """An experiment, with a plan for running its trials.

    Attributes:
        observable: what is recorded of each trial.
        inputs: the program's arguments, in NumPy arrays.
        placement: the devices, and the length of a chunk.
        smallest: how many of each grid point's smallest margins `every_grid_point` must find. Of
            the others it only tells on which side of each threshold they lie. With None, it finds
            them all.
        schedules: those of the programs that have been compiled for it.
    """

    observable: Observable
    inputs: TrialInputs
    placement: Placement
    smallest: int | None
    schedules: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        observable: Observable = every_grid_point,
        *,
        trials: int,
        device: str = "auto",
        chunk: int | None = None,
        vectorize: bool | None = None,
        smallest: int | None = None,
        spare_rows: bool = False,
    ) -> "Runner":
        """Plan for about this many `trials`. Nothing is compiled yet.

        With `spare_rows`, the program has room for more rows than the experiment's largest m, so
        that it serves other m too. `sweep` describes `device`, `chunk` and `vectorize`.
        """
        inputs = replace(experiment.inputs(), vectorize=runs_together(device, vectorize))
        if spare_rows:
            inputs = replace(inputs, padding=inputs.padding.with_spare_rows())
        finds_gaps = experiment.kind == "transition" and experiment.has_balls
        if finds_gaps and needs_float64(inputs.classes, inputs.thresholds):
            inputs = replace(inputs, has_tiny_threshold=True)
        placement = place(
            device=device,
            trials=trials,
            trial_bytes=working_bytes(inputs),
            chunk=chunk,
            vectorize=inputs.vectorize,
            has_callback=OwnCode.of(experiment).has_callback,
        )
        if one_job_only.get() and not inputs.is_lazy and _is_brief(inputs, trials):
            inputs = replace(inputs, padding=inputs.padding.in_one_size())
        if experiment.keep == "counts":
            smallest = 1
        inputs = replace(
            inputs,
            pooled=placement.vectorize and smallest == 1,
            fused=inputs.solver.shares_gram and runs_kernels(placement.devices[0]),
            cutoff=None if smallest is None else SmallestMargins(smallest, inputs).cutoff(),
            enough_rows=np.array(0, np.int32),
        )
        return cls(observable, inputs, placement, smallest)

    @property
    def schedule(self) -> str:
        """How the trials have been solved: "fused", "together" or "in turn", or else "none"."""
        return "fused" if "fused" in self.schedules else min(self.schedules, default="none")

    def with_inputs(
        self,
        *,
        m: Sequence[int] | None = None,
        effort: float | None = None,
        enough_rows: int | None = None,
        drawing: Drawing | None = None,
    ) -> "Runner":
        """With other values for some of the traced inputs. Only a new kind of drawing compiles.

        The m must fit the padding. An `effort` has no effect where only margins are asked for.
        """
        inputs = self.inputs
        if m is not None:
            inputs = replace(inputs, m=np.array(m, np.int32))
        if effort is not None and inputs.effort is not None:
            inputs = replace(inputs, effort=np.array(effort, inputs.dtype))
        if enough_rows is not None:
            inputs = replace(inputs, enough_rows=np.array(enough_rows, np.int32))
        if drawing is not None:
            inputs = replace(inputs, drawing=drawing)
        return replace(self, inputs=inputs)

    def compile(self) -> Callable[..., Results]:
        """A function from the numbers of a chunk's trials, and a cutoff, to their results."""
        x64 = self.inputs.dtype == np.float64
        devices = self.placement.devices
        length = self.placement.chunk
        with jax.enable_x64(x64):
            inputs = jax.device_put(self.inputs, on_each_device(devices))
            program = compile_chunk(self.observable, inputs, length, devices)
        by_xla = "together" if self.placement.vectorize else "in turn"
        self.schedules.add("fused" if program.is_fused else by_xla)

        def run(trials: Sequence[int], cutoff: Any = self.inputs.cutoff) -> Results:
            chunk = Chunk.of(trials, length, len(devices))
            with jax.enable_x64(x64), on_its_own():  # the settings belong to the thread
                padded = jax.device_get(program(replace(inputs, cutoff=cutoff), chunk))
            places = Chunk.places(len(trials), length, len(devices))
            return jax.tree.map(lambda x: x[places], padded)

        return run

    def _with_reruns(self, run: Callable[..., Results]) -> Callable[..., Results]:
        """`run`, and then again with full room wherever a lazy solve needs it."""
        largest = reruns.with_full_room(self.inputs, i=-1, j=0)
        placement = self.placement.for_trials_of(working_bytes(largest), _RERUN_TOGETHER)
        has_memory = threading.Semaphore(placement.workers)

        def run_to_the_end(trials: Sequence[int], cutoff: Any = self.inputs.cutoff) -> Results:
            results = jax.tree.map(np.array, run(trials, cutoff))  # which can be written to
            inputs = replace(self.inputs, cutoff=cutoff)
            for places, i, j in reruns.out_of_room(inputs, results["steps"]):
                alone = reruns.with_full_room(inputs, i, j)
                rerun = replace(self, inputs=alone, placement=placement).compile()
                for some in np.split(places, range(placement.room, len(places), placement.room)):
                    with has_memory:
                        found = rerun(np.take(trials, some).tolist())
                    for name, values in found.items():
                        results[name][some, i, j] = values.ravel()
            return results

        return run_to_the_end

    def run(
        self, spans: Iterable[Span], digest: Callable[[Span, Results], Digest]
    ) -> Generator[Digest, None, None]:
        """Yield `digest(trials, results)` for consecutive chunks of each span.

        The spans are read only as they are needed, and their numbers must rise. `digest` runs on
        the worker threads.
        """
        placement = self.placement
        program = self.compile()
        if self.inputs.is_lazy:
            program = self._with_reruns(program)
        smallest = None if self.smallest is None else SmallestMargins(self.smallest, self.inputs)
        seconds_a_trial = _CHUNK_SECONDS  # as last measured; this first guess starts with one trial

        def work(trials: Span, cutoff: np.ndarray | None) -> Digest:
            nonlocal seconds_a_trial
            began = time.perf_counter()
            results = program(trials, cutoff)
            if smallest is not None and cutoff is not None:
                results = smallest.add(results, cutoff)
            seconds_a_trial = (time.perf_counter() - began) / len(trials)
            return digest(trials, results)

        cutoff = self.inputs.cutoff
        started = 0  # trials
        # With no smallest margins to find, the cutoff never changes, and there is one round.
        round_ends = max(self.smallest, _FIRST_ROUND) if self.smallest else sys.maxsize
        pending: deque[Future[Digest]] = deque()
        pool = ThreadPoolExecutor(placement.workers)
        # LAPACK's own threads would fight the workers, and double the time of a factorisation.
        blas_limit = _libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")
        try:
            for span in spans:
                while span:
                    if smallest is not None and started >= round_ends:
                        while pending:
                            yield pending.popleft().result()
                        cutoff = smallest.cutoff()
                        round_ends = 2 * started
                    if len(pending) >= 2 * placement.workers:
                        yield pending.popleft().result()
                    length = self._next_length(
                        min(len(span), round_ends - started), seconds_a_trial
                    )
                    pending.append(pool.submit(work, span[:length], cutoff))
                    started += len(span[:length])
                    span = span[length:]
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            blas_limit.restore_original_limits()

    def _next_length(self, trials_left: int, seconds_a_trial: float) -> int:
        """How many trials to put in the next chunk, of those that are left in its span or round."""
        placement = self.placement
        if placement.vectorize:  # a chunk then costs the same when it is partly empty
            return placement.room
        if self.inputs.measure is not None and self.smallest is not None:
            # A measure is then summed chunk by chunk, and the order of a sum shows in its last bit.
            return min(trials_left, placement.room, _MEASURED_TOGETHER)
        # Chunks shrink towards the end, so that the workers finish together.
        share = trials_left / (2 * placement.workers) + 1
        length = max(share, _LEAST_SECONDS / seconds_a_trial)
        length = min(length, _CHUNK_SECONDS / seconds_a_trial, placement.room)
        return min(trials_left, max(len(placement.devices), int(length)))


@lru_cache
def _libraries(lapack_is_loaded: bool) -> ThreadpoolController:
    """The loaded numerical libraries. Finding them is slow, so it is repeated only for LAPACK."""
    return ThreadpoolController()


def _is_brief(inputs: TrialInputs, trials: int) -> bool:
    """Whether padding every m to the largest would cost less than compiling the smaller sizes."""
    are_two_balls = inputs.solver.shares_gram and not isinstance(inputs.classes, Classes)
    if not are_two_balls or inputs.effort is not None or inputs.distance is not None:
        return False
    rows = inputs.padding.most_rows
    columns = inputs.law.n if inputs.law.sampler == "dense" else rows
    margins = trials * len(inputs.m) * (inputs.sigma_count or len(inputs.deltas))
    return margins * rows * (rows + columns) <= _BRIEF
