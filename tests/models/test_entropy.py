import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LinearRegression

from olp import EntropyRegressor
from tests.published.twin import last, olp_twin

TRUTH = np.array([2.0, -1.0, 0.5, 0.0, 1.0])


def data(n=5000, noise=1.0, outliers=50.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5)) + rng.normal(size=(n, 1))
    errors = noise * rng.normal(size=n) + (rng.random(n) < 0.1) * outliers * rng.random(n)
    return X, X @ TRUTH + 7 + errors


def entropy_gradient(bandwidth):
    def gradient(w, x, y, other, other_y):
        r = (y - other_y) - w @ (x - other)
        return -(r / bandwidth**2) * np.exp(-(r**2) / (2 * bandwidth**2)) * (x - other)

    return gradient


def test_the_twins_gradient_has_the_worked_value():
    found = entropy_gradient(1)(np.array([0.5, 0]), np.array([1, -1]), 2, np.zeros(2), 0)
    np.testing.assert_allclose(found, [-0.486979, 0.486979], atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix], ids=["dense", "sparse"])
def test_the_published_solver_equals_the_twin(convert):
    X, y = data(80)
    expected = olp_twin(X, y, last(8), entropy_gradient(3), eta=2, p=1, radius=3)[1]
    params = {"buffer": "fifo", "buffer_size": 8, "eta0": 2, "norm": "l1", "radius": 3}
    model = EntropyRegressor(solver="olp", bandwidth=3, **params).fit(convert(X), y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-10)
    assert model.intercept_ == pytest.approx(np.mean((y - X @ expected)[-8:]))


def test_a_penalty_keeps_the_ordinary_step():
    X, y = data(80)

    def penalised(w, *pair):
        return entropy_gradient(1)(w, *pair) + 0.01 * w

    params = {"buffer": "fifo", "buffer_size": 8, "eta0": 2, "alpha": 0.01}
    model = EntropyRegressor(solver="olp", **params).fit(X, y)
    np.testing.assert_allclose(
        model.coef_, olp_twin(X, y, last(8), penalised, eta=2)[1], atol=1e-10
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("outliers", [200, 1e9])
def test_outliers_barely_move_it(seed, outliers):
    X, y = data(outliers=outliers, seed=seed)
    model = EntropyRegressor(random_state=0).fit(X, y)
    error = np.linalg.norm(model.coef_ - TRUTH)
    assert error < min(0.08, np.linalg.norm(LinearRegression().fit(X, y).coef_ - TRUTH) / 3)
    assert model.intercept_ == pytest.approx(7, abs=0.07)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_any_units_and_little_noise(unit, noise):
    X, y = data(20_000, noise=noise)
    scale = np.array([1e-6, 1, 1e6, 1, 1])
    model = EntropyRegressor(random_state=0).fit((X + 100) * scale, (y + 1e3) * unit)
    np.testing.assert_allclose(model.coef_ * scale / unit, TRUTH, atol=2e-3)


@pytest.mark.parametrize("bandwidth", ["auto", 3.0])
def test_sorted_rows_and_a_fixed_bandwidth(bandwidth):
    X, y = data()
    order = np.argsort(X[:, 0])
    model = EntropyRegressor(bandwidth=bandwidth, random_state=0).fit(X[order], y[order])
    np.testing.assert_allclose(model.coef_, TRUTH, atol=0.12)


def test_a_constant_target():
    X, _ = data(100)
    np.testing.assert_array_equal(EntropyRegressor().fit(X, np.full(100, 3.0)).predict(X), 3)
