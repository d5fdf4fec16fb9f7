"""Open anything that the package has stored."""

import os
from pathlib import Path
from typing import Any

from .experiments.folder import read_result


def load(path: str | os.PathLike[str]) -> Any:
    """Read a saved sweep, from its file or its folder, wholly into memory."""
    return read_result(Path(path).expanduser())
