"""Draw the paper's Figures 1 and 2, the second on a finer grid. Takes under a minute."""

import numpy as np
from figure1 import figure1
from matplotlib.figure import Figure
from saving import save_figures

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


if __name__ == "__main__":
    save_figures(__doc__, figure1, figure2)
