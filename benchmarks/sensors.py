"""Ensembles, structured encoding, finite ranges, the fewest bits, and low-rank classes."""

import jax
import numpy as np
from timing import medians, run_parts, timed

import qeclipse_jax as qe

NAMES = ("gaussian", "signs", "sparse", "orthogonal", "hadamard", "circulant")


def grids():
    """The reference sweep under each ensemble."""
    cases = {name: lambda seed, name=name: qe.sweep(seed=seed, ensemble=name) for name in NAMES}
    seconds = medians(cases, 9)
    for name in NAMES:
        print(f"{name}: {seconds[name]:.3f} s, {seconds[name] / seconds['gaussian']:.2f} times")


def encoding():
    """The codes of 256 points, under dense rows and under the two fast transforms."""
    m = 4096
    n = 65_536
    x = jax.random.normal(jax.random.key(1), (256, n))
    embeddings = {
        name: qe.draw_embedding(jax.random.key(0), m, n, 64.0, name)
        for name in ("gaussian", "hadamard", "circulant")
    }
    cases = {k: lambda _, emb=emb: np.asarray(emb.codes(x)) for k, emb in embeddings.items()}
    product = jax.jit(lambda phi, x: x @ phi.T)
    cases["a bare float32 product"] = lambda _: np.asarray(product(embeddings["gaussian"].phi, x))
    for name, seconds in medians(cases, 3).items():
        print(f"{name}: {seconds:.2f} s")


def undecided():
    """At n = 64, with a range of ±2|c|: the m where p_δ is nearest ½, and the worst m."""
    rows = np.unique(np.geomspace(2, 128, 25).round())
    print("| σ | bits | dither | m at the transition | undecided there | at the worst m |")
    for sigma in (2, 4, 8):
        for bits, dither in ((1, False), (1, True), (2, True), (3, True), (4, True)):
            options = {"bits": bits, "dither": dither, "delta": (sigma + 2) * 2.0 ** (1 - bits)}
            ds = qe.sweep(n=64, m=rows, sigma=sigma, trials=200, **options).squeeze()
            m = abs(ds.p_delta_min + ds.p_delta_max - 1).idxmin().item()
            share = ds.count_undecided / 200
            shares = f"{share.sel(m=m).item():.1%} | {share.max().item():.1%}"
            print(f"| {sigma} | {bits} | {dither} | {m:.0f} | {shares} |", flush=True)


def fewest_bits():
    """`min_bits` for balls either side of the origin, and with one ball at the origin."""
    line = np.eye(256)[0]
    for name, (first, second) in {"either side of 0": (5, -5), "one at 0": (10, 0)}.items():
        pair = qe.Ball(first * line, 1), qe.Ball(second * line, 1)
        cold, _ = timed(qe.min_bits, *pair, seed=1)
        warm, found = timed(qe.min_bits, *pair, seed=0)
        print(f"{name}: {found.message}; {warm:.1f} s, or {cold:.1f} s with compiling", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, grids, encoding, undecided, fewest_bits)
