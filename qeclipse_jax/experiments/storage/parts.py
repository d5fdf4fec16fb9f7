"""A run of finished trials as an NPZ archive: how a folder saves them, and hosts exchange them."""

import io
from collections.abc import Sequence

import numpy as np

from ...io.formats import PART
from ..trials.settings import Settings
from ..trials.tally import Tally
from .dataset import ENTRIES, TOTALS
from .settings import from_json, to_json, version_for


def to_bytes(tally: Tally, settings: Settings) -> bytes:
    arrays: dict = {"format_version": version_for(settings), "settings": to_json(settings)}
    arrays["trials"] = [tally.trials.start, tally.trials.stop]
    arrays |= {f"total_{name}": tally.totals[name] for name in TOTALS if name in tally.totals}
    arrays |= {f"entry_{name}": tally.entries[name] for name in ENTRIES if name in tally.entries}
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def from_bytes(data: bytes, accepted: Sequence[Settings]) -> Tally:
    with np.load(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    if (
        arrays["format_version"] > PART.version
        or from_json(str(arrays["settings"])) not in accepted
    ):
        raise ValueError("these trials were run with other settings, or by a later release")
    totals, entries = (
        {name: arrays[kind + name] for name in names if kind + name in arrays}
        for kind, names in (("total_", TOTALS), ("entry_", ENTRIES))
    )
    return Tally(range(*arrays["trials"].tolist()), totals, entries)
