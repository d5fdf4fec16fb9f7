"""What many classes cost beside two, on the reference grid with `keep="counts"`."""

import resource
import time

import numpy as np
from timing import run_parts

import qeclipse_jax as qe


def seconds(**settings):
    """By the clock, and by the processor's time over all threads."""
    began = np.array([time.perf_counter(), time.process_time()])
    qe.sweep(keep="counts", progress=False, **settings)
    return np.array([time.perf_counter(), time.process_time()]) - began


def speed(trials=128, rounds=5):
    """The sweeps take turns, so that they share whatever else the machine is doing."""
    counts = (2, 8, 32)
    for classes in counts:
        seconds(classes=classes, trials=1)
    times = [
        [seconds(classes=k, trials=trials, seed=seed) for k in counts] for seed in range(rounds)
    ]
    medians = np.median(times, axis=0)
    for classes, (clock, processor), ratios in zip(
        counts, medians, medians / medians[0], strict=True
    ):
        print(
            f"{classes} classes, {trials} trials: {clock:.2f} s, {ratios[0]:.1f} times two; "
            f"processor {processor:.2f} s, {ratios[1]:.1f} times"
        )


def compiling():
    """The first call less the second, for one trial. Each n is new, so no program is reused."""
    seconds(n=8, m=2, sigma=1, classes=3, trials=1)  # loads the modules
    for n, classes in ((257, 16), (258, 32), (259, 128)):
        first, second = (seconds(n=n, classes=classes, trials=1) for _ in range(2))
        print(f"{classes} classes: {(first - second)[1]:.1f} s of the processor to compile")


def thousand():
    """499,500 pairs."""
    settings = {"n": 1000, "m": [64, 256], "sigma": [4, 16, 64], "classes": 1000, "trials": 2}
    clock, processor = seconds(**settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{settings}: {clock:.1f} s, processor {processor:.1f} s, peak memory {peak:.2f} GiB")


if __name__ == "__main__":
    run_parts(__doc__, speed, compiling, thousand)
