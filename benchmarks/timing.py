"""What the benchmarks share: interleaved timing, and a line that names the machine."""

import argparse
import os
import platform
import subprocess
import tempfile
import time
from functools import partial

import jax
import numpy as np

from qeclipse_jax.cli.runtime import prepare_jax


def start(as_command=True):
    """Set JAX up as the `qeclipse` command does, but with no cache to hide compilation."""
    if as_command:
        prepare_jax(cache=False)
    device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {device}")


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def command_seconds(python):
    """The whole command with an empty cache, then again with the cache that it left."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        run = partial(subprocess.run, env=environment, cwd=folder, check=True, capture_output=True)
        line = [python, "-m", "qeclipse_jax", "sweep", "--out"]
        return {f"command, {name}": timed(run, [*line, name])[0] for name in ("cold", "cached")}


def medians(cases, rounds):
    """Median seconds of each `case(round)`, once warm. They take turns, to share any noise."""
    times = [[timed(case, k)[0] for case in cases.values()] for k in range(rounds + 1)]
    return dict(zip(cases, np.median(times[1:], axis=0), strict=True))


def run_parts(description, *parts, as_command=True):
    """The command line of a script with several parts."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=named, nargs="+", default=list(named))
    chosen = parser.parse_args().only
    start(as_command)
    for name in chosen:
        named[name]()
