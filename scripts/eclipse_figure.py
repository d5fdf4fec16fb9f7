"""Draw the three probabilities against m, and the phase diagram over δ and σ."""

import numpy as np
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe


def eclipse():
    figure = Figure(figsize=(11, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    rows = np.geomspace(2, 256, 29).round()
    qe.plots.probabilities(qe.sweep(m=rows, sigma=8, delta=12, trials=1024, eclipse=True), left)
    plane = {"sigma": np.geomspace(1, 256, 25), "delta": np.geomspace(0.5, 4096, 27)}
    qe.plots.phase_diagram(qe.sweep(m=32, **plane, trials=512, eclipse=True), right)
    return figure


if __name__ == "__main__":
    save_figures(__doc__, eclipse)
