"""The options that XLA is given. They are not a stable interface, and change between versions.

XLA refuses an option that it does not know, so each is given only to the versions that have it.
"""

import os
from enum import Enum
from typing import Any

import jax

FLAGS_VARIABLE = "XLA_FLAGS"
_WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
_MOST_COMPILING_THREADS = 32


class Optimisation(Enum):
    """How hard XLA works on a program."""

    DRAFT = "draft"  # compiles soonest, and runs a few times slower
    BRISK = "brisk"  # runs as fast as the usual one, and compiles in half the time
    USUAL = "usual"  # the only choice inside a trace, where the caller's own program is compiled


def core_count() -> int:
    """The cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):  # only Linux has it
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def optimiser_is_off() -> bool:
    """Whether the user has told JAX to skip optimising. Our options must not override that."""
    return bool(jax.config.read("jax_disable_most_optimizations"))


def compiler_options(
    platform: str, optimisation: Optimisation = Optimisation.BRISK
) -> dict[str, Any]:
    """The `compiler_options` of `jax.jit` that shorten the wait for a program on this platform."""
    if platform != "cpu" or optimisation is Optimisation.USUAL:
        return {}

    # This pass would make three kernels of each long reduction.
    options: dict[str, Any] = {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
    if jax.__version_info__ < (0, 13):
        options["xla_cpu_prefer_vector_width"] = 512  # bits, on a CPU that has such vectors
        is_draft = optimisation is Optimisation.DRAFT or optimiser_is_off()
        options["xla_backend_optimization_level"] = 0 if is_draft else 1
        # Compiling in more parts than there are cores only adds to the work.
        options["xla_cpu_parallel_codegen_split_count"] = min(core_count(), _MOST_COMPILING_THREADS)
    if jax.__version_info__ < (0, 11):
        # The older code generator compiles twice as fast.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def compile_loops_whole() -> None:
    """Set a flag for the whole process, before its first computation. Only a command may do so.

    Before JAX 0.12, XLA runs each operation of a loop on a CPU as a task of its own, unless the
    loop is tiny. A solver's step is then mostly overhead. The user's own flag is left as it is.
    """
    flags = os.environ.get(FLAGS_VARIABLE, "")
    if jax.__version_info__ < (0, 12) and "xla_backend_extra_options" not in flags:
        os.environ[FLAGS_VARIABLE] = f"{flags} {_WHOLE_LOOPS}".strip()
