"""Other solvers, each set up as well as we know how, for `qeclipse bench --method peers.py:NAME`.

Each is given its problems off the clock, and returns a function that solves them. The problems of a
grid come together, so a peer may share work among those with one Φ.
"""

from functools import cache, partial
from itertools import groupby

import jax
import jax.numpy as jnp
import numpy as np
import sklearn
from scipy import sparse
from sklearn.linear_model import lars_path_gram

import qeclipse_jax as qe

SAFETY = 0.01  # their tolerances bound residuals. This much less usually earns the proved gap


def peer(prepare):
    prepare.prepares = True
    return prepare


def by_rows(problems):
    """Runs of problems of two balls that share a Φ and the line between their centres."""
    if not all(type(one) is qe.Ball for _, *sets in problems for one in sets):
        raise NotImplementedError
    return [list(run) for _, run in groupby(problems, key=lambda problem: len(problem.phi))]


def ball_answer(problem, dual, move):
    """With the move of the difference shared between the two balls."""
    _, a, b = problem
    share = a.radius / (a.radius + b.radius)
    return dual, (a.center + share * move, b.center - (1 - share) * move)


def lasso_path(gram, image, stop):
    """The penalty at each knot of the path, and the weights there."""
    with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
        options = {"n_samples": 1, "alpha_min": stop, "method": "lasso", "max_iter": 10**5}
        penalties, _, weights = lars_path_gram(image, gram, **options)
    return penalties, weights


def low_enough(run):
    """A penalty below every margin of the run. The whole path of a square Φ may never end."""
    phi, a, b = run[0]
    image = phi @ (a.center - b.center) / run[0].distance
    wanted = max((one.a.radius + one.b.radius) / one.distance for one in run)
    for stop in np.abs(image).max() / 1.5 ** np.arange(1, 25):
        if np.linalg.norm(lasso_path(phi @ phi.T, image, stop)[1][:, -1] @ phi) >= wanted:
            return stop
    return 0.0


@peer
def lars(problems, tol):
    """One Lasso path for each m serves every σ: τ/‖c‖ is the penalty at which ‖Φᵀw‖ = r/‖c‖.

    A first run finds, off the clock, where each path may stop.
    """
    runs = by_rows(problems)
    stops = list(map(low_enough, runs))

    def solve():
        phi, a, b = runs[-1][0]
        line = (a.center - b.center) / np.linalg.norm(a.center - b.center)
        whole_gram, whole_image = phi @ phi.T, phi @ line
        answers = []
        for index, run in enumerate(runs):
            m = len(run[0].phi)
            gram, image = whole_gram[:m, :m], whole_image[:m]
            distances = np.array([np.linalg.norm(a.center - b.center) for _, a, b in run])
            wanted = (np.array([a.radius + b.radius for _, a, b in run]) / distances) ** 2
            t, w = lasso_path(gram, image, stops[index])
            # w is linear in t between knots, so ‖Φᵀw‖² is a quadratic on each segment.
            square = image @ w - t * np.abs(w).sum(axis=0)
            k = np.clip(np.searchsorted(square, wanted), 1, t.size - 1)
            step = w[:, k] - w[:, k - 1]
            bend = (step * (gram @ step)).sum(axis=0)
            slope = square[k] - square[k - 1] - bend
            share = (np.sqrt(slope**2 + 4 * bend * (wanted - square[k - 1])) - slope) / (2 * bend)
            share = np.minimum(share, 1)
            stops[index] = 0.999 * (t[k - 1] + share * (t[k] - t[k - 1])).min()
            weights = (w[:, k - 1] + share * step).T
            moves = -distances[:, None] * (weights @ phi[:m])
            answers += map(ball_answer, run, weights, moves)
        return answers

    solve()
    return solve


@peer
def moreau(problems, tol):
    """Moreau's compiled solver: all σ of one m are one batch, spread over the cores."""
    solves = [moreau_batch(run, SAFETY * tol) for run in by_rows(problems)]
    return lambda: [answer for solve in solves for answer in solve()]


def moreau_batch(run, tol, device="cpu"):
    """For problems of two balls whose matrices have one shape."""
    import moreau

    (m, n), batch = run[0].phi.shape, len(run)
    # The variables are (move, image, t).
    one, eye = np.ones((m, 1)), sparse.eye(m)
    blocks = [
        [np.ones((m, n)), eye, None],
        [None, eye, -one],
        [None, -eye, -one],
        [sparse.csr_array((1, n)), None, None],
        [-sparse.eye(n), None, None],
    ]
    matrix = sparse.block_array(blocks, format="csr")
    height, width = matrix.shape
    accuracy = moreau.IPMSettings(tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol)
    solver = moreau.CompiledSolver(
        n=width,
        m=height,
        P_row_offsets=[0] * (width + 1),
        P_col_indices=[],
        A_row_offsets=matrix.indptr,
        A_col_indices=matrix.indices,
        cones=moreau.Cones(num_zero_cones=m, num_nonneg_cones=2 * m, so_cone_dims=[n + 1]),
        settings=moreau.Settings(device=device, batch_size=batch, ipm_settings=accuracy),
    )
    values = np.tile(matrix.data, (batch, 1))
    # Each of the first m rows holds a row of −Φ, and then a 1.
    is_of_phi = np.flatnonzero(matrix.indices[: m * (n + 1)] < n)
    values[:, is_of_phi] = [-problem.phi.ravel() for problem in run]
    cost, bound = np.zeros((batch, width)), np.zeros((batch, height))
    cost[:, -1] = 1
    bound[:, :m] = [phi @ (a.center - b.center) for phi, a, b in run]
    bound[:, 3 * m] = [a.radius + b.radius for _, a, b in run]

    def solve():
        solver.setup(np.zeros((batch, 0)), values)
        found = solver.solve(cost, bound)
        duals = found.z[:, m : 2 * m] - found.z[:, 2 * m : 3 * m]
        return list(map(ball_answer, run, duals, found.x[:, :n]))

    return solve


def linear_program(problem):
    """For two hulls or two boxes: min ‖offset + images·u‖∞, with bounds on u and sums·u = 1.

    The last result is the function from u to the two points.
    """
    phi, a, b = problem
    if type(a) is type(b) is qe.Hull:
        first, second = a.points.mean(axis=0), b.points.mean(axis=0)
        images = phi @ np.vstack([a.points - first, second - b.points]).T
        sums = np.repeat(np.eye(2), [len(a.points), len(b.points)], axis=1)

        def points(u):
            return u[: len(a.points)] @ a.points, u[len(a.points) :] @ b.points

        return phi @ (first - second), images, (0, np.inf), sums, points
    if type(a) is type(b) is qe.Box:  # whose difference is one box
        first, second = (a.lower + a.upper) / 2, (b.lower + b.upper) / 2
        widths = a.upper - first, b.upper - second

        def points(u):
            return first + widths[0] * u, second - widths[1] * u

        return phi @ (first - second), phi * sum(widths), (-1, 1), np.zeros((0, len(first))), points
    raise NotImplementedError


def with_bound(offset, images, bounds, sums):
    """With t as a last variable: min t subject to rows·x >= least, sums·x = 1 and the bounds."""
    ones = np.ones((len(offset), 1))
    rows = np.block([[-images, ones], [images, ones]])
    count = images.shape[1]
    lower, upper = (
        np.append(np.full(count, bounds[0]), 0),
        np.append(np.full(count, bounds[1]), np.inf),
    )
    cost = np.append(np.zeros(count), 1)
    return cost, np.pad(sums, ((0, 0), (0, 1))), rows, np.append(offset, -offset), lower, upper


@peer
def highs(problems, tol):
    """HiGHS's simplex method through its own interface. Presolve and scaling only cost time."""
    import highspy

    *program, points = linear_program(problems[0])  # only balls come more than one at a time
    cost, sums, rows, least, lower, upper = with_bound(*program)
    matrix = sparse.csc_array(np.vstack([rows, sums]))
    model = highspy.HighsLp()
    model.num_row_, model.num_col_ = matrix.shape
    model.col_cost_, model.col_lower_, model.col_upper_ = cost, lower, upper
    model.row_lower_ = np.append(least, np.ones(len(sums)))
    model.row_upper_ = np.append(np.full(len(least), np.inf), np.ones(len(sums)))
    model.a_matrix_.start_, model.a_matrix_.index_ = matrix.indptr, matrix.indices
    model.a_matrix_.value_ = matrix.data
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("simplex_scale_strategy", 0)
    if type(problems[0].a) is qe.Hull:
        solver.setOptionValue("simplex_strategy", 4)  # primal

    def solve():
        solver.passModel(model)  # which forgets the last basis
        solver.run()
        solution = solver.getSolution()
        above, below = np.split(np.array(solution.row_dual[: len(least)]), 2)
        return [(above - below, points(np.array(solution.col_value[:-1])))]

    return solve


@cache
def mpax_program(tol, most_steps=10**5):
    from mpax import create_lp, r2HPDHG

    solver = r2HPDHG(
        eps_abs=tol, eps_rel=tol, infeasibility_detection=False, iteration_limit=most_steps
    )

    @jax.jit
    def solve(cost, sums, rows, least, lower, upper):
        ones = jnp.ones(len(sums))
        found = solver.optimize(
            create_lp(cost, sums, ones, rows, least, lower, upper, use_sparse_matrix=False)
        )
        return found.primal_solution, found.dual_solution[len(sums) :]

    return solve


@peer
def mpax(problems, tol):
    """MPAX's reflected Halpern method, compiled, dense and in float64, on JAX's default device."""
    *program, points = linear_program(problems[0])  # only balls come more than one at a time
    if program[1].shape[1] > 4096:  # it forms a square matrix of that size
        raise NotImplementedError
    with jax.enable_x64(True):
        run = partial(mpax_program(SAFETY * tol), *jax.device_put(with_bound(*program)))

    def solve():
        with jax.enable_x64(True):
            x, dual = jax.device_get(run())
        above, below = np.split(dual, 2)
        return [(above - below, points(x[:-1]))]

    return solve
