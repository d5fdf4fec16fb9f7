"""The margin and the clearance: their public functions, and the proof of their brackets."""
