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


def scattered(sigma):
    """32 unit balls at random places, about σ apart. Each σ has its own, so no proof serves two."""
    centers = np.random.default_rng(round(sigma)).normal(size=(32, 256)) * (sigma + 2) / 512**0.5
    return [qe.Ball(center, 1.0) for center in centers]


def speed(trials=128, rounds=3):
    """The sweeps take turns, so that they share whatever else the machine is doing."""
    cases = {
        "2 balls": {},
        "32 on a simplex": {"classes": 32},
        "32 scattered anew at each sigma": {"sets": scattered},
    }
    for settings in cases.values():
        seconds(trials=1, **settings)
    times = [
        [seconds(trials=trials, seed=seed, **settings) for settings in cases.values()]
        for seed in range(rounds)
    ]
    medians = np.median(times, axis=0)
    for name, own in zip(cases, medians, strict=True):
        clock, processor = own
        by_clock, by_processor = own / medians[0]
        print(
            f"{name}, {trials} trials: {clock:.2f} s, {by_clock:.1f} times two balls; "
            f"processor {processor:.2f} s, {by_processor:.1f} times"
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
