"""Margins of other sets than balls, batched with vmap, beside Clarabel and HiGHS."""

from itertools import combinations

import cvxpy as cp
import jax
import numpy as np
from scipy.optimize import linprog
from sklearn.datasets import load_digits
from timing import start, timed

import qeclipse_jax as qe

N, M = 256, 64
rng = np.random.default_rng(0)


def ellipsoid(center):
    return qe.Ellipsoid(center, rng.standard_normal((N, N)) / N**0.5)


def box(center):
    half = rng.uniform(0.5, 1.5, N) / N**0.5
    return qe.Box(center - half, center + half)


def sparse(center):
    return qe.SparseBall(center, 1.0, 8.0)


def random_problems(make):
    """Sets of about unit radius, at the reference grid's distances, four times each."""
    for sigma in np.repeat(2.0 ** np.arange(10), 4):
        center = rng.standard_normal(N)
        center *= (sigma + 2) / np.linalg.norm(center)
        yield rng.standard_normal((M, N)), make(center), make(0 * center)


def digit_problems():
    """A batch needs one shape, so the smaller classes repeat a few points."""
    x, labels = load_digits(return_X_y=True)
    size, phi = np.bincount(labels).max(), rng.standard_normal((32, 64))
    hulls = [qe.Hull(np.resize(x[labels == digit], (size, 64))) for digit in range(10)]
    return [(phi, a, b) for a, b in combinations(hulls, 2)]


def clarabel(phi, a, b):
    """Two boxes, or two equal sparse balls, differ by one such set, which halves its work."""
    u, v, y, t = cp.Variable(N), cp.Variable(N), cp.Variable(M), cp.Variable()
    if isinstance(a, qe.Box):
        image, inside = phi @ u, [a.lower - b.upper <= u, u <= a.upper - b.lower]
    elif isinstance(a, qe.SparseBall):
        image = phi @ (a.center - b.center) + (a.radius + b.radius) * phi @ u
        inside = [cp.norm(u) <= 1, cp.norm1(u) <= a.sparsity**0.5]
    else:
        image = phi @ (a.center - b.center) + (phi @ a.axes) @ u - (phi @ b.axes) @ v
        inside = [cp.norm(u) <= 1, cp.norm(v) <= 1]
    problem = cp.Problem(cp.Minimize(t), [y == image, y <= t, -t <= y, *inside])
    # At our tolerance of 1e-5 in place of its default, its answers are off by up to 7e-3.
    return problem.solve(solver="CLARABEL")


def highs(phi, a, b):
    first, second = (np.unique(one.points, axis=0) @ phi.T for one in (a, b))
    images, ones = np.vstack([first, -second]).T, np.ones((len(phi), 1))
    sums = np.repeat(np.eye(3)[:2], [len(first), len(second), 1], axis=1)
    rows = np.block([[images, -ones], [-images, -ones]])
    cost, options = 1 - sums.sum(axis=0), {"presolve": False}
    return linprog(cost, rows, np.zeros(len(rows)), sums, [1, 1], options=options).fun


def as_difference(phi, a, b):
    """Two sparse balls of one sparsity, in the form that Clarabel is given."""
    return phi, qe.SparseBall(a.center - b.center, a.radius + b.radius, a.sparsity)


def compare(name, problems, peer, pose=None):
    posed = [pose(*problem) for problem in problems] if pose else problems
    batch = jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *posed))
    solve = jax.jit(jax.vmap(qe.margin))
    first, result = timed(lambda: jax.device_get(solve(*batch)))
    ours, theirs, values = [], [], []
    for index, problem in enumerate(problems):
        seconds, value = timed(peer, *problem)
        theirs.append(seconds)
        values.append(value)
        if index % 4 == 0:
            ours.append(timed(lambda: jax.device_get(solve(*batch)))[0] / len(problems))
    gaps = [np.linalg.norm(a.center - b.center) for _, a, b in problems]
    worst = (np.abs(values - result.tau) / gaps).max()
    ours, theirs = np.median(ours), np.mean(theirs)
    print(
        f"| {name} | {1e3 * ours:.2f} | {peer.__name__} {1e3 * theirs:.1f} | {theirs / ours:.1f}× "
        f"| {result.steps.mean():.1f} | {result.converged.sum()} of {len(problems)} | {worst:.0e} "
        f"| {first:.1f} |"
    )


if __name__ == "__main__":
    start(as_command=False)
    print("| sets | ms | peer, ms | ratio | steps | converged | disagreement / ‖c‖ | compile, s |")
    problems = {make.__name__: list(random_problems(make)) for make in (ellipsoid, box, sparse)}
    for name, cases in problems.items():
        compare(name, cases, clarabel)
    compare("sparse, as one set", problems["sparse"], clarabel, as_difference)
    compare("digit hulls", digit_problems(), highs)
