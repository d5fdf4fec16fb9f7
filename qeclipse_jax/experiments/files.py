"""What every stored file shares: an atomic write, and a format version."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """After any failure, `path` holds either its old content or all of `data`."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def check_format(path: Path, header: Mapping[Any, Any], name: str, newest: int) -> None:
    if header.get("format") != name:
        raise ValueError(f"{path} is not a {name} file")
    if header["format_version"] > newest:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this release reads up "
            f"to {newest}; upgrade qeclipse_jax"
        )
