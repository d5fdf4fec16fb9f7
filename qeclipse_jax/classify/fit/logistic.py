"""One-against-one logistic regression, by L-BFGS in NumPy, in stages that grow ever harder.

A point with the score s in one of its class's tests costs

    −log((σ(s) + floor) / (1 + floor)),

where σ is the logistic function. The floor bounds the cost of a point far on the wrong side, so the
fit gives up on it. Each test also pays penalty/2 times its normal's squared length.

The first stage should serve new points best. Later ones lower the penalty and raise the floor, so
that the loss comes nearer to a count of errors, and more of the given points come out right.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ..classifier import antisymmetric


class LossStage(NamedTuple):
    penalty: float
    floor: float


class Hyperplanes(NamedTuple):
    """Affine functions normal·x + constant, one in each row."""

    normals: np.ndarray
    constants: np.ndarray


# `docs/benchmarks.md` says how the first stage was chosen.
_STAGES = (
    LossStage(penalty=0.1, floor=0.02),
    LossStage(penalty=0.02, floor=0.1),
    LossStage(penalty=3e-3, floor=0.3),
    LossStage(penalty=1e-4, floor=1),
    LossStage(penalty=1e-6, floor=1),
)
_MOST_STEPS = 400  # in one stage
_WHITENING_SAMPLE = 8192  # points
_LEAST_SPREAD = 0.03  # so that whitening does not blow up a direction in which nothing varies


class WhitenedClasses:
    """The classes in coordinates where L-BFGS is quick.

    Attributes:
        classes: the whitened points. Each has a 1 appended, so that an affine function of a point
            is a vector of coefficients whose last is the constant.
        basis: it maps a point, less the mean, to its whitened coordinates.
        penalty_weights: with these on its squared coefficients, a function's penalty is the
            squared length of its normal, in units where the features have variance 1 on average.
    """

    def __init__(self, classes: Sequence[np.ndarray]) -> None:
        n = classes[0].shape[1]
        stride = math.ceil(sum(map(len, classes)) / max(_WHITENING_SAMPLE, 4 * n))
        sample = np.vstack([points[::stride] for points in classes])
        self._mean = sample.mean(axis=0)
        centred = sample - self._mean
        peak = np.abs(centred).max() or 1  # dividing by it keeps the squares in range
        _, singular_values, directions = np.linalg.svd(centred / peak, full_matrices=False)

        typical = np.linalg.norm(singular_values) / n**0.5 or 1
        spreads = np.hypot(singular_values / typical, _LEAST_SPREAD)
        self.basis = directions * (len(sample) ** 0.5 / peak / typical / spreads[:, None])
        self.penalty_weights = np.append(spreads**-2.0, 0)  # the constant is free
        self.classes = [
            np.column_stack([(points - self._mean) @ self.basis.T, np.ones(len(points))])
            for points in classes
        ]

    def unwhitened(self, coefficients: np.ndarray) -> Hyperplanes:
        """The same affine functions, of the points as they were given."""
        normals = coefficients[:, :-1] @ self.basis
        return Hyperplanes(normals, coefficients[:, -1] - normals @ self._mean)


def floored_loss(scores: np.ndarray, own: int, floor: float) -> tuple[float, np.ndarray]:
    """The loss of class `own` from its scores (points, classes), and its slope in each score."""
    chances = expit(scores)
    chances[:, own] = 1  # a class has no test against itself
    loss = -np.log((chances + floor) / (1 + floor)).sum()
    slopes = chances * (chances - 1) / (chances + floor)
    return loss, slopes


def gradient_by_pair(gradient: np.ndarray) -> np.ndarray:
    """Carry a gradient back through `antisymmetric`, to one entry for each pair a < b."""
    upper = np.triu_indices(len(gradient), 1)
    return (gradient - gradient.swapaxes(0, 1))[upper]


def minimise_in_stages(
    objective: Callable[[np.ndarray, LossStage], tuple[float, np.ndarray]], start: np.ndarray
) -> Iterator[np.ndarray]:
    """The minimiser of each stage, from that of the last. `objective` gives its gradient too."""
    variables = start
    for stage in _STAGES:
        options = {"maxiter": _MOST_STEPS, "ftol": 1e-7}
        found = minimize(objective, variables, (stage,), "L-BFGS-B", jac=True, options=options)
        variables = found.x
        yield variables


def logistic_hyperplanes(classes: Sequence[np.ndarray], gap: float = 0) -> Iterator[Hyperplanes]:
    """For each stage, a function for each pair a < b that aims to be positive on class a.

    A point counts as right only if it stays so when each of its features moves by `gap`/2.
    """
    data = WhitenedClasses(classes)
    shape = (math.comb(len(classes), 2), len(data.penalty_weights))

    def objective(variables: np.ndarray, stage: LossStage) -> tuple[float, np.ndarray]:
        by_pair = variables.reshape(shape)
        tests = antisymmetric(by_pair)
        total = stage.penalty / 2 * (by_pair**2 @ data.penalty_weights).sum()
        gradient = np.zeros_like(tests)
        for own, points in enumerate(data.classes):
            scores = points @ tests[own].T
            if gap:
                # The worst move lowers a score by gap/2 times its normal's ℓ₁ norm, here smoothed.
                shifts = gap / 2 * tests[own, :, :-1] @ data.basis
                shift_sizes = np.hypot(shifts, 0.01)
                scores = scores - shift_sizes.sum(axis=1)
            loss, slopes = floored_loss(scores, own, stage.floor)
            total += loss
            gradient[own] = slopes.T @ points
            if gap:
                shift_gradient = gap / 2 * (shifts / shift_sizes) @ data.basis.T
                gradient[own, :, :-1] -= slopes.sum(axis=0)[:, None] * shift_gradient
        penalty_gradient = stage.penalty * by_pair * data.penalty_weights
        return total, (gradient_by_pair(gradient) + penalty_gradient).ravel()

    for variables in minimise_in_stages(objective, np.zeros(shape).ravel()):
        yield data.unwhitened(variables.reshape(shape))
