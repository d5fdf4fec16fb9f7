"""Certified solvers for the quantised eclipse problem. Use as `import qeclipse_jax as qe`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import solvers
from ._version import __version__
from .eclipses.verdict import Reason
from .kernels.distance import code_distance
from .kernels.eclipse import eclipse
from .kernels.growth import clearance, separation_ratio
from .kernels.margin import margin
from .kernels.prove import prove
from .kernels.training import cover, separation_loss
from .sensors import ensembles, quantisers
from .sensors.embedding import Embedding, draw_embedding
from .sets import (
    Ball,
    Box,
    ConvexSet,
    Ellipsoid,
    Hull,
    Intersection,
    LowRankBall,
    SparseBall,
    Union,
)
from .studies.grid import margin_grid

if TYPE_CHECKING:
    from . import plots, theory
    from .benchmark.bench import bench
    from .classify.certify import certify
    from .loading import load
    from .studies.rare.probability import failure_probability
    from .studies.replay import replay
    from .studies.sizing.bits import min_bits
    from .studies.sizing.measurements import max_resolution, min_measurements
    from .studies.sweep import sweep
    from .studies.transition import transition

__all__ = [
    "Ball",
    "Box",
    "ConvexSet",
    "Ellipsoid",
    "Embedding",
    "Hull",
    "Intersection",
    "LowRankBall",
    "Reason",
    "SparseBall",
    "Union",
    "__version__",
    "bench",
    "certify",
    "clearance",
    "code_distance",
    "cover",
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
    "prove",
    "quantisers",
    "replay",
    "separation_loss",
    "separation_ratio",
    "solvers",
    "sweep",
    "theory",
    "transition",
]

# These load on first use, so that the kernels bring in none of xarray, pandas and matplotlib.
_PACKAGES = ("plots", "theory")
_HOMES = {
    "bench": ".benchmark.bench",
    "certify": ".classify.certify",
    "failure_probability": ".studies.rare.probability",
    "load": ".loading",
    "max_resolution": ".studies.sizing.measurements",
    "min_bits": ".studies.sizing.bits",
    "min_measurements": ".studies.sizing.measurements",
    "replay": ".studies.replay",
    "sweep": ".studies.sweep",
    "transition": ".studies.transition",
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
