"""JAX's cache of compiled programs on disk: where it is, and how a damaged entry is replaced."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax

_UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def local_folder() -> Path | None:
    """The cache's folder, or None if there is no cache, or if it is in a cloud's bucket."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not (jax.config.values["jax_enable_compilation_cache"] and folder) or "://" in str(folder):
        return None
    return Path(folder)


@contextmanager
def replacing_damaged_entries() -> Iterator[None]:
    """A context in which an entry that JAX cannot read is deleted. It is not for several threads.

    JAX warns of such an entry and compiles, but never writes over a file. So one that a full disk
    cut short would slow every later run. The warning names only the program, so the entries of all
    programs with that name go.
    """
    show_as_usual = warnings.showwarning

    def show(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        unreadable = re.match(_UNREADABLE, str(message))
        folder = local_folder()
        if unreadable and folder is not None:
            with suppress(OSError):  # in a folder that cannot be written, the warning stands
                for entry in folder.glob(f"{unreadable[1]}-*-cache"):
                    entry.unlink(missing_ok=True)
                return
        show_as_usual(message, *arguments, **keywords)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE)
        warnings.showwarning = show
        yield
