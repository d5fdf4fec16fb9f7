"""Choose an embedding, and a test for each pair of classes.

There are two fits, which take the same `FitOptions` and give the same `FitResult`. `choice.py` runs
the one that the options call for.

- `for_margins.py` draws Φ, or learns it with `margin_ascent.py`, and has the solver find each
  pair's widest margin (`separation.py`). `search.py` chooses m, from the margins that
  `pair_margins.py` keeps.
- `for_budget.py` spends a number of bits on accuracy, with the models of `logistic.py`: rows of one
  bit (`sign_rows.py`, `splits.py`), or rows that all tests share (`shared_rows.py`).

`preparation.py` readies the points for both, `enclosing.py` puts a set around each class,
`outliers.py` chooses the points to leave out, and `rounding.py` makes rows of integers. Solvers and
optimisers only propose: each margin that is reported is computed again from Φ and the sets, in
float64.
"""
