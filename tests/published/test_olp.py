"""solver="olp" is the published algorithm."""

import numpy as np
import pytest
import scipy.sparse as sp

from olp import AUCClassifier
from tests.published.twin import SLOPES, last, olp_twin, ranking_gradient


def data(n=60):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4)) * (rng.random((n, 4)) < 0.8)
    return X, (X @ [1, -1, 0.5, 0] + rng.normal(size=n) > 0.5).astype(int)


def published(**params):
    return AUCClassifier(**{"solver": "olp", "buffer": "fifo", "buffer_size": 8, **params})


def test_worked_values():
    X, y = np.array([[1, 0], [0, 1], [1, 1], [-1, 0]]), np.array([1, -1, 1, -1])
    params = {"loss": "hinge", "buffer_size": 2, "eta0": 1, "radius": 0.5}
    iterates = [published(average=False, **params).fit(X[:t], y[:t]).coef_[0] for t in (2, 3, 4)]
    expected = [[0.353553, -0.353553], [0.438014, -0.241131], [0.499978, 0.004727]]
    np.testing.assert_allclose(iterates, expected, atol=1e-6)
    np.testing.assert_allclose(
        published(**params).fit(X, y).coef_, [[0.263856, -0.198228]], atol=1e-6
    )


@pytest.mark.parametrize("loss", SLOPES)
@pytest.mark.parametrize(("norm", "p"), [("l2", 2), ("l1", 1), (1.5, 1.5), (3.0, 3)])
def test_equals_the_twin(loss, norm, p):
    X, y = data()
    expected = olp_twin(X, y, last(8), ranking_gradient(loss), eta=0.7, p=p, radius=0.8)
    for average, weights in zip((False, True), expected, strict=True):
        model = published(loss=loss, norm=norm, radius=0.8, eta0=0.7, average=average)
        np.testing.assert_allclose(model.fit(X, y).coef_[0], weights, atol=1e-8)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_strongly_convex_step_and_weights(sparse):
    X, y = data()
    weights = np.random.default_rng(1).random(len(y)) + 0.5
    expected = olp_twin(X, y, last(8), ranking_gradient("logistic"), alpha=0.3, weights=weights)[1]
    model = published(alpha=0.3).fit(sp.csr_matrix(X) if sparse else X, y, sample_weight=weights)
    np.testing.assert_allclose(model.coef_[0], expected, atol=1e-10)


@pytest.mark.parametrize("buffer", ["rs", "rsx", "rsx2", "all"])
def test_each_row_meets_the_buffer_as_it_was_before_that_row(buffer):
    X, y = data()
    stepped, held = published(buffer=buffer, random_state=0), [[]]
    for i in range(len(y)):
        stepped.partial_fit(X[i : i + 1], y[i : i + 1])
        held.append(stepped._fitted.model.reservoir.contents().position.tolist())
    expected = olp_twin(X, y, held.__getitem__, ranking_gradient("logistic"))[1]
    model = published(buffer=buffer, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.coef_[0], expected, atol=1e-10)


def test_one_unbounded_buffer_a_class_is_all_pairs():
    X, y = data()
    expected = olp_twin(X, y, range, ranking_gradient("logistic"))[1]
    model = published(buffer="all", stratify=True).fit(X, y)
    np.testing.assert_allclose(model.coef_[0], expected, atol=1e-10)


def test_overflow_is_an_error_that_says_what_to_do():
    X, y = data()
    with pytest.raises(ValueError, match="Scale"):
        published(loss="squared").fit(X * 1e200, y).decision_function(X)
