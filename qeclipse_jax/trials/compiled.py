"""Compile a program for a device, and keep it for the next process.

JAX's own cache finds a program by its lowered text, so it saves the compiling but not the second
that tracing takes. A program that only this package's code defines can be found by name instead.
"""

import hashlib
import os
import pickle
import platform
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from .._core.files import write_atomically
from .devices import core_count


def compiler_options(device: Any) -> dict[str, Any]:
    """On a CPU these halve the time to compile. XLA refuses unknown names, hence the versions."""
    if device.platform != "cpu":
        return {}
    options: dict[str, Any] = {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
    if jax.__version_info__ < (0, 13):
        options |= {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}
        options["xla_cpu_parallel_codegen_split_count"] = min(core_count(), 32)
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def _stored_at(device: Any, name: str) -> Path | None:
    """A file in JAX's cache folder, named by all that could change the machine code."""
    settings = jax.config.values
    folder = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if not folder:
        return None
    machine = platform.node(), device.id, device.device_kind, device.client.platform_version
    versions = jax.__version__, jaxlib.__version__, platform.python_version()
    key = name, machine, versions, sorted(settings.items()), os.environ.get("XLA_FLAGS")
    digest = hashlib.sha256(repr(key).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return Path(folder, f"qeclipse-{digest.hexdigest()[:32]}")


def compiled(function: Callable[..., Any], arguments: Any, device: Any, name: str | None) -> Any:
    """`name` says all about `function` that the package's source does not, or is None."""
    path = None if name is None else _stored_at(device, f"{name} {arguments}")
    if path is not None:
        with suppress(Exception):  # whatever keeps it from loading, compiling is the remedy
            code, inputs, outputs = pickle.loads(path.read_bytes())
            if b"lapack_" in code:  # JAX binds LAPACK as it lowers a call, and crashes without that
                with jax.default_device(device):
                    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
            return deserialize_and_load(code, inputs, outputs, device.client, [device])
        # Machine code that came out of JAX's cache is lost in `serialize`. A new name avoids a hit.
        function = partial(function)
        function.__name__ = f"chunk_{uuid.uuid4().hex}"  # type: ignore[attr-defined]
    program = jax.jit(function).lower(*arguments).compile(compiler_options(device))
    if path is not None:
        with suppress(OSError, ValueError, RuntimeError):
            write_atomically(path, pickle.dumps(serialize(program)))
    return program
