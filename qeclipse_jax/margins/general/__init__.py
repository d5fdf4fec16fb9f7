"""The margin of any two sets: min |b + Σ Kᵢuᵢ|∞, with each uᵢ in its domain."""
