"""Batches that are empty, of symbolic size, or sharded over a mesh's explicit axes."""

import jax
import numpy as np
import pytest
from jax import export
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import qeclipse_jax as qe

POINTS = np.random.default_rng(0).standard_normal((4, 8), "f4")
PHI = np.random.default_rng(1).standard_normal((6, 8), "f4")


def embedding(ensemble="gaussian"):
    return qe.draw_embedding(jax.random.key(0), 6, 8, 0.5, ensemble)


def taus(centres):
    return jax.vmap(lambda centre: qe.margin(PHI, qe.Ball(centre, 0.2)).tau)(centres)


def exported(function):
    batch = jax.ShapeDtypeStruct(export.symbolic_shape("batch, 8"), "float32")
    return export.export(jax.jit(function), platforms=["cpu", "cuda"])(batch).call


def shard(array, *spec):
    mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Explicit,))
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*spec)))


@pytest.mark.parametrize("ensemble", ["gaussian", "hadamard"])
def test_exported_codes_take_any_batch(ensemble):
    emb = embedding(ensemble)
    codes = exported(emb.codes)
    for count in (1, 4):
        np.testing.assert_array_equal(codes(POINTS[:count]), emb.codes(POINTS)[:count])


@pytest.mark.slow
def test_exported_margins_take_any_batch():
    assert (taus(POINTS) > 0).all()
    np.testing.assert_allclose(exported(taus)(POINTS[:3]), taus(POINTS)[:3], atol=1e-4)


def test_an_empty_batch_gives_empty_results():
    assert taus(POINTS[:0]).shape == (0,)
    assert jax.vmap(embedding().codes)(POINTS[:0]).shape == (0, 6)


def test_codes_keep_the_sharding_of_the_points_or_of_the_rows():
    emb = embedding()
    by_rows = qe.Embedding(shard(emb.phi, "i"), shard(emb.dither, "i"), emb.delta)
    for codes, shape in [
        (emb.codes(shard(POINTS, "i")), (2, 6)),
        (jax.vmap(emb.codes)(shard(POINTS, "i")), (2, 6)),
        (by_rows.codes(POINTS), (4, 3)),
    ]:
        np.testing.assert_array_equal(codes, emb.codes(POINTS))
        assert codes.sharding.shard_shape(codes.shape) == shape


@pytest.mark.slow
def test_margins_of_a_sharded_batch():
    np.testing.assert_allclose(jax.jit(taus)(shard(POINTS, "i")), taus(POINTS), atol=1e-4)
