"""Figures from labelled results. Each function takes and returns matplotlib axes."""

from .eclipses import phase_diagram, probabilities
from .transitions import probability, tau_min

__all__ = ["phase_diagram", "probabilities", "probability", "tau_min"]
