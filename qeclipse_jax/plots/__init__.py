"""Figures from labelled results. Each function takes and returns matplotlib axes."""

from .eclipses import phase_diagram, probabilities
from .pairs import margins
from .transitions import probability, tau_min

__all__ = ["margins", "phase_diagram", "probabilities", "probability", "tau_min"]
