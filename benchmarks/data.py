"""Accuracy against bits beside other coders, the fewest bits for the digits, and large data."""

import resource
import sys
from pathlib import Path

import numpy as np
from coders import ProductQuantiser, QuantisedLDA, SignProjections
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.model_selection import StratifiedKFold, cross_validate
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
PEERS = {
    "quantised LDA": QuantisedLDA,
    "signs and neighbours": SignProjections,
    "product quantisation": ProductQuantiser,
}


def scored(model, x, y):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return cross_validate(model, x, y, cv=folds, return_estimator=True, error_score="raise")


def best_peer(kind, bits, x, y):
    """Its setting, and whether to standardise, are picked by the held-out score: in its favour."""
    coders = [kind(bits, setting) for setting in kind.SETTINGS]
    models = [*coders, *(make_pipeline(StandardScaler(), coder) for coder in coders)]
    return max((scored(model, x, y) for model in models), key=lambda run: run["test_score"].mean())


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
            certs = [model.certificate_ for model in ours["estimator"]]
            training_points = 0.8 * len(x)
            most_left_out = max(len(cert.left_out) for cert in certs) / training_points
            cells = [
                name,
                bits,
                certs[0].bits,
                f"{sum(c.certified for c in certs)} of 5",
                f"{most_left_out:.1%}",
            ]
            cells += [
                f"{r['test_score'].mean():.1%}, {np.median(r['fit_time']):.2g} s" for r in runs
            ]
            print("", *cells, "", sep=" | ", flush=True)
            curves.append([100 * run["test_score"].mean() for run in runs])
        ax.plot(budgets, curves, "o-", label=["SignatureClassifier", *PEERS])
        ax.set(xscale="log", title=name, xlabel="budget, in bits", ylabel="held-out accuracy, %")
        ax.set_xticks(budgets, budgets)
        ax.minorticks_off()
        ax.grid(alpha=0.25)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(Path(__file__).parents[1] / "docs/figures/accuracy.png")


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
    run_parts(__doc__, accuracy, digits, large, as_command=False)
