"""A range of finished trials as an NPZ archive, which a folder saves and hosts exchange."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...io.formats import PART
from ..tally import Tally
from .kinds import KINDS
from .settings import Settings, from_json, to_json, version_for


def to_bytes(tally: Tally, settings: Settings) -> bytes:
    arrays: dict[str, Any] = {
        "format_version": version_for(settings),
        "settings": to_json(settings),
        "trials": [tally.trials.start, tally.trials.stop],
    }
    arrays |= {f"total_{name}": total for name, total in tally.totals.items()}
    arrays |= {f"entry_{name}": entry for name, entry in tally.entries.items()}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def from_bytes(data: bytes, accepted: Sequence[Settings]) -> Tally:
    """Read a part, which must have been run with one of the `accepted` settings."""
    with np.load(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    if arrays["format_version"] > PART.version:
        raise ValueError("these trials were run by a later release")
    settings = from_json(str(arrays["settings"]))
    if settings not in accepted:
        raise ValueError("these trials were run with other settings")
    start, stop = arrays["trials"].tolist()
    kind = KINDS[settings["kind"]]
    totals = {name: arrays[f"total_{name}"] for name in kind.total_names(settings)}
    entries = {name: arrays[f"entry_{name}"] for name in kind.entry_names(settings)}
    return Tally(range(start, stop), totals, entries)
