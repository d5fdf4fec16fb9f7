"""These tests run the fused kernel on a card, or else in Triton's interpreter.

Those that need Triton are left out where it is not installed.
"""

import os
from contextlib import nullcontext

import jax
import pytest

from qeclipse_jax._jax import cuda
from qeclipse_jax.runs import runner

if jax.config.jax_platforms == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # which Triton reads as it is imported
if cuda.triton_versions() is None:
    collect_ignore = ["test_fused.py", "test_translation.py"]


@pytest.fixture
def with_kernel(device, monkeypatch):
    """Makes a context in which a caller's own `jit` gets the kernel. A sweep gets it anyway."""
    if device == "gpu":
        return nullcontext

    from gpu.interpreter import interpreted

    from qeclipse_jax._jax.triton import launch

    monkeypatch.setattr(launch, "launch", interpreted)
    monkeypatch.setattr(cuda, "holds_a_kernel", lambda lowered: "callback" in lowered.as_text())
    monkeypatch.setattr(runner, "runs_kernels", lambda _: cuda._is_switched_on())
    return cuda.traced_for_the_card
