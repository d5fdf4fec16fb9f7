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
# On a GPU, XLA's own Triton products and its autotuning are half of the wait. The autotuner also
# chooses by the clock, so without it a program's last bits are the same in every process.
_FOR_A_GPU = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}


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


def _for_a_gpu() -> dict[str, Any]:
    """Less any that the user has set, since `compiler_options` would override the variable."""
    if jax.__version_info__ >= (0, 13):
        return {}
    flags = os.environ.get(FLAGS_VARIABLE, "")
    return {name: value for name, value in _FOR_A_GPU.items() if name not in flags}


def compiler_options(
    platform: str, optimisation: Optimisation = Optimisation.BRISK
) -> dict[str, Any]:
    """The `compiler_options` of `jax.jit` that shorten the wait for a program on this platform."""
    if optimisation is Optimisation.USUAL:
        return {}
    if platform != "cpu":
        return _for_a_gpu() if platform == "gpu" else {}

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


def _add_flag(flag: str) -> None:
    os.environ[FLAGS_VARIABLE] = f"{os.environ.get(FLAGS_VARIABLE, '')} {flag}".strip()


def compile_loops_whole() -> None:
    """Set a flag for the whole process, before its first computation. Only a command may do so.

    Before JAX 0.12, XLA runs each operation of a loop on a CPU as a task of its own, unless the
    loop is tiny. A solver's step is then mostly overhead. The user's own flag is left as it is.
    """
    flags = os.environ.get(FLAGS_VARIABLE, "")
    if jax.__version_info__ < (0, 12) and "xla_backend_extra_options" not in flags:
        _add_flag(_WHOLE_LOOPS)


def compile_quickly_for_gpus() -> None:
    """Likewise for a GPU's options, so that they reach the programs of a plain `jax.jit` too."""
    for name, value in _for_a_gpu().items():
        _add_flag(f"--{name}={str(value).lower()}")
