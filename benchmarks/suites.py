"""Every suite beside its tuned peers, on one core. It prints the manual's table as Markdown.

A run of all four also draws the manual's figures. It takes about ten minutes, and needs Linux.
"""

import argparse
import os
import shutil
import time
from pathlib import Path

import pandas as pd
import peers
from timing import start

import qeclipse_jax as qe
from qeclipse_jax.plots.report import write_bench_figures

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
TOLS = [1e-2, 1e-5]  # the table is of the last
LINEAR = [peers.highs, peers.highs_growing]
CONIC = [peers.clarabel, peers.scs, "cvxpy:clarabel", "cvxpy:ecos"]
SUITES = {
    "paper": {"method": ["auto", peers.lars, peers.moreau, peers.scs], "instances": 10},
    "large": {"method": ["auto", peers.lars, *LINEAR], "instances": 3},
    "sets": {"method": ["auto", peers.lars, *LINEAR, peers.mpax, *CONIC], "instances": 10},
    "hard": {
        "method": ["auto", peers.lars, *LINEAR, peers.mpax, "cvxpy:clarabel"],
        "instances": 12,
    },
}
NAMES = {
    "own:lars": "LARS",
    "own:moreau": "Moreau",
    "own:scs": "SCS",
    "own:highs": "whole HiGHS",
    "own:highs_growing": "growing HiGHS",
    "own:mpax": "MPAX",
    "own:clarabel": "tuned Clarabel",
    "cvxpy:clarabel": "Clarabel",
    "cvxpy:ecos": "ECOS",
}
HEADER = (
    "| Case | m × n | Problems | Compiled, ms | Direct, ms | Best peer, ms | Ratio | Direct ratio "
    "| Ratios of the other peers |\n|---|---|--:|--:|--:|---|--:|--:|---|"
)


def figure(number):
    """To two digits. A grid has no direct call."""
    return "" if pd.isna(number) else f"{float(f'{number:.2g}'):,g}"


def marked(name, row):
    """With the share that it solved, unless that is all."""
    return name if row.converged == 1 else f"{name} ({row.converged:.0%} solved)"


def line(rows):
    """Of one case. A peer that leaves a few problems unsolved may still be the best."""
    ours, *others = sorted(rows.itertuples(), key=lambda row: (row.method != "auto", row.seconds))
    best = min((row for row in others if row.converged >= 0.9), key=lambda row: row.seconds)
    ratios = [
        f"{marked(NAMES[row.method], row)} {figure(row.seconds / ours.seconds) or 'failed'}"
        for row in others
        if row is not best
    ]
    cells = [
        marked(ours.case, ours),
        f"{ours.m:,} × {ours.n:,}",
        f"{ours.problems:,}",
        figure(1e3 * ours.seconds),
        figure(1e3 * ours.direct_seconds),
        f"{marked(NAMES[best.method], best)} {figure(1e3 * best.seconds)}",
        figure(best.seconds / ours.seconds),
        figure(best.seconds / ours.direct_seconds),
        ", ".join(ratios),
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SUITES, nargs="+", default=list(SUITES))
    parser.add_argument("--cores", type=int, default=1, help="to which all processes are held")
    parser.add_argument("--out", type=Path, default=Path("qeclipse-suites"))
    options = parser.parse_args()
    # XLA and a sweep would otherwise spread over the cores. The peers' processes inherit this.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    start()
    print(f"Held to {options.cores} of them\n\n{HEADER}")

    began = time.perf_counter()
    for suite in options.only:
        out = options.out / suite
        table = qe.bench(suite=suite, **SUITES[suite], tol=TOLS, batch=1, out=out, overwrite=True)
        write_bench_figures(table, out, "png")
        if options.only == list(SUITES):
            shutil.copy(out / "work_precision.png", FIGURES / f"bench_{suite}.png")
        for _, rows in table[table.tol == TOLS[-1]].groupby("case", sort=False):
            print(line(rows), flush=True)
    print(f"\nIt took {time.perf_counter() - began:.0f} s. The reports are in {options.out}.")


if __name__ == "__main__":
    main()
