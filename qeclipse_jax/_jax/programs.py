"""How the kernels' programs are compiled and kept, so that a first answer comes soon.

Compiling takes a thousand times as long as one small problem does. Three things shorten the wait:

- Outside a trace, XLA is given options that trade the program's speed for the compiler's.
- A small problem runs a *draft*: a program that is hardly optimised, for a padded shape that many
  problems share.
- Only the latest programs are kept. Each holds hundreds of memory mappings, and a process that
  left them all to JAX would run out of those after some 200 shapes, and crash.

The package keeps all its programs in `PROGRAMS`, under the arguments from which they were made. A
user's code is among those with its fingerprint, so changed code never finds its old program.
"""

import operator
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, TypeVar

import jax
import numpy as np

from .options import Optimisation, compiler_options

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


class Programs:
    """Like `jax.jit`, but it keeps only the latest programs, and frees the others."""

    def __init__(self, size: int) -> None:
        self._made = lru_cache(size)(operator.call)

    def kept(self, make: Callable[..., Value], *key: Hashable) -> Value:
        """The program `make(*key)`, which is made only if it was not kept."""
        return self._made(make, *key)

    def clear(self) -> None:
        self._made.cache_clear()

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
        options = tuple(compiler_options(platform, optimisation).items())
        program = self.kept(_new_program, function, static, options, program_key(arguments))
        return program(*arguments)


def _new_program(function: Any, static: Any, options: Any, _shapes: Hashable) -> Any:
    # JAX keeps a program for as long as its function lives. This `partial` is ours alone, so
    # dropping it frees the program. Inside a trace, `jit` refuses any options but None.
    return jax.jit(partial(function, *static), compiler_options=dict(options) or None)


PROGRAMS = Programs(96)
