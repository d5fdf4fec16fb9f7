"""Draw the paper's Figures 1 and 2, the second on a finer grid and with the theory.

Takes under a minute.
"""

from functools import cache

import numpy as np
from figure1 import figure1
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe
from qeclipse_jax.theory import rules


@cache
def fine_sweep():
    rows = np.geomspace(2, 256, 29).round()
    return qe.sweep(m=rows, sigma=np.geomspace(1, 512, 37), trials=1024)


def first_trials(ds):
    """The paper's minimum is over 128 trials."""
    return ds.assign(tau_min=ds.tau[..., :128].min("trial")).assign_coords(trials=128)


def figure2(theory=False):
    figure = Figure(figsize=(11, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    qe.plots.tau_min(first_trials(fine_sweep()), left, theory=theory)
    qe.plots.probability(fine_sweep(), right, theory=theory)
    return figure


def figure2_theory():
    ds = fine_sweep()
    print(qe.theory.fit(ds.isel(trial=slice(128))).message)
    print(qe.theory.fit(ds).message)
    print("misfit of m*, everywhere and in its range:", end=" ")
    print(*(f"{rules.critical_misfit(ds, 1, only):.3f}" for only in (False, True)))
    return figure2(theory=True)


if __name__ == "__main__":
    save_figures(__doc__, figure1, figure2, figure2_theory)
