"""Sets of every kind, and each one restated for CVXPY and in float64 NumPy."""

from dataclasses import dataclass

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
from oracles import solve, wide
from scipy.optimize import minimize_scalar

import qeclipse_jax as qe

KINDS = ("ball", "ellipsoid", "box", "hull", "sparse")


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
        "cube": lambda: Cube(center, half[0, 0]),
    }[kind]()
    return jax.tree.map(lambda x: np.asarray(x, dtype), one)


def pair_problem(kinds, rng, m, n, distance, dtype="float32"):
    direction, origin = rng.standard_normal((2, n))
    centers = origin / 8 + distance * direction / np.linalg.norm(direction), origin / 8
    sets = [make(kind, rng, center, dtype) for kind, center in zip(kinds, centers, strict=True)]
    return rng.standard_normal((m, n)).astype(dtype), *sets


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
        case qe.Box(lower, upper):
            return (x := cp.Variable(len(lower))), [lower <= x, x <= upper]
        case qe.Hull(points):
            return (u := cp.Variable(len(points))) @ points, [u >= 0, cp.sum(u) == 1]
        case qe.Ellipsoid(center, axes):
            return center + axes @ (u := cp.Variable(axes.shape[1])), [cp.norm(u) <= 1]
    u = cp.Variable(len(one.center))
    sparse = [cp.norm1(u) <= one.sparsity**0.5] if isinstance(one, qe.SparseBall) else []
    return one.center + one.radius * u, [cp.norm(u) <= 1, *sparse]


def conic_pair(phi, a, b):
    (x1, first), (x2, second) = conic_point(a), conic_point(b)
    return solve(cp.Problem(cp.Minimize(cp.norm(wide(phi)[0] @ (x1 - x2), "inf")), first + second))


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

    def bound(level):
        return level * one.sparsity**0.5 + np.linalg.norm(np.maximum(np.abs(d) - level, 0))

    top = np.abs(d).max()
    level = minimize_scalar(bound, bounds=(0, top), options={"xatol": 1e-14}).x
    return d @ one.center + one.radius * min(bound(level), bound(0), bound(top))
