import itertools
from functools import partial

import clarabel
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import exact_codes, wide
from scipy import sparse, stats

import qeclipse_jax as qe
from qeclipse_jax.eclipses.bound import Multipliers, rules_out
from qeclipse_jax.eclipses.boxes import CellBox
from qeclipse_jax.eclipses.coupling import Coupling, proved_inverse_rho
from qeclipse_jax.eclipses.lattice import Lattice
from qeclipse_jax.sensors.quantisers.partition import Partition

OPTIMISED = True
QUIET = clarabel.DefaultSettings()
QUIET.verbose = False
batched = jax.jit(jax.vmap(qe.eclipse))


def depth(phi, position, radius):
    """How far inside the cell [0, 1]ᵐ a ball about `position` gets; negative if it stays out."""
    m, n = phi.shape
    if radius == 0:
        return 0.5 - np.abs(position - 0.5).max()
    one = np.ones((m, 1))
    matrix = np.block([[-phi, one], [phi, one], [np.zeros((1, n + 1))], [-np.eye(n, n + 1)]])
    bound = np.r_[position, 1 - position, radius, np.zeros(n)]
    cones = [clarabel.NonnegativeConeT(2 * m), clarabel.SecondOrderConeT(n + 1)]
    cost, none = -np.eye(n + 1)[n], sparse.csc_matrix((n + 1, n + 1))
    solver = clarabel.DefaultSolver(none, cost, sparse.csc_matrix(matrix), bound, cones, QUIET)
    return solver.solve().x[n]


def brute_force(emb, a, b, enough):
    """The greatest depth, in cells, that both balls reach in one cell, or the first of `enough`."""
    phi, dither = (x / float(emb.delta) for x in wide(emb.phi, emb.dither))
    radii = np.array([a.radius, b.radius], float)
    positions = np.array([a.center, b.center], float) @ phi.T + dither
    reach = np.outer(radii, np.linalg.norm(phi, axis=1)) + enough
    first, last = np.floor(positions - reach).max(0), np.floor(positions + reach).min(0)
    best = -np.inf
    for cell in itertools.product(*map(np.arange, first, last + 1)):
        if (one := depth(phi, positions[1] - cell, radii[1])) > max(best, -enough):
            best = max(best, min(one, depth(phi, positions[0] - cell, radii[0])))
            if best > enough:
                break
    return best


def draw_cases(count, m, n, dtype):
    """Balls a little apart, on the scale of a cell: the cases that no quick argument settles."""
    rng = np.random.default_rng(10 * m + n)
    radii = rng.uniform(0.1, 1, (2, count)) * (rng.random((2, count)) > 0.15)
    delta = np.sqrt(n) * rng.uniform(0.5, 2, count)
    direction = rng.standard_normal((count, n))
    distance = radii.sum(0) + delta * rng.uniform(0, 1.5 / m**0.5, count)
    gap = direction * (distance / np.linalg.norm(direction, axis=1))[:, None]
    center = rng.standard_normal((count, n))
    emb = qe.Embedding(
        rng.standard_normal((count, m, n)), rng.random((count, m)) * delta[:, None], delta
    )
    cases = emb, qe.Ball(center + gap, radii[0]), qe.Ball(center, radii[1])
    return jax.tree.map(lambda x: x.astype(dtype), cases)


def each(tree):
    tree = jax.device_get(tree)
    for i in range(len(jax.tree.leaves(tree)[0])):
        yield jax.tree.map(lambda x, i=i: x[i], tree)


def check_witness(emb, a, b, out):
    for x, ball in ((out.x1, a), (out.x2, b)):
        point, center = wide(x, ball.center)
        assert np.linalg.norm(point - center) <= ball.radius
    assert (exact_codes(emb, out.x1) == exact_codes(emb, out.x2)).all()


def check_against_brute_force(m, n, precision, drawn, searched):
    """Check up to `searched` cases that need the search, of `drawn`, and return their reasons."""
    tie = 2e-4 if precision == "float32" else 1e-6  # of a cell
    cases = draw_cases(drawn, m, n, precision)
    with jax.enable_x64(precision == "float64"):
        is_quick = np.array([int(qe.eclipse(*case, effort=0).reason) > 0 for case in each(cases)])
        # A few of the other cases keep the quick arguments honest.
        quick = np.flatnonzero(is_quick)[: min(searched, 100)]
        chosen = np.r_[quick, np.flatnonzero(~is_quick)[:searched]]
        cases = list(each(jax.tree.map(lambda x: x[chosen], cases)))
        outs = jax.device_get([qe.eclipse(*case) for case in cases])
    for case, out in zip(cases, outs, strict=True):
        if out.collided:
            check_witness(*case, out)
        elif out.separated:
            assert brute_force(*case, enough=tie) < 0
        else:
            assert abs(brute_force(*case, enough=2 * tie)) < tie
    return np.array([out.reason for out in outs])


def test_against_brute_force():
    reasons = check_against_brute_force(4, 4, "float32", drawn=400, searched=150)
    assert set(reasons) >= {qe.Reason[name] for name in ("WITNESS", "ROW", "BOUND", "BRANCHING")}


@pytest.mark.parametrize(
    ("m", "n", "precision"),
    [
        (1, 2, "float32"),
        (2, 3, "float32"),
        (3, 1, "float32"),
        (4, 2, "float32"),
        (4, 4, "float32"),
        (4, 6, "float64"),
        (7, 9, "float32"),
    ],
)
@pytest.mark.slow
def test_many_shapes_against_brute_force(m, n, precision):
    searched = 600 if m <= 4 else 150
    reasons = check_against_brute_force(m, n, precision, drawn=3000, searched=searched)
    assert (reasons == qe.Reason.WITNESS).sum() > 50
    assert (reasons > qe.Reason.WITNESS).sum() > 50
    if m >= 4:
        assert set(reasons) >= {qe.Reason.ROW, qe.Reason.BOUND, qe.Reason.BRANCHING}


@pytest.mark.slow
def test_two_points_follow_the_product_formula():
    rng = np.random.default_rng(0)
    phi, c, delta = rng.standard_normal((5, 3)), np.array([0.3, -0.2, 0.1]), 2.0
    decide = jax.vmap(
        lambda xi: qe.eclipse(qe.Embedding(phi, xi, delta), qe.Ball(c, 0), qe.Ball(0 * c, 0))
    )
    out = decide(delta * rng.random((4000, 5)))
    law = 1 - np.prod(np.maximum(1 - np.abs(phi @ c) / delta, 0))
    assert (out.separated | out.collided).mean() > 0.999 and 0.2 < law < 0.8
    assert stats.binomtest(int(out.separated.sum()), 4000, law).pvalue > 0.01


@pytest.mark.slow
def test_scale_batching_and_invalid_entries():
    emb, a, b = draw_cases(40, 4, 4, "float32")
    clean = batched(emb, a, b)
    for s in (2.0**-40, 2.0**40):
        scaled = qe.Embedding(emb.phi, emb.dither * s, emb.delta * s)
        balls = jax.tree.map(lambda x, s=s: x * s, [a, b])
        assert (batched(scaled, *balls).reason == clean.reason).all()
        scaled = qe.Embedding(emb.phi * s, emb.dither * s, emb.delta * s)
        assert (batched(scaled, a, b).reason == clean.reason).all()
    emb, a, b = draw_cases(40, 4, 4, "float32")
    emb.phi[0, 0, 0], emb.dither[1, 0], emb.delta[2], a.radius[3] = np.nan, np.inf, -1, -1
    out = batched(emb, a, b)
    assert not out.reason[:4].any() and np.isnan(out.x1[:4]).all()
    assert (out.reason[4:] == clean.reason[4:]).all()


@pytest.mark.slow
def test_rounding_only_ever_gives_undecided():
    far = qe.Ball([1e6], 0.0)
    assert qe.eclipse(qe.Embedding([[1.0]], [0.0], 1e-6), far, far).reason == qe.Reason.UNDECIDED
    edge = qe.eclipse(qe.Embedding([[1.0]], [0.0], 4.0), qe.Ball([3.0], 1.0), qe.Ball([5.0], 0.5))
    assert not edge.separated
    flat = qe.Embedding([[0.0]], [0.0], 1.0)
    assert qe.eclipse(flat, qe.Ball([3.0], 1.0), qe.Ball([9.0], 1.0)).collided


@pytest.mark.parametrize("scale", [(1.0, 1.0), (0.4, 1.0), (1.0, 0.4)])
def test_a_box_is_ruled_out_only_if_it_is_out_of_reach(x64, scale):
    """Whatever the search proposes. A radius of one cell reaches cell 0 from 2, not from 2.01."""
    rng, coupling = np.random.default_rng(0), Coupling.of(jnp.eye(2), jnp.ones(2))
    coupling = coupling._replace(inverse_rho=proved_inverse_rho(coupling.rows, jnp.array(scale)))
    w = rng.standard_normal((4000, 2, 2)) * 10 ** rng.uniform(-3, 1, (4000, 2, 2))
    w[:8, 0, 0], w[-1] = (-1, -1, -1, -1, np.inf, np.nan, 1e200, -1e200), [[-1, 0], [0, 0]]
    multipliers = Multipliers(w, log_odds=np.r_[rng.uniform(-20, 20, 3999), 16])
    box = CellBox(jnp.zeros((1, 2)), jnp.zeros((1, 2)))
    error = jnp.full((2, 2), 1e-15)
    for start, beyond in ((1.99, False), (2.0, False), (2.01, True)):
        position = jnp.array([[start, 0.5], [0.5, 0.5]])
        lattice = Lattice(position, jnp.ones((2, 2)), error, error, Partition())
        assert jax.vmap(partial(rules_out, lattice, coupling, box))(multipliers).any() == beyond


@pytest.mark.parametrize("n", [3, 40])
def test_the_weighted_bound_dominates_the_rows(x64, n):
    """And is nearly the least that does, for a tall Φ too, and for rows that nearly agree."""
    rng, least = np.random.default_rng(0), jax.jit(proved_inverse_rho)
    for shift in (0, 0, 0, 1, 100):
        phi, scale = rng.standard_normal((24, n)) + shift, np.r_[1, rng.uniform(0.3, 1, 23)]
        rows = Coupling.of(phi, np.linalg.norm(phi, axis=1)).rows
        weighted = np.array(rows.phi) / np.sqrt(least(rows, scale))[:, None]
        assert 0.9 < np.linalg.norm(weighted, 2) ** 2 < 1


@pytest.mark.slow
def test_a_bound_that_needs_many_torn_rows_is_found():
    """These margins are just under δ, and only the lattice keeps the classes apart."""
    ds = qe.sweep(m=106, sigma=2, delta=1, eclipse=True, trials=200, seed=3)
    near = (ds.tau > 0.955) & (ds.upper < 1)
    assert near.sum() >= 5 and (ds.separated | ~near).all()


@pytest.mark.slow
def test_effort_only_adds_verdicts():
    cases = draw_cases(40, 4, 4, "float32")
    none, full = jax.vmap(lambda *case: qe.eclipse(*case, effort=0))(*cases), batched(*cases)
    assert (none.reason == 0).sum() > (full.reason == 0).sum()
    assert ((none.reason == 0) | (none.reason == full.reason)).all()
    with pytest.raises(ValueError, match=r"effort .* got -1"):
        qe.eclipse(*next(each(cases)), effort=-1)
