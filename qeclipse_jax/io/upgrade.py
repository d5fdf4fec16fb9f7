"""Bring a stored sweep or report up to date. No other code knows of their earlier versions."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from .formats import BENCH, SWEEP, TRANSITION
from .settings import OTHERS, Settings, attributes, checked, coordinates

if TYPE_CHECKING:
    import xarray as xr

# Up to version 3, a setting with one of these values was left out.
_UNSAID = {
    "kind": "sweep",
    "ensemble": "gaussian",
    "direction": "random",
    "bits": None,
    "dither": True,
    "quantiser": None,
    "measure": None,
    "classes": None,
    "noise": 0.0,
}
_INTERIOR_KINDS = {"Ball", "Box", "Ellipsoid", "Hull", "SparseBall"}


def upgraded_settings(stored: dict[str, Any]) -> Settings:
    """From the parsed JSON of any version.

    Fingerprints from before version 5 are kept, though no new one compares with them.
    """
    if "fingerprints" in stored:
        return checked(stored)
    settings = checked(_UNSAID | stored | {"fingerprints": {}})

    # A name used to end in its hashes.
    for name in ("sets", "measure"):
        if settings[name] is not None:
            settings[name], settings["fingerprints"][name] = settings[name].split(":", 1)
    if settings["ensemble"].startswith("own:"):
        settings["ensemble"], old_hash = settings["ensemble"].rsplit(":", 1)
        settings["fingerprints"]["ensemble"] = old_hash

    # The first release called the fastest solver of any two sets "dual".
    kinds = set((settings["sets"] or "Ball").split("/"))
    hashes = settings["fingerprints"].get("sets", "").split(":")
    is_of_first_release = settings["classes"] is None and len(hashes) == 1
    if settings["method"] == "dual" and is_of_first_release and kinds != {"Ball"}:
        settings["method"] = "interior" if kinds <= _INTERIOR_KINDS else "splitting"
    return settings


def upgraded_dataset(ds: xr.Dataset) -> xr.Dataset:
    """A sweep or a transition of any version as one of the newest. Any other is left as it is."""
    newest = {one.name: one for one in (SWEEP, TRANSITION)}.get(str(ds.attrs.get("format")))
    if newest is None or ds.attrs["format_version"] >= newest.version:
        return ds
    if OTHERS in ds.coords:
        return ds.assign_attrs(newest.header())
    settings = upgraded_settings(json.loads(ds.attrs["settings"]))
    trials = int(ds.attrs["trials"])
    scalars = {
        name: x for name, x in coordinates(settings, trials).items() if name not in ds.coords
    }
    return ds.assign_coords(scalars).assign_attrs(newest.header() | attributes(settings, trials))


def upgraded_claim(claim: dict[str, Any]) -> dict[str, Any]:
    """A folder's `settings.json`. Before version 5 it held the settings alone."""
    return (
        {"last_bits": {}, "repeated": []}
        | claim
        | {"settings": upgraded_settings(claim["settings"])}
    )


def is_unmarked_figure(content: bytes) -> bool:
    """Whether it is a PNG as they were drawn up to release 0.4.0: by matplotlib, at 160 dpi.

    Nothing tells a PDF or an SVG of that time from a user's own.
    """
    dots_a_metre = round(160 / 0.0254).to_bytes(4)
    return b"Software\0Matplotlib" in content and b"pHYs" + 2 * dots_a_metre in content


def upgraded_report(report: dict[str, Any]) -> dict[str, Any]:
    """A benchmark's. Up to version 2, every round had the same problems."""
    if report["format_version"] == BENCH.version:
        return report
    if report["format_version"] == 1:
        report = _second_report(report)

    def upgraded_row(row: dict[str, Any]) -> dict[str, Any]:
        return row | {
            "problems": len(row["problem_seconds"]) or None,  # a grid's were not counted
            **dict.fromkeys(("setting", "direct_seconds", "prepare_seconds")),
            **dict.fromkeys(("options", "version"), ""),
        }

    results = list(map(upgraded_row, report["results"]))
    return report | BENCH.header() | {"code": "", "results": results}


def _second_report(report: dict[str, Any]) -> dict[str, Any]:
    """From version 1, which timed grids of two balls, once each, at the default tolerance."""

    def upgraded_row(row: dict[str, Any]) -> dict[str, Any]:
        return row | {
            "case": f"grid, m = {row['m']}",
            "sets": "ball",
            "shared": True,
            "n": report["n"],
            "solver": row["method"],
            "tol": 1e-9 if row["dtype"] == "float64" else 1e-5,
            "seconds": 1 / row["margins_per_second"],
            "rounds": 1,
            **dict.fromkeys(("seconds_low", "seconds_high", "median_gap")),
            "failed": 0.0,
            **dict.fromkeys(("error", "code"), ""),
            **{name: [] for name in ("problem_seconds", "problem_solved")},
        }

    results = list(map(upgraded_row, report["results"]))
    return report | {"suite": "own", "finished": True, "results": results}
