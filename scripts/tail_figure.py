"""Draw log η against m for several δ, and print the rows that each decade costs."""

import numpy as np
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe

N, SIGMA = 256, 4


def tail():
    pair, results = (qe.Ball((SIGMA + 2) * np.eye(N)[0], 1), qe.Ball(np.zeros(N), 1)), []
    for delta in (0, 0.5, 1):
        curve = [qe.failure_probability(*pair, 24, delta)]
        while curve[-1].estimate > 1e-11:
            curve.append(qe.failure_probability(*pair, curve[-1].m + 8, delta))
        decades, m = np.transpose([(-np.log10(own.estimate), own.m) for own in curve])
        at = np.interp([2, 5, 8, 11], decades, m)
        print(f"δ = {delta}: m = {at.round()} at 2, 5, 8 and 11 decades;", end=" ")
        print(f"rows for each decade between them: {(np.diff(at) / 3).round(1)}")
        results += curve
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    qe.plots.tail(results, figure.subplots(), n=N, sigma=SIGMA)
    return figure


if __name__ == "__main__":
    save_figures(__doc__, tail)
