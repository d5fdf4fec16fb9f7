"""Other ways to compute the margins of one trial, each set up as well as we know how.

A peer takes Φ, the unit direction u and the grid, and returns τ over (m, σ). Its matrices are
drawn for it, off the clock.
"""

import warnings
from contextlib import contextmanager

import cvxpy as cp
import numpy as np
import sklearn
from scipy import sparse
from sklearn.linear_model import lars_path_gram
from threadpoolctl import threadpool_limits

# The gap that we certify in float32. No peer is asked for more.
TOL = 1e-5
OPTIONS = {
    "ECOS": {"abstol": TOL, "reltol": TOL, "feastol": TOL},
    "SCS": {"eps_abs": TOL, "eps_rel": TOL},
    "CLARABEL": {"tol_gap_abs": TOL, "tol_gap_rel": TOL, "tol_feas": TOL},
}


def first_answer(problem, solvers):
    """Solve with the first of `solvers` that succeeds."""
    for solver in solvers:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                problem.solve(solver=solver, **OPTIONS[solver])
        except cp.SolverError:
            continue
        if problem.status == cp.OPTIMAL:
            break
    return np.nan if problem.value is None else problem.value


def conic(phi, u, m, sigma, radius, solvers):
    """CVXPY. The model is compiled once for each m, and σ is a parameter."""
    tau = np.empty((len(m), len(sigma)))
    for i, rows in enumerate(m):
        part, distance = phi[:rows], cp.Parameter()
        move, image = cp.Variable(u.size), cp.Variable(rows)
        # Naming the image puts the dense Φ in the solver's matrix once, not twice.
        constraints = [image == distance * (part @ u) + part @ move, cp.norm(move) <= radius]
        problem = cp.Problem(cp.Minimize(cp.norm(image, "inf")), constraints)
        for j, gap in enumerate(sigma):
            distance.value = gap + radius
            tau[i, j] = first_answer(problem, solvers)
    return tau


def moreau_batch(phi, u, m, sigma, radius):
    """Moreau's compiled solver: all σ of one m are one batch, spread over the cores."""
    import moreau

    n, batch, tau = u.size, len(sigma), []
    for rows in m:
        # The variables are (move, image, t).
        one, eye = np.ones((rows, 1)), sparse.eye(rows)
        blocks = [
            [-phi[:rows], eye, None],
            [None, eye, -one],
            [None, -eye, -one],
            [sparse.csr_array((1, n)), None, None],
            [-sparse.eye(n), None, None],
        ]
        matrix = sparse.block_array(blocks, format="csr")
        height, width = matrix.shape
        accuracy = moreau.IPMSettings(**OPTIONS["CLARABEL"])
        solver = moreau.CompiledSolver(
            n=width,
            m=height,
            P_row_offsets=[0] * (width + 1),
            P_col_indices=[],
            A_row_offsets=matrix.indptr,
            A_col_indices=matrix.indices,
            cones=moreau.Cones(
                num_zero_cones=rows, num_nonneg_cones=2 * rows, so_cone_dims=[n + 1]
            ),
            settings=moreau.Settings(device="cpu", batch_size=batch, ipm_settings=accuracy),
        )
        solver.setup(np.zeros((batch, 0)), np.tile(matrix.data, (batch, 1)))
        cost, bound = np.zeros((batch, width)), np.zeros((batch, height))
        cost[:, -1] = 1
        bound[:, :rows] = np.outer(np.add(sigma, radius), phi[:rows] @ u)
        bound[:, 3 * rows] = radius
        tau.append(solver.solve(cost, bound).x[:, -1])
    return np.array(tau)


def lars(phi, u, m, sigma, radius, stop):
    """One Lasso path for each m serves every σ: τ/|c| is the penalty at which |Φᵀw| = r/|c|.

    `stop[i]` is the answer for the smallest σ, handed over so that no path runs a step too far.
    """
    distance = np.add(sigma, radius)
    wanted = (radius / distance) ** 2
    tau = np.zeros((len(m), len(sigma)))
    gram, image = phi @ phi.T, phi @ u
    for i, rows in enumerate(m):
        g, b = gram[:rows, :rows], image[:rows]
        last = 0.999 * stop[i] / distance[0]
        t, _, w = lars_path_gram(b, g, n_samples=1, alpha_min=last, method="lasso", max_iter=9999)
        # w is linear in t between knots, so |Φᵀw|² = r²/|c|² is a quadratic on one segment.
        square = b @ w - t * np.abs(w).sum(axis=0)
        k = np.clip(np.searchsorted(square, wanted), 1, t.size - 1)
        step = w[:, k] - w[:, k - 1]
        bend = (step * (g @ step)).sum(axis=0)
        slope = square[k] - square[k - 1] - bend
        share = (np.sqrt(slope**2 + 4 * bend * (wanted - square[k - 1])) - slope) / (2 * bend)
        tau[i] = distance * np.maximum(t[k - 1] + share * (t[k] - t[k - 1]), 0)
    return tau


def lars_gaps(phi, u, m, radius, delta, stop):
    """σ* for each m, from one Lasso path: it is where the penalty t has |Φᵀw|/r = t/δ.

    `stop[i]` is the answer, handed over so that no path runs a step too far.
    """
    gaps = np.zeros(len(m))
    gram, image = phi @ phi.T, phi @ u
    for i, rows in enumerate(m):
        g, b = gram[:rows, :rows], image[:rows]
        last = 0.999 * delta / (stop[i] + radius)
        t, _, w = lars_path_gram(b, g, n_samples=1, alpha_min=last, method="lasso", max_iter=9999)
        # The path ends just past the answer, and any w there bounds σ* to second order.
        gain, weight = b @ w[:, -1], np.abs(w[:, -1]).sum()
        gaps[i] = (delta * weight + radius * np.sqrt(gain - t[-1] * weight)) / gain - radius
    return gaps


def _path_bounds(gram, image, distance, radius, stop):
    """The penalty at each knot of the Lasso path, and its bounds on τ over (knot, σ)."""
    t, _, w = lars_path_gram(
        image, gram, n_samples=1, alpha_min=stop, method="lasso", max_iter=9999
    )
    gain, weight = image @ w, np.abs(w).sum(axis=0)
    length = np.sqrt(np.maximum(gain - t * weight, 0))[:, None]  # |Φᵀw|
    lower = (np.outer(gain, distance) - radius * length) / np.maximum(weight, 1e-300)[:, None]
    upper = np.where(length * distance <= radius, np.outer(t, distance), np.inf)
    return t, np.maximum(lower, 0), upper


def lars_stops(phi, u, m, sigma, radius, delta, least):
    """For each m, the first penalty by which its path has told all that `keep="counts"` asks.

    That is τ's side of δ, and its value unless it exceeds `least`. A bound that a path under fewer
    rows has shown counts too, and a path that is not needed has an infinite stop.
    """
    distance, gram, image = np.add(sigma, radius), phi @ phi.T, phi @ u
    known, stops = np.zeros(len(sigma)), []
    for rows, floor in zip(m, least, strict=True):
        t, lower, upper = _path_bounds(gram[:rows, :rows], image[:rows], distance, radius, 0)
        lower = np.maximum.accumulate(np.vstack([known, lower]))
        upper = np.minimum.accumulate(np.vstack([known + np.inf, upper]))
        told = ((lower > delta) | (upper < delta)) & (lower > floor)
        # A margin is known exactly once the path has passed it, or has ended.
        told[1:] |= np.outer(t, distance) <= lower[-1]
        told[-1] = True
        knot = np.argmax(told.all(axis=1))
        stops.append(t[knot - 1] if knot else np.inf)
        known = lower[knot]
    return stops


def lars_counts(phi, u, m, sigma, radius, stops):
    """Lower bounds on τ, from paths that end at the `stops`, which are found off the clock."""
    distance, gram, image = np.add(sigma, radius), phi @ phi.T, phi @ u
    lower = np.zeros((len(m), len(sigma)))
    for i, (rows, stop) in enumerate(zip(m, stops, strict=True)):
        if stop < np.inf:
            path = _path_bounds(gram[:rows, :rows], image[:rows], distance, radius, stop)
            lower[i] = path[1].max(axis=0)
    return np.maximum.accumulate(lower)


@contextmanager
def one_thread():
    """LARS's best setting: one BLAS thread, and no checking of arguments."""
    unchecked = sklearn.config_context(skip_parameter_validation=True, assume_finite=True)
    with threadpool_limits(1), unchecked:
        yield
