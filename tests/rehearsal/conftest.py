import os

import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

# JAX is to compile for the card, and not to look for one.
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")

# JAX is to keep no machine code on disk, since it could not load it again without the card.
jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)


@pytest.fixture
def cache_folder(tmp_path):
    """As under the command, a program goes through the disk on its way to the card."""
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path
    jax.config.update("jax_compilation_cache_dir", before)
    # JAX goes on using the first folder that it opened, whatever the setting says.
    reset_cache()
