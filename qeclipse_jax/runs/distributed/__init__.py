"""Sharing a sweep among the shards of a job array, or the hosts of `jax.distributed`."""
