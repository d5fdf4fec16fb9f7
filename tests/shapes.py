"""Sets of every kind, and each one restated for CVXPY and in float64 NumPy."""

import os
from dataclasses import dataclass

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
from oracles import solve, wide

import qeclipse_jax as qe

KINDS = ("ball", "ellipsoid", "box", "hull", "sparse", "lowrank")
POSITIONS = ("center", "lower", "upper", "points")
UNITLESS = ("mask", "sparsity", "rank", "shape")
ROUNDS = int(os.environ.get("QECLIPSE_TEST_ROUNDS", "1"))  # multiplies the property tests


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cube:
    """A user's own set."""

    center: jax.Array
    half: jax.Array

    def support(self, direction):
        return direction @ self.center + self.half * jnp.abs(direction).sum()

    def project(self, point):
        return jnp.clip(point, self.center - self.half, self.center + self.half)


def make(kind, rng, center, dtype="float32"):
    """A set of about unit radius."""
    n = len(center)
    half = rng.uniform(0.5, 1.5, (2, n)) / n**0.5
    one = {
        "ball": lambda: qe.Ball(center, 1),
        "ellipsoid": lambda: qe.Ellipsoid(center, rng.standard_normal((n, n // 2 + 1)) / n**0.5),
        "box": lambda: qe.Box(center - half[0], center + half[1]),
        "hull": lambda: qe.Hull(center + 2 * rng.standard_normal((30, n)) / n**0.5),
        "sparse": lambda: qe.SparseBall(center, 1, rng.uniform(1, 6)),
        "lowrank": lambda: qe.LowRankBall(center, 1, 1, (rows := np.gcd(n, 4), n // rows)),
        "cube": lambda: Cube(center, half[0, 0]),
    }[kind]()
    return jax.tree.map(lambda x: np.asarray(x, dtype), one)


def pair_problem(kinds, rng, m, n, distance, dtype="float32"):
    direction, origin = rng.standard_normal((2, n))
    centers = origin / 8 + distance * direction / np.linalg.norm(direction), origin / 8
    sets = [make(kind, rng, center, dtype) for kind, center in zip(kinds, centers, strict=True)]
    return rng.standard_normal((m, n)).astype(dtype), *sets


def hostile_problem(kinds, rng, m, n, dtype):
    """Far from the origin, at any scale, and often degenerate or with terms of one sign."""
    phi, *sets = pair_problem(kinds, rng, m, n, rng.choice([0, 1.5, 3, 6, 30]), "float64")
    scale, origin = 10 ** rng.uniform(-12, 12), 10 ** rng.uniform(0, 8) * rng.uniform(0.5, 1, n)
    phi = np.abs(phi) if rng.random() < 0.5 else phi
    phi[rng.integers(m) :] *= rng.choice([1, 1, 0, 1e-6])
    keep = rng.random(n) < rng.choice([0, 0.5, 1, 1])  # the coordinates in which the sets extend

    def field(one, name, x):
        if name in POSITIONS:
            return scale * (origin + np.where(keep, x, center_of(one)))
        flat = keep[:, None] if name == "axes" else keep.any()
        return x if name in UNITLESS else scale * x * flat

    sets = [type(one)(**{k: field(one, k, x) for k, x in vars(one).items()}) for one in sets]
    return jax.tree.map(lambda x: np.asarray(x, dtype), (phi * 10 ** rng.uniform(-12, 12), *sets))


def centred(a, b):
    """The sets less a point of the second, over a power of two near their size, and that power."""
    a, b = jax.tree.map(lambda x: wide(x)[0], (a, b))
    origin = np.atleast_2d(next(iter(vars(b).values())))[0]
    moved = [
        {k: x - origin if k in POSITIONS else x for k, x in vars(one).items()} for one in (a, b)
    ]
    top = max(np.abs(x).max() for own in moved for k, x in own.items() if k not in UNITLESS)
    unit = 2.0 ** np.frexp(top)[1]
    fields = [{k: x if k in UNITLESS else x / unit for k, x in own.items()} for own in moved]
    return type(a)(**fields[0]), type(b)(**fields[1]), unit


def stack(problems):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *problems)


def _plain(one):
    one = jax.tree.map(lambda x: wide(x)[0], one)
    return qe.Box(one.center - one.half, one.center + one.half) if isinstance(one, Cube) else one


def center_of(one):
    one = _plain(one)
    if isinstance(one, qe.Box):
        return (one.lower + one.upper) / 2
    return one.points.mean(axis=0) if isinstance(one, qe.Hull) else one.center


def conic_point(one):
    """An expression that ranges over the set, and its constraints."""
    match one := _plain(one):
        case qe.Intersection():
            x, constraints = conic_point(one.parts[0])
            for model in one.parts[1:]:
                if isinstance(model, qe.Box):
                    lower, upper = (np.clip(side, -1e3, 1e3) for side in (model.lower, model.upper))
                    constraints = [*constraints, lower <= x, x <= upper]
                else:
                    same, own = conic_point(model)
                    constraints = [*constraints, *own, same == x]
            return x, constraints
        case qe.Box(lower, upper):
            return (x := cp.Variable(len(lower))), [lower <= x, x <= upper]
        case qe.Hull(points):
            return (u := cp.Variable(len(points))) @ points, [u >= 0, cp.sum(u) == 1]
        case qe.Ellipsoid(center, axes):
            return center + axes @ (u := cp.Variable(axes.shape[1])), [cp.norm(u) <= 1]
    u = cp.Variable(len(one.center))
    sparse = [cp.norm1(u) <= one.sparsity**0.5] if isinstance(one, qe.SparseBall) else []
    if isinstance(one, qe.LowRankBall):
        sparse = [cp.normNuc(cp.reshape(u, one.shape, order="C")) <= one.rank**0.5]
    return one.center + one.radius * u, [cp.norm(u) <= 1, *sparse]


def conic_pair(phi, a, b):
    (x1, first), (x2, second) = conic_point(a), conic_point(b)
    return solve(cp.Problem(cp.Minimize(cp.norm(wide(phi)[0] @ (x1 - x2), "inf")), first + second))


def conic_floor(phi, a, b):
    """What the conic solver's multipliers prove. Its own value can be 5e-8 too high near zero."""
    (x1, first), (x2, second), top = conic_point(a), conic_point(b), cp.Variable()
    sides = [phi @ (x1 - x2) <= top, phi @ (x2 - x1) <= top]
    value = solve(cp.Problem(cp.Minimize(top), sides + first + second))
    dual = sides[0].dual_value - sides[1].dual_value
    floor = max(-support(a, -dual @ phi) - support(b, dual @ phi), 0) / max(np.abs(dual).sum(), 1)
    return floor, value


def distance_to(point, a, b=None):
    """From `point` to a, or to a − b, in the largest coordinate."""
    (x1, first), (x2, second) = conic_point(a), (0, []) if b is None else conic_point(b)
    gap = cp.norm(x1 - x2 - wide(point)[0], "inf")
    return solve(cp.Problem(cp.Minimize(gap), first + second))


def support(one, d):
    match one := _plain(one):
        case qe.Box(lower, upper):
            return np.maximum(d * lower, d * upper).sum()
        case qe.Hull(points):
            return (points @ d).max()
        case qe.Ellipsoid(center, axes):
            return d @ center + np.linalg.norm(d @ axes)
        case qe.Ball(center, radius):
            return d @ center + radius * np.linalg.norm(d)
        case qe.LowRankBall(_, _, count, shape):
            sizes = np.linalg.svd(d.reshape(shape), compute_uv=False)
        case qe.SparseBall(_, _, count):
            sizes = np.abs(d)

    def bound(level):
        return level * count**0.5 + np.linalg.norm(np.maximum(sizes - level, 0))

    # SciPy's bounded search stops 1e-8 short of a kink, which shows beside a float64 bracket.
    low, high = 0, sizes.max()
    for _ in range(90):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if bound(left) <= bound(right) else (left, high)
    return d @ one.center + one.radius * min(bound(low), bound(high))
