import gc
import os
from pathlib import Path

import jax
import matplotlib
import pytest

from qeclipse_jax._jax.hosts import has_cuda_plugin

# Compiling is most of the tests' time. JAX 0.10's older code generator does it twice as fast.
# The second flag is the command's, with which loops run faster. The third keeps a program in one
# part, since the workers leave no core idle to compile another.
if jax.__version_info__ < (0, 11):
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false "
        "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000 "
        "--xla_cpu_parallel_codegen_split_count=1",
    )

gc.set_threshold(200_000)  # as the command does: tracing makes many objects and little garbage

# The workers that inherit this already use every core, and BLAS's idle threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The CPU comes first, so it is JAX's default. `device` below moves some tests to a card.
has_card = has_cuda_plugin() and any(Path("/dev").glob("nvidia[0-9]*"))
is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
USES_CARD = has_card and not is_hidden and os.environ.get("JAX_PLATFORMS") != "cpu"
jax.config.update("jax_platforms", "cpu,cuda" if USES_CARD else "cpu")
# Each worker would otherwise ask for three quarters of the card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ON_THE_CARD = ("gpu", "margins", "eclipses", "solvers")  # the folders of the kernels' tests

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
matplotlib.use("agg")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the command's compilation cache out of the user's folders."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def commands_on_the_cpu():
    """The processes that tests start count cores and devices, and may be several at once."""
    os.environ["JAX_PLATFORMS"] = "cpu"


@pytest.fixture(autouse=True)
def device(request):
    """A card for the kernels' tests, if there is one, unless a test is marked `cpu`."""
    is_kernel_test = request.path.parent.name in ON_THE_CARD
    if USES_CARD and is_kernel_test and not request.node.get_closest_marker("cpu"):
        with jax.default_device(jax.devices("gpu")[0]):
            yield "gpu"
    else:
        yield "cpu"


@pytest.fixture(scope="module", autouse=True)
def optimisation(request):
    """Skip the compiler's optimiser, but not for a file that tests rounding or runs for long."""
    quick = not getattr(request.module, "OPTIMISED", False)
    jax.config.update("jax_disable_most_optimizations", quick)
    if not quick:
        jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def small_heap():
    """JAX's check for leaks collects garbage after each trace. Spare it earlier tests' objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA is asked for."""
    seen = []

    def listen(event, duration, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
