"""Scaling studies: the speed for any sets, their prediction, and the exponent's interval."""

import itertools
import time
import warnings
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import erfinv
from timing import run_parts

import qeclipse_jax as qe
from qeclipse_jax.trials.moving import at_distance

N = 256


def one_of(kind, center, rng):
    """A set of about unit radius."""
    n = len(center)
    side = round(n**0.5)
    half = rng.uniform(0.5, 1.5, n) / n**0.5
    spectrum = np.geomspace(1.5, 0.15, n // 2)
    makers = {
        "ball": lambda: qe.Ball(center, 1.0),
        "box": lambda: qe.Box(center - half, center + half),
        "ellipsoid": lambda: qe.Ellipsoid(
            center, np.linalg.qr(rng.standard_normal((n, n // 2)))[0] * spectrum
        ),
        "hull": lambda: qe.Hull(center + 2 * rng.standard_normal((200, n)) / n**0.5),
        "sparse": lambda: qe.SparseBall(center, 1.0, 8.0),
        "low rank": lambda: qe.LowRankBall(center, 1.0, 2, (side, side)),
        "intersection": lambda: qe.Intersection(
            qe.Ball(center, 1.0), qe.Box(center - half / 2, np.inf)
        ),
    }
    return makers[kind]()


def pair_of(kinds, n=N):
    rng = np.random.default_rng(0)
    line = rng.standard_normal(n)
    centers = 4 * line / np.linalg.norm(line), np.zeros(n)
    return [one_of(kind, center, rng) for kind, center in zip(kinds, centers, strict=True)]


def processor_seconds(function, **options):
    began = time.process_time()
    function(**options)
    return time.process_time() - began


def speed():
    """Beside a sweep of counts over 20 distances, which span the same trials' critical ones."""
    for kind, m in itertools.product(("box", "sparse"), ([16, 64], [64])):
        sets = pair_of([kind, kind])
        grid = {"m": m, "trials": 128, "progress": False}
        ours = partial(qe.transition, sets=sets, **grid)
        critical = ours().distance_star
        distances = np.geomspace(critical.min().item(), critical.max().item(), 20)
        sweep = partial(qe.sweep, sets=partial(at_distance, sets), sigma=distances, keep="counts")
        sweep(**grid | {"trials": 2})

        cases = ours, partial(ours, predict=False), partial(sweep, **grid)
        rounds = [[processor_seconds(case, seed=seed) for case in cases] for seed in range(3)]
        whole, alone, counts = np.median(rounds, axis=0)
        print(f"{kind}, m = {m}: counts take {counts:.2f} s of processor time, and ours", end=" ")
        print(f"{whole:.2f} s, {counts / whole:.1f}×; with no prediction {counts / alone:.1f}×")


PAIRS = (
    ("box", "box"),
    ("sparse", "sparse"),
    ("ellipsoid", "ellipsoid"),
    ("hull", "hull"),
    ("low rank", "low rank"),
    ("ball", "sparse"),
    ("ellipsoid", "box"),
    ("hull", "ball"),
    ("low rank", "box"),
    ("intersection", "sparse"),
)


def print_errors(kinds, n, deltas):
    """m* over m, at the distance where half of the trials stay apart under m rows."""
    sets = pair_of(kinds, n)
    grid = {"m": [64, 128], "delta": deltas, "levels": 0.5, "tol": 1e-3}
    ds = qe.transition(sets=sets, **grid, trials=200, predict=False, progress=False)
    print(f"{' and '.join(kinds)}, n = {n}, with {ds.count_unconverged.sum().item()} unconverged:")
    for m in grid["m"]:
        cells = []
        for delta in deltas:
            moved = at_distance(sets, ds.contour.sel(m=m, delta=delta).item())
            rows, width = qe.theory.critical_measurements(sets=moved, delta=[delta, 0])
            cells.append(f"δ = {delta:g}: {rows / m - 1:+.1%} (w² = {width:.1f})")
        print(f"  m = {m}:", ", ".join(cells), flush=True)


def prediction():
    for kinds in PAIRS:
        print_errors(kinds, N, deltas=[0.25, 1, 4])


def limits():
    """The prediction where δ dwarfs the sets, and under more rows than dimensions."""
    for kind in ("hull", "sparse"):
        print_errors([kind, kind], N, deltas=[2, 8, 32])
    print_errors(["box", "sparse"], 36, deltas=[0.25, 1, 2])


def known_law(rng, draw, trials, n):
    """A transition whose gaps are 3 + draw/√n, so that the exponent is −½."""
    gaps = 3 + draw(rng, (len(n), 1, 1, trials)) / np.sqrt(n)[:, None, None, None]
    over = "n", "ratio", "delta", "trial"
    variables = {"sigma_star": (over, gaps), "sigma_star_lower": (over, gaps), "contour": 0.0}
    return xr.Dataset(variables, {"n": n, "ratio": [0.25], "delta": [1.0]})


LAWS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "skewed": lambda rng, shape: rng.gumbel(size=shape),
    "heavy": lambda rng, shape: 1 / (2**0.5 * erfinv(rng.random(shape))),  # two points, one row
}


def coverage(studies=400):
    """How often the nominal 95% interval holds the true exponent, and a true law is rejected."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    n = np.array([128, 512, 2048])
    for name, draw in LAWS.items():
        for trials in (50, 200):
            datasets = (known_law(rng, draw, trials, n) for _ in range(studies))
            rows = [qe.theory.scaling(ds, resamples=400).iloc[0] for ds in datasets]
            covered = np.mean([r.width_exponent_low <= -0.5 <= r.width_exponent_high for r in rows])
            rejected = np.mean([not row.fits for row in rows])
            print(f"{name}, {trials} trials: covers {covered:.1%}, rejects {rejected:.1%}")


if __name__ == "__main__":
    run_parts(__doc__, speed, prediction, limits, coverage)
