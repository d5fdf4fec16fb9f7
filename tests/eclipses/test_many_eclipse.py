"""The eclipse of many classes and of unions."""

import itertools

import jax
import numpy as np
import pytest
from oracles import exact_codes, wide

import qeclipse_jax as qe

LINE = qe.Embedding(phi=[[1.0]], dither=[0.0], delta=1.0)


def intervals(*centers, radius=0.25):
    return [qe.Ball([center], radius) for center in centers]


@pytest.mark.slow
@pytest.mark.parametrize("origin", [0, 2**16])
def test_intervals_on_a_line(origin):
    def decide(*centers):
        return qe.eclipse(LINE, intervals(*(origin + np.array(centers))))

    apart = decide(0.5, 3.5, 1.5, 2.5)
    assert apart.separated and apart.pair.tolist() == apart.pieces.tolist() == [-1, -1]

    # The nearest two, 0.7 and 1.3, have an edge between them.
    collided = decide(0.7, 5.1, 1.3, 5.9)
    assert collided.collided and not collided.separated and collided.pair.tolist() == [1, 3]
    assert abs(collided.x1 - origin - 5.1) <= 0.25 and abs(collided.x2 - origin - 5.9) <= 0.25
    assert np.floor(collided.x1) == np.floor(collided.x2)

    # One class ends on the edge of another's cell, which is a tie. A witness elsewhere outranks it.
    tie = decide(5.5, 0.75, 8.5, 1.5)
    assert not tie.separated and not tie.collided and tie.pair.tolist() == [1, 3]
    assert decide(5.5, 0.75, 5.5, 1.5).pair.tolist() == [0, 2]

    for others in ([0.5, 1.5, 2.5], [0.5, 0.5, 2.5]):
        invalid = decide(*others, np.nan)
        assert invalid.reason == qe.Reason.UNDECIDED and invalid.pair.tolist() == [-1, -1]
        assert not invalid.separated and not invalid.collided


def test_a_lone_class_is_refused():
    for lone in (qe.Ball([0.0], 1), qe.Union(*intervals(0, 1))):
        with pytest.raises(ValueError, match="needs a second class"):
            qe.eclipse(LINE, lone)


@pytest.mark.slow
def test_cells_that_share_a_code_are_not_set_aside():
    emb = qe.Embedding([[1.0]], [0.0], 1.0, quantiser=qe.quantisers.Modulo(2))
    assert qe.eclipse(emb, intervals(0.5, 5.5, 10.5)).separated
    assert qe.eclipse(emb, intervals(0.5, 5.5, 9.5)).pair.tolist() == [1, 2]


@pytest.mark.slow
def test_a_list_of_two_has_the_reason_of_two_arguments():
    for distance in (0.2, 1, 5):
        a, b = intervals(0.5, 0.5 + distance)
        assert qe.eclipse(LINE, [a, b]).reason == qe.eclipse(LINE, a, b).reason


@pytest.mark.slow
def test_a_batch_agrees_with_its_pairs():
    rng = np.random.default_rng(0)
    phi = rng.standard_normal((100, 6, 3)).astype("float32")
    dither = rng.random((100, 6)).astype("float32")
    centers = rng.standard_normal((100, 4, 3)).astype("float32")
    pairs = np.array(list(itertools.combinations(range(4), 2)))

    def embedding(phi, dither):
        return qe.Embedding(phi, dither, 1.0)

    @jax.jit
    @jax.vmap
    def both_ways(phi, dither, centers):
        emb = embedding(phi, dither)
        together = qe.eclipse(emb, [qe.Ball(center, 0.3) for center in centers])
        one_pair = jax.vmap(lambda own: qe.eclipse(emb, *(qe.Ball(c, 0.3) for c in own)))
        return together, one_pair(centers[pairs])

    together, each = jax.device_get(both_ways(phi, dither, centers))
    assert together.separated.any() and together.collided.any()
    assert (together.separated == each.separated.all(axis=1)).all()
    assert (together.collided == each.collided.any(axis=1)).all()
    for trial in np.flatnonzero(together.collided):
        points = np.stack([together.x1[trial], together.x2[trial]])
        codes = embedding(phi[trial], dither[trial]).codes(points)
        assert (codes[0] == codes[1]).all()
        assert np.linalg.norm(points - centers[trial, together.pair[trial]], axis=1).max() < 0.30001


@pytest.mark.slow
def test_unions_of_two_kinds_with_noise():
    """The balls are stacked first, so the hull of class 0 and a ball of class 1 change places."""
    a = qe.Union(qe.Ball([0.5], 0.1), qe.Ball([0.5], 0.2), qe.Hull([[4.4], [4.6]]))
    b = qe.Union(qe.Ball([2.5], 0.1), qe.Ball([5.3], 0.1))
    assert qe.eclipse(LINE, a, b, noise=0.1).separated

    result = qe.eclipse(LINE, a, b, noise=0.3)
    assert result.collided and result.pair.tolist() == [0, 1] and result.pieces.tolist() == [2, 1]
    assert abs(result.x1 - 4.5) < 0.1 + 1e-6 and abs(result.x2 - 5.3) < 0.1 + 1e-6
    x1, x2, noise1, noise2 = wide(result.x1, result.x2, result.noise1, result.noise2)
    assert max(abs(noise1), abs(noise2)) <= 0.3
    assert exact_codes(LINE, x1 + noise1) == exact_codes(LINE, x2 + noise2)


@pytest.mark.slow
def test_the_program_does_not_grow_with_the_classes():
    def lines(count):
        classes = intervals(*range(count))
        return jax.jit(lambda emb: qe.eclipse(emb, classes)).lower(LINE).as_text().count("\n")

    assert lines(30) <= 1.01 * lines(3)
