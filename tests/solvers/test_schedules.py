"""When the fused kernel is left out. These need no Triton; `tests/gpu` runs the kernel itself."""

import os
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec

import qeclipse_jax as qe
from qeclipse_jax._jax import cuda
from qeclipse_jax._jax.jaxprs import TracedFunction

pytestmark = pytest.mark.cpu
CARD = SimpleNamespace(platform="gpu")
PHIS = np.random.default_rng(0).standard_normal((2, 6, 10), "f4")
BALL = qe.Ball(np.full(10, 2, "f4"), 3.0)


@pytest.fixture
def install(monkeypatch):
    """Stands in for an H100, and for the two libraries at the given versions."""

    def install(jax_triton, triton):
        cuda.triton_versions.cache_clear()
        for name, version in (("jax_triton", jax_triton), ("triton", triton)):
            monkeypatch.setitem(sys.modules, name, version and SimpleNamespace(__version__=version))

    monkeypatch.setattr(cuda, "card_capability", lambda: 90)
    yield install
    cuda.triton_versions.cache_clear()
    jax.clear_caches()


def test_what_a_card_needs_to_run_the_kernel(install, monkeypatch):
    for versions, runs in [
        (("0.3.1", "3.6.0"), True),
        (("0.4.1", "3.6.0"), False),
        ((None, None), False),
        (("0.4.1", "3.9.0"), True),
    ]:
        install(*versions)
        assert cuda.runs_kernels(CARD) == runs
    assert not cuda.runs_kernels(jax.devices("cpu")[0])

    monkeypatch.setenv("QECLIPSE_KERNEL", "0")
    assert not cuda.runs_kernels(CARD)
    monkeypatch.setenv("QECLIPSE_KERNEL", "no")
    with pytest.raises(ValueError, match="QECLIPSE_KERNEL must be 0 or 1, got 'no'"):
        cuda.runs_kernels(CARD)
    monkeypatch.delenv("QECLIPSE_KERNEL")
    monkeypatch.setattr(cuda, "card_capability", lambda: 75)
    assert not cuda.runs_kernels(CARD)


def test_a_broken_library_is_done_without_and_leaves_no_setting(install, monkeypatch, tmp_path):
    broken = "import os; os.environ['TRITON_CACHE_DIR'] = ''; raise AttributeError"
    (tmp_path / "jax_triton.py").write_text(broken)
    install(None, None)
    monkeypatch.delitem(sys.modules, "jax_triton")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", "mine")
    assert not cuda.runs_kernels(CARD) and os.environ["TRITON_CACHE_DIR"] == "mine"


def test_beside_a_card_a_callers_program_still_runs_anywhere(install, monkeypatch):
    def taus():
        batch = jax.vmap(jax.value_and_grad(lambda phi: qe.margin(phi, BALL).tau))
        mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Auto,))
        spec = PartitionSpec("i")
        return jax.jit(jax.shard_map(batch, mesh=mesh, in_specs=spec, out_specs=spec))

    install(None, None)
    jax.clear_caches()
    traced = taus().trace(PHIS)
    assert "kernel_or_xla" in str(traced.jaxpr)
    assert "triton_kernel_call" not in traced.lower(lowering_platforms=("cuda",)).as_text()
    beside_a_card = taus()(PHIS)

    monkeypatch.setattr(cuda, "card_capability", lambda: None)
    jax.clear_caches()
    assert "kernel_or_xla" not in str(taus().trace(PHIS).jaxpr)
    assert beside_a_card[0].min() > 0
    jax.tree.map(np.testing.assert_array_equal, beside_a_card, taus()(PHIS))


def test_a_card_changes_no_fingerprint(install, monkeypatch):
    def fingerprint():
        jax.clear_caches()
        return TracedFunction(lambda phi: qe.margin(phi, BALL).tau, PHIS[0]).fingerprint

    install(None, None)
    beside_a_card = fingerprint()
    monkeypatch.setattr(cuda, "card_capability", lambda: None)
    assert beside_a_card == fingerprint()


def test_a_result_names_its_schedule():
    options = {"n": 8, "m": 4, "sigma": 2, "trials": 2}
    assert qe.sweep(**options).attrs["schedule"] == "in turn"
    assert qe.sweep(**options, vectorize=True).attrs["schedule"] == "together"
