"""A sweep that claims other settings, for tests of what is said about it."""

from qeclipse_jax.io.settings import coordinates, settings_of


def with_settings(ds, **changes):
    return ds.assign_coords(coordinates(settings_of(ds) | changes, ds.attrs["trials"]))
