"""The search over m for the true eclipse, on trials whose first m is planted."""

from types import SimpleNamespace

import numpy as np
import pytest

from qeclipse_jax._core.progress import Bar
from qeclipse_jax.experiments import confidence
from qeclipse_jax.experiments.sizing.quantile import QuantileSearch

QUIET = Bar("solves", None, show=False, announce=False)


def planted(first_rows, chunk):
    def job(measure, m, *_):
        def run(spans, digest):
            (numbers,) = spans
            for start in range(0, len(numbers), chunk):
                own = numbers[start : start + chunk]
                separated = first_rows[own] <= m[0]
                yield digest(
                    own, {"separated": separated, "unresolved": first_rows[own] == m[0] + 1}
                )

        return SimpleNamespace(run=run)

    return SimpleNamespace(job=job)


@pytest.mark.parametrize("eta", [0.01, 0.05, 0.5, 0.9])
@pytest.mark.parametrize("max_m", [1, 40, 4096])
def test_it_finds_the_order_statistics(eta, max_m):
    test = confidence.Test.of(eta, 0.95, None)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        spread = rng.lognormal(rng.uniform(0, 6), rng.uniform(0, 1), len(test.trials))
        first_rows = np.ceil(spread).astype(int)
        ranked = np.sort(first_rows)[[-1 - test.allowed, -1 - test.typical]]
        found = [
            QuantileSearch(planted(first_rows, chunk), 1, max_m, test, None, QUIET).search()
            for chunk in (7, 64)
        ]
        assert list(found[0][:2]) == [m if m <= max_m else None for m in ranked]
        assert found[0] == found[1]
