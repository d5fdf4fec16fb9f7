"""The questions that many trials answer.

- `sweep` and `transition` run a fixed grid, and `replay` rebuilds one of its problems.
- `prediction` sets the theory beside a transition.
- `grid` is a sweep as one pure function, for other JAX code.
- `sizing/` and `rare/` choose their trials as they go, through a `simulator`.
"""
