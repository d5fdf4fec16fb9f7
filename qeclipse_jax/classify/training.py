"""Fit rows and pairwise tests for new points: a regularised logistic loss, by L-BFGS in NumPy.

Each function yields the rule that should serve new points best, and then ever harder ones, which
give that up to get more of the given points right. They are only proposals.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from .rule import Rule, mirrored

# The weight of the penalty on a test's normal, and the chance floor below which a point is given
# up. `docs/benchmarks.md` says how the first pair was chosen.
_STAGES = ((0.1, 0.02), (0.02, 0.1), (3e-3, 0.3), (1e-4, 1), (1e-6, 1))
_STEPS = 400
_SAMPLE = 8192  # points from which to whiten


class _Whitened:
    """The classes in coordinates where L-BFGS is quick, each point with a 1 appended."""

    def __init__(self, classes: Sequence[np.ndarray]) -> None:
        total, n = sum(map(len, classes)), classes[0].shape[1]
        stride = -(-total // max(_SAMPLE, 4 * n))
        sample = np.vstack([points[::stride] for points in classes])
        self.mean = sample.mean(axis=0)
        top = np.abs(sample - self.mean).max() or 1
        _, sizes, axes = np.linalg.svd((sample - self.mean) / top, full_matrices=False)
        unit = np.linalg.norm(sizes) / n**0.5 or 1  # in which a feature has variance 1 on average
        spreads = np.hypot(sizes / unit, 0.03)
        self.basis = axes * (len(sample) ** 0.5 / top / unit / spreads[:, None])
        self.costs = np.append(spreads**-2.0, 0)  # of each coordinate, in a normal's squared length
        self.classes = [
            np.column_stack([(points - self.mean) @ self.basis.T, np.ones(len(points))])
            for points in classes
        ]

    def original(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same affine functions of the points as given: normals, and constants."""
        normals = rows[:, :-1] @ self.basis
        return normals, rows[:, -1] - normals @ self.mean


def _loss(scores: np.ndarray, own: int, floor: float) -> tuple[float, np.ndarray]:
    """Of one class's points in its tests against the others, and its slope in each score."""
    chance = expit(scores)
    chance[:, own] = 1
    loss = -np.log((chance + floor) / (1 + floor)).sum()
    return loss, chance * (chance - 1) / (chance + floor)


def _paired(slopes: np.ndarray) -> np.ndarray:
    """The transpose of `mirrored`."""
    return (slopes - slopes.swapaxes(0, 1))[np.triu_indices(len(slopes), 1)]


def _stages(objective: Callable, start: np.ndarray) -> Iterator[np.ndarray]:
    for stage in _STAGES:
        options = {"maxiter": _STEPS, "ftol": 1e-7}
        start = minimize(objective, start, stage, "L-BFGS-B", jac=True, options=options).x
        yield start


def hyperplanes(
    classes: Sequence[np.ndarray], gap: float = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Normals and constants, one for each pair, that aim to be positive on its first class.

    A point counts as right only if it stays so when each of its features moves by `gap`/2.
    """
    data, count = _Whitened(classes), len(classes)
    shape = (count * (count - 1) // 2, len(data.costs))

    def objective(flat: np.ndarray, weight: float, floor: float) -> tuple[float, np.ndarray]:
        rows = flat.reshape(shape)
        tests, total = mirrored(rows), weight / 2 * (rows**2 @ data.costs).sum()
        slopes = np.zeros_like(tests)
        for own, points in enumerate(data.classes):
            shifts = gap / 2 * tests[own, :, :-1] @ data.basis if gap else np.zeros((count, 0))
            sizes = np.hypot(shifts, 0.01)
            loss, slope = _loss(points @ tests[own].T - sizes.sum(axis=1), own, floor)
            total, slopes[own] = total + loss, slope.T @ points
            if gap:
                pull = gap / 2 * (shifts / sizes) @ data.basis.T
                slopes[own, :, :-1] -= slope.sum(axis=0)[:, None] * pull
        return total, (_paired(slopes) + weight * rows * data.costs).ravel()

    for flat in _stages(objective, np.zeros(shape).ravel()):
        yield data.original(flat.reshape(shape))


def _start(data: _Whitened, m: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Random mixtures of the leading discriminant directions, and the nearest mean's tests."""
    rng, means = np.random.default_rng(seed), np.stack([x.mean(axis=0) for x in data.classes])
    leading = np.linalg.svd(means[:, :-1], full_matrices=False)[2][: min(m, len(means) - 1)]
    rows = np.linalg.qr(rng.standard_normal((m, len(leading))))[0] @ leading
    rows += 0.05 * rows.std() * rng.standard_normal(rows.shape)
    rows = np.pad(rows / (2.5 * np.linalg.norm(rows, axis=1, keepdims=True)), ((0, 0), (0, 1)))
    middles, (a, b) = means @ rows.T, np.triu_indices(len(means), 1)
    spread = np.mean([(points @ rows.T).var(axis=0) for points in data.classes]) + 0.01
    duals = (middles[a] - middles[b]) / (2 * spread)
    return rows, np.column_stack([duals, -(duals * (middles[a] + middles[b])).sum(axis=1) / 2])


def shared_rows(classes: Sequence[np.ndarray], widths: np.ndarray, seed: int) -> Iterator[Rule]:
    """Rows of these many bits, which every test reads.

    A row's range is [−1, 1] here. The loss is of the least score that quantising can leave a point,
    so it weighs a finer resolution against more clipping.
    """
    data, half = _Whitened(classes), 2.0**-widths
    first_rows, first_tests = _start(data, len(widths), seed)
    pace = 0.1  # the rows' variables move more slowly than the tests'

    def opened(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, tests = np.split(flat, [first_rows.size])
        return pace * rows.reshape(first_rows.shape), tests.reshape(first_tests.shape)

    def objective(flat: np.ndarray, weight: float, floor: float) -> tuple[float, np.ndarray]:
        rows, pairs = opened(flat)
        tests, costly, square = mirrored(pairs), rows * data.costs, pairs[:, :-1].T @ pairs[:, :-1]
        total = weight / 2 * (square * (costly @ rows.T)).sum()
        by_row, by_test = weight * square @ costly, np.zeros_like(tests)
        for own, points in enumerate(data.classes):
            images, duals = points @ rows.T, tests[own, :, :-1]
            plus, minus, sizes = duals.clip(min=0), duals.clip(max=0), np.hypot(duals, 0.1)
            below, above = images.clip(max=1), images.clip(min=-1)
            scores = below @ plus.T + above @ minus.T + (tests[own, :, -1] - sizes @ half)
            loss, slope = _loss(scores, own, floor)
            total, by_test[own, :, -1] = total + loss, slope.sum(axis=0)
            by_test[own, :, :-1] = np.where(duals > 0, slope.T @ below, slope.T @ above)
            by_test[own, :, :-1] -= by_test[own, :, -1:] * duals / sizes * half
            by_row += (slope @ plus * (images < 1) + slope @ minus * (images > -1)).T @ points
        by_pair = _paired(by_test)
        by_pair[:, :-1] += weight * pairs[:, :-1] @ (costly @ rows.T)
        return total, np.append(pace * by_row, by_pair)

    for flat in _stages(objective, np.append(first_rows / pace, first_tests)):
        rows, pairs = opened(flat)
        phi, constants = data.original(rows)
        duals, thresholds = pairs[:, :-1] * 2 * half, -(pairs[:, :-1] @ constants + pairs[:, -1])
        cells = 1 / (2 * half)
        yield Rule.of(phi * cells[:, None], (constants + 1) * cells, 1.0, widths, duals, thresholds)
