"""The matrix projections, against worked values and the condition that defines a projection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from olp.online.balls import DYKSTRA_ROUNDS, MATRIX_BALLS, project_matrix
from tests.models.same_class import NORMS

every_set = pytest.mark.parametrize(
    ("norm", "psd"), [(norm, psd) for norm in NORMS for psd in (False, True)]
)


def projected(matrix, norm, radius, psd, rounds=DYKSTRA_ROUNDS, shrink=0.0):
    matrix = np.array(matrix, dtype=float, order="C")
    project_matrix(matrix, MATRIX_BALLS[norm], float(radius), psd, rounds, shrink)
    return matrix


@pytest.mark.parametrize(
    ("norm", "psd", "expected"),
    [
        ("trace", False, (2.109400, 1.664101, -0.109400)),
        ("trace", True, (3.109400, 1.664101, 0.890600)),
        ("l1", True, (2.112365, 0.794431, 0.298774)),
        ("l21", True, (2.419064, 1.177495, 0.573153)),
        ("l1", False, (4 / 3, 4 / 3, 0)),
        ("fro", False, np.array([3, 3, -1]) * 4 / np.sqrt(28)),
    ],
)
def test_worked_values(norm, psd, expected):
    a, b, c = expected
    assert_allclose(projected([[3, 3], [3, -1]], norm, 4, psd), [[a, b], [b, c]], atol=1e-6)


@every_set
@pytest.mark.parametrize("width", [1, 2, 6])
def test_result_is_the_nearest_feasible_point(norm, psd, width):
    rng = np.random.default_rng(width)
    for _ in range(5):
        start = 3 * rng.standard_normal((width, width))
        result = projected(start, norm, 2, psd)
        assert NORMS[norm](result) <= 2 + 1e-12
        if psd:
            assert_array_equal(result, result.T)
            assert np.linalg.eigvalsh(result)[0] >= -1e-12
        # No feasible point, far or near, lies at an acute angle to the way back to the start.
        for spread in np.geomspace(1e-3, 10, 60):
            other = result + spread * rng.standard_normal((width, width))
            if psd:
                values, vectors = np.linalg.eigh((other + other.T) / 2)
                other = (vectors * values.clip(0)) @ vectors.T
            other /= max(1, NORMS[norm](other) / 2)
            assert np.vdot(start - result, other - result) <= 1e-7


@every_set
def test_feasible_matrices_stay(norm, psd):
    factor = np.random.default_rng(0).standard_normal((4, 4))
    inside = factor @ factor.T if psd else factor
    for radius in (1.001 * NORMS[norm](inside), np.inf):
        assert_allclose(projected(inside, norm, radius, psd), inside, atol=1e-12)
    assert not projected(np.zeros((3, 3)), norm, 1, psd).any()


@pytest.mark.parametrize("norm", ["l1", "l21"])
def test_sparse_balls_give_exact_zeros_within_the_cone(norm):
    result = projected([[5, 4, 0.1], [4, 3, -0.1], [0.1, -0.1, 0.2]], norm, 3, True)
    assert result[:2, :2].all()
    assert not result[2].any()
    assert not result[:, 2].any()


@every_set
def test_an_overflowed_matrix_is_left_for_the_caller_to_see(norm, psd):
    assert np.isinf(projected([[np.inf, 0], [0, 1]], norm, 1, psd)[0, 0])


@pytest.mark.parametrize("norm", ["l1", "l21"])
@pytest.mark.parametrize("rounds", [1, 3, 20])
def test_a_projection_cut_short_is_still_feasible(norm, rounds):
    result = projected(np.random.default_rng(0).standard_normal((12, 12)), norm, 8, True, rounds)
    assert NORMS[norm](result) <= 8 + 1e-12
    assert np.linalg.eigvalsh(result)[0] >= -1e-12


@every_set
@pytest.mark.parametrize("radius", [2, 100])
def test_no_feasible_point_beats_the_proximal_step(norm, psd, radius):
    rng = np.random.default_rng(0)
    start = 3 * rng.standard_normal((4, 4)) + 2 * np.eye(4)
    result = projected(start, norm, radius, psd, shrink=1.5)

    def cost(M):
        return np.sum((M - start) ** 2) / 2 + 1.5 * NORMS[norm](M)

    assert 0 < NORMS[norm](result) <= radius + 1e-9
    for spread in np.geomspace(1e-4, 3, 200):
        other = projected(result + spread * rng.standard_normal((4, 4)), norm, radius, psd)
        # The cost is strongly convex, so it must rise by at least this much.
        assert cost(other) >= cost(result) + np.sum((other - result) ** 2) / 2 - 1e-6
    assert not projected(start, norm, radius, psd, shrink=100.0).any()
