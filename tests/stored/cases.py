"""What each stored file was made from, in the format version that its name gives."""

from dataclasses import replace

import numpy as np

import qeclipse_jax as qe

GRID = {"n": 16, "m": [2, 8], "sigma": [1, 8], "delta": [1, 16]}
POINTS = np.array([[0, 1, 0, 1, 9, 8, 9, 8], [0, 1, 1, 0, 9, 8, 8, 9]]).T
LABELS = list("aaaabbbb")


def boxes(sigma):
    center = np.full(16, (sigma + 2) / 3.9)
    return qe.Box(center - 0.1, center + 0.1), qe.Ball(0 * center, 1.0)


SWEEPS = {
    "sweep-1": GRID | {"eclipse": True},
    "sweep-1-dense": GRID,
    "sweep-1-reduced": GRID | {"sampler": "reduced", "dtype": "float64"},
    "sweep-1-counts": GRID | {"keep": "counts"},
    "sweep-2": GRID | {"ensemble": "sparse:0.5", "direction": "flat", "bits": 2, "dither": False},
    "sweep-4": GRID | {"sets": boxes, "noise": 0.25, "seed": 3},
    "sweep-5": GRID | {"sets": boxes, "seed": 5},
    "sweep-1-sets": GRID | {"sets": boxes},
}


class Ternary(qe.quantisers.Quantiser):
    def edges(self):
        return [-0.5, 0.5]


def differing_codes(emb, a, b):
    differ = emb.codes(a.center) != emb.codes(b.center)
    return {"differing": differ.sum(), "share": differ.mean(), "distinct": differ.any()}


SWEEP_3 = GRID | {
    "quantiser": Ternary(),
    "method": replace(qe.solvers.DUAL, name="mine"),
    "measure": differing_codes,
}
TRANSITION_1 = {"n": 16, "m": [2, 8], "delta": [1, 16], "noise": 0.25}
TRANSITIONS = {"transition-1": TRANSITION_1, "transition-2": TRANSITION_1 | {"seed": 2}}


def in_a_box(low):
    """The sums that stood for floats up to version 4 are the same for any `low`."""
    model = qe.Box([low, -1e9], np.inf)
    return lambda _: (qe.Intersection(qe.Ball([3.0, 0], 2), model), qe.Ball([0.0, 0], 1))


# The folder "finished-4" is from this with `sets=in_a_box(3)`.
FINISHED_4 = {"m": 4, "sigma": 1, "delta": 0.25}
UNFINISHED = {
    "unfinished-1": GRID,
    "unfinished-1-sets": GRID | {"sets": boxes},
    "unfinished-4-sets": GRID | {"sets": boxes},
    "unfinished-5-sets": GRID | {"sets": boxes},
}
CERTIFICATES = {
    "certificate-1-learned": {"m": 2, "learn": True, "model": "ball"},
    "certificate-1-ellipsoid": {"m": 3, "model": "ellipsoid"},
    "certificate-2": {"bits": 4, "outliers": 0.2, "scale": True},
    "certificate-2-signs": {"m": 8, "ensemble": "signs"},
}

# The last point lies among class "b", and most of class "c" lies among class "a".
MIXED_POINTS = np.vstack([POINTS, POINTS + 0.25, [[0.5, 0.5], [0.5, 0.75], [9, 0], [8.5, 8.5]]])
MIXED_LABELS = [*LABELS, *LABELS, "c", "c", "c", "a"]
# Release 0.2.0 wrote this from the mixed points. It leaves out two of the three points of "c".
CERTIFICATE_2_LOSSY = {"bits": 4, "outliers": 0.2}
# This is from all the mixed points but those of "c".
CERTIFICATE_3 = {
    "bits": 4,
    "outliers": 0.2,
    "noise": 0.25,
    "weight_bits": 4,
    "holdout": 0.25,
    "groups": np.arange(17) % 7,
    "sample_weight": np.arange(17) != 1,
    "seed": 1,
}
