"""How the kernels' programs are compiled and kept, so that a first answer comes soon.

Compiling takes a thousand times as long as one small problem does. Three things shorten the wait:

- Outside a trace, XLA is given options that trade the program's speed for the compiler's.
- A small problem runs a *draft*: a program that is hardly optimised, for a padded shape that many
  problems share.
- Only the latest programs are kept. Each holds hundreds of memory mappings, and a process that
  left them all to JAX would run out of those after some 200 shapes, and crash.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from .options import Optimisation, compiler_options, optimiser_is_off

Value = TypeVar("Value")

# A progress display sets this, to say so while a program is compiled.
while_compiling: ContextVar[Callable[[], AbstractContextManager[Any]]]
while_compiling = ContextVar("while_compiling", default=nullcontext)
# A command sets this: its process will end after one job, so only that job can repay compiling.
one_job_only = ContextVar("one_job_only", default=False)


def program_key(arguments: Any) -> Hashable:
    """What the arguments of two calls must have in common to share a program.

    It is a key for a dictionary. To compare two by `==`, compare their `node_types` too.
    """
    leaves, structure = jax.tree.flatten(arguments)
    # A Python number has no dtype, and JAX goes by its type.
    kinds = [(np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves]
    return structure, *kinds


class Latest(Generic[Value]):
    """A dictionary that keeps only the entries that were last used."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        """The entry, which now counts as the latest, or None."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: Hashable, value: Value) -> None:
        """Add an entry, and drop the oldest if there are too many."""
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
        optimisation: Optimisation = Optimisation.USUAL,
    ) -> Value:
        """`function(*static, *arguments)`, by a program that is compiled unless it was kept.

        Args:
            function: What to compute.
            static: Its first arguments, on whose values the program depends.
            arguments: Its other arguments, which are traced.
            platform: The device's platform, if the call runs at once.
            optimisation: How hard XLA works on the program.
        """
        key = (function, static, program_key(arguments), platform, optimisation, optimiser_is_off())
        program = self.get(key)
        if program is not None:
            return program(*arguments)

        # JAX keeps a program for as long as its function lives. This `partial` is ours alone, so
        # dropping the entry frees the program.
        program = compiled(partial(function, *static), compiler_options(platform, optimisation))
        self.put(key, program)
        with while_compiling.get()():
            return program(*arguments)


def compiled(function: Callable[..., Value], options: dict[str, Any]) -> Callable[..., Value]:
    """`jax.jit`. Inside a trace it refuses any `compiler_options` but None."""
    return jax.jit(function, compiler_options=options or None)


SOLVER_PROGRAMS = Programs(32)
SMALL_PROGRAMS = Programs(256)  # such as draws and codes, which hold a few kernels each
