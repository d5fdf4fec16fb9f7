"""JAX settings that a command may change, and the library may not."""

import os
from contextlib import suppress

import jax
from platformdirs import user_cache_path

from .._jax.options import compile_loops_whole, compile_quickly_for_gpus


def prepare_jax(*, cache: bool = True) -> None:
    """Call before the first computation. What the user has set stays as it is.

    With `cache`, compiled programs are kept on disk for the next run.
    """
    compile_loops_whole()
    compile_quickly_for_gpus()
    if not cache:
        jax.config.update("jax_enable_compilation_cache", False)
        return

    # JAX would otherwise skip every program that compiles in under a second.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Whoever can write to the cache can run code, so it is private. Without one, we compile.
        with suppress(OSError):
            folder = user_cache_path("qeclipse_jax")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
