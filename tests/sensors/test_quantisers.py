"""`Edges` and `Modulo`: their codes, their texts and what they refuse."""

import pickle

import numpy as np
import pytest

import qeclipse_jax as qe
from qeclipse_jax.sensors.quantisers import Edges, Modulo
from qeclipse_jax.sensors.quantisers.naming import from_text, to_text


@pytest.mark.parametrize(
    ("quantiser", "codes"),
    [(Edges(np.array([-1, 0, 2.5])), [0, 1, 1, 2, 3, 3]), (Modulo(2), [1, 3, 3, 0, 2, 1])],
)
def test_codes(quantiser, codes):
    emb = qe.Embedding([[2.0]], [1.0], 4.0, quantiser=quantiser)
    positions = np.array([-3, -1, -0.25, 0, 2.5, 9])
    assert emb.codes(2 * positions[:, None] - 0.5)[:, 0].tolist() == codes


@pytest.mark.parametrize(
    ("quantiser", "text"),
    [
        (Edges([-0.98, -0.0, 0.98]), "edges:-0.98,0,0.98"),
        (Edges([1e-300, 0.1 + 0.2, 100]), "edges:1e-300,0.30000000000000004,100"),
        (Edges(np.float32([0.1])), "edges:0.10000000149011612"),
        (Modulo(), "modulo:1"),
        (Modulo(np.int64(24)), "modulo:24"),
    ],
)
def test_a_text_reads_back_exactly(quantiser, text):
    assert to_text(quantiser) == text
    assert from_text(text) == quantiser == pickle.loads(pickle.dumps(quantiser))
    assert hash(from_text(text)) == hash(quantiser)


@pytest.mark.parametrize(
    ("make", "argument", "message"),
    [
        (Edges, [0, 0], "edges must ascend strictly"),
        (Edges, [0, np.nan], "edges must be finite"),
        (Edges, 0.5, "edges must be a list"),
        (Edges, None, "edges must be a list"),
        (Modulo, 0, "bits must be"),
        (Modulo, 25, "bits must be"),
        (Modulo, True, "bits must be a whole number"),
        (Modulo, None, r"Uniform\(\) keeps all"),
        (from_text, "edges", "as in edges:-0.98,0,0.98"),
        (from_text, "edges:1,0", "must ascend"),
        (from_text, "modulo:1.5", "as in modulo:1"),
    ],
)
def test_refusals(make, argument, message):
    with pytest.raises(ValueError, match=message):
        make(argument)
