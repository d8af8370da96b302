"""SimilarityLearner."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize, scale

from olp import SimilarityLearner
from olp._base.rows import Batch
from olp._models.matrices.closeness import FLOOR
from olp._models.matrices.similarity import SHARPNESS
from tests.models.same_class import LOSSES, NORMS, PUBLISHED, blobs, on_matrix_ball, twin


def precision(similarities, y):
    np.fill_diagonal(similarities, -np.inf)
    return np.mean(y[np.argsort(-similarities)[:, :10]] == y[:, None])


@pytest.mark.slow
@pytest.mark.parametrize("psd", [False, True])
@pytest.mark.parametrize(("norm", "loss"), list(zip(NORMS, LOSSES, strict=True)))
def test_published_solver_matches_its_twin(norm, loss, psd):
    X, y = blobs(25, n_noise=1)
    iterates, _ = twin(
        X, y, np.outer, lambda M: on_matrix_ball(M, norm, 0.3, psd), loss=loss, eta=0.2
    )
    assert max(map(NORMS[norm], iterates)) == pytest.approx(0.3)
    settings = {"norm": norm, "radius": 0.3, "loss": loss, "eta0": 0.2, "psd": psd}
    model, M = SimilarityLearner(**PUBLISHED, **settings).fit(X, y), iterates[:-1].mean(axis=0)
    assert_allclose(model.matrix_, M, atol=1e-6)
    assert_allclose(model.pairwise_similarities(X[:3], X), X[:3] @ M @ X.T, atol=1e-5)


@pytest.mark.parametrize("name", ["neighbor", "logistic"])
def test_adaptive_gradient_is_that_of_the_loss(name):
    X, y = blobs(40, n_noise=2)
    solver = SimilarityLearner(loss=name).fit(X, y)._fitted.model
    rows = Batch(normalize(X), y.astype(float), np.ones(40), np.arange(40))
    is_same = y[:15, None] == y[15:]

    def loss(M):
        values = rows.X[:15] @ (M + M.T) @ rows.X[15:].T / 2
        if name != "neighbor":
            return LOSSES[name]((2 * is_same - 1) * values).mean(axis=1).sum()
        odds = np.exp(SHARPNESS * values)
        return -np.log(FLOOR + (odds * is_same).sum(axis=1) / odds.sum(axis=1)).sum()

    nudges = 1e-6 * np.eye(16).reshape(16, 4, 4)
    numerical = [(loss(solver.iterate + h) - loss(solver.iterate - h)) / 2e-6 for h in nudges]
    gradient = solver.gradient(rows.cut(0, 15), rows.cut(15, 40))
    assert_allclose(gradient.ravel(), numerical, atol=1e-3 * np.abs(numerical).max())


@pytest.mark.parametrize("params", [{}, {"psd": True}, {"loss": "hinge"}], ids=str)
def test_retrieval_beats_the_standardised_cosine(params):
    model, (X, y) = SimilarityLearner(**params).fit(*blobs(1500)), blobs(500, seed=1)
    learned = precision(model.pairwise_similarities(X), y)
    assert learned > precision(cosine_similarity(scale(X)), y) + 0.1
    assert model.score(X, y) == pytest.approx(learned)


def test_the_documented_formula_gives_the_similarities():
    X, y = blobs(300)
    X = 1e3 + X * np.geomspace(1e-3, 1e3, 10)
    model = SimilarityLearner().fit(X, y)
    Z = normalize((X - model.mean_) / model.scale_)
    assert_allclose(model.transform(X), Z, atol=1e-12)
    assert_allclose(model.pairwise_similarities(X[:7], X), Z[:7] @ model.matrix_ @ Z.T, atol=1e-12)
    assert_array_equal(model.matrix_, model.matrix_.T)
    extremes = model.transform([model.mean_, np.full(10, np.nan), np.full(10, 1e250)])
    assert_allclose(np.linalg.norm(extremes, axis=1), [0, 0, 1])


@pytest.mark.parametrize("psd", [False, True])
@pytest.mark.parametrize("norm", NORMS)
def test_matrix_stays_in_its_ball_and_is_indefinite_only_if_allowed(norm, psd):
    # Most pairs differ in class, and a column that is mostly of one sign lets M say so.
    X, y = blobs(400, n_noise=1)
    X[:, 2] = np.exp(3 * X[:, 2])
    settings = {
        "norm": norm,
        "psd": psd,
        "radius": 15,
        "loss": "hinge",
        "eta0": 20,
        "average": False,
    }
    M = SimilarityLearner(**settings).fit(X, y).matrix_
    assert NORMS[norm](M) < 15 + 1e-9
    assert (np.linalg.eigvalsh(M + M.T)[0] > -1e-9) == psd
    small = SimilarityLearner(norm=norm, psd=psd, radius=0.2, average=False).fit(X, y).matrix_
    assert 0.1 < NORMS[norm](small) < 0.2 + 1e-9


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(ValueError, match=r"limit is 4,096 columns. Reduce the columns"):
        SimilarityLearner().fit(sp.csr_matrix((2, 10**9)), [0, 1])
    with pytest.raises(ValueError, match="Pass fewer rows at a time"):
        SimilarityLearner().fit(*blobs(20, 0)).pairwise_similarities(np.ones((40_000, 2)))
