"""Draw how many rows a signal model saves: nonnegativity, sparsity, or both."""

import numpy as np
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe

N = 128
NONZEROS = 4  # in each centre
SIGMA = 1.0
DELTA = 0.25
ETA = 0.05
TRIALS = 200
ROWS = np.arange(2, 97, 2)

HEIGHT = (SIGMA + 2) / (2 * NONZEROS) ** 0.5
NONNEGATIVE = qe.Box(0.0, np.inf)
SPARSE = qe.SparseBall(np.zeros(N), NONZEROS * HEIGHT, 1)  # the ℓ₁ ball through both centres
MODELS = {
    "no model": None,
    "nonnegative": NONNEGATIVE,
    r"$\ell_1$ ball": SPARSE,
    "both": qe.Intersection(NONNEGATIVE, SPARSE),
}


def sweep_within(model):
    """With one seed, every model meets the same matrices."""

    def sets(_):
        owner = np.arange(N) // NONZEROS
        balls = [qe.Ball(HEIGHT * (owner == index), 1.0) for index in (0, 1)]
        return balls if model is None else [qe.Intersection(ball, model) for ball in balls]

    grid = {"m": ROWS, "sigma": SIGMA, "delta": DELTA, "trials": TRIALS}
    return qe.sweep(sets=sets, **grid, keep="counts").squeeze()


def signal_models():
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    ax = figure.subplots()
    for name, model in MODELS.items():
        ds = sweep_within(model)
        needed = ds.m.where(ds.p_bar >= 1 - ETA).min().item()
        print(f"{name}: {needed:g} rows; {ds.count_straddled.sum().item()} brackets straddled δ")
        (line,) = ax.plot(ROWS, ds.p_bar, "o-", markersize=3, label=f"{name}: {needed:g} rows")
        ax.fill_between(ROWS, ds.p_bar_low, ds.p_bar_high, color=line.get_color(), alpha=0.2, lw=0)
    ax.axhline(1 - ETA, color="0.6", linewidth=0.8, zorder=0)
    ax.set(xlabel="rows $m$", ylabel=r"probability that $\tau > \delta$", ylim=(-0.03, 1.03))
    settings = rf"$n$ = {N}, $\sigma$ = {SIGMA:g}, $\delta$ = {DELTA:g}, {TRIALS} trials"
    ax.set_title(f"Unit balls about sparse centres: {settings}, 95% intervals", fontsize=10)
    ax.grid(alpha=0.25)
    ax.legend(fontsize=9, loc="lower right")
    return figure


if __name__ == "__main__":
    save_figures(__doc__, signal_models)
