"""Compare the clipped, Lloyd–Max and modulo quantisers at equal bits, with noise and without."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from saving import save_figures
from scipy.stats import norm

import qeclipse_jax as qe

N = 32
SIGMA = 4.0
BITS = 3
ROWS = np.array([4, 6, 8, 12, 16, 24, 32, 48, 64])
OFFSETS = (0.0, 16.0)  # from the origin to the middle of the gap, at right angles to the gap
NOISES = (0.0, 0.5)
PILOT_TRIALS = 50
TRIALS = 200
DELTAS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0)
# With a period under the width of a ball's image, the search is slow and proves little.
LEAST_MODULO_DELTA = 2 * N**0.5 / 2**BITS


def lloyd_max_edges(bits):
    """The edges of least mean square error for a normal signal, with cells of mean width 1."""
    edges = norm.ppf(np.arange(1, 2**bits) / 2**bits)
    for _ in range(1000):
        ends = np.array([-np.inf, *edges, np.inf])
        centroids = -np.diff(norm.pdf(ends)) / np.diff(norm.cdf(ends))
        edges = (centroids[:-1] + centroids[1:]) / 2
    return np.round(edges / np.diff(edges).mean(), 3)


QUANTISERS = (
    ("clipped", qe.quantisers.Uniform(BITS), "#1b6ca8", "o"),
    ("Lloyd–Max", qe.quantisers.Edges(lloyd_max_edges(BITS)), "#2e8b57", "s"),
    ("modulo", qe.quantisers.Modulo(BITS), "#d1651a", "^"),
)


def sweep_of(offset, **settings):
    along, across = np.eye(N)[:2]

    def balls(sigma):
        half = (sigma / 2 + 1) * along
        return qe.Ball(offset * across + half, 1.0), qe.Ball(offset * across - half, 1.0)

    # A dither would move the edges away from where they were designed to be.
    fixed = {"m": ROWS, "sigma": SIGMA, "dither": False, "chunk": PILOT_TRIALS}
    return qe.sweep(sets=balls, **fixed, **settings).squeeze()


def at_best_delta(offset, quantiser, noise):
    """A pilot picks δ. Fresh trials then measure it, so that the choice flatters no quantiser."""

    def pilot_score(delta):
        settings = {"quantiser": quantiser, "noise": noise, "delta": delta}
        return sweep_of(offset, **settings, trials=PILOT_TRIALS, seed=1).p_delta_min.mean().item()

    least = LEAST_MODULO_DELTA if quantiser.period() else 0
    delta = max((delta for delta in DELTAS if delta >= least), key=pilot_score)
    return sweep_of(offset, quantiser=quantiser, noise=noise, delta=delta, trials=TRIALS, seed=0)


def draw(ax, offset, noise):
    total_bits = BITS * ROWS
    print(f"offset {offset:g}, noise {noise:g}, at {total_bits} bits:")
    for name, quantiser, colour, marker in QUANTISERS:
        ds = at_best_delta(offset, quantiser, noise)
        label = rf"{name}, $\delta$ = {ds.delta.item():g}"
        ax.plot(total_bits, ds.p_delta_min, marker=marker, markersize=4, color=colour, label=label)
        band = {"color": colour, "linewidth": 0}
        ax.fill_between(total_bits, ds.p_delta_min, ds.p_delta_max, alpha=0.6, **band)
        ax.fill_between(total_bits, ds.p_delta_low, ds.p_delta_high, alpha=0.12, **band)
        print(f"  {name}, δ = {ds.delta.item():g}: {ds.p_delta_min.values} apart,")
        print(f"    and {ds.count_undecided.values} trials undecided")

    place = f"{offset:g} from the origin" if offset else "About the origin"
    ax.set_title(f"{place}, with noise {noise:g}" if noise else f"{place}, no noise", fontsize=10)
    ax.set_xscale("log", base=2)
    ax.set_xticks(total_bits[::2])
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.set(xlabel="bits in a signature", ylabel="share proved apart", ylim=(-0.03, 1.03))
    ax.label_outer()
    ax.grid(alpha=0.25)
    ax.legend(fontsize=9, loc="lower right")


def findings_quantisers():
    figure = Figure(figsize=(11, 7), layout="constrained")
    panels = figure.subplots(len(OFFSETS), len(NOISES), sharex=True, sharey=True)
    for row, offset in zip(panels, OFFSETS, strict=True):
        for ax, noise in zip(row, NOISES, strict=True):
            draw(ax, offset, noise)
    settings = rf"$n$ = {N}, unit balls, $\sigma$ = {SIGMA:g}, {BITS} bits a row, {TRIALS} trials"
    bands = "Dark bands are undecided trials, and pale ones 95% intervals."
    figure.suptitle(f"{settings}.  {bands}", fontsize=10)
    return figure


if __name__ == "__main__":
    save_figures(__doc__, findings_quantisers)
