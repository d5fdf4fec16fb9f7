"""Pickles name the module of a class. These are the modules that released ones may name."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    # Release 0.1.
    "data": "classify",
    "data.certificate": "classify.certificate",
    "geometry": "sets",
    "geometry.embedding": "embedding",
    "geometry.sets": "sets",
    **{f"geometry.sets.{kind}": "sets" for kind in ("ball", "box", "ellipsoid", "hull", "sparse")},
    "solvers.result": "margins.result",
    "solvers.verdict": "eclipses.verdict",
    # Release 0.2.
    "studies": "experiments",
    "studies.bits": "experiments.sizing.bits",
    "studies.rare": "experiments.rare",
    "studies.rare.front": "experiments.rare.probability",
    "studies.sizing": "experiments.sizing",
}


def _find(home: str, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(import_module(f"{__package__}.{home}"), name)


def keep_old_paths() -> None:
    for old, home in _MOVED.items():
        module = sys.modules[f"{__package__}.{old}"] = ModuleType(f"{__package__}.{old}")
        vars(module)["__getattr__"] = partial(_find, home)
