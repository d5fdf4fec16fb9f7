"""Two dataclasses with the same fields must never be taken for one kind of set."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest

import qeclipse_jax as qe
from qeclipse_jax.sets.custom import lifted


def kind_of_cube(half_width):
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True)
    class Cube(qe.ConvexSet):
        center: np.ndarray

        def support(self, direction):
            return direction @ self.center + half_width * abs(direction).sum()

        def project(self, x):
            return self.center + (x - self.center).clip(-half_width, half_width)

    return Cube


def test_the_kernels_see_two_classes_of_a_user_as_different_structures():
    small, large = (lifted(kind_of_cube(size)(np.zeros(2))) for size in (1, 2))
    assert jax.tree.structure(small) != jax.tree.structure(large)


def test_a_sweep_refuses_a_kind_that_changes_with_sigma():
    kinds = {1: kind_of_cube(1), 2: kind_of_cube(2)}

    def sets(sigma):
        return kinds[sigma](np.full(2, 9.0)), qe.Ball(np.zeros(2), 1.0)

    with pytest.raises(ValueError, match="differ in their kinds"):
        qe.sweep(sets=sets, sigma=[1, 2], m=2, trials=1)


@pytest.mark.slow
def test_the_eclipse_of_a_ball_and_a_box():
    ball = qe.Ball([0.0, 0.0], 1.0)
    box = qe.Box([2.0, -1.0], [3.0, 1.0])
    for delta, collides in ((1.5, False), (4.0, True)):
        verdict = qe.eclipse(qe.Embedding(np.eye(2), [0.0, 0.0], delta), ball, box)
        assert verdict.collided == collides and verdict.separated != collides
