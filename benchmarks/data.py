"""Accuracy against bits beside other coders, rounding and noise, fewest bits, and large data."""

import resource
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from coders import OneAgainstOne, ProductQuantiser, QuantisedLDA, SignProjections, SoftmaxLabel
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import run_parts, timed

import qeclipse_jax as qe

DATA = {
    "digits": (load_digits, (8, 16, 24, 32, 64)),
    "wine": (load_wine, (2, 4, 8, 16)),
    "iris": (load_iris, (2, 4, 8, 16)),
    "breast cancer": (load_breast_cancer, (1, 2, 4, 8, 16)),
}
LEAST_SHOWN = 85  # per cent; the figure's curves are cut off below it
PEERS = {
    "one against one": OneAgainstOne,
    "softmax, label only": SoftmaxLabel,
    "quantised LDA": QuantisedLDA,
    "signs and neighbours": SignProjections,
    "product quantisation": ProductQuantiser,
}


class Scores(NamedTuple):
    accuracy: float  # the mean over the folds
    seconds: float  # of processor time, the median for one fit
    models: list


def scored(model, x, y):
    accuracies = []
    seconds = []
    models = []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
        began = time.process_time()
        models.append(clone(model).fit(x[train], y[train]))
        seconds.append(time.process_time() - began)
        accuracies.append(models[-1].score(x[test], y[test]))
    return Scores(np.mean(accuracies), np.median(seconds), models)


def best_peer(kind, bits, x, y):
    """Its setting, and whether to standardise, are picked by the held-out score: in its favour."""
    if bits < kind.least_bits(len(set(y))):
        return Scores(np.nan, np.nan, [])
    coders = [kind(bits, setting) for setting in kind.SETTINGS]
    models = [*coders, *(make_pipeline(StandardScaler(), coder) for coder in coders)]
    return max((scored(model, x, y) for model in models), key=lambda run: run.accuracy)


def of_certificates(run, x):
    """The bits used, how many folds certify, and the largest share of a fold that is left out."""
    certs = [model.certificate_ for model in run.models]
    most_left_out = max(len(cert.left_out) for cert in certs) / (0.8 * len(x))
    return [certs[0].bits, f"{sum(cert.certified for cert in certs)} of 5", f"{most_left_out:.1%}"]


def as_cell(run):
    return f"{run.accuracy:.1%}, {run.seconds:.2g} s" if run.models else "needs more bits"


def accuracy():
    from qeclipse_jax.sklearn import SignatureClassifier

    print("| data | budget | bits used | certified | most left out | ours |", *PEERS, sep=" | ")
    figure = Figure(figsize=(9, 6), dpi=130, layout="constrained")
    for ax, (name, (load, budgets)) in zip(figure.subplots(2, 2).flat, DATA.items(), strict=True):
        x, y = load(return_X_y=True)
        curves = []
        for bits in budgets:
            ours = scored(SignatureClassifier(bits), x, y)
            runs = [ours, *(best_peer(kind, bits, x, y) for kind in PEERS.values())]
            cells = [name, bits, *of_certificates(ours, x), *map(as_cell, runs)]
            print("", *cells, "", sep=" | ", flush=True)
            curves.append([100 * run.accuracy for run in runs])
        lines = ax.plot(budgets, curves, "o-", ms=4, label=["SignatureClassifier", *PEERS])
        lines[0].set(linewidth=2.5, markersize=7)
        ax.set(xscale="log", title=name, xlabel="budget, in bits", ylabel="held-out accuracy, %")
        ax.set_ylim(LEAST_SHOWN, 100)
        ax.set_xticks(budgets, budgets)
        ax.minorticks_off()
        ax.grid(alpha=0.25)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(Path(__file__).parents[1] / "docs/figures/accuracy.png")


def hardware():
    """What rounded weights and a guarantee under noise cost on the digits."""
    from qeclipse_jax.sklearn import SignatureClassifier

    x, y = load_digits(return_X_y=True)
    settings = [{"weight_bits": width} for width in (None, 8, 4, 2, 1)]
    settings += [{"noise": 0.1}, {"noise": 0.3}, {"noise": 0.3, "weight_bits": 4}]
    print("| budget | setting | bits used | certified | most left out | ours |")
    for bits in (64, 32):
        for setting in settings:
            run = scored(SignatureClassifier(bits, **setting), x, y)
            print(
                "", bits, setting, *of_certificates(run, x), as_cell(run), "", sep=" | ", flush=True
            )


def digits():
    x, labels = load_digits(return_X_y=True)
    print("| seed | rows | m | δ | bits | errors | seconds | accuracy with a fifth held out |")
    for seed in range(5):
        for learn in (False, True):
            seconds, cert = timed(qe.certify, x, labels, learn=learn, seed=seed)
            assert cert.verify(x, labels)
            errors = np.sum(cert.classify(cert.encode(x)) != labels)
            held = qe.certify(x, labels, learn=learn, seed=seed, holdout=0.2).holdout
            print(
                f"| {seed} | {'learned' if learn else 'random'} | {cert.m} | {cert.delta:.3g} "
                f"| {cert.bits} | {errors} | {seconds:.1f} | {held.accuracy:.1%} |"
            )


def large():
    """Ten Gaussian classes of 6,000 points in 784 dimensions, with centres about 20 apart."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(10), 6000)
    x = rng.standard_normal((60_000, 784))
    x += rng.normal(0, 0.5, (10, 784))[labels]
    for options in ({"m": 256}, {}):
        seconds, cert = timed(qe.certify, x, labels, **options)
        assert cert.verify(x, labels)
        usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = usage / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        print(f"{options}: {cert!r}, {seconds:.0f} s, peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, accuracy, hardware, digits, large, as_command=False)
