import os

import jax
import pytest

# JAX is to compile for the card, and not to look for one.
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")


@pytest.fixture
def cache_folder(tmp_path):
    """As under the command, a program goes through the disk on its way to the card."""
    settings = {
        "jax_compilation_cache_dir": str(tmp_path),
        # JAX keeps no machine code, which it could not load again without the card.
        "jax_persistent_cache_min_compile_time_secs": 1e9,
    }
    before = {name: jax.config.values[name] for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
    yield tmp_path
    for name, value in before.items():
        jax.config.update(name, value)
