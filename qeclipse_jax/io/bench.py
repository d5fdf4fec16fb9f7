"""The report of `qeclipse bench`, as JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from .._version import __version__
from .files import write_atomically
from .formats import BENCH

COLUMNS = (
    "method",
    "dtype",
    "m",
    "batch",
    "margins_per_second",
    "compile_seconds",
    "mean_steps",
    "max_steps",
    "worst_gap",
    "converged",
    "device",
)


def write_report(path: Path, n: int, rows: Sequence[dict[str, Any]]) -> str:
    versions = {"qeclipse_jax_version": __version__, "jax_version": jax.__version__}
    results = [{name: row[name] for name in COLUMNS} for row in rows]
    text = json.dumps({**BENCH.header(), "n": n, **versions, "results": results}, indent=2)
    write_atomically(path, text.encode())
    return text
