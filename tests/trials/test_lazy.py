"""The lazy sampler: its law, its proofs, and that nothing but the seed decides a result."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import rational, root
from scipy.special import erf
from scipy.stats import binomtest, ks_2samp

import qeclipse_jax as qe
from qeclipse_jax._jax.programs import PROGRAMS
from qeclipse_jax.balls import lazy
from qeclipse_jax.runs import program, reruns
from qeclipse_jax.runs.runner import Runner
from qeclipse_jax.solvers.limits import Limits
from qeclipse_jax.trials.describe import describe_sweep
from qeclipse_jax.trials.inputs import TrialInputs

OPTIMISED = True
LARGE = {"n": 400, "m": 300, "sigma": [1, 4], "sampler": "lazy"}  # too many rows to reveal at once


def lazy_balls(number, n, m, tol=1e-5, max_steps=20_000, room=72):
    """At any m, though a sweep reveals a matrix of few rows at once."""
    limits = Limits(jnp.float32(tol), jnp.int32(max_steps))
    words = jnp.stack([jnp.uint32(7), jnp.uint32(number)])
    return lazy.LazyBalls(
        words,
        64,
        min(room, lazy.rooms(64, n, "float32")[1]),
        jnp.int32(m),
        n,
        jnp.float64(2),
        limits,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("n", "rows"), [(24, [1, 6, 24, 60]), (2, [1, 5])], ids=str)
def test_the_law_is_the_dense_samplers(n, rows, x64):
    trials, sigmas = 1500, [0.2, 2.0]
    dense = qe.sweep(n=n, m=rows, sigma=sigmas, trials=trials)

    @jax.jit
    def brackets(m, sigma):
        return jax.lax.map(lambda k: lazy_balls(k, n, m).margin(sigma), jnp.arange(trials))

    passed_the_rank = False
    for m in rows:
        for sigma in sigmas:
            found = jax.device_get(brackets(m, sigma))
            # Like the dense sampler, it leaves a few nearly singular problems open.
            assert found.converged.mean() > (0.98 if m == n else 0.995)
            assert ks_2samp(found.tau, dense.tau.sel(m=m, sigma=sigma)).pvalue > 1e-3
            exact = float(qe.theory.linear_probability(m=m, n=n, sigma=sigma, radii=(1, 1)))
            # A trial that is left open at 0 may be separated or not.
            proved = (found.tau > 0).sum()
            undecided = ((found.tau == 0) & ~found.converged).sum()
            separated = np.clip(round(exact * trials), proved, proved + undecided)
            assert binomtest(int(separated), trials, exact).pvalue > 1e-3
            passed_the_rank |= found.steps.max() > min(m, n)
    assert passed_the_rank


@pytest.mark.slow
def test_sweeps_and_transitions_follow_the_laws():
    options = {"n": 400, "m": 300, "trials": 400}
    for run, name, extra in ((qe.sweep, "tau", {"sigma": 1}), (qe.transition, "sigma_star", {})):
        ours, dense = (run(**options, **extra, noise=0.1, sampler=s) for s in ("lazy", "dense"))
        assert ours.converged.all()
        assert ks_2samp(ours[name].values.ravel(), dense[name].values.ravel()).pvalue > 1e-3
    points = qe.transition(**options, radii=(0, 0), sampler="lazy").sigma_star
    exact = 1 - erf(1 / (0.33 * 2**0.5)) ** 300
    assert binomtest(int((points < 0.33).sum()), 400, exact).pvalue > 1e-3


@pytest.mark.parametrize("max_steps", [pytest.param(2, marks=pytest.mark.slow), 20_000])
def test_a_bracket_holds_for_every_completion_in_exact_arithmetic(max_steps, x64):
    """λ is moved exactly into the span of the basis, so that no hidden column meets it."""
    n, m, sigma = 1000, 12, 30.0

    @jax.jit
    def solve(number):
        balls = lazy_balls(number, n, m, tol=1e-7, max_steps=max_steps)
        run = lazy._solve(balls._hidden(64), balls._margin_problem(sigma))
        return balls.margin(sigma), run.lazy, run.for_proof()[1]

    for number in range(6):
        bracket, matrix, weights = jax.device_get(solve(number))
        basis = matrix.basis[: matrix.count, :m].astype(float)
        columns = rational(np.vstack([matrix.first[:m], matrix.columns[: matrix.count, :m]]))
        shares = np.linalg.lstsq(basis.T, weights[:m])[0]
        w = rational(shares) @ rational(basis)
        normal = columns @ w
        _, length = root(normal @ normal)
        lower = (Fraction(sigma + 2) * normal[0] - 2 * length) / sum(map(abs, w))
        assert Fraction(float(bracket.lower)) <= max(lower, 0)

        # Any completion has a margin of at most that of its revealed columns alone.
        center = (sigma + 2) * np.eye(len(columns))[0]
        alone = qe.margin(columns.astype(float).T, qe.Ball(center, 2.0), tol=1e-11)
        assert alone.lower <= bracket.upper


@pytest.mark.slow
def test_a_hidden_part_of_any_size_leaves_the_bracket_true(x64):
    ds = qe.sweep(**LARGE, trials=3)
    for trial in range(3):
        emb, a, b = qe.replay(ds, m=300, sigma=1, trial=trial)
        entry = ds.sel(m=300, sigma=1, trial=trial)
        assert emb.phi.shape == (300, 400) and abs(emb.phi.var() - 1) < 0.02
        for size in (0, 1, 1000):
            phi = emb.phi * np.where(np.arange(400) > entry.steps.item() + 1, size, 1)
            found = qe.margin(phi, a, b)
            assert found.lower <= entry.upper.item() and entry.lower.item() <= found.upper


@pytest.mark.slow
def test_chunks_shards_keep_and_the_grid_change_nothing(tmp_path):
    whole = qe.sweep(**LARGE, trials=12)
    for index in range(2):
        qe.sweep(**LARGE, trials=12, out=tmp_path, shard=(index, 2), chunk=5)
    assert qe.sweep(**LARGE, trials=12, out=tmp_path).equals(whole)
    counts = qe.sweep(**LARGE, trials=12, keep="counts", delta=[1, 2.8])
    assert counts.tau_min.equals(whole.tau_min)
    assert (counts.count_above == (whole.tau > counts.delta).sum("trial")).all()
    wider = qe.sweep(**LARGE | {"m": [8, 300, 500]}, trials=12)
    np.testing.assert_allclose(wider.tau.sel(m=[300]), whole.tau, rtol=1e-6)
    assert qe.replay(wider, m=8, sigma=4, trial=0)[0].phi.shape == (8, 9)


@pytest.mark.slow
def test_a_transition_replays():
    ds = qe.transition(n=400, m=300, delta=[1, 2], trials=2, sampler="lazy")
    emb, a, b = qe.replay(ds, m=300, delta=2, trial=1)
    assert qe.margin(emb.phi, a, b).tau == pytest.approx(2, rel=1e-3)


@pytest.mark.slow
def test_too_little_room_leaves_a_true_bracket(x64):
    roomy, cramped = (jax.jit(lazy_balls(0, 64, 64, room=room).margin)(0.3) for room in (64, 8))
    assert roomy.converged and roomy.steps > 8 and not cramped.converged
    assert 0 <= cramped.lower <= roomy.upper and roomy.lower <= cramped.upper < np.inf


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "options"),
    [
        (qe.sweep, {"sigma": [0.02, 0.05, 4], "chunk": 2}),
        (qe.transition, {"delta": [8, 0.05]}),
    ],
)
def test_a_solve_that_runs_out_of_room_goes_on_with_more(run, options, monkeypatch):
    options = options | {"n": 400, "m": [300, 390], "sampler": "lazy", "trials": 3}
    rerun = run(**options)
    assert rerun.converged.all() and rerun.steps.max() > 64 > rerun.steps.sel(m=390).min()

    monkeypatch.setattr(TrialInputs, "lazy_room", lambda *_: 400)
    monkeypatch.setattr(reruns, "out_of_room", lambda *_: [])
    PROGRAMS.clear()
    roomy = run(**options)
    PROGRAMS.clear()
    name = "tau" if run is qe.sweep else "sigma_star"
    np.testing.assert_allclose(rerun[name], roomy[name], atol=1e-4)


@pytest.mark.slow
def test_a_program_asks_for_memory_in_step_with_its_rows():
    def temporary_bytes(rows):
        experiment = describe_sweep(n=rows, m=rows, sigma=[1, 4], sampler="lazy")
        runner = Runner.of(experiment, trials=1)
        chunk = program.compile_chunk(runner.observable, runner.inputs, 1, jax.devices()[:1])
        return chunk.compiled.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(10**5) < 2**28  # a fifth of the stacks at their full room


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"eclipse": True}, "use the reduced sampler"),
        ({"bits": 2}, "use the reduced sampler"),
        ({"method": "interior"}, "leave method out"),
        ({"measure": lambda *_: {"x": 1}}, "use the reduced or the dense"),
        ({"ensemble": "signs"}, "use the dense one"),
        ({"classes": 3}, "use the dense one"),
        ({"n": 10**6, "m": 10**6, "sampler": "dense"}, "the lazy sampler"),
        ({"n": 10**10, "m": 10**3, "sampler": "dense"}, "the reduced sampler"),
    ],
)
def test_refusals_name_the_remedy(options, remedy):
    with pytest.raises(ValueError, match=remedy):
        qe.sweep(**LARGE | options)


def test_rows_are_limited_by_memory_alone():
    assert qe.sweep(n=64, m=10_000, sigma=1, trials=2).converged.all()
