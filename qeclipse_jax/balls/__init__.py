"""The engine for balls under one Φ, all of whose problems share one Gram matrix ΦΦᵀ.

It serves whenever every piece is a ball and the solver `shares_gram`, however the balls were given.
A *grid point* is one number of leading rows m with one distance σ.

- `line` is the paper's way to give two balls, and `scaled` the one form that the engine takes.
- `batches` groups the m of a grid.
- `engine` has the ways in for a trial, and `listed` that for a list given to `margin`.
- `two` finds the margins of two balls, and `nearest` the least margin of many.
- `critical_gap` finds the σ from which two balls stay apart.
- `lazy` does both for two balls under a Gaussian Φ that is revealed as they are solved.
- `verdicts` decides the true eclipses of two balls.
"""
