"""The shortest signature for two balls, and the time that its search takes."""

import numpy as np
from timing import run_parts, timed

import qeclipse_jax as qe


def fewest_bits():
    """`min_bits` for balls either side of the origin, and with one ball at the origin."""
    line = np.eye(256)[0]
    for name, (first, second) in {"either side of 0": (5, -5), "one at 0": (10, 0)}.items():
        pair = qe.Ball(first * line, 1), qe.Ball(second * line, 1)
        cold, _ = timed(qe.min_bits, *pair, seed=1)
        warm, found = timed(qe.min_bits, *pair, seed=0)
        print(f"{name}: {found.message}; {warm:.1f} s, or {cold:.1f} s with compiling", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, fewest_bits)
