"""The speed of a GPU: each job with the fused kernel and without it, and two peers on that card.

Every figure comes from a process of its own, with no cache on disk. A warm time is the least of
five calls, and includes the draws, the proofs and the tally. `--small` shrinks the batches and the
large matrices, to try it on a CPU. The exit status is 1 if a job fails or a bracket is false.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import training
from timing import command_seconds, timed

import qeclipse_jax as qe
from qeclipse_jax.benchmark.conic import mpax_program
from qeclipse_jax.benchmark.suites import Problem

CALLS = 5
TOL = 1e-5
SIGMA = [1, 4]
IS_SMALL = "--small" in sys.argv


def scaled(count):
    return max(count // 512, 2) if IS_SMALL else count


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f4")


def warm(work, *arguments, calls=CALLS):
    """The least seconds, after one call that compiles, and the result."""

    def finished():
        return jax.block_until_ready(work(*arguments))

    result = finished()
    return min(timed(finished)[0] for _ in range(calls)), result


def first_sweep():
    return f"{timed(qe.sweep, progress=False)[0]:.1f} s"


def command():
    return "{:.1f} s cold; {:.1f} s cached".format(*command_seconds(sys.executable).values())


def rate(run, trials, **options):
    seconds, ds = warm(partial(run, trials=scaled(trials), progress=False, **options))
    solves = ds.attrs["trials"] * ds.count_unconverged.size
    unconverged = ds.count_unconverged.sum().item() / solves
    return f"{solves / seconds:.2g}/s, {unconverged:.1g} unconverged ({ds.attrs['schedule']})"


def unformed(trials, n, m, **options):
    if IS_SMALL:
        n, m = min(n, 8192), 512
    figure = rate(qe.sweep, trials, n=n, m=m, sigma=SIGMA, **options)
    peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return figure if peak is None else f"{figure}, {peak / 1e9:.1f} GB"


def false_brackets():
    ds = qe.sweep(trials=scaled(1024), progress=False)
    exact = qe.sweep(trials=scaled(1024), device="cpu", dtype="float64", progress=False)
    false = ((ds.lower > exact.upper) | (ds.upper < exact.lower)).sum().item()
    if false:
        sys.exit(f"{false} brackets miss those of float64 on the CPU")
    return f"0 of {ds.tau.size:,}"


def balls(count, m, n=256):
    centers = np.full((count, n), 6 / np.sqrt(n), "f4"), np.zeros((count, n), "f4")
    return normal(count, m, n), *(qe.Ball(center, np.ones(count, "f4")) for center in centers)


def boxes(count, m=64, n=256):
    def box(center):
        return qe.Box(*(np.full((count, n), center + side, "f4") for side in (-0.05, 0.05)))

    return normal(count, m, n), box(0.6), box(0)


def ellipsoids(count, m=64, n=256):
    phi, *round_ones = balls(count, m, n)
    axes = normal(2, count, n, n) / np.float32(np.sqrt(n))
    return phi, *map(qe.Ellipsoid, (ball.center for ball in round_ones), axes)


def hulls(count, m=32, n=64):
    first, second = normal(2, count, 90, n) / 3
    return normal(count, m, n), qe.Hull(1 + first), qe.Hull(second)


def batch(make, count, *shape):
    problems = jax.device_put(make(scaled(count), *shape))
    seconds, found = warm(jax.jit(jax.vmap(qe.margin)), *problems)
    return f"{scaled(count) / seconds:.2g}/s, {1 - found.converged.mean():.1g} unconverged"


def one_margin():
    problem = jax.device_put(jax.tree.map(lambda x: x[0], balls(1, 24, 64)))
    times = [1e3 * warm(call, *problem)[0] for call in (qe.margin, jax.jit(qe.margin))]
    return "{:.2g} ms direct; {:.2g} ms under jit".format(*times)


def gradient():
    step = jax.jit(jax.grad(training.loss, (0, 1)))
    return f"{1e3 * warm(step, *jax.device_put(training.problem()))[0]:.2g} ms a step"


def moreau():
    """On the reference grid. Each m is one batch, whose draws and model are off the clock."""
    import peers

    trials = scaled(128)
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    axis = np.eye(1, 256)[0]
    pairs = [(qe.Ball(axis, r), qe.Ball(0 * axis, r)) for r in 1 / (2.0 ** np.arange(10) + 2)]
    rows = 2 ** np.arange(1, 9)
    seconds = 0
    for m in rows.tolist():
        phis = normal(trials, m, 256).astype(float)
        problems = [Problem(phi, *pair) for phi in phis for pair in pairs]
        seconds += warm(peers.moreau_batch(problems, TOL, device), calls=1)[0]
    return f"{trials * len(pairs) * len(rows) / seconds:.2g}/s"


def mpax(make):
    """Under `vmap` and in float32, with its models built off the clock."""
    import peers

    count = scaled(1024)
    problems = make(count)
    each = [jax.tree.map(lambda x, k=k: x[k], problems) for k in range(count)]
    programs = [peers.mpax_arrays(problem)[0] for problem in each]
    stacked = jax.device_put([np.stack(part).astype("f4") for part in zip(*programs, strict=True)])
    with jax.default_matmul_precision("highest"):
        theirs, answer = warm(jax.jit(jax.vmap(partial(mpax_program(20_000), TOL))), *stacked)
    ours, found = warm(jax.jit(jax.vmap(qe.margin)), *jax.device_put(problems))
    error = np.abs(answer.primal_solution[:, -1] / found.tau - 1).max()
    return f"{theirs / ours:.2g} times as long; its worst answer is {error:.1g} off"


# These run twice: with the kernel, and without it.
FUSED = {
    "first sweep": first_sweep,
    "command": command,
    "false brackets": false_brackets,
    "reference grid": partial(rate, qe.sweep, 32768),
    "counts": partial(rate, qe.sweep, 131072, keep="counts"),
    "float64": partial(rate, qe.sweep, 8192, dtype="float64"),
    "transition": partial(rate, qe.transition, 65536),
    "1024 x 1024": partial(rate, qe.sweep, 1024, n=1024, m=1024, sigma=[0.5, 1, 2, 4]),
    "balls 64 x 256": partial(batch, balls, 8192, 64),
    "balls 256 x 256": partial(batch, balls, 4096, 256),
    "one margin": one_margin,
}
JOBS = FUSED | {
    "boxes": partial(batch, boxes, 1024),
    "ellipsoids": partial(batch, ellipsoids, 1024),
    "hulls": partial(batch, hulls, 1024),
    "gradient": gradient,
    "lazy 4096": partial(unformed, 1024, 4096, 4096, sampler="lazy"),
    "lazy million": partial(unformed, 8, 10**6, 10**6, sampler="lazy"),
    "hadamard": partial(unformed, 4096, 16384, 4096, ensemble="hadamard"),
    "moreau": moreau,
    "mpax boxes": partial(mpax, boxes),
    "mpax hulls": partial(mpax, hulls),
}


def machine():
    devices = jax.local_devices()
    return (
        f"{len(devices)} x {devices[0].device_kind}, {os.cpu_count()} cores, JAX {jax.__version__}"
    )


def in_own_process(job, **settings):
    """The job's figure, and whether it ran. This process never takes the card's memory."""
    line = [sys.executable, __file__, "--job", job, *["--small"] * IS_SMALL]
    environment = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    done = subprocess.run(line, env=environment | settings, capture_output=True, text=True)
    if done.returncode != 0:
        return f"failed: {done.stderr.strip().rpartition(os.linesep)[2]}", False
    return json.loads(done.stdout.splitlines()[-1]), True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=JOBS, nargs="+", default=list(JOBS))
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps((JOBS | {"machine": machine})[options.job]()))
        return 0

    print(in_own_process("machine")[0], end="\n\n| Job | By default | Without the kernel |\n")
    print("|---|---|---|")
    all_ran = True
    for job in options.only:
        figure, ran = in_own_process(job, QECLIPSE_KERNEL="1")
        without, also_ran = in_own_process(job, QECLIPSE_KERNEL="0") if job in FUSED else ("", True)
        print(f"| {job} | {figure} | {without} |", flush=True)
        all_ran &= ran and also_ran
    return int(not all_ran)


if __name__ == "__main__":
    sys.exit(main())
