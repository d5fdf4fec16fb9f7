"""A benchmark's report: its rows, with the machine and the settings that they were measured on."""

import json
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from .._jax.options import FLAGS_VARIABLE, core_count
from .._version import __version__
from ..io.formats import BENCH
from ..io.overwriting import json_output, write_output
from ..io.upgrade import upgraded_report

FILE_NAME = "bench.json"
REPORT = json_output("a benchmark's report", BENCH)
Row = dict[str, Any]
KEY = ["case", "method", "tol", "dtype", "batch"]  # what tells one row of a report from another
_LIBRARIES = ("jaxlib", "numpy", "scipy", "scikit-learn", "cvxpy", "clarabel", "ecos", "scs")
_LIBRARIES_OF_PEERS = ("highspy", "moreau", "mpax")
_VARIABLES = (FLAGS_VARIABLE, "JAX_PLATFORMS", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")


def _processor() -> str:
    with suppress(OSError):  # Linux alone has this file, and there `platform` gives no name
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def machine() -> dict[str, Any]:
    """All but the settings that the times depend on."""
    versions = {"python": platform.python_version()}
    for name in (*_LIBRARIES, *_LIBRARIES_OF_PEERS):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "qeclipse_jax_version": __version__,
        "jax_version": jax.__version__,
        "versions": versions,
        "cpu": _processor(),
        "cores": core_count(),
        "cards": [one.device_kind for one in jax.local_devices() if one.platform != "cpu"],
        "system": platform.platform(),
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }


def _as_json(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, list):
        return list(map(_as_json, value))
    return None if isinstance(value, float) and not np.isfinite(value) else value


def to_text(header: dict[str, Any], rows: Sequence[Row]) -> str:
    results = [{name: _as_json(value) for name, value in row.items()} for row in rows]
    return json.dumps(header | {"results": results}, indent=1)


def header_for(settings: dict[str, Any], is_finished: bool) -> dict[str, Any]:
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return BENCH.header() | machine() | settings | {"date": date, "finished": is_finished}


def write(folder: Path, header: dict[str, Any], rows: Sequence[Row]) -> None:
    """For a run that has been allowed the folder, and goes on with its own report."""
    write_output(folder / FILE_NAME, to_text(header, rows).encode(), REPORT, overwrite=True)


def read(path: Path) -> tuple[dict[str, Any], list[Row]]:
    """The header and the rows, from the file or from its folder."""
    file = path / FILE_NAME if path.is_dir() else path
    try:
        report = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{file} is damaged, or is not a benchmark's report") from None
    BENCH.check(file, report)
    report = upgraded_report(report)
    rows = report.pop("results")
    return report, rows


def as_table(header: dict[str, Any], rows: Sequence[Row]) -> pd.DataFrame:
    """With the header as its `attrs`."""

    def from_json(row: Row) -> Row:
        numbers = {name: np.nan if value is None else value for name, value in row.items()}
        lists = {name: x for name, x in row.items() if isinstance(x, list)}
        return numbers | {name: np.array(x, float).tolist() for name, x in lists.items()}

    table = pd.DataFrame([from_json(row) for row in json.loads(to_text({}, rows))["results"]])
    table.attrs = header
    return table
