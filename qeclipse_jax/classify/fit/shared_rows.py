"""Classifiers whose tests all read the same few rows, of several bits each.

The rows and the tests are fitted together, with the loss of `logistic.py`. Here each row's range is
[−1, 1], so a row of b bits has cells of half-width 2⁻ᵇ. A point's score is the least that clipping
and quantising can leave it, which `guarantee.py` derives:

    λ₊·min(y, 1) + λ₋·max(y, −1) − |λ|·half_widths + constant.

So the fit weighs a longer row, which resolves more finely, against the clipping that it brings.
Noise narrows each row's range by how far it can move that row, and lowers the score by how far it
can move λ·y.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..classifier import PairwiseClassifier, antisymmetric
from ..guarantee import sure_margins
from .enclosing import enclose
from .logistic import (
    SMOOTHING,
    Hyperplanes,
    LossStage,
    WhitenedClasses,
    gradient_by_pair,
    minimise_in_stages,
)
from .options import FitOptions
from .rounding import rounded
from .separation import widest_test

_USUAL_ROW_BITS = 4
_MOST_ROW_BITS = 24
_ROW_PACE = 0.1  # the rows are their variables times this, so they move more slowly than the tests
_MOST_UNMENDED = 20  # tests that the solver fails on, before it gives up on the rest


def shared_row_candidates(
    classes: Sequence[np.ndarray], options: FitOptions
) -> Iterator[PairwiseClassifier]:
    """One for each stage of the fit."""
    data = WhitenedClasses(classes, options)
    row_bits = _divide_budget(options, n=classes[0].shape[1])
    model = _SharedRowModel(data, row_bits, options)
    stages = minimise_in_stages(model.objective, model.start, data, len(row_bits), options)
    for rows, test_variables in stages:
        yield model.classifier(rows, test_variables)


def _divide_budget(options: FitOptions, n: int) -> np.ndarray:
    """The bits of each row. They differ by at most one, and the first rows have the more."""
    assert options.budget is not None
    m = options.m
    if m is None:
        # A small budget is better spent on up to three rows of two bits than on one wide row.
        wanted = max(options.budget // _USUAL_ROW_BITS, min(options.budget // 2, 3), 1)
        m = min(wanted, n, options.max_m)
    each, spare = divmod(options.budget, m)
    row_bits = np.full(m, each)
    row_bits[:spare] += 1
    return np.minimum(row_bits, _MOST_ROW_BITS)


class _SharedRowModel:
    """The loss as a function of one flat vector of variables, which holds two arrays.

    `rows` has each row's coefficients on the whitened points. `by_pair` has, for each pair a < b,
    the m entries of λ and then the constant.
    """

    def __init__(self, data: WhitenedClasses, row_bits: np.ndarray, options: FitOptions) -> None:
        self._data = data
        self._options = options
        self._row_bits = row_bits
        self._half_widths = 2.0**-row_bits
        rows = _initial_rows(data, len(row_bits), options.seed)
        by_pair = _nearest_mean_tests(data, rows)
        self._rows_shape = rows.shape
        self._rows_size = rows.size
        self._pairs_shape = by_pair.shape
        self.start = np.append(rows / _ROW_PACE, by_pair)

    def objective(self, variables: np.ndarray, stage: LossStage) -> tuple[float, np.ndarray]:
        """The loss with its penalty, and the gradient."""
        rows, by_pair = self._unflattened(variables)
        tests = antisymmetric(by_pair)

        # A test's normal is λᵀ·rows, so the sum of the squared lengths is ⟨ΛᵀΛ, rows·W·rowsᵀ⟩.
        pair_duals = by_pair[:, :-1]
        weighted_rows = rows * self._data.penalty_weights
        dual_gram = pair_duals.T @ pair_duals
        row_gram = weighted_rows @ rows.T
        total = stage.penalty / 2 * (dual_gram * row_gram).sum()
        row_gradient = stage.penalty * dual_gram @ weighted_rows

        has_noise = self._options.noise > 0
        noisy_rows = rows * self._data.noise_weights
        noise_gram = noisy_rows @ rows.T
        row_reaches = np.sqrt(np.diagonal(noise_gram))
        caps = 1 - row_reaches

        test_gradient = np.zeros_like(tests)
        for own, points in enumerate(self._data.classes):
            duals = tests[own, :, :-1]
            constants = tests[own, :, -1]
            positive = duals.clip(min=0)
            negative = duals.clip(max=0)
            dual_sizes = np.hypot(duals, 0.1)  # |λ|, smoothed
            images = points @ rows.T
            capped_above = np.minimum(images, caps)
            capped_below = np.maximum(images, -caps)
            worst_constants = constants - dual_sizes @ self._half_widths
            if has_noise:
                noise_costs = np.sqrt((duals @ noise_gram * duals).sum(axis=1) + SMOOTHING**2)
                worst_constants -= noise_costs
            scores = capped_above @ positive.T + capped_below @ negative.T + worst_constants
            loss, slopes = self._data.floored_loss(scores, own, stage.floor)
            total += loss

            by_constant = slopes.sum(axis=0)
            through_images = np.where(duals > 0, slopes.T @ capped_above, slopes.T @ capped_below)
            through_sizes = by_constant[:, None] * duals / dual_sizes * self._half_widths
            test_gradient[own, :, :-1] = through_images - through_sizes
            test_gradient[own, :, -1] = by_constant
            # A capped image does not move with its row.
            by_above = slopes @ positive
            by_below = slopes @ negative
            by_image = np.where(images < caps, by_above, 0) + np.where(images > -caps, by_below, 0)
            row_gradient += by_image.T @ points
            if has_noise:
                scaled_duals = (by_constant / noise_costs)[:, None] * duals
                test_gradient[own, :, :-1] -= scaled_duals @ noise_gram
                row_gradient -= scaled_duals.T @ duals @ noisy_rows
                by_cap = np.where(images < caps, 0, by_above) - np.where(
                    images > -caps, 0, by_below
                )
                by_squared_reach = by_cap.sum(axis=0) / np.where(row_reaches > 0, row_reaches, 1)
                row_gradient -= by_squared_reach[:, None] * noisy_rows

        pair_gradient = gradient_by_pair(test_gradient)
        pair_gradient[:, :-1] += stage.penalty * pair_duals @ row_gram
        return total, np.append(_ROW_PACE * row_gradient, pair_gradient)

    def classifier(self, rows: Hyperplanes, test_variables: np.ndarray) -> PairwiseClassifier:
        """The same rows and tests, scaled so that δ = 1 and the range [−1, 1] starts at code 0."""
        phi = _ROW_PACE * rows.normals
        row_constants = _ROW_PACE * rows.constants
        by_pair = test_variables.reshape(self._pairs_shape)
        duals = by_pair[:, :-1]
        test_constants = by_pair[:, -1]
        cell_widths = 2 * self._half_widths
        return PairwiseClassifier.from_pairs(
            phi=rounded(phi / cell_widths[:, None], self._options.weight_bits),
            dither=(row_constants + 1) / cell_widths,
            delta=1.0,
            row_bits=self._row_bits,
            duals=duals * cell_widths,
            thresholds=-(duals @ row_constants + test_constants),
        )

    def _unflattened(self, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, by_pair = np.split(variables, [self._rows_size])
        return _ROW_PACE * rows.reshape(self._rows_shape), by_pair.reshape(self._pairs_shape)


def _class_means(data: WhitenedClasses) -> np.ndarray:
    return np.stack([points.mean(axis=0) for points in data.classes])


def _initial_rows(data: WhitenedClasses, m: int, seed: int) -> np.ndarray:
    """Random mixtures of the directions in which the classes' means differ most."""
    rng = np.random.default_rng(seed)
    means = _class_means(data)
    directions = np.linalg.svd(means[:, :-1], full_matrices=False).Vh
    leading = directions[: min(m, len(means) - 1)]
    mixture = np.linalg.qr(rng.standard_normal((m, len(leading)))).Q
    rows = mixture @ leading
    rows += 0.05 * rows.std() * rng.standard_normal(rows.shape)
    # The range [−1, 1] then holds 2.5 standard deviations on each side.
    rows = rows / (2.5 * np.linalg.norm(rows, axis=1, keepdims=True))
    return np.pad(rows, ((0, 0), (0, 1)))  # with constants of zero


def _nearest_mean_tests(data: WhitenedClasses, rows: np.ndarray) -> np.ndarray:
    """For each pair, λ and the constant of the hyperplane midway between the means' images."""
    images = _class_means(data) @ rows.T
    a, b = np.triu_indices(len(images), 1)
    variance = np.mean([(points @ rows.T).var(axis=0) for points in data.classes]) + 0.01
    duals = (images[a] - images[b]) / (2 * variance)
    constants = -(duals * (images[a] + images[b])).sum(axis=1) / 2
    return np.column_stack([duals, constants])


def with_solved_tests(
    classifier: PairwiseClassifier, classes: Sequence[np.ndarray], options: FitOptions
) -> PairwiseClassifier:
    """Each test that is not sure gives way to the solver's, where that has a margin above δ."""
    sets = [enclose(points, options) for points in classes]
    unsure_pairs = np.argwhere(np.triu(sure_margins(classifier, sets) == 0))
    phi = classifier.phi
    duals = classifier.duals.copy()
    thresholds = classifier.thresholds.copy()
    largest_class = max(len(class_set.points) for class_set in sets)
    images = [class_set.image(phi) for class_set in sets]
    unmended = 0
    for a, b in unsure_pairs:
        if options.on_step:
            options.on_step(1)
        test = widest_test(phi, sets[a], sets[b], largest_class, [images[a], images[b]])
        if classifier.quantiser.separates(test.margin):
            duals[a, b] = test.dual
            duals[b, a] = -test.dual
            thresholds[a, b] = test.threshold
            thresholds[b, a] = -test.threshold
        else:
            unmended += 1
            if unmended > _MOST_UNMENDED:
                break
    return replace(classifier, duals=duals, thresholds=thresholds)
