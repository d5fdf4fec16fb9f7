"""The name and the version of every format. A change to what a file holds needs a new version."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple


class Format(NamedTuple):
    name: str
    version: int  # the latest; every earlier one is read too

    def header(self, version: int | None = None) -> dict[str, Any]:
        """A file takes the earliest version that can hold it, so that more releases open it."""
        return {"format": self.name, "format_version": version or self.version}

    def check(self, path: Path, header: Mapping[Any, Any]) -> None:
        if header.get("format") != self.name:
            raise ValueError(f"{path} is not a {self.name} file")
        if header["format_version"] > self.version:
            raise ValueError(
                f"{path} has format version {header['format_version']}, and this release reads up "
                f"to {self.version}; upgrade qeclipse_jax"
            )


SWEEP = Format("qeclipse_jax.sweep", 3)
TRANSITION = Format("qeclipse_jax.transition", 1)
CLAIM = Format("qeclipse_jax.settings", 4)
PART = Format("qeclipse_jax.part", 4)
CERTIFICATE = Format("qeclipse_jax.certificate", 3)
SIGNATURES = Format("qeclipse_jax.signatures", 1)
BENCH = Format("qeclipse_jax.bench", 1)
