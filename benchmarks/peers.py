"""Other solvers, each set up as well as we know how, for `qeclipse bench --method peers.py:NAME`.

Each is given its problems off the clock, and returns a function that solves them. The problems of a
grid come together, so a peer may share work among those with one Φ. The products of Φ with the
sets' points or axes count as building the model, so they too are off the clock.
"""

from contextlib import suppress
from functools import partial
from importlib import metadata
from itertools import groupby

import jax
import numpy as np
import sklearn
from scipy import sparse
from scipy.linalg import solve_triangular
from sklearn.linear_model import lars_path_gram

import qeclipse_jax as qe
from qeclipse_jax.benchmark import conic

# Presolve and scaling only cost time on these dense programs.
_SIMPLEX = {"output_flag": False, "threads": 1, "presolve": "off", "simplex_scale_strategy": 0}
HIGHS = {
    "hulls": _SIMPLEX
    | {
        "simplex_strategy": 4,  # primal
        "primal_simplex_bound_perturbation_multiplier": 0.0,
    },
    "boxes": _SIMPLEX | {"simplex_strategy": 1},  # dual
}
_LEAN = {"direct_solve_method": "qdldl", "presolve_enable": False, "equilibrate_enable": False}
_UNREFINED = _LEAN | {"iterative_refinement_enable": False}
# For each kind of set that a solver is run on. Unrefined, Clarabel fails on some intersections.
BY_KIND = {
    "CLARABEL": {
        "Ellipsoid": _LEAN,
        "SparseBall": _UNREFINED,
        "LowRankBall": _UNREFINED | {"direct_solve_method": "faer"},
        **{kind: {} for kind in ("Ball", "Box", "Hull", "Intersection")},
    },
    "SCS": {
        "Ball": {"linear_solver": "qdldl", "acceleration_interval": 1},
        "LowRankBall": {"normalize": False},
    },
    "ECOS": {"SparseBall": {}, "Intersection": {}},
}
MPAX_STEPS = 10**5
ADDED = 16  # rows, or points of each hull, by which a program grows at a time
SLACK = 1e-7  # HiGHS's own tolerance


def peer(library, options):
    """Mark a function as one that prepares, with what a report should record of it."""

    def mark(prepare):
        prepare.prepares = True
        prepare.options = options
        with suppress(metadata.PackageNotFoundError):  # it then fails once it is run
            prepare.version = f"{library} {metadata.version(library)}"
        return prepare

    return mark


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


def ball_matrix(corner):
    """Of the conic program in (v, image, t). With Φᵀ = QR, the move is Qv and `corner` is −Rᵀ.

    That triangle has far fewer entries than Φ, and finding it is off the clock.
    """
    m, k = corner.shape
    one, eye = np.ones((m, 1)), sparse.eye(m)
    blocks = [
        [corner, eye, None],
        [None, eye, -one],
        [None, -eye, -one],
        [sparse.csr_array((1, k)), None, None],
        [-sparse.eye(k), None, None],
    ]
    return sparse.block_array(blocks, format="csr")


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


@peer("scikit-learn", {"method": "lasso"})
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


@peer("moreau", {})
def moreau(problems, tol):
    """Moreau's compiled solver: all σ of one m are one batch."""
    solves = [moreau_batch(run, tol) for run in by_rows(problems)]
    return lambda: [answer for solve in solves for answer in solve()]


def moreau_batch(run, tol, device="cpu"):
    """For problems of two balls whose matrices have one shape."""
    import moreau

    (m, n), batch = run[0].phi.shape, len(run)
    k = min(m, n)
    bases, triangles = np.linalg.qr([problem.phi.T for problem in run])
    matrix = ball_matrix(np.tri(m, k))
    height, width = matrix.shape
    accuracy = moreau.IPMSettings(tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol)
    solver = moreau.CompiledSolver(
        n=width,
        m=height,
        P_row_offsets=[0] * (width + 1),
        P_col_indices=[],
        A_row_offsets=matrix.indptr,
        A_col_indices=matrix.indices,
        cones=moreau.Cones(num_zero_cones=m, num_nonneg_cones=2 * m, so_cone_dims=[k + 1]),
        settings=moreau.Settings(device=device, batch_size=batch, ipm_settings=accuracy),
    )
    values = np.tile(matrix.data, (batch, 1))
    # Each of the first m rows holds a row of −Rᵀ, and then a 1.
    is_of_triangle = np.flatnonzero(matrix.indices[: matrix.indptr[m]] < k)
    values[:, is_of_triangle] = -triangles.mT[:, np.tri(m, k, dtype=bool)]
    cost, bound = np.zeros((batch, width)), np.zeros((batch, height))
    cost[:, -1] = 1
    bound[:, :m] = [phi @ (a.center - b.center) for phi, a, b in run]
    bound[:, 3 * m] = [a.radius + b.radius for _, a, b in run]

    def solve():
        solver.setup(np.zeros((batch, 0)), values)
        found = solver.solve(cost, bound)
        duals = found.z[:, m : 2 * m] - found.z[:, 2 * m : 3 * m]
        moves = (bases @ found.x[:, :k, None])[..., 0]
        return list(map(ball_answer, run, duals, moves))

    return solve


def through_cvxpy(solver, problems, tol):
    options = BY_KIND[solver].get(type(problems[0].a).__name__)
    if options is None:
        raise NotImplementedError
    return conic.prepare(solver, problems, tol, options)


@peer("ecos", BY_KIND["ECOS"])
def ecos(problems, tol):
    return through_cvxpy("ECOS", problems, tol)


@peer("scs", BY_KIND["SCS"])
def scs(problems, tol):
    """For balls it factors once for each m. Each further σ is an update, with a warm start."""
    if type(problems[0].a) is not qe.Ball:
        return through_cvxpy("SCS", problems, tol)
    solves = [scs_run(run, tol) for run in by_rows(problems)]
    return lambda: [answer for solve in solves for answer in solve()]


def scs_run(run, tol):
    import scs

    basis, triangle = np.linalg.qr(run[0].phi.T)
    k, m = triangle.shape
    matrix = sparse.csc_matrix(ball_matrix(-triangle.T))
    cost = np.r_[np.zeros(k + m), 1]
    bounds = np.zeros((len(run), matrix.shape[0]))
    bounds[:, :m] = [phi @ (a.center - b.center) for phi, a, b in run]
    bounds[:, 3 * m] = [a.radius + b.radius for _, a, b in run]
    cones = {"z": m, "l": 2 * m, "q": [k + 1]}
    options = BY_KIND["SCS"]["Ball"] | {"eps_abs": tol, "eps_rel": tol, "verbose": False}

    def solve():
        solver = scs.SCS({"A": matrix, "b": bounds[0], "c": cost}, cones, **options)
        answers = []
        for problem, bound in zip(run, bounds, strict=True):
            solver.update(b=bound)
            found = solver.solve(warm_start=bool(answers))
            dual = found["y"][m : 2 * m] - found["y"][2 * m : 3 * m]
            answers.append(ball_answer(problem, dual, basis @ found["x"][:k]))
        return answers

    return solve


@peer("clarabel", BY_KIND["CLARABEL"])
def clarabel(problems, tol):
    """For two ellipsoids, Cholesky factors of their images' Gram matrices stand for the axes.

    That leaves m variables for each, in a triangle. The factors are computed on the clock.
    """
    import clarabel

    if len(problems) > 1:  # a grid, for which it has no warm start
        raise NotImplementedError
    phi, *sets = problems[0]
    m = len(phi)
    if not all(type(one) is qe.Ellipsoid and min(one.axes.shape) >= m for one in sets):
        return through_cvxpy("CLARABEL", problems, tol)
    images = [phi @ one.axes for one in sets]
    # The variables are (v₁, v₂, image, t), and the triangles come first in their columns.
    triangle, eye, one, none = np.tri(m), sparse.eye(m), np.ones((m, 1)), sparse.csr_array((1, m))
    blocks = [
        [triangle, triangle, eye, None],
        [None, None, eye, -one],
        [None, None, -eye, -one],
        [none, None, None, None],
        [-eye, None, None, None],
        [None, none, None, None],
        [None, -eye, None, None],
    ]
    matrix = sparse.csc_matrix(sparse.block_array(blocks))
    height, width = matrix.shape
    is_of_factor = np.flatnonzero(matrix.indices[: matrix.indptr[2 * m]] < m)
    upper = np.triu_indices(m)
    cost, bound = np.r_[np.zeros(width - 1), 1], np.zeros(height)
    bound[:m] = phi @ (sets[0].center - sets[1].center)
    bound[[3 * m, 4 * m + 1]] = 1
    cones = [clarabel.ZeroConeT(m), clarabel.NonnegativeConeT(2 * m)]
    cones += [clarabel.SecondOrderConeT(m + 1)] * 2
    settings = clarabel.DefaultSettings()
    accuracy = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tol)
    for name, value in (BY_KIND["CLARABEL"]["Ellipsoid"] | accuracy | {"verbose": False}).items():
        setattr(settings, name, value)
    quadratic = sparse.csc_matrix((width, width))

    def solve():
        factors = [np.linalg.cholesky(image @ image.T) for image in images]
        matrix.data[is_of_factor] = np.append(-factors[0].T[upper], factors[1].T[upper])
        found = clarabel.DefaultSolver(quadratic, cost, matrix, bound, cones, settings).solve()
        z = np.array(found.z)
        moves = np.reshape(found.x[: 2 * m], (2, m))
        points = [
            one.center + one.axes @ (solve_triangular(factor.T, move) @ image)
            for one, image, factor, move in zip(sets, images, factors, moves, strict=True)
        ]
        return [(z[m : 2 * m] - z[2 * m : 3 * m], points)]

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


def highs_model(matrix, cost, lower, upper, least, most):
    """min cost·x subject to lower <= x <= upper and least <= matrix·x <= most."""
    import highspy

    matrix = sparse.csc_array(matrix)
    model = highspy.HighsLp()
    model.num_row_, model.num_col_ = matrix.shape
    model.col_cost_, model.col_lower_, model.col_upper_ = cost, lower, upper
    model.row_lower_, model.row_upper_ = least, most
    model.a_matrix_.start_, model.a_matrix_.index_ = matrix.indptr, matrix.indices
    model.a_matrix_.value_ = matrix.data
    return model


def highs_solver(kind):
    import highspy

    solver = highspy.Highs()
    for name, value in HIGHS[kind].items():
        solver.setOptionValue(name, value)
    return solver


def dense_vectors(vectors):
    """As HiGHS takes new rows or columns: the count of entries, starts, indices and values."""
    count, length = vectors.shape
    starts = np.arange(0, vectors.size, length, dtype=np.int32)
    return vectors.size, starts, np.tile(np.arange(length, dtype=np.int32), count), vectors.ravel()


def lowest(values, count):
    return np.argpartition(values, min(count, len(values) - 1))[:count]


def highs_on_hulls(problem, tol, grows):
    """Divided by τ, the weights maximise their sum under |images·w| <= 1, in half the rows."""
    offset, images, _, (is_first, is_second), points = linear_program(problem)
    m, count = images.shape
    split = int(is_first.sum())
    matrix = np.vstack([images + np.outer(offset, is_first), is_first - is_second, is_first])
    columns = np.ascontiguousarray(matrix.T)
    # The last row keeps the sum finite where the hulls' images meet.
    largest_sum = 1e3 / (tol * np.abs(offset).max())
    sides = np.r_[-np.ones(m), 0, -np.inf], np.r_[np.ones(m), 0, largest_sum]
    at_first = np.arange(0 if grows else count)
    bounds = np.zeros(len(at_first)), np.full(len(at_first), np.inf)
    model = highs_model(matrix[:, at_first], -is_first[at_first], *bounds, *sides)
    solver = highs_solver("hulls")

    def promising(costs):
        return np.append(lowest(costs[:split], ADDED), split + lowest(costs[split:], ADDED))

    def solve():
        solver.passModel(model)
        used = at_first
        new = promising(offset @ matrix[:m]) if grows else []
        while True:
            if len(new):
                bounds = np.zeros(len(new)), np.full(len(new), np.inf)
                solver.addCols(len(new), -is_first[new], *bounds, *dense_vectors(columns[new]))
                used = np.append(used, new)
            solver.run()
            solution = solver.getSolution()
            dual = np.array(solution.row_dual)
            if not grows:
                break
            costs = -is_first - columns @ dual
            costs[used] = 0
            new = promising(costs)
            new = new[costs[new] < -SLACK]
            if not len(new):
                break
        weights = np.zeros(count)
        weights[used] = solution.col_value
        return [(-dual[:m], points(weights / weights[:split].sum()))]

    return solve


def highs_on_boxes(problem):
    """With s = t − offset − images·u as variables in [0, 2t], the dense matrix is there once."""
    offset, images, _, _, points = linear_program(problem)
    m, count = images.shape
    eye, ones = np.eye(m), np.ones((m, 1))
    model = highs_model(
        np.block([[images, eye, -ones], [0 * images, -eye, 2 * ones]]),
        cost=np.r_[np.zeros(count + m), 1],
        lower=np.r_[-np.ones(count), np.zeros(m + 1)],
        upper=np.r_[np.ones(count), np.full(m + 1, np.inf)],
        least=np.r_[-offset, np.zeros(m)],
        most=np.r_[-offset, np.full(m, np.inf)],
    )
    solver = highs_solver("boxes")

    def solve():
        solver.passModel(model)
        solver.run()
        solution = solver.getSolution()
        return [(-np.array(solution.row_dual[:m]), points(np.array(solution.col_value[:count])))]

    return solve


def highs_on_growing_boxes(problem):
    *program, points = linear_program(problem)
    cost, _, rows, least, lower, upper = with_bound(*program)
    model = highs_model(rows[:0], cost, lower, upper, [], [])
    solver = highs_solver("boxes")

    def solve():
        solver.passModel(model)
        used = np.arange(0)
        new = lowest(-least, ADDED)
        while len(new):
            solver.addRows(
                len(new), least[new], np.full(len(new), np.inf), *dense_vectors(rows[new])
            )
            used = np.append(used, new)
            solver.run()
            solution = solver.getSolution()
            x = np.array(solution.col_value)
            slack = rows @ x - least
            slack[used] = 0
            new = lowest(slack, ADDED)
            new = new[slack[new] < -SLACK]
        dual = np.zeros(len(rows))
        dual[used] = solution.row_dual
        return [(dual[: len(dual) // 2] - dual[len(dual) // 2 :], points(x[:-1]))]

    return solve


@peer("highspy", HIGHS)
def highs(problems, tol):
    """HiGHS's simplex method on the whole program, through its own interface."""
    problem = problems[0]  # only balls come more than one at a time
    if type(problem.a) is qe.Hull:
        return highs_on_hulls(problem, tol, grows=False)
    return highs_on_boxes(problem)


@peer("highspy", HIGHS | {"added": ADDED})
def highs_growing(problems, tol):
    """The same on a part of the program, which grows by the most violated points or rows.

    Each solve starts from the last one's basis.
    """
    problem = problems[0]
    if type(problem.a) is qe.Hull:
        return highs_on_hulls(problem, tol, grows=True)
    return highs_on_growing_boxes(problem)


def mpax_arrays(problem):
    """The program as MPAX takes it, and the function from u to the two points."""
    *program, points = linear_program(problem)
    cost, sums, *others = with_bound(*program)
    return (cost, sums, np.ones(len(sums)), *others), points


@peer("mpax", {"algorithm": "r2HPDHG", "iteration_limit": MPAX_STEPS})
def mpax(problems, tol):
    """MPAX's reflected Halpern method, compiled, dense and in float64, on JAX's default device."""
    arrays, points = mpax_arrays(problems[0])  # only balls come more than one at a time
    cost, sums = arrays[:2]
    if len(cost) > 4096:  # it forms a square matrix of that size
        raise NotImplementedError
    with jax.enable_x64(True):
        run = partial(conic.mpax_program(MPAX_STEPS), *jax.device_put((tol, *arrays)))

    def solve():
        with jax.enable_x64(True):
            found = run()
        above, below = np.split(np.asarray(found.dual_solution)[len(sums) :], 2)
        return [(above - below, points(np.asarray(found.primal_solution)[:-1]))]

    return solve
