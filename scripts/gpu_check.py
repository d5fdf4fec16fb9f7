"""Check a GPU in a few minutes, with no network: true brackets, throughput and bandwidth.

`--device cpu` rehearses the same vectorised program at small sizes. The exit status is 1 if a
bracket is false or fewer than 99.9% converge.
"""

import argparse
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that a bare checkout will do

import qeclipse_jax as qe
from qeclipse_jax._core.arrays import padded_rows
from qeclipse_jax.experiments.trials.devices import local_devices


def bandwidth(device, size):
    """Bytes a second, read plus written, of a plain pass over a large array."""
    bump = jax.jit(lambda x: x + 1, donate_argnums=0)
    array, times = jnp.arange(size, dtype="f4", device=device), []
    for _ in range(10):
        began = time.perf_counter()
        array = bump(array).block_until_ready()
        times.append(time.perf_counter() - began)
    return 2 * array.nbytes / np.median(times[1:])


def bytes_per_margin(ds):
    """The least traffic: Φ and G written and read once, Φ twice more, and G at each step."""
    sizes = np.array([padded_rows(int(m)) for m in ds.m])
    steps = ds.steps.max("sigma").mean("trial").values
    return 4 * (6 * 256**2 + steps @ sizes**2) / ds.tau_min.size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    device = parser.parse_args().device
    try:
        devices = local_devices(device)
    except ValueError as error:
        parser.error(str(error))
    real = device == "gpu"
    print(f"{len(devices)} x {devices[0].device_kind}, JAX {jax.__version__}")

    trials = 1024 if real else 32
    single = qe.sweep(trials=trials, device=device, vectorize=True)
    double = qe.sweep(trials=trials, device="cpu", dtype="float64")
    false = int(((single.lower > double.upper) | (single.upper < double.lower)).sum())
    converged = float(single.converged.mean())
    print(f"{false} of {single.tau.size:,} brackets miss float64's; {converged:.3%} converged")

    gaps = qe.transition(trials=trials, device=device, vectorize=True).sel(delta=1)
    too_low = (double.sigma > gaps.sigma_star) & (double.upper < 1)
    too_high = (double.sigma < gaps.sigma_star_lower) & (double.lower > 1)
    contradicted = int((too_low | too_high).sum())
    print(f"{contradicted} of those margins contradict the critical gaps")
    false += contradicted
    converged = min(converged, float(gaps.converged.mean()))

    ceiling = bandwidth(devices[0], 2**28 if real else 2**25) * len(devices)
    print(
        f"measured bandwidth {ceiling / 1e9:,.0f} GB/s\nbatch  margins/s  compile s  of bandwidth"
    )
    batches = (128, 1024, 4096) if real else (2, 8)
    table = qe.bench(method="dual", suite="paper", batch=batches, device=device, vectorize=True)
    for row in table[table.shared].itertuples():
        share = row.margins_per_second * bytes_per_margin(single) / ceiling
        print(
            f"{row.batch:5}  {row.margins_per_second:9,.0f}  "
            f"{row.compile_seconds:9.1f}  {share:12.0%}"
        )
    independent = table[~table.shared][["case", "batch", "margins_per_second", "converged"]]
    print(independent.to_string(index=False))
    return int(false > 0 or converged < 0.999)


if __name__ == "__main__":
    sys.exit(main())
