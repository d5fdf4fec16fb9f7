"""The warm kernels of this installation beside those of another one, taking turns."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from functools import partial

import jax
import numpy as np
from timing import start, timed

import qeclipse_jax as qe


def kernels():
    """Functions of a seed, which call the package that this Python has by its public names."""
    rng = np.random.default_rng(0)
    phi = jax.device_put(rng.standard_normal((256, 128, 256), "f4"))
    center, radius = np.full(256, 1 / 16, "f4"), rng.choice(2 / (2 + 2.0 ** np.arange(10)), 256)
    ball, axes = qe.Ball(center, radius.astype("f4")), qe.Ball(None, 0)
    own, shared = (jax.jit(jax.vmap(qe.margin, (axis, axes))) for axis in (0, None))
    sizes = {"n": 256, "m": 2 ** np.arange(1, 9), "sigma": 2.0 ** np.arange(10), "trials": 128}
    grids = [jax.jit(partial(qe.margin_grid, **sizes, vectorize=way)) for way in (False, True)]
    large = {"n": 2560, "m": 10 * sizes["m"], "trials": 128, "keep": "counts"}
    return {
        "sweep": lambda k: qe.sweep(seed=k),
        "sweep, vectorize=True": lambda k: qe.sweep(seed=k, vectorize=True),
        "10,000 trials, counts": lambda k: qe.sweep(seed=k, trials=10_000, keep="counts"),
        "margin_grid": lambda k: np.array(grids[0](jax.random.key(k)).tau),
        "margin_grid, vectorize=True": lambda k: np.array(grids[1](jax.random.key(k)).tau),
        "vmap(margin) over matrices": lambda _: np.array(own(phi, ball).tau),
        "vmap(margin) over balls": lambda _: np.array(shared(phi[0], ball).tau),
        "n = 2,560, counts": lambda k: qe.sweep(seed=k, **large),
    }


def serve():
    """Time each case that standard input asks for, so that two installations can take turns."""
    start()
    cases = kernels()
    print(json.dumps(list(cases)), flush=True)
    for request in sys.stdin:
        name, seed = json.loads(request)
        began = time.process_time()
        seconds, _ = timed(cases[name], seed)
        print(json.dumps([seconds, time.process_time() - began]), flush=True)


class Installation:
    """A process of one Python, which keeps its compiled kernels between turns."""

    def __init__(self, python):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([python, __file__], **pipes)
        self.process.stdout.readline()  # it names the machine
        self.cases = json.loads(self.process.stdout.readline())

    def seconds(self, name, seed):
        """On the clock, and of all cores together."""
        print(json.dumps([name, seed]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", help="the Python of the other installation")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="the cases whose names match this pattern")
    options = parser.parse_args()
    if options.other is None:
        return serve()
    sides = [Installation(python) for python in (sys.executable, os.path.abspath(options.other))]
    print("| case | seconds here | there | times as fast | the same, in processor time |")
    for name in filter(re.compile(options.only).search, sides[0].cases):
        turns = [[side.seconds(name, seed) for side in sides] for seed in range(options.rounds + 1)]
        warm = np.array(turns[1:])
        here, there = np.median(warm[..., 0], axis=0)
        clock, processor = np.median(warm[:, 1] / warm[:, 0], axis=0)
        print(f"| {name} | {here:.3g} | {there:.3g} | {clock:.2f} | {processor:.2f} |", flush=True)
    for side in sides:
        side.process.communicate()


if __name__ == "__main__":
    main()
