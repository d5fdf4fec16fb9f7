"""All that describes a sensor: the map from a point to its signature.

- `embedding` is a matrix, a dither and a quantiser together.
- `quantisers` has the cells and the codes, and says whether a margin separates.
- `ensembles` has the laws of Φ.
- `matrices` has those that are applied without being formed.
- `random` has the counter-based draws.
"""
