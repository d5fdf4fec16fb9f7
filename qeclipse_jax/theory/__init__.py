"""Closed forms and bounds for two balls, with r = r₁ + r₂, s = σ + r and ρ = r/s.

They run on the host in float64 and broadcast over their arguments. `radii` is a pair, each of whose
two members may be an array.
"""

from .bounds import gordon_measurements, proposition_measurements
from .critical import critical_applies, critical_measurements
from .linear import linear_measurements, linear_probability
from .widths import cone_width, mean_width

__all__ = [
    "cone_width",
    "critical_applies",
    "critical_measurements",
    "gordon_measurements",
    "linear_measurements",
    "linear_probability",
    "mean_width",
    "proposition_measurements",
]
