"""The true eclipse: how many trials stay undecided, and the cost beside the margin sweep."""

import argparse

from timing import medians, start

import qeclipse_jax as qe

DELTAS = (1, 4, 16, 64, 256)
TRANSITIONS = ((64, 64, 256), (32, 32, 64), (16, 16, 16), (48, 8, 8), (106, 2, 1), (64, 8, 16))


def case(**options):
    return lambda seed: qe.sweep(seed=seed, progress=False, **options)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    start()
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


if __name__ == "__main__":
    main()
