"""The tricks that steer the compiler. Each test also shows what goes wrong without the trick.

`tests/kernels/test_latency.py` tests drafts and the stores of programs, through the public kernels.
"""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qeclipse_jax._jax import disk_cache, fusion
from qeclipse_jax._jax.exported import traced_once
from qeclipse_jax._jax.options import Optimisation, compile_quickly_for_gpus, compiler_options

OPTIMISED = True
FREE = re.compile(r" (parameter|constant|bitcast|tuple|get-tuple-element)\(")
X = np.random.default_rng(0).standard_normal(100).astype("f4")


def optimised(function, *arguments, options=None):
    return jax.jit(function).lower(*arguments).compile(options).as_text()


def kernel_count(function):
    """The instructions of the main computation that do work, whether XLA has fused them or not."""
    _, _, main = optimised(function, X).partition("ENTRY")
    instructions = [line for line in main.splitlines() if " = " in line]
    return sum(not FREE.search(line) for line in instructions)


@pytest.mark.parametrize(("ours", "plain"), [(fusion.total, jnp.sum), (fusion.largest, jnp.max)])
def test_a_short_reduction_takes_fewer_kernels(ours, plain):
    assert ours(X) == pytest.approx(float(plain(X)), rel=1e-5)
    np.testing.assert_array_equal(jax.grad(ours)(X), jax.grad(plain)(X))
    assert np.isnan(ours(np.append(X, np.float32("nan"))))
    assert kernel_count(lambda x: ours(x * x)) < kernel_count(lambda x: plain(x * x))


def test_packing_takes_fewer_kernels_than_stacking():
    def scalars(x):
        return [x[k] * x[k + 1] for k in range(10)]

    np.testing.assert_array_equal(fusion.packed(scalars(X)), jnp.stack(scalars(X)))
    packing = kernel_count(lambda x: fusion.packed(scalars(x)))
    assert packing < kernel_count(lambda x: jnp.stack(scalars(x)))


def test_a_value_is_computed_once_for_all_its_readers():
    def copies(last_step):
        def readers(x):
            shared = last_step(jnp.floor(x * 3) + 1)
            return shared * 2, shared - 5, jnp.abs(shared)

        return optimised(readers, X).count(" floor(")

    assert copies(fusion.computed_once) == 1
    assert copies(fusion.materialised) == 1
    assert copies(lambda x: fusion.divided_once(1, x)) == 1
    assert copies(lambda x: x) > 1


def test_a_value_that_is_computed_once_keeps_its_bits():
    x = np.array([-0.0, 1e-42, np.inf, -3.5], "f4")
    assert np.array(jax.jit(fusion.computed_once)(x)).tobytes() == x.tobytes()


def test_a_transposition_is_not_folded_into_a_product_that_is_kept_apart():
    def product_shape(fence):
        program = optimised(lambda x, y: fence(x @ y).T, X.reshape(4, 25), X[:75].reshape(25, 3))
        (line,) = [line for line in program.splitlines() if " dot(" in line]
        return line.partition("= f32")[2][:5]

    assert product_shape(fusion.kept_apart) == "[4,3]"
    assert product_shape(lambda x: x) == "[3,4]"


@pytest.mark.parametrize("optimisation", [Optimisation.DRAFT, Optimisation.BRISK])
def test_xla_knows_the_options_and_builds_no_tree_under_them(optimisation):
    options = compiler_options("cpu", optimisation)
    assert "reduce-window" not in optimised(jnp.sum, X, options=options)
    assert "reduce-window" in optimised(jnp.sum, X)


@pytest.mark.slow
@pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="newer versions need no flag")
def test_the_commands_flag_makes_one_task_of_a_loop():
    program = """
import sys, jax, numpy as np
from qeclipse_jax._jax.options import compile_loops_whole
if sys.argv[1] == "with":
    compile_loops_whole()
loop = jax.jit(lambda x: jax.lax.fori_loop(0, 9, lambda _, y: jax.numpy.sin(y) * y.sum(), x))
print("xla_cpu_small_call" in loop.lower(np.ones(1000, "f4")).compile().as_text())
"""
    environment = os.environ | {"XLA_FLAGS": ""}

    def is_one_task(flag):
        return subprocess.check_output([sys.executable, "-c", program, flag], env=environment)

    assert is_one_task("with").strip() == b"True"
    assert is_one_task("without").strip() == b"False"


def test_a_gpus_options_give_way_to_the_users(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    assert compiler_options("gpu") == {"xla_gpu_enable_triton_gemm": False}
    assert compiler_options("gpu", Optimisation.USUAL) == {}
    compile_quickly_for_gpus()
    expected = ["--xla_gpu_autotune_level=4", "--xla_gpu_enable_triton_gemm=false"]
    assert os.environ["XLA_FLAGS"].split() == expected


@pytest.mark.slow
def test_the_command_replaces_an_entry_of_the_cache_that_was_cut_short(tmp_path):
    def run(out):
        line = [sys.executable, "-m", "qeclipse_jax", "transition", "--n", "8", "--m", "4"]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
        options = {"env": environment, "capture_output": True, "text": True, "check": True}
        return subprocess.run([*line, "--out", tmp_path / out], **options).stderr

    run("first")
    entry = max(tmp_path.glob("cache/*-cache"), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:1000])
    assert "Error reading" not in run("second")
    assert entry.stat().st_size > 1000


def test_a_cache_in_a_bucket_makes_no_local_folder(tmp_path, monkeypatch):
    def stored_in(folder):
        values = {"jax_compilation_cache_dir": folder, "jax_enable_compilation_cache": True}
        with monkeypatch.context() as patch:  # JAX itself is not told, and so opens nothing
            patch.setattr(disk_cache, "jax", SimpleNamespace(config=SimpleNamespace(values=values)))
            traced_once(jnp.sin, [X], jax.devices()[0], "sine")
        return [path.name for path in tmp_path.iterdir()]

    monkeypatch.chdir(tmp_path)
    assert stored_in("gs://bucket/cache") == []
    assert stored_in("local") == ["local"]
