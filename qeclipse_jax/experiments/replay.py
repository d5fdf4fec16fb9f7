"""The problem behind one entry of a sweep, drawn again."""

from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
import xarray as xr

from .._core.checks import check_count, check_positive, check_rank
from .._jax.programs import compiler_options
from ..embedding import Embedding
from ..ensembles import Law, named
from ..ensembles.own import Own
from ..random import draws
from ..sets import Ball
from .storage.dataset import settings_of
from .trials.families import Family, Sets
from .trials.settings import MAX_TRIALS
from .trials.trial import Trial


def replay(
    ds: xr.Dataset,
    *,
    m: int,
    sigma: float,
    trial: int,
    delta: float | None = None,
    sets: Sets | None = None,
    ensemble: Law | None = None,
) -> tuple[Embedding, Any, Any]:
    """Return the embedding and the two classes behind `ds.tau.sel(m=m, sigma=sigma, trial=trial)`.

    They hold NumPy arrays of the sweep's dtype, or float64 where `sets` gave numbers that need it.
    `delta` may be any resolution, and defaults to the sweep's smallest. After the reduced sampler
    the problem is an equivalent one, in m + 1 dimensions. A sweep that was given a function, as
    `sets` or as `ensemble`, needs the same one again.
    """
    stored = settings_of(ds)
    if stored.drawing_scheme != draws.SCHEME:
        raise ValueError(
            f"draws of scheme {stored.drawing_scheme} are unknown; upgrade qeclipse_jax"
        )
    if ensemble is None and stored.ensemble.startswith(f"{Own.name}:"):
        raise ValueError(f"give the sweep's function as ensemble again; it was {stored.ensemble}")
    s = stored.with_law(named(ensemble or stored.ensemble))
    if s != stored:
        raise ValueError(f"ensemble must be the sweep's, {stored.ensemble}; got {s.ensemble}")
    m, sigma = int(_on_axis("m", m, s.m)), _on_axis("sigma", sigma, s.sigma)
    trial = check_count("trial", trial, least=0, most=MAX_TRIALS)
    if not (trial in ds.trial.values if "trial" in ds.coords else trial < ds.attrs["trials"]):
        raise ValueError(f"trial {trial} is not in this sweep")
    delta = s.delta[0] if delta is None else delta
    check_rank("delta", delta, 0)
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
        drawn = _drawer(s.trial, s.dtype)(draws.seed_words(s.seed), np.uint32(trial), m=m)
    phi, dither, direction = (np.array(x) for x in drawn[:3])
    phi = phi[:m]
    if s.sampler == "reduced":
        # One more coordinate, which Φ ignores, holds the rest of the unit vector.
        phi, direction = np.pad(phi[:, :m], ((0, 0), (0, 1))), direction[:m]
        direction = np.append(direction, np.sqrt(np.maximum(1 - direction @ direction, 0)))
    shift = real(delta * s.dither) * dither[:m]
    # The reduced sampler's Φ is a triangular factor, whose rows `distance` must not trust.
    law = "reduced" if s.sampler == "reduced" else s.trial.ensemble.name
    embedding = Embedding(phi, shift, real(delta), s.bits, ensemble=law)
    if family is not None:
        a, b = jax.tree.map(lambda x: x[s.sigma.index(sigma)], family.stacked(s.dtype))
        return embedding, a, b
    balls = s.balls._replace(radii=np.array(s.radii, real))
    direction = direction if balls.direction is None else balls.direction.astype(real)
    a, b = map(Ball, np.outer(balls.offsets(real(sigma)), direction) + real(0), balls.radii)
    return embedding, a, b


def _on_axis(name: str, value: float, axis: tuple[float, ...]) -> float:
    check_rank(name, value, 0)
    nearest = min(axis, key=lambda point: abs(point - value))
    if not np.isclose(value, nearest, rtol=1e-6, atol=0):
        raise ValueError(f"{name} = {value} is not in this sweep; the nearest is {nearest}")
    return nearest


@lru_cache(maxsize=16)
def _drawer(trial: Trial, dtype: str) -> Any:
    """Compiled as the sweep was, since the options move the last bits of a draw."""
    options = compiler_options(jax.local_devices()[0].platform)
    draw = partial(trial.draw, size=trial.groups[-1][0], dtype=np.dtype(dtype))
    return jax.jit(draw, compiler_options=options)
