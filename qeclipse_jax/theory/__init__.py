"""Closed forms and bounds for two balls under a Gaussian matrix Φ.

The balls lie in n dimensions, with a gap of σ between them. The sum of their radii is r, their
centres are s = σ + r apart, and ρ = r/s. The difference ball holds all differences of a point of
one and a point of the other: its radius is r, and its centre is s from the origin.

The formulas run on the host in float64 and broadcast over their arguments. `radii` is a pair, each
of whose two members may be an array. `fit` takes a sweep, and fits the paper's two rules to it.
`scaling` takes a transition over several n. `critical_measurements` also takes any two sets.
"""

from .bounds import gordon_measurements, proposition_measurements
from .critical import critical_applies, critical_measurements
from .exponents import scaling
from .fits import fit
from .linear import linear_measurements, linear_probability
from .widths import cone_width, mean_width

__all__ = [
    "cone_width",
    "critical_applies",
    "critical_measurements",
    "fit",
    "gordon_measurements",
    "linear_measurements",
    "linear_probability",
    "mean_width",
    "proposition_measurements",
    "scaling",
]
