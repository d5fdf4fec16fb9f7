"""The closed forms for a row's cheapest cells, against trying every pair of cells."""

import jax
import numpy as np
import pytest

from qeclipse_jax.eclipses.boxes import CellBox
from qeclipse_jax.eclipses.candidates import sure_candidates
from qeclipse_jax.sensors.quantisers.partition import Partition

ROWS = 4000
CELLS = np.arange(-8.0, 9)


def cost(partition, cells, target, pull, widening):
    """For `cells` of shape (candidates, 1 or 2, rows), widened by nearly a quarter more."""
    lower, upper = partition.edges_of(cells)
    if partition.has_ends:
        lower = np.where(cells == partition.first, -np.inf, lower)
        upper = np.where(cells == partition.last, np.inf, upper)
    distance = np.maximum(np.maximum(lower - target, target - upper) - widening - 0.24, 0)
    return pull * distance[:, 0] ** 2 + (1 - pull) * distance[:, 1] ** 2


@pytest.mark.parametrize(
    "partition",
    [
        Partition(),
        Partition(first=-8.0, last=8.0),
        Partition(period=2.0),
        Partition(period=7.0),
        Partition(first=-8.0, last=8.0, table=tuple(np.linspace(-2, 2, 16) ** 3)),
    ],
)
def test_the_cheapest_cells_are_among_the_candidates(x64, partition):
    rng = np.random.default_rng(0)
    first, last = np.sort(rng.choice(CELLS, (2, 2, ROWS)), axis=0)
    target = rng.uniform(-12, 12, (2, ROWS))
    pull = rng.beta(0.5, 0.5, ROWS)
    widening = rng.choice([0.0, 0.3, 1.7, 5.0], (1, ROWS))  # by noise

    @jax.jit
    def propose(partition, first, last, target, pull):
        box = CellBox.common(first, last, partition)
        return box, sure_candidates(partition, box, target, pull, widening)

    box, candidates = jax.device_get(propose(partition, first, last, target, pull))

    pairs = np.array([(one, other) for one in CELLS for other in CELLS])[:, :, None]
    share_a_code = (pairs[:, 0] - pairs[:, 1]) % (partition.period or 1000) == 0
    is_allowed = ((first <= pairs) & (pairs <= last)).all(axis=1) & share_a_code
    is_in_box = ((box.first <= pairs) & (pairs <= box.last)).all(axis=1) & share_a_code
    np.testing.assert_array_equal(is_in_box, is_allowed)
    has_pair = is_allowed.any(axis=0)
    np.testing.assert_array_equal((box.first <= box.last).all(axis=0), has_pair)

    least = np.where(is_allowed, cost(partition, pairs, target, pull, widening), np.inf).min(axis=0)
    found = cost(partition, candidates, target, pull, widening).min(axis=0)
    assert has_pair.sum() > ROWS / 2
    np.testing.assert_array_equal(found[has_pair], least[has_pair])


@pytest.mark.parametrize("period", [49.0, 107.0])
def test_no_wrap_is_lost_where_xla_multiplies_by_a_reciprocal(period, dtype):
    periods = np.arange(1, 50, dtype=dtype)
    ends = np.stack([period * periods, 0 * periods])
    least, greatest = jax.jit(lambda box: box.wraps(period))(CellBox(-ends, ends))
    assert (least == -periods).all() and (greatest == periods).all()
    least, greatest = jax.jit(lambda box: box.wraps(period))(CellBox(-ends, ends - [[1], [0]]))
    assert (greatest == periods - 1).all()
