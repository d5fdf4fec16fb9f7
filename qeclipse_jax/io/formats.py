"""The name and the version of every format. A change to what a file holds needs a new version."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple


class Format(NamedTuple):
    name: str
    version: int  # the one that is written; every earlier one is read too

    def header(self) -> dict[str, Any]:
        return {"format": self.name, "format_version": self.version}

    def check(self, path: Path, header: Mapping[Any, Any]) -> None:
        if header.get("format") != self.name:
            raise ValueError(f"{path} is not a {self.name} file")
        if header["format_version"] > self.version:
            raise ValueError(
                f"{path} has format version {header['format_version']}, and this release reads up "
                f"to {self.version}; upgrade qeclipse_jax"
            )


SWEEP = Format("qeclipse_jax.sweep", 5)
TRANSITION = Format("qeclipse_jax.transition", 2)
CLAIM = Format("qeclipse_jax.settings", 5)
PART = Format("qeclipse_jax.part", 5)
CERTIFICATE = Format("qeclipse_jax.certificate", 3)
SIGNATURES = Format("qeclipse_jax.signatures", 1)
BENCH = Format("qeclipse_jax.bench", 3)
