"""One-against-one logistic regression, by L-BFGS in NumPy, in stages that grow ever harder.

A point with the score s in one of its class's tests costs

    −log((σ(s) + floor) / (1 + floor)),

where σ is the logistic function. The floor bounds the cost of a point far on the wrong side, so the
fit gives up on it. The cost is multiplied by the point's weight, and the score is the least that
the noise can leave. Each test also pays penalty/2 times its normal's squared length.

The first stage should serve new points best. Later ones lower the penalty and raise the floor, so
that the loss comes nearer to a count of errors, and more of the given points come out right.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from ..classifier import antisymmetric
from .options import FitOptions
from .rounding import best_limits, rounded_within


class LossStage(NamedTuple):
    penalty: float
    floor: float


class Hyperplanes(NamedTuple):
    """Affine functions normal·x + constant, one in each row."""

    normals: np.ndarray
    constants: np.ndarray


# The loss and its gradient, from a flat vector of variables.
Objective = Callable[[np.ndarray, LossStage], tuple[float, np.ndarray]]

# The first stage was chosen on other data than those that `docs/data.md` reports on.
_STAGES = (
    LossStage(penalty=0.1, floor=0.02),
    LossStage(penalty=0.02, floor=0.1),
    LossStage(penalty=3e-3, floor=0.3),
    LossStage(penalty=1e-4, floor=1),
    LossStage(penalty=1e-6, floor=1),
)
_MOST_STEPS = 400  # in one stage
_MOST_STEPS_TIMES_PAIRS = 2**19  # so that a hundred classes take seconds
_FIXED_SHARES = (0, 0.5, 0.75, 0.875, 0.95, 1)  # of a row's entries, in each round of rounding
SMOOTHING = 0.01  # of a norm, in units of a score, so that it has a gradient at zero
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
        noise_weights: with these, it is the square of the most that the noise can change it.
        weights: for each class, the weight of each of its points.
    """

    def __init__(self, classes: Sequence[np.ndarray], options: FitOptions) -> None:
        n = classes[0].shape[1]
        stride = math.ceil(sum(map(len, classes)) / max(_WHITENING_SAMPLE, 4 * n))
        sample = np.vstack([points[::stride] for points in classes])
        sample_weights = np.concatenate([weights[::stride] for weights in options.weights])
        self._mean = np.average(sample, axis=0, weights=sample_weights)
        centred = (sample - self._mean) * np.sqrt(sample_weights / sample_weights.mean())[:, None]
        peak = np.abs(centred).max() or 1  # dividing by it keeps the squares in range
        _, singular_values, directions = np.linalg.svd(centred / peak, full_matrices=False)

        typical = np.linalg.norm(singular_values) / n**0.5 or 1
        spreads = np.hypot(singular_values / typical, _LEAST_SPREAD)
        self.basis = directions * (len(sample) ** 0.5 / peak / typical / spreads[:, None])
        self.penalty_weights = np.append(spreads**-2.0, 0)  # the constant is free
        self.noise_weights = np.append(np.square(options.noise * self.basis).sum(axis=1), 0)
        self.weights = options.weights
        self.classes = [
            np.column_stack([(points - self._mean) @ self.basis.T, np.ones(len(points))])
            for points in classes
        ]

    def hyperplanes(self, normals: np.ndarray, values_at_mean: np.ndarray) -> Hyperplanes:
        """Affine functions of the points as they were given."""
        return Hyperplanes(normals, values_at_mean - normals @ self._mean)

    def floored_loss(self, scores: np.ndarray, own: int, floor: float) -> tuple[float, np.ndarray]:
        """The loss of class `own` from its scores (points, classes), and its slope in each."""
        weights = self.weights[own][:, None]
        chances = expit(scores)
        chances[:, own] = 1  # a class has no test against itself
        loss = -(weights * np.log((chances + floor) / (1 + floor))).sum()
        slopes = weights * chances * (chances - 1) / (chances + floor)
        return loss, slopes


def gradient_by_pair(gradient: np.ndarray) -> np.ndarray:
    """Carry a gradient back through `antisymmetric`, to one entry for each pair a < b."""
    upper = np.triu_indices(len(gradient), 1)
    return (gradient - gradient.swapaxes(0, 1))[upper]


def minimise_in_stages(
    objective: Objective,
    start: np.ndarray,
    data: WhitenedClasses,
    row_count: int,
    options: FitOptions,
) -> Iterator[tuple[Hyperplanes, np.ndarray]]:
    """The minimiser of each stage, from that of the last.

    The variables begin with the coefficients of `row_count` affine functions, which will be the
    rows of Φ. Each stage gives those functions, and the other variables.
    """
    coefficient_count = row_count * len(data.penalty_weights)
    variables = start
    for stage in _STAGES:
        variables = _minimise(objective, variables, stage, options)
        coefficients = variables[:coefficient_count].reshape(row_count, -1)
        normals = coefficients[:, :-1] @ data.basis
        unrounded = np.append(coefficients[:, -1], variables[coefficient_count:])
        if options.weight_bits is not None:
            normals, unrounded = _round_gradually(
                objective, normals, unrounded, stage, data, options
            )
        yield data.hyperplanes(normals, unrounded[:row_count]), unrounded[row_count:]


def _minimise(
    objective: Objective,
    start: np.ndarray,
    stage: LossStage,
    options: FitOptions,
    bounds: Bounds | None = None,
) -> np.ndarray:
    pair_count = math.comb(len(options.weights), 2)
    steps = min(_MOST_STEPS_TIMES_PAIRS // pair_count, _MOST_STEPS)
    if bounds is not None:  # a round of rounding, which starts near its minimum
        steps //= 4

    def report_step(_: np.ndarray) -> None:
        if options.on_step:
            options.on_step(1)

    found = minimize(
        objective,
        start,
        (stage,),
        "L-BFGS-B",
        jac=True,
        bounds=bounds,
        callback=report_step,
        options={"maxiter": steps, "ftol": 1e-7},
    )
    return found.x


def _round_gradually(
    objective: Objective,
    normals: np.ndarray,
    unrounded: np.ndarray,
    stage: LossStage,
    data: WhitenedClasses,
    options: FitOptions,
) -> tuple[np.ndarray, np.ndarray]:
    """Round the normals' entries, the largest first, and train all the rest again after each round.

    So the entries that are still free make up for those that are fixed. `unrounded` holds each
    function's constant, and then the other variables.
    """
    assert options.weight_bits is not None
    row_count, n = normals.shape
    limits = best_limits(normals, options.weight_bits)

    # An entry can be fixed only in the features' own coordinates. There L-BFGS sees it times its
    # column's spread, which is as near to whitening as that allows.
    unwhitening = data.basis.T / np.square(data.basis).sum(axis=1)  # the rows are orthogonal
    spreads = np.linalg.norm(unwhitening, axis=1)
    spreads[spreads == 0] = spreads.max()
    to_coefficients = unwhitening / spreads[:, None]

    def by_entry(variables: np.ndarray, stage: LossStage) -> tuple[float, np.ndarray]:
        entries, constants, others = np.split(variables, [normals.size, normals.size + row_count])
        coefficients = np.column_stack([entries.reshape(-1, n) @ to_coefficients, constants])
        loss, gradient = objective(np.append(coefficients, others), stage)
        by_coefficient = gradient[: coefficients.size].reshape(coefficients.shape)
        by_entries = (by_coefficient[:, :-1] @ to_coefficients.T).ravel()
        by_others = gradient[coefficients.size :]
        return loss, np.concatenate([by_entries, by_coefficient[:, -1], by_others])

    is_fixed = np.zeros(normals.shape, bool)
    no_limit = np.full(len(unrounded), np.inf)
    for share in _FIXED_SHARES:
        # The first round fixes the largest entry at the limit, where `integer_form` expects it.
        order = np.argsort(np.where(is_fixed, -np.inf, -np.abs(normals)), axis=1)
        np.put_along_axis(is_fixed, order[:, : max(round(share * n), 1)], True, axis=1)
        nearest = rounded_within(normals, limits, options.weight_bits)
        lowest = np.append(np.where(is_fixed, nearest, -limits) * spreads, -no_limit)
        highest = np.append(np.where(is_fixed, nearest, limits) * spreads, no_limit)
        start = np.append(normals * spreads, unrounded).clip(lowest, highest)
        found = _minimise(by_entry, start, stage, options, Bounds(lowest, highest))
        entries, unrounded = np.split(found, [normals.size])
        normals = entries.reshape(-1, n) / spreads
    return normals, unrounded


def logistic_hyperplanes(
    classes: Sequence[np.ndarray], options: FitOptions, gap: float = 0
) -> Iterator[Hyperplanes]:
    """For each stage, a function for each pair a < b that aims to be positive on class a.

    A point counts as right only if it stays so when each of its features moves by `gap`/2.
    """
    data = WhitenedClasses(classes, options)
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
                shift_sizes = np.hypot(shifts, SMOOTHING)
                scores = scores - shift_sizes.sum(axis=1)
            if options.noise:
                noise_costs = np.sqrt(tests[own] ** 2 @ data.noise_weights + SMOOTHING**2)
                scores = scores - noise_costs
            loss, slopes = data.floored_loss(scores, own, stage.floor)
            total += loss
            gradient[own] = slopes.T @ points
            if gap:
                shift_gradient = gap / 2 * (shifts / shift_sizes) @ data.basis.T
                gradient[own, :, :-1] -= slopes.sum(axis=0)[:, None] * shift_gradient
            if options.noise:
                by_squared_cost = slopes.sum(axis=0) / noise_costs
                gradient[own] -= by_squared_cost[:, None] * tests[own] * data.noise_weights
        penalty_gradient = stage.penalty * by_pair * data.penalty_weights
        return total, (gradient_by_pair(gradient) + penalty_gradient).ravel()

    start = np.zeros(shape).ravel()
    for hyperplanes, _ in minimise_in_stages(objective, start, data, shape[0], options):
        yield hyperplanes


def hyperplanes_of_pair(
    images: Sequence[np.ndarray], weights: list[np.ndarray], options: FitOptions, gap: float = 0
) -> Iterator[Hyperplanes]:
    """The same for the images of two classes. These are tests and not rows, so none is rounded."""
    return logistic_hyperplanes(images, replace(options, weights=weights, weight_bits=None), gap)
