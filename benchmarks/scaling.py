"""How a sweep's time and memory grow with the trials, the dimension and the grid."""

import argparse
import os
import subprocess
import sys

from timing import medians, start, timed

import qeclipse_jax as qe


def peak_gigabytes(**options):
    program = f"import qeclipse_jax as qe; qe.sweep(progress=False, **{options})"
    with subprocess.Popen([sys.executable, "-c", program]) as child:
        return os.wait4(child.pid, 0)[2].ru_maxrss / 1e6  # kB on Linux


def case(**options):
    return lambda seed: qe.sweep(seed=seed, progress=False, **options)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    for keep in ("all", "counts"):
        peaks = [peak_gigabytes(trials=trials, keep=keep) for trials in (1280, 12800)]
        print(f"keep={keep}: peak {peaks[0]:.3f} GB at 1,280 trials, {peaks[1]:.3f} GB at 12,800")
    start()
    # At n = 10⁹ the transition lies at distances √(10⁹/256) times as great.
    far = [(2**k + 2) * (1e9 / 256) ** 0.5 for k in range(10)]
    cases = {
        "128 trials": case(),
        "1,280 trials": case(trials=1280),
        "reduced, n = 256": case(sampler="reduced"),
        "reduced, n = 10⁹": case(sampler="reduced", n=10**9),
        "reduced, n = 10⁹, σ scaled": case(sampler="reduced", n=10**9, sigma=far),
    }
    for name, seconds in medians(cases, 7).items():
        print(f"{name}: {seconds:.3f} s")
    first, warm = (timed(case(m=range(1, 257)), 0)[0] for _ in range(2))
    print(f"every m from 1 to 256: {warm:.2f} s warm, {first - warm:.1f} s to compile")


if __name__ == "__main__":
    main()
