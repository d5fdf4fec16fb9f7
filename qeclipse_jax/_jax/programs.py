"""How the kernels' programs are compiled and kept, so that a first answer comes soon.

Compiling takes a thousand times as long as one small problem does. Three things shorten the wait:

- Outside a trace, XLA is given options that trade the program's speed for the compiler's.
- A small problem first runs a *draft*: a program that is hardly optimised, for a padded shape that
  many problems share. Once one shape has spent as long in drafts as a draft takes to compile, it
  gets a program of its own. So at most that much time is lost, however often it is then called.
- Only the latest programs are kept. Each holds hundreds of memory mappings, and a process that
  left them all to JAX would run out of those after some 200 shapes, and crash.
"""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from enum import Enum
from functools import partial
from typing import Any, Generic, TypeVar

import jax
import numpy as np

Value = TypeVar("Value")

# A progress display sets this, to say so while a program is compiled.
while_compiling: ContextVar[Callable[[], AbstractContextManager[Any]]]
while_compiling = ContextVar("while_compiling", default=nullcontext)
# A command sets this: its process will end after one job, so only that job can repay compiling.
one_job_only = ContextVar("one_job_only", default=False)


class Effort(Enum):
    """How hard XLA works on a program."""

    DRAFT = "draft"
    BRISK = "brisk"  # runs as fast as the usual one, and compiles in half the time
    USUAL = "usual"  # the only choice inside a trace, where the caller's own program is compiled


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compiler_options(platform: str, effort: Effort = Effort.BRISK) -> dict[str, Any]:
    """XLA refuses an option that it does not know, hence the versions."""
    if platform != "cpu" or effort is Effort.USUAL:
        return {}
    options: dict[str, Any] = {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
    if jax.__version_info__ < (0, 13):
        options["xla_cpu_prefer_vector_width"] = 512
        options["xla_backend_optimization_level"] = 0 if effort is Effort.DRAFT else 1
        options["xla_cpu_parallel_codegen_split_count"] = min(core_count(), 32)
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def eager_device(arguments: Any) -> Any:
    """JAX's default device, if a call would run there at once. In a trace or a mesh it is None."""
    leaves = jax.tree.leaves(arguments)
    if (
        any(isinstance(x, jax.core.Tracer) for x in leaves)
        or jax.sharding.get_abstract_mesh().shape
    ):
        return None
    probe = jax.device_put(np.int8(0))  # under `jit`, even a constant comes back as a tracer
    if isinstance(probe, jax.core.Tracer):
        return None
    arrays = (x for x in leaves if isinstance(x, jax.Array))
    return probe.device if all(x.devices() == {probe.device} for x in arrays) else None


def signature(arguments: Any) -> Hashable:
    """What a program's arguments must have in common."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, *((np.shape(x), getattr(x, "dtype", type(x))) for x in leaves)


class Latest(Generic[Value]):
    """A dictionary that keeps only the entries that were last used."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Hashable, value: Value) -> None:
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)


class Programs(Latest[Callable[..., Any]]):
    """Like `jax.jit`, but it keeps a bounded number of programs, and frees the others."""

    def run(
        self,
        function: Callable[..., Value],
        static: tuple[Hashable, ...],
        arguments: tuple[Any, ...],
        platform: str = "",
        effort: Effort = Effort.USUAL,
    ) -> Value:
        """`function(*static, *arguments)`."""
        key = function, static, signature(arguments), platform, effort
        program = self.get(key)
        if program is not None:
            return program(*arguments)
        # JAX keeps a program for as long as its function lives, and this one is ours alone.
        program = compiled(partial(function, *static), compiler_options(platform, effort))
        self.put(key, program)
        with while_compiling.get()():
            return program(*arguments)


def compiled(function: Callable[..., Value], options: dict[str, Any]) -> Callable[..., Value]:
    return jax.jit(function, compiler_options=options or None)


SOLVER_PROGRAMS = Programs(32)
SMALL_PROGRAMS = Programs(256)  # such as draws and codes, which hold a few kernels each


class Drafts:
    """For each exact shape, the time that it has spent in drafts."""

    SECONDS = 0.5  # about what a draft takes to compile

    def __init__(self) -> None:
        self._spent = Latest[float](1024)

    def are_worthwhile(self, key: Hashable) -> bool:
        return (self._spent.get(key) or 0) < self.SECONDS

    @contextmanager
    def timing(self, key: Hashable) -> Iterator[None]:
        """Count the time of the block, unless some of it goes to compiling."""
        outer = while_compiling.get()
        compiling = []

        def note() -> AbstractContextManager[Any]:
            compiling.append(True)
            return outer()

        token = while_compiling.set(note)
        began = time.perf_counter()
        try:
            yield
        finally:
            while_compiling.reset(token)
        if not compiling:
            self._spent.put(key, (self._spent.get(key) or 0) + time.perf_counter() - began)


DRAFTS = Drafts()
