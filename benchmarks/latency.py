"""The wait for a first answer, beside CVXPY with Clarabel and perhaps another installation.

Each case runs in a fresh process with no cache on disk, and imports are off the clock.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
from timing import command_seconds, timed

import qeclipse_jax as qe

README = Path(__file__).parents[1] / "README.md"


def problem(kind, seed=0, m=24, n=64, points=(40, 40), distance=6):
    rng = np.random.default_rng(seed)
    center = rng.standard_normal(n)
    center *= distance / np.linalg.norm(center)
    if kind == "balls":
        sets = qe.Ball(center, 1.0), qe.Ball(0 * center, 1.0)
    else:
        clouds = (rng.standard_normal((count, n)) / n**0.5 for count in points)
        sets = qe.Hull(center + next(clouds)), qe.Hull(next(clouds))
    return rng.standard_normal((m, n)), *sets


def eclipse(phi, a, b, delta=1.0, effort=1.0):
    dither = np.linspace(0.2 * delta, 0.8 * delta, len(phi))
    return qe.eclipse(qe.Embedding(phi, dither, delta), a, b, effort=effort)


def conic(phi, a, b):
    import cvxpy as cp

    if isinstance(a, qe.Ball):
        move = cp.Variable(phi.shape[1])
        image = phi @ (a.center - b.center) + phi @ move
        constraints = [cp.norm(move) <= a.radius + b.radius]
    else:
        u, v = cp.Variable(len(a.points), nonneg=True), cp.Variable(len(b.points), nonneg=True)
        image = (phi @ a.points.T) @ u - (phi @ b.points.T) @ v
        constraints = [cp.sum(u) == 1, cp.sum(v) == 1]
    return cp.Problem(cp.Minimize(cp.norm(image, "inf")), constraints).solve(solver="CLARABEL")


def seconds_for(kernel, problems):
    return timed(lambda: [jax.block_until_ready(kernel(*one)) and None for one in problems])[0]


def first(kernel, kind):
    return seconds_for(kernel, [problem(kind)])


def first_search(kind):
    """The margin and the single rows leave this eclipse open."""
    near = problem(kind, distance=3 if kind == "balls" else 1.5)
    seconds = seconds_for(partial(eclipse, delta=3.0), [near])
    assert eclipse(*near, delta=3.0, effort=0).reason == qe.Reason.UNDECIDED
    return seconds


def every_m(kernel):
    phi, a, b = problem("balls", m=64)
    return seconds_for(kernel, [(phi[:m], a, b) for m in range(1, 65)])


def many_hulls(kernel):
    sizes = np.random.default_rng(0).integers(10, 400, (40, 2))
    return seconds_for(kernel, [problem("hulls", k, points=own) for k, own in enumerate(sizes)])


def in_jit(kernel, kind):
    """The first call, and the median of the later ones."""
    program, arguments = jax.jit(kernel), jax.device_put(problem(kind))
    calls = [seconds_for(program, [arguments]) for _ in range(501)]
    return {"": calls[0], ", a later call": np.median(calls[1:])}


def readme():
    code = "\n".join(re.findall(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL))
    for name in ("sweep", "min_measurements", "failure_probability", "certify"):
        getattr(qe, name)
    import_module("sklearn.datasets")
    return timed(exec, code, {})[0]


def break_even(kind):
    """The number of problems from which we stay ahead, with the first call's wait included."""
    conic(*problem(kind))
    elapsed = np.zeros((2, 1500))
    for k in range(elapsed.shape[1]):
        one = problem(kind, k)
        elapsed[0, k] = seconds_for(qe.margin, [one])
        elapsed[1, k] = timed(conic, *one)[0] if k % 10 == 0 else elapsed[1, k - 1]
    behind = np.flatnonzero(np.greater(*elapsed.cumsum(axis=1)))[-1] + 1
    return behind + 1 if behind < elapsed.shape[1] else math.inf


KERNELS = {"margin": qe.margin, "eclipse": eclipse, "clearance": qe.clearance}
KINDS = ("balls", "hulls")
CASES = {
    **{
        f"first {name}, {kind}": partial(first, KERNELS[name], kind)
        for kind in KINDS
        for name in KERNELS
    },
    "first eclipse with a search, balls": partial(first_search, "balls"),
    "first eclipse with a search, hulls": partial(first_search, "hulls"),
    "every m to 64": partial(every_m, qe.margin),
    "40 pairs of hulls": partial(many_hulls, qe.margin),
    **{
        f"10,000 calls, {kind}": lambda kind=kind: seconds_for(qe.margin, [problem(kind)] * 10_000)
        for kind in KINDS
    },
    "2,048 x 2,048": lambda: seconds_for(qe.margin, [problem("balls", m=2048, n=2048)]),
    **{
        f"{name} in jit, {kind}": partial(in_jit, KERNELS[name], kind)
        for kind in KINDS
        for name in ("margin", "eclipse")
    },
    "README": readme,
    **{f"problems to get ahead, {kind}": partial(break_even, kind) for kind in KINDS},
}
PEERS = {
    **{f"first margin, {kind}": partial(first, conic, kind) for kind in KINDS},
    "every m to 64": partial(every_m, conic),
    "40 pairs of hulls": partial(many_hulls, conic),
}
# An installation that compiles for every shape would take many minutes over these.
ONLY_HERE = ("every m to 64", "40 pairs of hulls")


def in_a_fresh_process(python, case, *flags):
    if case == "command":
        return command_seconds(python)
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    line = [python, os.path.abspath(__file__), "--case", case, *flags]
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output(line, text=True, env=environment, cwd=folder)
    found = json.loads(output.splitlines()[-1])
    return {case + part: x for part, x in found.items()} if type(found) is dict else {case: found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", help="the Python of another installation")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the cases whose names match this pattern")
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        jax.devices()
        if options.peer:
            import_module("cvxpy")
        print(json.dumps((PEERS if options.peer else CASES)[options.case](), default=float))
        return
    print(f"JAX {jax.__version__}, {os.cpu_count()} cores, {time.strftime('%Y-%m-%d')}")
    print("| case | seconds here | there | here / there | CVXPY |")
    for case in filter(re.compile(options.only).search, [*CASES, "command"]):
        others = [options.other] if options.other and case not in ONLY_HERE else []
        pythons = [sys.executable, *map(os.path.abspath, others)]
        rounds = [[in_a_fresh_process(one, case) for one in pythons] for _ in range(options.rounds)]
        peer = in_a_fresh_process(sys.executable, case, "--peer") if case in PEERS else {}
        for name in rounds[0][0]:
            table = np.array([[side[name] for side in one] + [np.nan] for one in rounds])
            here, there = np.median(table, axis=0)[:2]
            cells = here, there, np.median(table[:, 0] / table[:, 1]), peer.get(name, np.nan)
            texts = ("" if np.isnan(x) else f"{x:.3g}" for x in cells)
            print(f"| {name} | {' | '.join(texts)} |", flush=True)


if __name__ == "__main__":
    main()
