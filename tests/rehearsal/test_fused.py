"""Programs that hold the fused kernel, as they are compiled for the card, and their memory."""

import re
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import triton
from gpu.test_translation import CASES, SIZE, by_triton
from jax import export
from jax.sharding import AxisType, PartitionSpec
from jax_triton import triton_lib
from rehearsal.card import compiled_for_h100, h100, h100s
from solvers.test_gram_protocol import COORDINATES

import qeclipse_jax as qe
from qeclipse_jax._jax import cuda, options
from qeclipse_jax._jax.programs import PROGRAMS
from qeclipse_jax.runs import devices, program, reruns, runner
from qeclipse_jax.trials.describe import describe_sweep
from qeclipse_jax.trials.memory import working_bytes

OPTIMISED = True
PHIS = jax.ShapeDtypeStruct((4, 24, 64), "float32")
BALLS = [qe.Ball(4 * axis, 1.0) for axis in np.eye(3, 64, dtype="f4")]


@pytest.fixture(autouse=True)
def with_a_card(monkeypatch):
    monkeypatch.setattr(cuda, "card_capability", lambda: 90)
    jax.clear_caches()
    PROGRAMS.clear()
    yield
    jax.clear_caches()


class Compiled(Exception):
    """It carries the program, which cannot be run here."""


def first_program(monkeypatch, run, *arguments, cards=1, **keywords):
    """What a public function compiles first, when its devices are H100s."""

    def compile_only(self):
        where = self.placement.chunk, self.placement.devices
        with jax.enable_x64(self.inputs.dtype == np.float64):
            raise Compiled(program.compile_chunk(self.observable, self.inputs, *where))

    monkeypatch.setattr(devices, "local_devices", lambda _: h100s(cards))
    monkeypatch.setattr(devices, "_memory_budget", lambda cards: 30 * 2**30 * len(cards))
    monkeypatch.setattr(runner.Runner, "compile", compile_only)
    with pytest.raises(Compiled) as stopped:
        run(*arguments, **keywords, progress=False)
    return stopped.value.args[0]


def test_the_default_sweep_is_one_kernel_as_it_was_tuned(monkeypatch, tmp_path):
    monkeypatch.setattr(triton_lib, "_JAX_TRITON_DUMP_DIR", str(tmp_path))
    monkeypatch.setattr(triton_lib, "_COMPILED_KERNEL_CACHE", {})
    chunk = first_program(monkeypatch, qe.sweep)
    text = chunk.compiled.as_text()
    assert chunk.is_fused and text.count('custom_call_target="triton_kernel_call') == 1
    assert " while(" not in text
    assert "__triton_gemm" not in text and "__triton_nested_gemm" not in text

    (ptx,) = tmp_path.rglob("*.ptx")
    assembler = Path(triton.__file__).parent / "backends/nvidia/bin/ptxas"
    line = [assembler, "-v", "--gpu-name=sm_90a", ptx, "-o", tmp_path / "kernel.cubin"]
    report = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert 142 <= int(re.search(r"Used (\d+) registers", report)[1]) <= 168
    assert int(re.search(r"(\d+) bytes spill stores", report)[1]) <= 12
    assert ptx.read_text().count("ld.global.v4.b32") == 25  # of 16 bytes each


@pytest.mark.parametrize(
    ("run", "keywords"),
    [
        (qe.sweep, {"m": [3, 100], "keep": "counts", "dtype": "float64", "cards": 2}),
        (qe.sweep, {"m": 8, "sigma": 4, "classes": 3}),
        (qe.transition, {"m": 8, "method": COORDINATES}),
        (qe.min_measurements, {"a": BALLS[0], "b": BALLS[1], "delta": 1.0, "eta": 0.1}),
    ],
    ids=["float64 counts on two cards", "many balls", "a user's transition", "sizing"],
)
def test_other_experiments_hold_the_kernel(run, keywords, monkeypatch):
    assert first_program(monkeypatch, run, **keywords).is_fused


def test_the_kernel_comes_back_from_the_disk_unless_it_is_turned_off(monkeypatch, cache_folder):
    small = {"m": 8, "sigma": 4}
    assert first_program(monkeypatch, qe.sweep, **small).is_fused
    PROGRAMS.clear()
    with monkeypatch.context() as patch:
        patch.setattr(program, "run_chunk", None)  # so that it cannot be traced again
        assert first_program(patch, qe.sweep, **small).is_fused
    monkeypatch.setenv("QECLIPSE_KERNEL", "0")
    assert not first_program(monkeypatch, qe.sweep, **small).is_fused
    assert len(list(cache_folder.glob("qeclipse-*"))) == 2


KERNELS = {
    "margin": lambda phi: qe.margin(phi, *BALLS[:2]).tau,
    "its gradient": jax.grad(lambda phi: qe.margin(phi, *BALLS[:2]).tau),
    "a list": lambda phi: qe.margin(phi, BALLS).tau,
    "the ratio": lambda phi: qe.separation_ratio(phi, *BALLS[:2], delta=1.0).value,
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_callers_own_program_holds_the_kernel(name):
    text = compiled_for_h100(jax.vmap(KERNELS[name]), [PHIS]).as_text()
    assert 'custom_call_target="triton_kernel_call' in text


def test_under_shard_map_but_not_for_a_cpu_or_an_export():
    batch = jax.vmap(KERNELS["margin"])
    mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Auto,))
    spec = PartitionSpec("i")
    traced = jax.jit(jax.shard_map(batch, mesh=mesh, in_specs=spec, out_specs=spec)).trace(PHIS)
    assert cuda.holds_a_kernel(traced.lower(lowering_platforms=("cuda",)))
    assert not cuda.holds_a_kernel(traced.lower(lowering_platforms=("cpu",)))
    exported = export.export(jax.jit(batch), platforms=["cpu", "cuda"])(PHIS)
    assert "triton_kernel_call" not in exported.mlir_module()


@pytest.mark.parametrize("name", CASES)
def test_triton_compiles_every_operation_that_its_interpreter_runs(name, dtype):
    shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape in [(SIZE, SIZE), (SIZE,), (SIZE,), ()]]
    results = jax.tree.leaves(jax.eval_shape(CASES[name], *shapes))
    lines = sum(1 if result.shape == (SIZE,) else result.size for result in results)
    traced = jax.jit(partial(by_triton, CASES[name], lines)).trace(*shapes)
    assert cuda.holds_a_kernel(traced.lower(lowering_platforms=("cuda",)))


def test_xla_knows_the_two_options_and_they_have_their_effect():
    there = jax.sharding.make_single_device_sharding(h100())
    square = jax.ShapeDtypeStruct((256, 256), "float32", sharding=there)
    lowered = jax.jit(lambda x: x.astype("bfloat16") @ x.astype("bfloat16").T).lower(square)
    assert "__cublas" in lowered.compile(options.compiler_options("gpu")).as_text()


LARGE = {"n": 16384, "m": 4096, "sigma": [1, 4]}


@pytest.mark.parametrize(
    ("keywords", "has_full_room"),
    [
        (LARGE | {"sampler": "lazy"}, False),
        (LARGE | {"sampler": "lazy"}, True),
        (LARGE | {"ensemble": "hadamard", "m": [3000, 3500, 4096], "sigma": range(1, 11)}, False),
        (LARGE | {"ensemble": "circulant"}, False),
        (LARGE | {"ensemble": "sparse:0.01", "sigma": range(1, 11)}, False),
        ({"n": 256, "m": range(4, 257, 4), "sigma": range(1, 11)}, False),
    ],
    ids=str,
)
def test_the_estimate_of_a_trials_memory_covers_xlas_own(keywords, has_full_room):
    trials = 32
    plan = runner.Runner.of(describe_sweep(**keywords), trials=trials, vectorize=True)
    inputs = replace(plan.inputs, fused=True)
    if has_full_room:
        inputs = reruns.with_full_room(inputs, 0, 0)
    chunk = program.compile_chunk(plan.observable, inputs, trials, [h100()])
    analysis = chunk.compiled.memory_analysis()
    needed = analysis.temp_size_in_bytes + analysis.output_size_in_bytes
    assert needed <= trials * working_bytes(inputs) <= 5 * needed
