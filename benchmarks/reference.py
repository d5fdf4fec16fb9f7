"""The reference grid beside its peers, on the same problems. Takes two or three minutes."""

import argparse
import resource
import sys
from functools import partial

import numpy as np
import peers
from timing import command_seconds, start, timed

import qeclipse_jax as qe
from qeclipse_jax._core.arrays import dot
from qeclipse_jax.experiments.describe import describe_sweep
from qeclipse_jax.experiments.runner import Runner

TRIALS = 128
LONG = 10_000  # trials of the sweep that keeps only counts


def draw_and_gram(inputs, projection):
    """An observable that solves nothing, so its time is a floor for the sweep's."""
    phi = projection.trial.phi
    return dot(dot(phi, phi.T), phi[0])


def problem(ds, trial):
    emb, a, _ = qe.replay(ds, m=256, sigma=1, trial=trial)
    return emb.phi.astype(float), a.center.astype(float) / 3, ds.m.values, ds.sigma.values, 2.0


def counts(peer_trials):
    """Beside LARS, both as it solves every margin and with the same early stop."""
    sweep = partial(qe.sweep, trials=LONG, keep="counts", progress=False)
    ds, whole = sweep(), qe.sweep(trials=peer_trials, progress=False)
    ours, full, early, wrong = [], [], [], 0
    for trial in range(peer_trials):
        arguments, tau = problem(ds, trial), whole.tau.values[..., trial].astype(float)
        with peers.one_thread():
            stops = peers.lars_stops(*arguments, 1.0, ds.tau_min.values)
            full.append(timed(peers.lars, *arguments, tau[:, 0])[0])
            seconds, lower = timed(peers.lars_counts, *arguments, stops)
        early.append(seconds)
        wrong += int(((lower > 1) != (tau > 1)).sum())
        if trial % 8 == 0:
            ours.append(timed(sweep, seed=trial + 1)[0])
    warm = np.median(ours)
    print(f"{LONG:,} trials keeping counts: {warm:.2f} s; LARS differs in {wrong} counts")
    for name, times in (("every margin", full), ("the same early stop", early)):
        seconds = LONG * np.mean(times)
        print(f"LARS, {name}: {seconds:.0f} s scaled up from {peer_trials}, {seconds / warm:.0f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-trials", type=int, default=3)
    parser.add_argument("--library", action="store_true", help="leave XLA_FLAGS as they are")
    parser.add_argument("--counts", action="store_true", help="time the long sweep instead")
    options = parser.parse_args()
    if options.counts:
        start(as_command=not options.library)
        return counts(16 * options.peer_trials)
    cold, cached = command_seconds(sys.executable).values()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # kB on Linux
    start(as_command=not options.library)
    sweep = qe.sweep
    first, ds = timed(sweep, progress=False)
    floor = Runner.of(describe_sweep(), draw_and_gram, trials=TRIALS)
    runs, ours, floors = [], [], []

    def take_a_turn():
        for _ in range(3):
            seconds, run = timed(sweep, seed=len(runs) + 1, progress=False)
            runs.append(run)
            ours.append(seconds)
            floors.append(timed(list, floor.run([range(TRIALS)], lambda *_: None))[0])

    def lars(*arguments, trial):
        return peers.lars(*arguments, stop=ds.tau.values[:, 0, trial].astype(float))

    solvers = {
        "CVXPY + ECOS, SCS where it fails": partial(peers.conic, solvers=["ECOS", "SCS"]),
        "CVXPY + Clarabel": partial(peers.conic, solvers=["CLARABEL"]),
        "CVXPY + SCS": partial(peers.conic, solvers=["SCS"]),
        "Moreau, batched": peers.moreau_batch,
        "lars_path_gram, one thread": lars,
    }
    rows = []
    for name, solve in solvers.items():
        times, worst = [], 0
        for trial in range(options.peer_trials * (8 if solve is lars else 1)):
            arguments = problem(ds, trial)
            if solve is lars:
                with peers.one_thread():
                    seconds, tau = timed(lars, *arguments, trial=trial)
            else:
                seconds, tau = timed(solve, *arguments)
            times.append(seconds)
            error = np.abs(tau - ds.tau.values[..., trial]) / (ds.sigma.values + 2)
            worst = np.maximum(worst, error.max())
            if trial < options.peer_trials:
                take_a_turn()
        rows.append((name, len(times), TRIALS * np.median(times), worst))

    warm = np.median(ours)
    print(f"warm {warm:.4f} s, {warm / np.median(floors):.1f} times the draws and G alone")
    print(
        f"compile {first - warm:.1f} s; command {cold:.1f} s cold, {cached:.1f} s cached; "
        f"peak {peak:.2f} GB"
    )
    steps, converged = (np.array([run[name] for run in runs]) for name in ("steps", "converged"))
    print(f"{len(runs)} seeds: steps {steps.mean():.1f} mean, {steps.max()} most; ", end="")
    print(f"converged {converged.mean(axis=(1, 2, 3)).min():.3%} in the worst seed")
    exact = (sweep(seed=run.seed, dtype="float64", progress=False) for run in runs)
    pairs = zip(runs, exact, strict=True)
    false = sum(int(((a.lower > b.upper) | (a.upper < b.lower)).sum()) for a, b in pairs)
    print(f"{false} of {steps.size:,} brackets miss the float64 one")
    print("| peer | trials timed | seconds, scaled up | warm | cold | disagreement / ‖c‖ |")
    for name, count, seconds, worst in rows:
        ratios = f"{seconds / warm:,.0f}× | {seconds / cold:,.1f}×"
        print(f"| {name} | {count} | {seconds:.1f} | {ratios} | {worst:.0e} |")


if __name__ == "__main__":
    main()
