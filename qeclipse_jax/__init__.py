"""Certified solvers for the quantised eclipse problem. Use as `import qeclipse_jax as qe`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._version import __version__
from .geometry.embedding import Embedding, draw_embedding
from .geometry.sets import Ball, Box, ConvexSet, Ellipsoid, Hull, SparseBall
from .margins.front import margin
from .solvers.eclipse import eclipse
from .solvers.grid import margin_grid
from .solvers.verdict import Reason

if TYPE_CHECKING:
    from . import plots, theory
    from .data.certify import certify
    from .experiments.replay import replay
    from .experiments.sizing import max_resolution, min_measurements
    from .experiments.sweep import sweep
    from .loading import load

__all__ = [
    "Ball",
    "Box",
    "ConvexSet",
    "Ellipsoid",
    "Embedding",
    "Hull",
    "Reason",
    "SparseBall",
    "__version__",
    "certify",
    "draw_embedding",
    "eclipse",
    "load",
    "margin",
    "margin_grid",
    "max_resolution",
    "min_measurements",
    "plots",
    "replay",
    "sweep",
    "theory",
]

# These load on first use, so that the kernels bring in none of xarray, pandas and matplotlib.
_PACKAGES = ("plots", "theory")
_HOMES = {
    "certify": ".data.certify",
    "load": ".loading",
    "max_resolution": ".experiments.sizing",
    "min_measurements": ".experiments.sizing",
    "replay": ".experiments.replay",
    "sweep": ".experiments.sweep",
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
