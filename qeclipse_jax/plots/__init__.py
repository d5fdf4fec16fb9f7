"""Figures of the package's results.

Each function draws on the matplotlib axes that it is given, or else on a new figure, and returns
the axes.
"""

from .budget import trade_off
from .comparison import compare
from .eclipses import phase_diagram, probabilities
from .pairs import margins
from .scaling import contours, widths
from .speed import performance_profile, throughput, work_precision
from .tails import tail
from .transitions import probability, tau_min

__all__ = [
    "compare",
    "contours",
    "margins",
    "performance_profile",
    "phase_diagram",
    "probabilities",
    "probability",
    "tail",
    "tau_min",
    "throughput",
    "trade_off",
    "widths",
    "work_precision",
]
