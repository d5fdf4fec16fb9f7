"""Probabilities of failure that are too small for plain trials.

Each module imports only from those below it:

    probability.py   the public function, and its answer in words
    selection.py     which estimators are tried, and in which order
    plain.py, importance.py, subset.py   the three estimators
    estimation.py    what they share: trials within a budget, and an estimate with its interval
"""
