"""The reference grid as a sweep and as a command: their times, and whether any bracket is false.

`suites.py` sets the same grid beside other solvers.
"""

import resource
import sys

import numpy as np
from timing import command_seconds, medians, start, timed

import qeclipse_jax as qe

SEEDS = 20

if __name__ == "__main__":
    cold, cached = command_seconds(sys.executable).values()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # kB on Linux
    print(f"the command: {cold:.1f} s cold, {cached:.1f} s from its cache, peak {peak:.2f} GB")

    start()
    first, _ = timed(qe.sweep)
    seconds, runs = zip(*(timed(qe.sweep, seed=seed) for seed in range(SEEDS)), strict=True)
    print(f"warm {np.median(seconds):.3f} s, after {first:.1f} s for the first")
    exact = [qe.sweep(seed=seed, dtype="float64") for seed in range(SEEDS)]
    pairs = zip(runs, exact, strict=True)
    false = sum(int(((a.lower > b.upper) | (a.upper < b.lower)).sum()) for a, b in pairs)
    unconverged = sum(int(run.count_unconverged.sum()) for run in runs)
    print(
        f"of {SEEDS * runs[0].tau.size:,} brackets, {false} miss float64's, {unconverged} are wide"
    )

    long = medians({0: lambda k: qe.sweep(seed=k, trials=10_000, keep="counts")}, rounds=3)[0]
    print(f"10,000 trials that keep only counts: {long:.1f} s")
