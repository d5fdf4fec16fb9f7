"""Draw the chance of staying apart under each matrix, and with each width of code."""

import numpy as np
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe


def sensors():
    figure = Figure(figsize=(11, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    laws = ("gaussian", "signs", "sparse", "orthogonal", "hadamard", "circulant")
    grid = {"m": range(16, 97, 2), "sigma": 4, "direction": "axis", "trials": 500}
    qe.plots.compare([qe.sweep(**grid, ensemble=law) for law in laws], left)
    grid = {"n": 64, "m": np.geomspace(2, 64, 21).round(), "sigma": 8, "trials": 500}
    widths = [qe.sweep(**grid, bits=bits, delta=10 * 2.0 ** (1 - bits)) for bits in (1, 2, 3, 4)]
    qe.plots.compare([qe.sweep(**grid, bits=1, delta=10, dither=False), *widths], right)
    return figure


if __name__ == "__main__":
    save_figures(__doc__, sensors)
