"""The embedding and the classes behind one entry (m, σ, δ, trial) of an experiment.

`replay` builds them from NumPy's arrays and a measure from JAX's, by the same code.
"""

from typing import Any

import jax

from .._core.arrays import Leaf
from ..balls.line import BallsOnALine
from ..sensors.embedding import Embedding
from ..sensors.quantisers import Uniform
from ..sets import Ball
from .drawing import Trial
from .experiment import Experiment


def entry_of(
    experiment: Experiment, classes: Any, trial: Trial, sigma_index: Leaf, delta: Leaf
) -> tuple[Embedding, *tuple[Any, ...]]:
    """The embedding and the classes, for a `trial` with exactly m rows.

    `classes` are `BallsOnALine`, or a tuple of classes with one more axis, for σ, on every leaf.
    """
    is_factor = experiment.sampler != "dense" and not experiment.law.is_lazy_at(len(trial.phi))
    if is_factor:
        trial = _with_hidden_coordinate(trial)
    embedding = _embedding(experiment, trial, delta, is_factor)
    if not isinstance(classes, BallsOnALine):
        at_sigma: tuple[Any, ...] = jax.tree.map(lambda leaf: leaf[sigma_index], classes)
        return embedding, *at_sigma

    offsets = classes.offsets(classes.sigma[sigma_index])
    # Adding zero turns −0.0 into 0.0.
    center_a, center_b = (offset * trial.direction + 0 for offset in offsets)
    return embedding, Ball(center_a, classes.radii[0]), Ball(center_b, classes.radii[1])


def _embedding(experiment: Experiment, trial: Trial, delta: Leaf, is_factor: bool) -> Embedding:
    dither = (delta if experiment.dither else 0) * trial.unit_dither
    # The reduced sampler's Φ is a triangular factor, whose rows `distance` must not trust.
    law = "reduced" if is_factor else experiment.ensemble.name
    quantiser = experiment.quantiser
    if type(quantiser) is Uniform:  # by `bits`, so that a caller can replace that field alone
        return Embedding(trial.phi, dither, delta, quantiser.bits, ensemble=law)
    return Embedding(trial.phi, dither, delta, ensemble=law, quantiser=quantiser)


def _with_hidden_coordinate(trial: Trial) -> Trial:
    """The reduced sampler draws only the part of the direction that Φ sees.

    One more coordinate, which Φ ignores, holds the rest of the unit vector.
    """
    xp = trial.phi.__array_namespace__()
    seen = trial.direction
    hidden = xp.sqrt(xp.maximum(1 - (seen * seen).sum(), 0))
    phi = xp.pad(trial.phi, ((0, 0), (0, 1)))
    return trial._replace(phi=phi, direction=xp.append(seen, hidden))
