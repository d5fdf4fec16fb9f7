"""Figures from labelled results. Each function takes and returns matplotlib axes."""

from .transitions import probability, tau_min

__all__ = ["probability", "tau_min"]
