"""Independent answers to compare with: a conic solver and plain float64 NumPy."""

import warnings

import cvxpy as cp
import numpy as np


def wide(*arrays):
    return [np.asarray(x, np.float64) for x in arrays]


def solve(problem):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        except cp.SolverError:  # it can break down for a point on the rim of a low-rank ball
            problem.solve(solver="SCS", eps=1e-10)
            assert problem.status == cp.OPTIMAL
    return problem.value


def conic_margin(phi, center, radius):
    phi, center, radius = wide(phi, center, radius)
    size = np.linalg.norm(center)
    move = cp.Variable(center.size)
    cost = cp.norm(phi @ (center / size + move), "inf")
    return size * solve(cp.Problem(cp.Minimize(cost), [cp.norm(move) <= radius / size]))


def gap_scale(phi, center):
    phi, center = wide(phi, center)
    return max(np.abs(phi @ center).max(), (np.abs(phi) @ np.abs(center)).max() / 8)


def check_certificate(phi, center, radius, result):
    """The bracket must contain the one that its own certificate proves in float64."""
    eps = np.finfo(result.z.dtype).eps
    slack = 4 * np.finfo(np.float64).eps * gap_scale(phi, center)
    phi, center, radius, z, dual = wide(phi, center, radius, result.z, result.dual)
    reach = np.linalg.norm(z - center)
    assert reach <= radius + 8 * eps * (radius + np.linalg.norm(center))
    assert np.abs(dual).sum() <= 1 + 8 * eps
    feasible = center + (z - center) * (radius / reach if reach > radius else 1)
    dual = dual / max(np.abs(dual).sum(), 1)
    lower = dual @ phi @ center - radius * np.linalg.norm(dual @ phi)
    upper = np.abs(phi @ feasible).max()
    assert float(result.lower) <= lower + slack and upper - slack <= float(result.upper)
    # Sums in float64 may be off by their length in units of its last place, and are in some order.
    allowance = 40 * eps + 16 * (sum(phi.shape) + 16) * np.finfo(np.float64).eps
    rounding = allowance * (gap_scale(phi, center) + radius * np.linalg.norm(phi, axis=1).max())
    assert lower - result.lower <= rounding and result.upper - upper <= rounding
    assert result.tau == result.lower


def ball_problem(rng, m, n, sigma, radius=2.0, dtype="float32"):
    direction = rng.standard_normal(n)
    center = (sigma + radius) * direction / np.linalg.norm(direction)
    return rng.standard_normal((m, n)).astype(dtype), center.astype(dtype), radius


def ball_points(rng, ball, count):
    """Points of a ball, most of them on its surface."""
    center, radius = wide(ball.center, ball.radius)
    offsets = rng.standard_normal((count, center.size))
    lengths = np.minimum(1, 4 * rng.random((count, 1)))
    return center + radius * lengths * offsets / np.linalg.norm(offsets, axis=1, keepdims=True)


def exact_codes(emb, x):
    phi, dither, delta, x = wide(emb.phi, emb.dither, emb.delta, x)
    return np.floor((x @ phi.T + dither) / delta)


def same_sweep(first, second):
    """Where only counts are kept, the least margin is reproducible only within the tolerance."""
    if "trial" in first.dims:
        return first.equals(second)
    rest = [ds.drop_vars("tau_min") for ds in (first, second)]
    return rest[0].equals(rest[1]) and np.allclose(first.tau_min, second.tau_min, 0, 3e-4)
