"""A range of finished trials as an NPZ archive, which a folder saves and hosts exchange."""

import io
import json
from typing import Any

import numpy as np

from ...io.formats import PART
from ...io.settings import Settings, to_json
from ...io.upgrade import upgraded_settings
from ..tally import Tally
from .kinds import KINDS
from .settings import differences


def to_bytes(tally: Tally, settings: Settings) -> bytes:
    arrays: dict[str, Any] = {
        "format_version": PART.version,
        "settings": to_json(settings),
        "trials": [tally.trials.start, tally.trials.stop],
    }
    arrays |= {f"total_{name}": total for name, total in tally.totals.items()}
    arrays |= {f"entry_{name}": entry for name, entry in tally.entries.items()}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def from_bytes(data: bytes, settings: Settings, *, any_code: bool = False) -> Tally:
    """Read a part, which must have been run with these settings, and with their fingerprints.

    Where the caller vouches for the code in another way, `any_code` lets the fingerprints differ.
    """
    with np.load(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    if arrays["format_version"] > PART.version:
        raise ValueError("these trials were run by a later release")
    stored = upgraded_settings(json.loads(str(arrays["settings"])))
    has_same_code = any_code or stored["fingerprints"] == settings["fingerprints"]
    if differences(stored, settings) or not has_same_code:
        raise ValueError("these trials were run with other settings")
    start, stop = arrays["trials"].tolist()
    kind = KINDS[settings["kind"]]
    totals = {name: arrays[f"total_{name}"] for name in kind.total_names(settings)}
    entries = {name: arrays[f"entry_{name}"] for name in kind.entry_names(settings)}
    return Tally(range(start, stop), totals, entries)
