"""A value that would be misread is refused by name, and one that would be ignored warns."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from relabel import with_settings
from scipy.sparse.linalg import aslinearoperator

import qeclipse_jax as qe
from qeclipse_jax._core import memory
from qeclipse_jax._core.checks import IgnoredSetting
from qeclipse_jax.cli.main import run
from qeclipse_jax.plots import report
from qeclipse_jax.trials.describe import describe_sweep

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
PHI = RNG.standard_normal((2000, 3))
SHARES = RNG.random(2000)
CODES = np.zeros(2000, np.int32)
BALL = qe.Ball(np.ones(3), 0.5)
SMALL = {"n": 8, "m": [2, 4], "sigma": [1, 4], "trials": 2}
X = [[0, 0], [1, 0], [5, 4], [6, 4]]
Y = [0, 0, 1, 1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep")
    qe.sweep(**SMALL, sampler="reduced", out=path)
    return path


def test_distance_needs_a_dither():
    emb = qe.draw_embedding(KEY, 2000, 64, 8.0, dither=False)
    with pytest.raises(ValueError, match="needs a dither"):
        emb.distance(CODES, CODES)
    with pytest.raises(ValueError, match="needs a dither"):
        jax.jit(emb.distance)(CODES, CODES)
    assert np.isnan(jax.jit(qe.Embedding.distance)(emb, CODES, CODES))


@pytest.mark.parametrize(
    "dither",
    [[0.0], [0.0, 8.0], [4.0, 4.0], [np.nan, 1.0], SHARES, 6 * SHARES, 8 * SHARES.round()],
    ids=["zero", "edges", "constant", "nan", "unscaled", "narrow", "two-valued"],
)
def test_distance_tests_a_dither_that_was_built_by_hand(dither):
    m = len(dither)
    with pytest.raises(ValueError, match="needs a dither"):
        qe.Embedding(PHI[:m], dither, 8.0).distance(CODES[:m], CODES[:m])


def test_distance_takes_any_dither_that_is_uniform_over_a_cell():
    dithers = 8 * np.array([SHARES, SHARES - 0.5, SHARES + SHARES[::-1], 0 * SHARES])

    def estimate(dither):
        return qe.Embedding(PHI, dither, 8.0).distance(CODES, CODES + 1)

    expected = [8 * np.sqrt(np.pi / 2)] * 3
    np.testing.assert_allclose([estimate(own) for own in dithers[:3]], expected, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.vmap(estimate))(dithers), [*expected, np.nan], rtol=1e-5)


def test_distance_tests_a_phi_that_was_built_by_hand(folder):
    for phi in (PHI / np.sqrt(2000), 3 * PHI, np.sign(PHI)):
        with pytest.raises(ValueError, match="variance 1"):
            qe.Embedding(phi, SHARES, 1.0).distance(CODES, CODES)
    reduced, _, _ = qe.replay(qe.load(folder), m=4, sigma=1, trial=0)
    with pytest.raises(ValueError, match="reduced"):
        reduced.distance(CODES[:4], CODES[:4])


FLAGS = {
    "draw_embedding dither": partial(qe.draw_embedding, KEY, 2, 2, 1.0),
    "margin_grid vectorize": partial(qe.margin_grid, KEY, **SMALL),
    **{
        f"sweep {name}": partial(qe.sweep, **SMALL)
        for name in ("dither", "eclipse", "overwrite", "vectorize", "progress")
    },
    **{f"certify {name}": partial(qe.certify, X, Y) for name in ("learn", "scale", "progress")},
}


@pytest.mark.parametrize("case", FLAGS)
def test_a_flag_must_be_a_bool(case):
    name = case.split()[1]
    for value in ("none", "triangular", [True, False], 0.5):
        with pytest.raises(ValueError, match=f"{name} must be True or False"):
            FLAGS[case](**{name: value})


def test_a_flag_may_be_a_number():
    for off in (0, 0.0, np.False_):
        assert not np.any(qe.draw_embedding(KEY, 2000, 64, 8.0, dither=off).dither)
        assert describe_sweep(dither=off).dither is False


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qe.draw_embedding(KEY, 2, 2, 1.0, bits=True), "bits must be"),
        (lambda: qe.certify(X, Y, bits=True), "bits must be"),
        (lambda: qe.certify(X, Y, holdout=[]), "holdout must be"),
        (lambda: qe.draw_embedding(np.array([0.2, 0.7]), 2, 2, 1.0), "key must be"),
        (lambda: qe.sweep(**SMALL, tol=[1e-3, 1e-4]), "tol must be"),
        (lambda: qe.sweep(**SMALL, shard=(0, 2, 4), out="unused"), "shard must be"),
        (lambda: qe.theory.cone_width(n=8, sigma=1, radii="12"), "radii must be"),
        (lambda: qe.Ball([0.0], -1.0).support([1.0]), "Ball.radius must be"),
        (lambda: qe.eclipse(PHI, BALL, BALL), "embedding must be"),
    ],
)
def test_a_misread_value_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("method", ["codes", "__call__", "_float_codes"])
def test_an_embedding_with_other_codes_is_refused(method):
    def wrapped(self, x):
        return getattr(qe.Embedding, method)(self, x) % 2

    emb = type("Modular", (qe.Embedding,), {method: wrapped})(PHI, SHARES, 1.0)
    with pytest.raises(ValueError, match=f"Modular, which overrides {method}"):
        qe.eclipse(emb, BALL, BALL)
    with pytest.raises(ValueError, match=f"Modular, which overrides {method}"):
        emb.distance(CODES, CODES)


def test_a_subclass_that_only_adds_is_taken():
    class Named(qe.Embedding):
        title = "mine"

    @jax.tree_util.register_dataclass
    @dataclass(frozen=True, eq=False)
    class Cluster(qe.Ball):
        def diameter(self):
            return 2 * self.radius

    assert Named(PHI, SHARES, 1.0).distance(CODES, CODES) == 0
    assert jax.eval_shape(qe.theory.mean_width, KEY, Cluster(np.ones(3), 0.5)).value.shape == ()


def test_a_built_in_set_with_another_support_is_refused():
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True, eq=False)
    class Cube(qe.Ball):
        def support(self, direction):
            return direction @ self.center + self.radius * jnp.abs(direction).sum()

    cube = Cube(np.ones(3), 0.5)
    for call in (
        lambda: qe.margin(PHI, cube),
        lambda: qe.clearance(PHI, BALL, cube),
        lambda: qe.eclipse(qe.Embedding(PHI, SHARES, 1.0), cube, BALL),
        lambda: qe.theory.mean_width(KEY, cube),
        lambda: qe.sweep(sets=lambda _: (cube, BALL)),
    ):
        with pytest.raises(ValueError, match="Cube, which overrides support"):
            call()


def test_a_huge_draw_is_refused():
    huge = partial(qe.draw_embedding, m=10**6, n=10**6, delta=1.0)
    for call in (
        huge,
        jax.jit(huge),
        partial(huge, ensemble=lambda key, m, n: jnp.ones((m, n))),
        partial(huge, m=10**14, ensemble="hadamard"),
        partial(qe.margin_grid, n=10**12, m=8, sigma=1.0, trials=1),
    ):
        with pytest.raises(ValueError, match=r"phi would take .* the limit is"):
            call(KEY)


def test_the_limit_is_the_machines(monkeypatch):
    size = 2**41
    monkeypatch.setattr(memory, "machine_bytes", lambda: size)
    for traced in (False, True):
        memory.check_fits((1, 1), size, "", traced=traced)
        with pytest.raises(ValueError, match=r"limit is 2,048\.0 GiB"):
            memory.check_fits((1, 1), size + 1, "", traced=traced)


def test_a_huge_structured_phi_encodes_but_is_not_formed():
    n = 2**20
    emb = qe.draw_embedding(KEY, n, n, 1.0, "hadamard")
    ball = qe.Ball(np.zeros(n, "f4"), 1.0)
    assert not emb.codes(ball.center).any()
    with pytest.raises(ValueError, match="hadamard"):
        qe.Embedding(emb.phi, emb.dither, 1.0).distance(CODES, CODES)
    one_entry = BCOO((np.ones(1, "f4"), np.zeros((1, 2), "i4")), shape=(n, n))
    for phi in (emb.phi, scipy.sparse.identity(n), one_entry):
        for call in (
            lambda a, _, phi=phi: qe.margin(phi, a, qe.Box(a.center, a.center)),
            partial(qe.clearance, phi),
            partial(qe.eclipse, replace(emb, phi=phi)),
        ):
            with pytest.raises(ValueError, match="1,048,576 x 1,048,576 phi would take"):
                call(ball, ball)


def test_a_linear_operator_is_refused_with_the_remedy():
    phi = aslinearoperator(PHI)
    emb = qe.Embedding(phi, SHARES, 1.0)
    for call in (
        lambda: qe.margin(phi, BALL),
        lambda: qe.clearance(phi, BALL),
        lambda: qe.eclipse(emb, BALL, BALL),
        lambda: emb.codes(BALL.center),
        lambda: emb.distance(CODES, CODES),
    ):
        with pytest.raises(ValueError, match=r"LinearOperator .* np\.eye"):
            call()


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("effort", partial(qe.sweep, **SMALL, effort=5)),
        ("overwrite", partial(qe.sweep, **SMALL, overwrite=True)),
        ("direction", partial(qe.sweep, **SMALL, sampler="reduced", direction="axis")),
        ("direction", partial(qe.margin_grid, KEY, **SMALL, sampler="reduced", direction="flat")),
        ("max_m", partial(qe.certify, X, Y, m=4, max_m=8)),
    ],
)
def test_an_ignored_setting_warns(name, call):
    # The suite makes a warning an error, which ends the call before it compiles anything.
    with pytest.raises(IgnoredSetting, match=f"{name} is ignored"):
        call()


def test_a_batch_that_does_not_fit_is_not_lowered_silently():
    too_many = {"batch": 2**16, "device": "cpu", "vectorize": True, "seconds": 0.1}
    with pytest.raises(IgnoredSetting, match=r"batch of 65536 is ignored: at m = 256 only \d+"):
        qe.bench(method="dual", m=256, **too_many)


def test_effort_is_not_ignored_where_the_eclipse_is_implied():
    assert describe_sweep(effort=5, bits=2).effort == 5
    assert describe_sweep(effort=5, dither=False).effort == 5


def test_figures_warn_of_a_slice_that_they_do_not_draw(folder, monkeypatch):
    monkeypatch.setattr(report, "save", lambda draw, path, **_: path)
    for name in ("sigma", "m"):
        with pytest.warns(IgnoredSetting, match=f"--{name} is ignored"):
            report.write_figures(qe.load(folder), folder, "png", **{name: 4})
    assert run(["plot", str(folder)]) == 0


@pytest.mark.parametrize("plot", ["tau_min", "probability"])
def test_the_theory_checks_the_sweep(folder, plot):
    draw = getattr(qe.plots, plot)
    ds = qe.load(folder)
    with pytest.raises(ValueError, match="theory must be True or False"):
        draw(ds, theory="off")
    with pytest.raises(ValueError, match="Gaussian"):
        draw(with_settings(ds, ensemble="signs"), theory=True)
    with pytest.raises(ValueError, match="for balls"):
        draw(with_settings(ds, sets="Box/Ball"), theory=True)


def test_none_is_no_flag():
    with pytest.raises(ValueError, match="dither must be True or False"):
        qe.draw_embedding(jax.random.key(0), 3, 2, 1.0, dither=None)


def test_an_ensemble_cannot_borrow_a_built_in_ones_properties():
    class Shifted(qe.ensembles.Gaussian):
        def draw(self, words, m, n):
            return super().draw(words, m, n) + 1

    with pytest.raises(ValueError, match="overrides draw"):
        qe.failure_probability(qe.Ball([1], 0), qe.Ball([0], 0), 2, 0, ensemble=Shifted())


def test_a_mask_is_not_dropped():
    with pytest.raises(ValueError, match="masked entries"):
        qe.margin(np.ma.masked_equal(np.eye(2), 0), qe.Ball([3, 1], 0.5))
