"""Draw the error of distances estimated from signatures, against m and δ."""

import jax
import numpy as np
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe

ROWS, DELTAS, TRIALS = 2 ** np.arange(2, 11), 2.0 ** np.arange(-3, 8), 2000


@jax.jit
def errors(delta):
    """The root mean square error at each m, for two points one unit apart."""

    def trial(key):
        emb = qe.draw_embedding(key, int(ROWS[-1]), 2, delta)
        first, second = emb.codes(np.array([[0.0, 0.0], [0.6, 0.8]]))
        leading = (qe.Embedding(emb.phi[:m], emb.dither[:m], delta) for m in ROWS)
        return [e.distance(first[:m], second[:m]) for e, m in zip(leading, ROWS, strict=True)]

    estimates = jax.numpy.stack(jax.vmap(trial)(jax.random.split(jax.random.key(0), TRIALS)))
    return ((estimates - 1) ** 2).mean(axis=1) ** 0.5


def distortion():
    table = np.array([errors(delta) for delta in DELTAS])
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for delta, curve in zip(DELTAS[1::3], table[1::3], strict=True):
        left.plot(ROWS, curve, "o-", ms=3, label=rf"$\delta = {delta:g}$")
    left.plot(ROWS, np.sqrt((np.pi / 2 - 1) / ROWS), "k--", lw=1, label="no quantiser")
    for m, curve in zip(ROWS[::2], table.T[::2], strict=True):
        right.plot(DELTAS, curve, "o-", ms=3, label=f"$m = {m}$")
    left.set(xlabel="rows $m$", ylabel="relative error (root mean square)", yscale="log")
    right.set(xlabel=r"$\delta$, in units of the distance")
    for ax in (left, right):
        ax.set_xscale("log", base=2)
        ax.grid(alpha=0.25)
        ax.legend(fontsize=8)
    return figure


if __name__ == "__main__":
    save_figures(__doc__, distortion)
