"""The true eclipse: how many trials stay undecided, and the cost beside the margin sweep."""

import time
from typing import NamedTuple

import numpy as np
from timing import medians, run_parts

import qeclipse_jax as qe
from qeclipse_jax.sensors.quantisers import Edges, Modulo, Quantiser, Uniform

DELTAS = (1, 4, 16, 64, 256)
TRANSITIONS = ((64, 64, 256), (32, 32, 64), (16, 16, 16), (48, 8, 8), (106, 2, 1), (64, 8, 16))


def case(**options):
    return lambda seed: qe.sweep(seed=seed, progress=False, **options)


def uniform():
    seconds = medians({None: case()} | {d: case(delta=d, eclipse=True) for d in DELTAS}, 3)
    counts = case(delta=DELTAS, eclipse=True)(0).count_undecided
    undecided, hardest = counts.mean(["m", "sigma"]) / 128, {"m": 256, "sigma": 1, "delta": 1}
    print(f"{counts.sel(hardest).item()} of 128 undecided at {hardest}")
    print(f"margin sweep {seconds[None]:.3f} s; {undecided.mean().item():.3%} undecided in all")
    print("| δ | undecided | seconds | times the margin sweep |")
    for delta in DELTAS:
        share, cost = undecided.sel(delta=delta).item(), seconds[delta]
        print(f"| {delta} | {share:.3%} | {cost:.2f} | {cost / seconds[None]:.1f} |")
    print("| m, σ, δ | p̄_δ | p_δ lies in | undecided | at effort 10 |")
    for m, sigma, delta in TRANSITIONS:
        options = {"m": m, "sigma": sigma, "delta": delta, "trials": 1000, "eclipse": True}
        ds, harder = case(**options)(0), case(**options, effort=10)(0)
        bracket = f"{ds.p_delta_min.item():.3f} to {ds.p_delta_max.item():.3f}"
        left = " | ".join(f"{run.count_undecided.item() / 1000:.1%}" for run in (ds, harder))
        print(f"| {m}, {sigma}, {delta} | {ds.p_bar.item():.3f} | {bracket} | {left} |")


class Sensor(NamedTuple):
    """One line of the tables for other quantisers and for noise, at n = 64."""

    name: str
    quantiser: Quantiser
    bits: int
    sigma: float
    delta: float
    noise: float = 0.0


ROWS = (8, 12, 16, 22, 30, 40, 52, 64, 76, 96, 128, 160, 200, 256, 384)
ROUNDS = 8
ROUND_TRIALS = 32
LLOYD_MAX = Edges([-0.98, 0.0, 0.98])
# For each quantiser and σ, one δ here was proved to separate most often on a coarse grid.
EDGES = [
    Sensor("Lloyd–Max", LLOYD_MAX, 2, sigma=2, delta=1),
    Sensor("Lloyd–Max", LLOYD_MAX, 2, sigma=4, delta=1),
    Sensor("Lloyd–Max", LLOYD_MAX, 2, sigma=8, delta=2),
    Sensor("Lloyd–Max", LLOYD_MAX, 2, sigma=2, delta=8),
]
MODULO = [
    Sensor("modulo", Modulo(3), 3, sigma=8, delta=4),
    Sensor("modulo", Modulo(3), 3, sigma=4, delta=3),
    Sensor("modulo", Modulo(3), 3, sigma=2, delta=3),
    Sensor("modulo", Modulo(3), 3, sigma=2, delta=2),
    Sensor("modulo", Modulo(2), 2, sigma=8, delta=12),
    Sensor("modulo", Modulo(2), 2, sigma=4, delta=6),
    Sensor("modulo", Modulo(2), 2, sigma=2, delta=8),
    Sensor("modulo", Modulo(2), 2, sigma=2, delta=5),
    Sensor("modulo", Modulo(2), 2, sigma=2, delta=4),
    Sensor("modulo", Modulo(1), 1, sigma=8, delta=24),
    Sensor("modulo", Modulo(1), 1, sigma=4, delta=16),
    Sensor("modulo", Modulo(1), 1, sigma=2, delta=16),
    Sensor("modulo", Modulo(1), 1, sigma=2, delta=12),
]
NOISE = [
    Sensor("clipped", Uniform(2), 2, sigma=2, delta=1, noise=0.25),
    Sensor("clipped", Uniform(2), 2, sigma=4, delta=1, noise=0.5),
    Sensor("clipped", Uniform(2), 2, sigma=8, delta=1, noise=1.0),
]


def one_round(sensor, seed, **options):
    """The processor's seconds for a sweep over `ROWS`, and the sweep."""
    grid = {"n": 64, "m": ROWS, "sigma": sensor.sigma, "delta": sensor.delta}
    began = time.process_time()
    ds = qe.sweep(**grid, trials=ROUND_TRIALS, seed=seed, progress=False, **options)
    return time.process_time() - began, ds


def report(sensor):
    """Sweep the sensor, and in turn the clipped one with the same bits and δ and no noise."""
    own = {"quantiser": sensor.quantiser} | ({"noise": sensor.noise} if sensor.noise else {})
    clipped = {"bits": sensor.bits}
    for options in (own, clipped):  # compile, with next to no search
        one_round(sensor, 0, **options, effort=1e-4)

    seconds = clipped_seconds = 0
    separated = np.zeros(len(ROWS))
    undecided = np.zeros(len(ROWS))
    for seed in range(ROUNDS):
        spent, ds = one_round(sensor, seed, **own)
        seconds += spent
        clipped_seconds += one_round(sensor, seed, **clipped)[0]
        separated += ds.p_delta_min.values.ravel() / ROUNDS
        undecided += ds.count_undecided.values.ravel() / (ROUNDS * ROUND_TRIALS)

    middle = np.argmin(abs(separated + undecided / 2 - 0.5))
    worst = np.argmax(undecided)
    cells = [
        f"{sensor.name} | {sensor.bits} | {sensor.sigma} | {sensor.delta} | {sensor.noise:g}",
        f"{ROUNDS * ROUND_TRIALS} | {ROWS[middle]} | {separated[middle]:.2f}",
        f"{undecided[middle]:.1%} | {undecided[worst]:.1%} at {ROWS[worst]}",
        f"{seconds:.1f} | {seconds / clipped_seconds:.1f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def table(sensors):
    print(
        "| quantiser | bits | σ | δ | noise | trials | m at the transition | separated | undecided "
        "| most undecided, at m | seconds | times the clipped sweep |"
    )
    for sensor in sensors:
        report(sensor)


def edges():
    table(EDGES)


def modulo():
    table(MODULO)


def noise():
    table(NOISE)


if __name__ == "__main__":
    run_parts(__doc__, uniform, edges, modulo, noise)
