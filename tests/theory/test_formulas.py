import jax
import numpy as np
import pytest
from scipy import integrate, stats

import qeclipse_jax as qe
from qeclipse_jax import theory

BALLS = {"n": 256, "sigma": [1, 4, 16], "radii": (1, 1)}


def test_known_values():
    width = theory.cone_width(**BALLS)
    np.testing.assert_allclose(width, [10.64, 5.32, 1.77], atol=0.01)
    assert theory.linear_measurements(**BALLS, eta=0.05).tolist() == [133, 42, 9]
    assert theory.gordon_measurements(width=width, eta=0.05).tolist() == [173, 62, 19]
    critical = theory.critical_measurements(**BALLS, delta=1)
    np.testing.assert_allclose(critical, [295.2, 38.0, 3.4], atol=0.05)
    assert theory.critical_applies(**BALLS, delta=1).tolist() == [True, False, False]
    assert not theory.critical_applies(**BALLS, delta=4)[0]  # m* is far above n


def test_linear_probability_against_geometry():
    # One row in three dimensions: by Archimedes, its cosine with the centre is uniform.
    p = theory.linear_probability(m=[[1], [3], [9]], n=3, sigma=[1, 6], radii=(2, 0))
    np.testing.assert_allclose(p, [[1 / 3, 3 / 4], [1, 1], [1, 1]])
    assert theory.linear_measurements(n=9, sigma=1, radii=(0, 0), eta=1e-12) == 1


def test_far_tails():
    # With ρ²n fixed and n large, n times the Beta share is chi-squared.
    balls = {"n": 10**9, "sigma": 2 * (1e9 / 100) ** 0.5 - 2, "radii": (1, 1)}
    m = theory.linear_measurements(**balls, eta=1e-12)
    assert stats.chi2.cdf(100, m) <= 1e-12 < stats.chi2.cdf(100, m - 1)
    assert theory.cone_width(**balls) == pytest.approx(10, rel=1e-6)
    assert theory.linear_probability(m=2, **balls) == pytest.approx(np.exp(-50), rel=1e-4)
    assert m < theory.gordon_measurements(width=10, eta=1e-12) < 2 * m


@pytest.mark.parametrize(("n", "sigma"), [(2, 1), (3, 0.01), (12, 0.1), (40, 3)])
def test_cone_width_against_sampling(n, sigma):
    g = np.random.default_rng(0).standard_normal((200_000, n))
    length = np.linalg.norm(g, axis=1)
    outside = np.maximum(np.arccos(g[:, 0] / length) - np.arcsin(2 / (sigma + 2)), 0)
    width = theory.cone_width(n=n, sigma=sigma, radii=(1, 1))
    assert width == pytest.approx(np.mean(length * np.cos(outside)), abs=0.01)


def test_critical_against_quadrature():
    def rows(a, s=5.0, r=2.0):
        psi = integrate.quad(lambda g: 2 * (g - 9 / a) ** 2 * stats.norm.pdf(g), 9 / a, 20)[0]
        return 99 * (1 - ((a * a + s * s - r * r) / (2 * a * s)) ** 2) / psi

    expected = max(map(rows, np.linspace(3, 4, 200)))
    found = theory.critical_measurements(n=100, sigma=3, radii=(1, 1), delta=9)
    assert found == pytest.approx(expected, rel=1e-3)


def test_proposition_is_the_smallest_m():
    m = theory.proposition_measurements(**BALLS, delta=0.5, eta=1e-12, constant=3)
    square, sigma = theory.cone_width(**BALLS) ** 2, np.array(BALLS["sigma"])

    def needed(m):
        return 3 * (square + 64 / sigma**2) * (1 + np.log1p(m / 64) + np.log(1e12) / square)

    assert (m >= needed(m)).all() and (m - 1 < needed(m - 1)).all()
    with pytest.raises(ValueError, match="undefined at delta = 0"):
        theory.proposition_measurements(**BALLS, delta=0, eta=0.1)


def test_mean_width():
    width = theory.mean_width(jax.random.key(0), qe.Ball(np.full(9, 5.0), 2), samples=4000)
    assert width.standard_error == pytest.approx(2 * stats.chi.std(9) / 4000**0.5, rel=0.05)
    assert abs(width.value - 2 * stats.chi.mean(9)) < 3 * width.standard_error


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"eta": 0}, "eta"), ({"n": 2.5}, "n must"), ({"sigma": -1}, "sigma"), ({"radii": 2}, "pair")],
)
def test_bad_arguments(change, cause):
    with pytest.raises(ValueError, match=cause):
        theory.linear_measurements(**{**BALLS, "eta": 0.1, **change})
