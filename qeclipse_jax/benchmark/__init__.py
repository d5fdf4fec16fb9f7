"""Benchmarks of solvers, in which one proof judges every answer.

Each module imports only from those below it:

    bench.py      the public function: its arguments, its folder, and resuming
    contest.py    solvers take turns on fresh problems, and their rounds become rows
    summary.py    shifted geometric means, performance profiles, and two reports compared
    report.py     the machine, and the report as a file
    methods.py    what a `method` may be, and what vouches for its code
    conic.py      the problems as CVXPY takes them
    outside.py    a function as an `Entrant`: its clock, its setting and its proofs
    entrants.py   a `Solver` as an `Entrant`
    process.py    the process in which a user's solver runs
    suites.py     the problems
"""
