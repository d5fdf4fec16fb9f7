"""Two balls under a Φ that is never formed: processor time, memory and convergence.

Each case runs in a process of its own. Give another installation's Python to time its dense sweeps.
"""

import argparse
import json
import subprocess
import sys

CHILD = """
import json, resource, sys, time
import qeclipse_jax as qe
from qeclipse_jax.cli.runtime import prepare_jax

prepare_jax(cache=False)
options = json.loads(sys.argv[1]) | {"progress": False}
qe.sweep(**options | {"seed": 1})
began = time.process_time()
ds = qe.sweep(**options)
seconds = (time.process_time() - began) / options["trials"]
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # kB on Linux
print(f"{seconds:9.4f} s a trial {peak:5.2f} GB {ds.converged.mean().item():5.0%} converged")
"""
SIGMA = {"sigma": [1, 4]}
STRUCTURED = ("hadamard", "circulant", "sparse:0.01")


def square(n, trials):
    return {"n": n, "m": n, **SIGMA, "trials": trials}


def run(python, **options):
    line = [python, "-c", CHILD, json.dumps(options)]
    said = subprocess.run(line, cwd="/", check=True, capture_output=True, text=True).stdout
    who = "this " if python == sys.executable else "other"
    print(f"{said.strip():>48}  {who} {options}", flush=True)


def lazy(other):
    run(sys.executable, **square(4096, 32), sampler="lazy")
    run(other, **square(4096, 1))
    for sampler in ("lazy", "dense"):
        run(sys.executable, trials=512, sampler=sampler)
    run(sys.executable, n=64, m=10_000, **SIGMA, trials=4)


def million(_):
    for n in (10**5, 10**6):
        run(sys.executable, **square(n, 1), sampler="lazy")


def structured(other):
    for ensemble in STRUCTURED:
        for python, trials in ((sys.executable, 4), (other, 1)):
            run(python, n=2**14, m=2**12, **SIGMA, trials=trials, ensemble=ensemble)


def camera(_):
    for ensemble in ("hadamard", "circulant"):  # a sparse draw would hash all 2³⁶ entries
        run(sys.executable, n=2**20, m=2**16, sigma=16, trials=1, ensemble=ensemble)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (lazy, million, structured, camera)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", default=sys.executable, metavar="OTHER_PYTHON")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.other)
