"""Bits for the digits with random and with learned rows, and the cost of a large data set."""

import resource
import sys

import numpy as np
from sklearn.datasets import load_digits
from timing import start, timed

import qeclipse_jax as qe


def digits():
    x, labels = load_digits(return_X_y=True)
    print("| seed | rows | m | δ | bits | errors | seconds | accuracy with a fifth held out |")
    for seed in range(5):
        for learn in (False, True):
            seconds, cert = timed(qe.certify, x, labels, learn=learn, seed=seed)
            assert cert.verify(x, labels)
            errors = np.sum(cert.classify(cert.encode(x)) != labels)
            held = qe.certify(x, labels, learn=learn, seed=seed, holdout=0.2).holdout
            print(
                f"| {seed} | {'learned' if learn else 'random'} | {cert.m} | {cert.delta:.3g} "
                f"| {cert.bits} | {errors} | {seconds:.1f} | {held.accuracy:.1%} |"
            )


def large():
    """Ten Gaussian classes of 6,000 points in 784 dimensions, with centres about 20 apart."""
    rng = np.random.default_rng(0)
    labels, x = np.repeat(np.arange(10), 6000), rng.standard_normal((60_000, 784))
    x += rng.normal(0, 0.5, (10, 784))[labels]
    for options in ({"m": 256}, {}):
        seconds, cert = timed(qe.certify, x, labels, **options)
        assert cert.verify(x, labels)
        usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = usage / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        print(f"{options}: {cert!r}, {seconds:.0f} s, peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    start(as_command=False)
    digits()
    large()
