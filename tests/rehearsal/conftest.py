import os

import jax

# JAX is to compile for the card, and not to look for one.
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")
