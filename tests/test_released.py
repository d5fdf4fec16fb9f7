"""What release 0.2.0 pickled still opens, and every call that it offered remains."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from interface import interface, still_serves
from stored.cases import LABELS, POINTS

import qeclipse_jax as qe

STORED = Path(__file__).parent / "stored"
CENTER = np.full(4, 2.0)


def unpickled():
    return pickle.loads((STORED / "results-2.pickle").read_bytes())


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_the_pickles_of_release_2_work():
    found = unpickled()
    for embedding, codes in zip(found["embeddings"], found["codes"], strict=True):
        assert embedding.bits == 3
        np.testing.assert_array_equal(embedding.codes(CENTER), codes)

    kinds = [qe.Ball, qe.Box, qe.Hull, qe.Ellipsoid, qe.SparseBall, qe.LowRankBall]
    assert list(map(type, found["sets"])) == kinds
    assert found["ensembles"][2] == qe.ensembles.Sparse(0.5)
    again = qe.margin(found["embeddings"][0].phi, found["sets"][0], qe.Ball(0 * CENTER, 0.5))
    assert again.tau == pytest.approx(float(found["margin"].tau), rel=1e-4)

    for name in ("measurements", "resolution", "bits", "failure"):
        assert "confidence 0.95" in found[name].message
        assert found[name].message in repr(found[name])
    assert found["certificate"].predict(found["certificate"].encode(POINTS)).tolist() == LABELS
    assert found["classifier"].predict(POINTS).tolist() == LABELS
    assert found["certificate"].verify(POINTS, LABELS) and found["certificate"].radius(POINTS).all()
    assert found["classifier"].fit(POINTS, LABELS).get_params()["noise"] == 0


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_every_call_of_release_2_remains():
    found = unpickled()
    del found["classifier"]
    now = interface(*(result for result in found.values() if not isinstance(result, list)))
    for call, released in json.loads((STORED / "interface-2.json").read_text()).items():
        assert still_serves(now[call], released), call
