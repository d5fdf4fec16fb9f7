"""A sweep's settings as JSON, which its result, its parts and its folder's claim all hold."""

import json
from typing import Any

from ..trials.settings import Settings

KEYS = (
    *("n", "m", "sigma", "radii", "delta", "seed", "method", "tol", "max_steps", "dtype"),
    *("sampler", "keep", "eclipse", "effort", "sets", "drawing_scheme"),
)
# Format version 2 adds these. Each is left out where it has this value.
OPTIONAL = {"ensemble": "gaussian", "direction": "random", "bits": None, "dither": True}


def _unusual(settings: Settings) -> list[str]:
    return [key for key, usual in OPTIONAL.items() if getattr(settings, key) != usual]


def version_for(settings: Settings) -> int:
    return 2 if _unusual(settings) else 1


def to_json(settings: Settings) -> str:
    return json.dumps({key: getattr(settings, key) for key in (*KEYS, *_unusual(settings))})


def from_json(text: str) -> Settings:
    stored: dict[str, Any] = OPTIONAL | json.loads(text)
    if unknown := stored.keys() - {*KEYS, *OPTIONAL}:
        raise ValueError(f"this sweep has the setting {min(unknown)!r}; upgrade qeclipse_jax")
    stored |= {key: tuple(x) for key, x in stored.items() if isinstance(x, list)}
    return Settings(**stored)
