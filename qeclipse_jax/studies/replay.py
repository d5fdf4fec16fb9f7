"""The problem behind one entry of a sweep, drawn again."""

from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
import xarray as xr

from .._core.checks import check_count, check_positive
from ..embedding import Embedding
from ..random import draws
from ..random.ensembles import ENSEMBLES
from ..sets import Ball
from ..store.sweep import settings_of
from ..trials.compiled import compiler_options
from ..trials.families import Family, Sets
from ..trials.settings import MAX_TRIALS
from ..trials.trial import Trial


def replay(
    ds: xr.Dataset,
    *,
    m: int,
    sigma: float,
    trial: int,
    delta: float | None = None,
    sets: Sets | None = None,
) -> tuple[Embedding, Any, Any]:
    """Return the embedding and the two classes behind `ds.tau.sel(m=m, sigma=sigma, trial=trial)`.

    They hold NumPy arrays of the sweep's dtype, or float64 where `sets` gave numbers that need it.
    `delta` may be any resolution, and defaults to the
    sweep's smallest. After the reduced sampler the problem is an equivalent one, in m + 1
    dimensions. A sweep that was given `sets` needs the same function again.
    """
    s = settings_of(ds)
    if s.drawing_scheme != draws.SCHEME or s.ensemble not in ENSEMBLES:
        raise ValueError(
            f"{s.ensemble} draws of scheme {s.drawing_scheme} are unknown; upgrade qeclipse_jax"
        )
    m, sigma = int(_on_axis("m", m, s.m)), _on_axis("sigma", sigma, s.sigma)
    trial = check_count("trial", trial, least=0, most=MAX_TRIALS)
    if not (trial in ds.trial.values if "trial" in ds.coords else trial < ds.attrs["trials"]):
        raise ValueError(f"trial {trial} is not in this sweep")
    delta = s.delta[0] if delta is None else delta
    check_positive("delta", delta)

    family = None if sets is None else Family.of(sets, s.sigma, s.dtype)
    given = family and family.fingerprint
    if s.sets not in (given, family and family.short_fingerprint):
        raise ValueError(
            f"sets must be what the sweep was given, which was {s.sets or 'nothing'}; "
            f"got {given or 'nothing'}"
        )

    real = np.dtype(s.dtype).type
    with jax.enable_x64(s.dtype == "float64"):
        drawn = _drawer(s.trial, s.dtype)(draws.seed_words(s.seed), np.uint32(trial))
    phi, direction, dither = (np.array(x) for x in drawn)
    phi = phi[:m]
    if s.sampler == "reduced":
        # One more coordinate, which Φ ignores, holds the rest of the unit vector.
        phi, direction = np.pad(phi[:, :m], ((0, 0), (0, 1))), direction[:m]
        direction = np.append(direction, np.sqrt(np.maximum(1 - direction @ direction, 0)))
    embedding = Embedding(phi, real(delta) * dither[:m], real(delta))
    if family is not None:
        a, b = jax.tree.map(lambda x: x[s.sigma.index(sigma)], family.stacked(s.dtype))
        return embedding, a, b
    first, second = map(real, s.radii)
    center = (real(sigma) + (first + second)) * direction
    return embedding, Ball(center, first), Ball(np.zeros_like(center), second)


def _on_axis(name: str, value: float, axis: tuple[float, ...]) -> float:
    nearest = min(axis, key=lambda point: abs(point - value))
    if not np.isclose(value, nearest, rtol=1e-6, atol=0):
        raise ValueError(f"{name} = {value} is not in this sweep; the nearest is {nearest}")
    return nearest


@lru_cache(maxsize=16)
def _drawer(trial: Trial, dtype: str) -> Any:
    """Compiled as the sweep was, since the options move the last bits of a draw."""
    options = compiler_options(jax.local_devices()[0])
    return jax.jit(partial(trial.draw, dtype=np.dtype(dtype)), compiler_options=options)
