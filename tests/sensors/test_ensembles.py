from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from oracles import exact_codes
from scipy.stats import binom

import qeclipse_jax as qe

NAMES = ("gaussian", "signs", "sparse:0.25", "orthogonal", "hadamard", "circulant")
KEY = jax.random.key(3)


def uniform(key, m, n):
    return jax.random.uniform(key, (m, n), minval=-(3**0.5), maxval=3**0.5)


def drawn(name, m, n, key=KEY):
    return np.asarray(qe.draw_embedding(key, m, n, 1.0, name).phi)


@pytest.mark.parametrize("name", NAMES)
def test_rows_nest_past_n_and_entries_are_standard(name):
    many = jax.vmap(lambda key: jnp.asarray(qe.draw_embedding(key, 23, 6, 1.0, name).phi))
    keys = jax.random.split(KEY, 4000)
    phis = np.asarray(many(keys))
    np.testing.assert_allclose(drawn(name, 4, 6, keys[0]), phis[0, :4], atol=1e-6)
    assert np.abs(phis.mean(axis=0)).max() < 0.07 and np.abs(phis.var(axis=0) - 1).max() < 0.12
    assert np.abs(np.mean(phis[:, 0] * phis[:, -1], axis=0)).max() < 0.07


@pytest.mark.parametrize("name", ["orthogonal", "hadamard"])
def test_blocks_have_orthogonal_rows(name):
    phi = drawn(name, 32, 16)
    for block in (phi[:16], phi[16:]):
        np.testing.assert_allclose(block @ block.T, 16 * np.eye(16), atol=1e-4)
    assert np.abs(phi[:16] @ phi[16:].T).max() < 15.9


@pytest.mark.parametrize(("name", "n"), [("hadamard", 37), ("circulant", 37), ("circulant", 32)])
def test_a_structured_embedding_is_its_dense_one(name, n):
    emb = qe.draw_embedding(KEY, 70, n, 0.5, name, dither=False)
    plain = qe.Embedding(np.asarray(emb.phi), emb.dither, emb.delta)
    x = np.random.default_rng(0).integers(-3, 4, (9, n))  # Hadamard images lie on the edges
    np.testing.assert_array_equal(emb.codes(x), exact_codes(plain, x))
    np.testing.assert_allclose(emb.phi @ x[0], plain.phi @ x[0], atol=1e-4)


def test_a_structured_embedding_never_forms_its_matrix():
    for name in ("hadamard", "circulant"):
        emb = qe.draw_embedding(KEY, 2048, 4096, 1.0, name)
        program = jax.jit(qe.Embedding.codes).lower(emb, np.zeros(4096, "f4")).compile()
        assert program.memory_analysis().temp_size_in_bytes < 200 * 4096


@pytest.mark.slow
def test_kernels_take_structured_and_sparse_matrices():
    emb = qe.draw_embedding(KEY, 6, 8, 1.0, "hadamard")
    phi = np.asarray(emb.phi)
    balls = qe.Ball(np.arange(8.0), 1)
    origin = qe.Ball(np.zeros(8), 1)
    tau = qe.margin(phi, balls).tau
    for form in (emb.phi, BCOO.fromdense(phi), scipy.sparse.csr_array(phi)):
        own = qe.Embedding(form, emb.dither, emb.delta)
        assert qe.margin(form, balls).tau == tau > 0 and qe.eclipse(own, balls, origin).separated
        np.testing.assert_array_equal(own.codes(balls.center), emb.codes(balls.center))


def test_distance_holds_or_is_refused():
    x = np.array([[0, 0, 0], [2, 0, 0]])
    for name in ("orthogonal", "circulant"):
        emb = qe.draw_embedding(KEY, 6000, 3, 1.0, name)
        assert emb.distance(*emb.codes(x)) == pytest.approx(2, rel=0.03)
    for options, cause in (({"ensemble": "signs"}, "signs"), ({"bits": 3}, "unbounded")):
        with pytest.raises(ValueError, match=cause):
            qe.draw_embedding(KEY, 2, 3, 1.0, **options).distance([0, 0], [1, 1])


@pytest.mark.slow
def test_the_direction_matters_as_the_exact_law_says():
    """Two points along an axis stay apart if some row has an entry there."""
    options = {"n": 8, "m": [2, 8], "sigma": 1, "radii": (0, 0), "trials": 3000}
    axis, flat = (qe.sweep(**options, ensemble="sparse:0.1", direction=d) for d in ("axis", "flat"))
    np.testing.assert_allclose(axis.p_0[:, 0], binom.sf(0, [2, 8], 0.1), atol=0.025)
    assert (flat.p_0 > axis.p_0 + 0.3).all() and flat.attrs["format_version"] == 5
    same = qe.sweep(**options, ensemble=qe.ensembles.Sparse(0.1), direction=[5, *[0] * 7])
    assert same.tau.variable.equals(axis.tau.variable)


@pytest.mark.parametrize("ensemble", ["circulant", uniform])
@pytest.mark.slow
def test_a_sweep_replays_resumes_and_is_the_grid(ensemble, tmp_path):
    grid = {"n": 6, "m": [3, 9], "sigma": [2, 8], "trials": 5, "ensemble": ensemble}
    ds = qe.sweep(**grid, out=tmp_path)
    own = ensemble if callable(ensemble) else None
    np.testing.assert_allclose(qe.margin_grid(jax.random.key(0), **grid).tau, ds.tau, atol=1e-3)
    lines = []
    for m, trial in ((3, 1), (9, 1), (9, 4)):
        emb, a, b = qe.replay(qe.load(tmp_path), m=m, sigma=8, trial=trial, ensemble=own)
        tau = np.abs(emb.phi @ (a.center - b.center)).max()
        assert tau - 2 * np.linalg.norm(emb.phi, axis=1).max() <= ds.upper.sel(m=m)[1, trial]
        assert ds.tau.sel(m=m)[1, trial] <= tau
        lines.append(a.center)
    assert (lines[0] == lines[1]).all() and (lines[1] != lines[2]).all()
    with pytest.raises(ValueError, match="ensemble is"):
        qe.sweep(**grid | {"ensemble": lambda *shape: -uniform(*shape)}, out=tmp_path)


@pytest.mark.slow
def test_a_users_function_is_not_taken_to_nest():
    def fickle(key, m, n):
        return jnp.zeros((m, n)) if m == 4 else uniform(key, m, n)

    ds = qe.sweep(n=2, m=[3, 4, 5], sigma=100, trials=9, ensemble=fickle, eclipse=True)
    assert ds.p_delta_min.values.ravel().tolist() == [1, 0, 1]
    assert ds.p_delta_max.equals(ds.p_delta_min)
    with pytest.raises(ValueError, match="function as ensemble"):
        qe.replay(ds, m=3, sigma=100, trial=0)


@pytest.mark.slow
def test_sizing_with_rows_that_do_not_nest():
    pair = qe.Ball(np.r_[4, np.zeros(31)], 1), qe.Ball(np.zeros(32), 1)
    exact = qe.theory.linear_measurements(n=32, sigma=2, radii=(1, 1), eta=0.1)
    found = qe.min_measurements(*pair, 0, 0.1, ensemble=lambda k, *s: jax.random.normal(k, s))
    assert exact <= found.m <= exact + 3


def test_a_certificate_records_its_ensemble(tmp_path):
    x = [[0, 0, 1], [1, 0, 0], [5, 4, 0], [6, 4, 1]]
    labels = list("aabb")
    qe.certify(x, labels, m=12, ensemble="signs").save(tmp_path / "c.npz")
    cert = qe.load(tmp_path / "c.npz")
    assert cert.ensemble == "signs" and (np.abs(cert.phi) == 1).all() and cert.verify(x, labels)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ensemble": "gauss"}, "gauss"),
        ({"ensemble": "sparse:0"}, "density"),
        ({"ensemble": "sparse:1.5"}, "density"),
        ({"ensemble": lambda key, m, n: jnp.ones((n, m))}, "shape"),
        ({"ensemble": lambda key, m, n: jnp.full((m, n), jnp.nan)}, "not finite"),
        ({"ensemble": lambda key, m, n: np.random.default_rng().random((m, n))}, "from the key"),
        ({"ensemble": "signs", "sampler": "reduced"}, "Gaussian"),
        ({"direction": [0, 0, 0]}, "direction"),
        ({"direction": [1, 0]}, "direction"),
        ({"bits": 0}, "bits"),
    ],
)
def test_refusals_come_before_any_work(options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        qe.sweep(n=3, m=2, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@dataclass(frozen=True)
class Uniform(qe.ensembles.Ensemble):
    name = "uniform"

    def draw(self, words, m, n):
        return (qe.ensembles.uniform_draws(words, m, n) - 0.5) * 12**0.5


def test_a_subclass_from_outside_is_drawn_like_a_built_in_ensemble():
    key = jax.random.key(0)
    phi = np.asarray(qe.draw_embedding(key, 64, 64, 1.0, Uniform()).phi)
    assert phi.std() == pytest.approx(1, abs=0.03) and np.abs(phi).max() <= 3**0.5
    np.testing.assert_array_equal(qe.draw_embedding(key, 3, 64, 1.0, Uniform()).phi, phi[:3])


@pytest.mark.slow
def test_a_subclass_from_outside_is_swept_stored_and_replayed(tmp_path):
    ds = qe.sweep(n=8, m=[3, 6], sigma=8, trials=4, ensemble=Uniform(), out=tmp_path)
    assert qe.load(tmp_path).attrs["ensemble"] == "uniform"
    emb, a, b = qe.replay(ds, m=6, sigma=8, trial=1, ensemble=Uniform())
    swept = ds.tau.sel(m=6, sigma=8, trial=1).item()
    assert swept > 0 and qe.margin(emb.phi, a, b).tau == pytest.approx(swept, rel=1e-3)


def _key(words):
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@pytest.mark.parametrize(
    ("name", "draw", "message"),
    [
        ("gaussian", Uniform.draw, "cannot be named"),
        ("mine", qe.ensembles.Ensemble.draw, "must define a name and a draw"),
        ("mine", lambda _, words, m, n: jnp.ones((m, n)), "float32"),
        ("mine", lambda _, words, m, n: Uniform().draw(words, m, n)[::-1], "other leading rows"),
        ("mine", lambda _, w, m, n: jax.random.uniform(_key(w), (m, n), "f4"), "key for each row"),
    ],
)
def test_a_subclass_that_breaks_its_promises_is_refused(name, draw, message):
    kind = type("Mine", (qe.ensembles.Ensemble,), {"name": name, "draw": draw})
    with pytest.raises(ValueError, match=message):
        qe.draw_embedding(jax.random.key(0), 3, 4, 1.0, kind())
