"""Keep a traced program for the next process.

JAX's own cache finds machine code by the lowered program, so it saves the compiling but not the
second that tracing takes. A program that only this package's code defines can be found by name
instead. What is stored is `jax.export`'s portable form. The machine code is left to JAX's cache,
which tells one kind of CPU from another.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax import export

from .cuda import CALL_TARGETS
from .disk_cache import local_folder

_CHECKSUM_BYTES = 32


def _stored_at(name: str) -> Path | None:
    """A file in JAX's cache folder, or None if JAX has no cache on this machine's disks.

    Its name is a hash of all that could change the trace: `name`, JAX's version and settings, and
    this package's source.
    """
    folder = local_folder()
    if folder is None:
        return None
    key = (name, jax.__version__, jaxlib.__version__, sorted(jax.config.values.items()))
    digest = hashlib.sha256(repr(key).encode())
    package = Path(__file__).parents[1]
    for source in sorted(package.rglob("*.py")):
        digest.update(source.read_bytes())
    return folder / f"qeclipse-{digest.hexdigest()[:32]}"


def _read(path: Path) -> export.Exported | None:
    """None if the file is missing or damaged, as it is while another process writes it."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum = stored[:_CHECKSUM_BYTES]
    program = stored[_CHECKSUM_BYTES:]
    if hashlib.sha256(program).digest() != checksum:
        return None
    return export.deserialize(bytearray(program))


def _write(path: Path, program: bytearray) -> None:
    with suppress(OSError):  # the cache only saves time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(program).digest() + program)


def _lowering_platform(device: Any) -> str:
    """Every GPU's `platform` is "gpu", but a program is lowered for one maker's."""
    if device.platform != "gpu":
        return device.platform
    return "rocm" if "rocm" in device.client.platform_version.lower() else "cuda"


def traced_once(
    function: Callable[..., Any], shapes: Sequence[jax.ShapeDtypeStruct], device: Any, name: str
) -> Callable[..., Any]:
    """`function`, as a program that was traced by an earlier process, or is now stored for one.

    Args:
        function: A function of arrays, which runs only this package's code.
        shapes: The shapes and dtypes of its arguments.
        device: The device that it will run on.
        name: Text that says all about the function that the package's source does not.
    """
    unsharded = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in shapes]
    path = _stored_at(f"{name} {unsharded} {device.platform} {device.device_kind}")
    if path is None:
        return function

    exported = _read(path)
    if exported is None:
        # The device need not be of JAX's default kind.
        platforms = [_lowering_platform(device)]
        # A Triton call may not run on another version of JAX, but no other will find this file.
        allowed = list(map(export.DisabledSafetyCheck.custom_call, CALL_TARGETS))
        exporter = export.export(jax.jit(function), platforms=platforms, disabled_checks=allowed)
        program = exporter(*unsharded).serialize()
        _write(path, program)
        # Read back, so that JAX's cache sees the very program that the next process will have.
        exported = export.deserialize(program)
    return exported.call
