"""How a certificate does on points that its fit never saw, and a lower bound on its accuracy."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from .._core.binomial import lower_bound
from .claims import Claims

_RISK = 0.05  # the chance that a lower bound is above the truth
# Few groups call for a stake near 1, and many for a small one. Stored bounds depend on these.
_STAKES = np.array([0.999, 0.99, 0.95, 0.85, 0.7, 0.5, 0.3, 0.15, 0.07, 0.03])


def classify_scores(
    cert: Claims, points: np.ndarray, labels: np.ndarray, clip: bool = True
) -> tuple[float, int]:
    """The share of the points that `classify` gives their own label, and how many get none."""
    if cert.delta is None:
        return 0.0, len(points)
    codes = cert.encode(points) if clip else cert._unclipped_codes(points)
    answers = cert.classify(codes)
    accuracy = float(np.mean(answers == _as_objects(labels)))
    unclassified = sum(answer is None for answer in answers)
    return accuracy, unclassified


def predict_scores(
    cert: Claims, points: np.ndarray, labels: np.ndarray, groups: np.ndarray | None
) -> dict[str, Any]:
    """The fields of `Holdout` that describe `predict`. The `groups` are numbered from 0."""
    labels = _as_objects(labels)
    is_right = np.zeros(len(points), bool)
    if cert.delta is not None:
        is_right = _as_objects(cert.predict(cert.encode(points))) == labels
    memberships = [labels == name for name in cert.labels.tolist()]
    recall = [is_right[is_own].mean() if is_own.any() else np.nan for is_own in memberships]
    scores = {"predict_accuracy": float(is_right.mean()), "recall": np.array(recall)}
    if groups is None:
        return scores | {"low": lower_bound_by_rows(int(is_right.sum()), len(points))}
    by_group = np.bincount(groups, is_right) / np.bincount(groups)
    return scores | {
        "low": lower_bound_by_groups(by_group),
        "group_accuracy": float(by_group.mean()),
    }


def _as_objects(labels: np.ndarray) -> np.ndarray:
    """Labels are compared as Python's objects, since NumPy turns some dates into integers."""
    return labels.astype(object)


def lower_bound_by_rows(right: int, count: int) -> float:
    """The one-sided Clopper–Pearson bound on the mean chance that an independent row is right.

    Each class has a fixed share of the rows, so the chances differ. That only narrows the tail of
    the count, except for the chance that at least one row is right, which the union bound covers.
    """
    if right <= 1:
        return _RISK * right / count
    return float(lower_bound(right, count, _RISK))


def lower_bound_by_groups(accuracies: np.ndarray) -> float:
    """A bound on the expected accuracy of a group, from those of independent groups.

    If the expectation is μ, then for any stake s in [0, 1] the product of 1 − s + s·accuracy/μ over
    the groups has expectation 1, and so has its mean over several stakes. By Markov's inequality
    that mean reaches 1/risk with chance at most risk. It falls as μ grows, so every μ up to the one
    where it reaches 1/risk is ruled out. Nothing is assumed of the rows within a group.
    """
    stakes = _STAKES[:, None]

    def is_ruled_out(mean: float) -> bool:
        log_products = np.log(1 - stakes + stakes * accuracies / mean).sum(axis=1)
        return bool(logsumexp(log_products) >= np.log(len(stakes) / _RISK))

    low = 0.0
    high = 1.0
    while high - low > 1e-12:
        middle = (low + high) / 2
        if is_ruled_out(middle):
            low = middle
        else:
            high = middle
    return low
