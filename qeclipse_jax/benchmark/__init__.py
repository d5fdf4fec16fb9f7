"""Benchmarks of solvers, in which one proof judges every answer.

Each module imports only from those below it:

    bench.py      the public function: solvers take turns on each case, and rows are saved
    summary.py    shifted geometric means, performance profiles, and two reports compared
    report.py     the machine, and the report as a file
    methods.py    what a `method` may be, and each as an `Entrant`
    conic.py      the problems as CVXPY takes them
    entrants.py   one solver made ready for one case: ours, or any function
    suites.py     the problems
"""
