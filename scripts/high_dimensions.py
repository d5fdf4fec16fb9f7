"""Draw the critical gap and the width of the transition, up to a million dimensions."""

import numpy as np
from matplotlib.figure import Figure
from saving import save_figures
from scipy.optimize import brentq

import qeclipse_jax as qe

DIMENSIONS = 2 ** np.arange(8, 21, 2)
COLUMNS_A_ROW, DELTA, TRIALS = 16, 1.0, 40
SENSORS = {"Gaussian, lazy": {"sampler": "lazy"}, "Hadamard": {"ensemble": "hadamard"}}


def predicted_gap(n):
    def spare_rows(sigma):
        rows = qe.theory.critical_measurements(n=n, sigma=sigma, radii=(1, 1), delta=DELTA)
        return n / COLUMNS_A_ROW - rows

    return brentq(spare_rows, 1, 100)


def critical_gaps(n, **sensor):
    ds = qe.transition(n=n, m=n // COLUMNS_A_ROW, delta=DELTA, trials=TRIALS, **sensor)
    assert ds.converged.all()
    return ds.sigma_star.values.ravel()


def high_dimensions():
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for (name, sensor), marker in zip(SENSORS.items(), "os", strict=True):
        gaps = np.array([critical_gaps(int(n), **sensor) for n in DIMENSIONS])
        low, middle, high = np.quantile(gaps, [0.1, 0.5, 0.9], axis=1)
        print(name, "medians", middle.round(3), "widths", (high - low).round(3))
        left.fill_between(DIMENSIONS, low, high, alpha=0.2, linewidth=0)
        left.plot(DIMENSIONS, middle, marker=marker, markersize=4, label=name)
        right.loglog(DIMENSIONS, high - low, marker=marker, markersize=4, label=name)

    predicted = np.array([predicted_gap(n) for n in DIMENSIONS])
    print("predicted", predicted.round(3))
    left.plot(DIMENSIONS, predicted, "k--", label="theory.critical_measurements")
    right.plot(DIMENSIONS, 64 / np.sqrt(DIMENSIONS), "k:", label=r"slope of $1/\sqrt{n}$")
    left.set_ylabel(r"median $\sigma^*$ (band: 0.1 to 0.9)")
    right.set_ylabel("width of the band")
    for ax in (left, right):
        ax.set_xscale("log", base=2)
        ax.set_xlabel("dimension $n$")
        ax.legend(fontsize=9)
    title = rf"$m = n/{COLUMNS_A_ROW}$, unit radii, $\delta$ = {DELTA:g}, {TRIALS} trials"
    figure.suptitle(title, fontsize=10)
    return figure


if __name__ == "__main__":
    save_figures(__doc__, high_dimensions)
