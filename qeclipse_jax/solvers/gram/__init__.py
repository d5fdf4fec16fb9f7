"""Solvers for balls, whose steps need Φ only through the Gram matrix G = ΦΦᵀ.

All the balls under one Φ share G, so such a solver serves a whole grid of problems at once.

- `rows` holds Φ and G, and `problems` the two questions that are asked of a ball.
- `iteration` has the protocol, `GramIteration`.
- `schedule` runs one on many problems: `in_turn`, `together`, or `fused` into the GPU's `kernel`.
- `posing` turns balls in float64 into such problems.
- `dual` is the built-in iteration, and `screening` a cruder one that only seeks lower bounds.
"""
