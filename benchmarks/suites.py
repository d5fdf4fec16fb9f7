"""Every suite beside its peers. It draws the manual's figures, and takes about ten minutes."""

import argparse
import shutil
from pathlib import Path

import peers
from timing import start

import qeclipse_jax as qe
from qeclipse_jax.plots.report import write_bench_figures

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
LINEAR = [peers.highs, peers.mpax]
METHODS = {
    "paper": ["auto", "interior", peers.lars, peers.moreau, "cvxpy:scs"],
    "large": ["auto", peers.lars, peers.highs],
    "sets": ["auto", "splitting", peers.lars, *LINEAR, "cvxpy:clarabel"],
    "hard": ["auto", "interior", peers.lars, *LINEAR, "cvxpy:clarabel"],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=METHODS, nargs="+", default=list(METHODS))
    parser.add_argument("--out", type=Path, default=Path("qeclipse-suites"))
    options = parser.parse_args()
    start()
    for suite in options.only:
        out = options.out / suite
        batch = [1, 32] if suite == "paper" else 1
        asked = {"method": METHODS[suite], "tol": [1e-2, 1e-5], "batch": batch}
        table = qe.bench(suite=suite, **asked, out=out, overwrite=True)
        write_bench_figures(table, out, "png")
        shutil.copy(out / "work_precision.png", FIGURES / f"bench_{suite}.png")
        ours = table[table.method == "auto"].groupby(["case", "tol"]).seconds.min()
        table["times"] = table.seconds / ours[list(zip(table.case, table.tol, strict=True))].values
        shown = ["case", "method", "tol", "batch", "seconds", "times", "worst_gap", "converged"]
        print(table[shown].to_string(index=False, float_format="{:.3g}".format), flush=True)
