"""The search over m for the true eclipse, on trials whose first m is planted."""

import numpy as np
import pytest

from qeclipse_jax._core.progress import Bar
from qeclipse_jax.runs.confidence import BinomialTest
from qeclipse_jax.studies.sizing.quantile import QuantileSearch

QUIET = Bar("solves", None, show=False, announce=False)


def planted(first_rows, chunk_size):
    """Trials that separate from their first m on, and are unresolved just below it."""

    def solve(m, numbers):
        for start in range(0, len(numbers), chunk_size):
            chunk = numbers[start : start + chunk_size]
            rows = first_rows[chunk]
            yield chunk, {"separated": rows <= m, "unresolved": rows == m + 1}

    return solve


@pytest.mark.parametrize("eta", [0.01, 0.05, 0.5, 0.9])
@pytest.mark.parametrize("max_m", [1, 40, 4096])
def test_it_finds_the_order_statistics(eta, max_m):
    test = BinomialTest.of(eta, 0.95)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        spread = rng.lognormal(rng.uniform(0, 6), rng.uniform(0, 1), len(test.trials))
        first_rows = np.ceil(spread).astype(int)
        ranked = np.sort(first_rows)[[-1 - test.allowed_failures, -1 - test.expected_failures]]
        found, in_larger_chunks = (
            QuantileSearch(planted(first_rows, chunk_size), max_m, test, QUIET).run()
            for chunk_size in (7, 64)
        )
        assert [found.value, found.estimate] == [m if m <= max_m else None for m in ranked]
        assert found == in_larger_chunks
