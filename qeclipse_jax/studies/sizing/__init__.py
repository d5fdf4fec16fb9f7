"""Sizing a sensor: the fewest rows, the coarsest resolution or the fewest bits that will do.

Each module imports only from those below it:

    bits.py, measurements.py   the public functions and their answers
    methods.py          which search serves an η, and what its answer promises
    crossing.py         the search by rare-event estimates
    binomial.py         the search by plain trials, which takes an order statistic where it can
    quantile.py         that order statistic for the true eclipse, in the fewest solves
    fixed_sequence.py   the test of several settings in turn, where there is no order statistic
    requirement.py      what is asked, and what a search returns
"""
