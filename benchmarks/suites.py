"""Every suite beside its tuned peers, on one core. It prints the manual's table as Markdown.

It also draws the manual's figures. It takes about ten minutes, and needs Linux.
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
SWEEP_BATCH = 32  # trials of a grid in one call, as in a sweep
TOLS = [1e-2, 1e-5]  # the table is of the last
LINEAR = [peers.highs, peers.highs_growing]
CONIC = [peers.clarabel, peers.scs, peers.ecos]
SUITES = {
    "paper": {"method": ["auto", peers.lars, peers.moreau, peers.scs], "instances": 10},
    "large": {"method": ["auto", peers.lars, *LINEAR], "instances": 3},
    "sets": {"method": ["auto", peers.lars, *LINEAR, peers.mpax, *CONIC], "instances": 10},
    "hard": {
        "method": ["auto", peers.lars, *LINEAR, peers.mpax, peers.scs, peers.clarabel],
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
    "own:clarabel": "Clarabel",
    "own:ecos": "ECOS",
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


def line(ours, peer_rows):
    """Of one case. A peer that leaves a few problems unsolved may still be the best."""
    others = list(peer_rows.sort_values("seconds").itertuples())
    case = ours.case if ours.batch == 1 else f"{ours.case}, {ours.batch} trials at a time"
    best = min(others, key=lambda row: (row.converged < 0.9, row.seconds))
    ratios = [
        f"{marked(NAMES[row.method], row)} {figure(row.seconds / ours.seconds) or 'failed'}"
        for row in others
        if row is not best
    ]
    cells = [
        marked(case, ours),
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
        asked = SUITES[suite] | {"tol": TOLS, "batch": [1, SWEEP_BATCH] if suite == "paper" else 1}
        table = qe.bench(suite=suite, **asked, out=out, overwrite=True)
        write_bench_figures(table, out, "png")
        shutil.copy(out / "work_precision.png", FIGURES / f"bench_{suite}.png")
        shown = table[(table.tol == TOLS[-1]) & (table.shared | (table.batch == 1))]
        peer_rows = shown[shown.method != "auto"]
        for ours in shown[shown.method == "auto"].itertuples():
            print(line(ours, peer_rows[peer_rows.case == ours.case]), flush=True)
    print(f"\nIt took {time.perf_counter() - began:.0f} s. The reports are in {options.out}.")


if __name__ == "__main__":
    main()
