"""Draw the paper's Figures 1 and 2, the second on a finer grid. Takes under a minute."""

import argparse
from pathlib import Path

import numpy as np
from figure1 import figure1
from matplotlib.figure import Figure

import qeclipse_jax as qe


def figure2():
    rows = np.geomspace(2, 256, 29).round()
    ds = qe.sweep(m=rows, sigma=np.geomspace(1, 512, 37), trials=1024)
    figure = Figure(figsize=(11, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    # The paper's minimum is over 128 trials.
    first = ds.tau.isel(trial=slice(128)).min("trial")
    qe.plots.tau_min(ds.assign(tau_min=first).assign_attrs(trials=128), left)
    qe.plots.probability(ds, right)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("qeclipse-figures"))
    parser.add_argument("--format", choices=["png", "pdf", "svg"], default="png")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for draw in (figure1, figure2):
        path = options.out / f"{draw.__name__}.{options.format}"
        draw().savefig(path, dpi=130, bbox_inches="tight")
        print(path)


if __name__ == "__main__":
    main()
