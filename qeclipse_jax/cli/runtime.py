"""JAX settings that a command may change, and the library may not."""

import os
from contextlib import suppress

import jax
from platformdirs import user_cache_path

# Before 0.12, JAX runs each operation of a loop as a task of its own unless the loop is tiny.
WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"


def prepare_jax(*, cache: bool = True) -> None:
    """Call before the first computation. What the user has set stays as it is."""
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.__version_info__ < (0, 12) and "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {WHOLE_LOOPS}".strip()
    if not cache:
        jax.config.update("jax_enable_compilation_cache", False)
        return
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        # Whoever can write to the cache can run code, so it is private. Without one, we compile.
        with suppress(OSError):
            folder = user_cache_path("qeclipse_jax")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
