"""Certified solvers for the quantised eclipse problem. Use as `import qeclipse_jax as qe`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import ensembles
from ._released import keep_old_paths
from ._version import __version__
from .eclipses.front import eclipse
from .eclipses.verdict import Reason
from .embedding import Embedding, draw_embedding
from .margins.clearance import clearance
from .margins.front import margin
from .sets import Ball, Box, ConvexSet, Ellipsoid, Hull, LowRankBall, SparseBall
from .trials.grid import margin_grid

if TYPE_CHECKING:
    from . import plots, theory
    from .classify.certify import certify
    from .loading import load
    from .studies.bits import min_bits
    from .studies.rare.front import failure_probability
    from .studies.replay import replay
    from .studies.sizing import max_resolution, min_measurements
    from .studies.sweep import sweep

__all__ = [
    "Ball",
    "Box",
    "ConvexSet",
    "Ellipsoid",
    "Embedding",
    "Hull",
    "LowRankBall",
    "Reason",
    "SparseBall",
    "__version__",
    "certify",
    "clearance",
    "draw_embedding",
    "eclipse",
    "ensembles",
    "failure_probability",
    "load",
    "margin",
    "margin_grid",
    "max_resolution",
    "min_bits",
    "min_measurements",
    "plots",
    "replay",
    "sweep",
    "theory",
]

# These load on first use, so that the kernels bring in none of xarray, pandas and matplotlib.
_PACKAGES = ("plots", "theory")
_HOMES = {
    "certify": ".classify.certify",
    "failure_probability": ".studies.rare.front",
    "load": ".loading",
    "max_resolution": ".studies.sizing",
    "min_bits": ".studies.bits",
    "min_measurements": ".studies.sizing",
    "replay": ".studies.replay",
    "sweep": ".studies.sweep",
}


keep_old_paths()


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
