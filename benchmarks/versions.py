"""This installation beside another one, taking turns: the command's wait, and the warm kernels."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial

import jax
import numpy as np
from timing import medians, start, timed

import qeclipse_jax as qe


def command_seconds(python):
    """The whole command with an empty cache, then again with the cache that it left."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        run = partial(subprocess.run, env=environment, cwd=folder, check=True, capture_output=True)
        line = [python, "-m", "qeclipse_jax", "sweep", "--out"]
        return {f"command, {name}": timed(run, [*line, name])[0] for name in ("cold", "cached")}


def kernel_seconds():
    """Of the package that this Python has, through its public names."""
    start()
    rng = np.random.default_rng(0)
    phi = jax.device_put(rng.standard_normal((256, 128, 256), "f4"))
    center, radius = np.full(256, 1 / 16, "f4"), rng.choice(2 / (2 + 2.0 ** np.arange(10)), 256)
    ball, axes = qe.Ball(center, radius.astype("f4")), qe.Ball(None, 0)
    own, shared = (jax.jit(jax.vmap(qe.margin, (axis, axes))) for axis in (0, None))
    sizes = {"n": 256, "m": 2 ** np.arange(1, 9), "sigma": 2.0 ** np.arange(10), "trials": 128}
    grids = [jax.jit(partial(qe.margin_grid, **sizes, vectorize=way)) for way in (False, True)]
    cases = {
        "sweep": lambda k: qe.sweep(seed=k),
        "sweep, vectorize=True": lambda k: qe.sweep(seed=k, vectorize=True),
        "10,000 trials, counts": lambda k: qe.sweep(seed=k, trials=10_000, keep="counts"),
        "margin_grid": lambda k: np.array(grids[0](jax.random.key(k)).tau),
        "margin_grid, vectorize=True": lambda k: np.array(grids[1](jax.random.key(k)).tau),
        "vmap(margin) over matrices": lambda _: np.array(own(phi, ball).tau),
        "vmap(margin) over balls": lambda _: np.array(shared(phi[0], ball).tau),
    }
    large = {"n": 2560, "m": 10 * sizes["m"], "trials": 128, "keep": "counts"}
    qe.sweep(**large | {"trials": 1})
    return medians(cases, 5) | {"n = 2,560, counts": timed(qe.sweep, **large)[0]}


def measure(python):
    output = subprocess.check_output([python, __file__], text=True)
    return command_seconds(python) | json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", help="the Python of the other installation")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.other is None:
        print(json.dumps(kernel_seconds()))
        return
    pythons = sys.executable, os.path.abspath(options.other)
    rounds = [[measure(python) for python in pythons] for _ in range(options.rounds)]
    print("| case | seconds here | there | times as fast |")
    for name in rounds[0][0]:
        here, there = np.median([[side[name] for side in one] for one in rounds], axis=0)
        print(f"| {name} | {here:.3g} | {there:.3g} | {there / here:.2f} |")


if __name__ == "__main__":
    main()
