"""Wide rows whose columns are mostly zero: their cells, and what one pass learns of them."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import olp
from olp import AUCClassifier
from olp._models.linear import model as linear_model
from olp._models.pairing import even_out, new_side
from tests.estimators.common import assert_same_state
from tests.models.test_linear import AWKWARD, BATCH_AUC, TEST, TRAIN
from tests.published.twin import SLOPES


def flags(n_rows, width=1500, share=0.01, seed=0):
    rng = np.random.default_rng(seed)
    X = sp.csr_matrix(rng.random((n_rows, width), np.float32) < share).astype(float)
    return X, X @ rng.normal(size=width) + rng.logistic(size=n_rows) > 1


def widened(X):
    return sp.hstack([sp.csr_matrix(X), sp.csr_matrix((len(X), 1000))], format="csr")


def rare_twin(X, y, alpha):
    """The rule for rare columns, where each row is a block and the window is the whole past."""
    w, total, steps = np.zeros((3, X.shape[1]))
    mass = squares = 0.0
    for t in range(len(y)):
        counts = np.count_nonzero(X[: t + 1], axis=0)
        sizes = np.sqrt(np.square(X[: t + 1]).sum(axis=0) / np.maximum(counts, 1))
        Z = X[: t + 1] / np.where(counts, sizes, 1)
        others, sign = np.flatnonzero(y[: t + 1] != y[t]), 2 * y[t] - 1
        at_scores = np.zeros(t + 1)
        at_scores[others] = -sign * SLOPES["logistic"](sign * (Z[t] - Z[others]) @ w) / (t + 1)
        at_scores[t] = -at_scores.sum()
        boosts = (t + 1 + 150) / (counts + 150)
        squares += at_scores**2 @ Z**2 @ boosts
        rate = 1.5 / np.sqrt(squares) if squares else 0
        steps = -rate * boosts * (at_scores @ Z)
        w = (w + steps) / (1 + rate * alpha * len(others) / (t + 1))
        total += mass * steps * 150 / (counts + 150) * (1 - 4 * counts / (t + 1))
        added = min(len(others), t + 1 - len(others))
        total, mass = total + added * w, mass + added
    return np.array([w, total / mass]) / np.where(counts, sizes, 1)


@pytest.mark.parametrize("alpha", [0, 0.5])
def test_equals_a_twin(alpha, monkeypatch):
    monkeypatch.setattr(linear_model, "SHORT_STREAM", 0)  # the twin is of the step, with no replay
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (60, 400)) * (rng.random((60, 400)) < 0.04) * rng.lognormal(0, 3, 400)
    X[:20], y = 0, rng.integers(2, size=60)  # so that no column is common at first
    for average, expected in zip((False, True), rare_twin(X, y, alpha), strict=True):
        model = AUCClassifier(average=average, alpha=alpha).fit(sp.csr_matrix(X), y)
        np.testing.assert_allclose(X @ model.coef_[0], X @ expected, atol=1e-4)


def clicks(n_rows):
    """Twenty columns of 1,000, in turn, and one that is always set. 2% are positive."""
    rng = np.random.default_rng(0)
    columns = np.c_[rng.integers(50, size=(n_rows, 20)) + 50 * np.arange(20), np.full(n_rows, 1000)]
    X = sp.csr_matrix((np.ones(columns.size), columns.ravel(), 21 * np.arange(n_rows + 1)))
    scores = X @ rng.normal(scale=0.3, size=1001) + rng.logistic(size=n_rows)
    return X, scores > np.quantile(scores, 0.98)


def test_a_replayed_row_is_not_counted_again_and_a_sifted_one_counts_for_the_dropped():
    X, y = clicks(150_000)
    for n_rows, tolerance in ((2000, 0), (150_000, 0.2)):
        model = AUCClassifier(random_state=0).fit(X[:n_rows], y[:n_rows])._fitted.model
        cells, counts = model.scales.cells, np.bincount(X[: model.n_learned].indices)
        is_rare = cells["place"] == 0
        assert is_rare.sum() > 800
        np.testing.assert_allclose(cells["count"][is_rare], counts[is_rare], rtol=tolerance)
        assert np.array_equal(cells["count"][is_rare], counts[is_rare]) == (not tolerance)


def test_a_sifted_stream_gives_one_model_however_it_is_cut():
    X, y = clicks(150_000)
    whole, cut = (AUCClassifier(random_state=0) for _ in range(2))
    whole.partial_fit(X, y)
    for start in range(0, 150_000, 7500):
        cut = pickle.loads(pickle.dumps(cut)) if start == 75_000 else cut
        cut.partial_fit(X[start : start + 7500], y[start : start + 7500])
    assert_same_state(whole, cut)


@pytest.mark.parametrize(("dense", "gap"), [(False, 0.02), (True, 0.02)])
def test_one_pass_over_many_flags_and_few_rows_is_near_a_batch_fit(dense, gap):
    X, y = flags(8000)
    batch = LogisticRegression().fit(X[:3000], y[:3000]).decision_function(X[3000:])
    model = AUCClassifier(random_state=0).fit(X[:3000].toarray() if dense else X[:3000], y[:3000])
    assert model.score(X[3000:], y[3000:]) > roc_auc_score(y[3000:], batch) - gap


@pytest.mark.parametrize("estimator", [AUCClassifier, olp.PairwiseRanker])
def test_a_small_buffer_is_not_learned_by_heart(estimator):
    rng, width, cut = np.random.default_rng(0), 2**16, 2**16
    columns = rng.integers(width, size=(cut + 10_000, 20))
    X = sp.csr_matrix((np.ones(columns.size), columns.ravel(), 20 * np.arange(len(columns) + 1)))
    y = X @ rng.normal(size=width) > 0
    of_class_means = roc_auc_score(y[cut:], X[cut:] @ (X[:cut].T @ (y[:cut] - 0.5)))
    model = estimator(buffer_size=256, random_state=0).fit(X[:cut], y[:cut].astype(int))
    assert roc_auc_score(y[cut:], X[cut:] @ model.coef_.ravel()) > of_class_means


@pytest.mark.parametrize(
    ("pulls", "evened"),
    [
        ([16, -25], [20, -20]),
        ([7, -1], [28**0.5, -(1.75**0.5)]),
        ([3, 1], [3, 1]),
        ([2, -2], [2, -2]),
    ],
)
def test_new_rows_even_out_their_pulls_and_the_buffer_takes_the_rest(pulls, evened):
    new, old = new_side(2), new_side(1)
    new.gradients[:], old.gradients[:] = pulls, -sum(pulls)
    even_out(new, 2, old, 1)
    np.testing.assert_allclose([*new.gradients, *old.gradients], [*evened, -sum(evened)])


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_columns_among_many(name):
    X, X_test = map(widened, AWKWARD[name])
    assert AUCClassifier(random_state=0).fit(X, TRAIN[1]).score(X_test, TEST[1]) > BATCH_AUC - 0.005


def spoiled(value):
    X, y = flags(9000, 300)
    X.data[100 : X.indptr[6000] : 400] = value
    return X, y


@pytest.mark.parametrize("value", [np.nan, 1e-300, 1e-6, 1e6, -1e20, 1e300])
def test_junk_in_rare_columns(value):
    def auc(X, y):
        return AUCClassifier(random_state=0).fit(X[:6000], y[:6000]).score(X[6000:], y[6000:])

    assert auc(*spoiled(value)) > auc(*spoiled(1.0)) - 0.015


@pytest.mark.parametrize("params", [{}, {"half_life": 3.0}, {"alpha": 0.1}], ids=str)
def test_cuts_and_pickles_change_nothing_while_columns_are_promoted(params):
    X, y = spoiled(np.nan)
    whole, cut = (AUCClassifier(random_state=0, **params) for _ in range(2))
    for start in range(0, 9000, 1700):
        cut = pickle.loads(pickle.dumps(cut.partial_fit(X[start:][:1700], y[start:][:1700])))
    assert_same_state(cut, whole.fit(X, y))
    assert 0 < np.count_nonzero(whole._fitted.model.scales.cells["place"]) < 300


def test_a_missing_flag_reads_as_its_share():
    X, y = flags(3000, 300)
    model = AUCClassifier(random_state=0).fit(X, y)
    scores = model.decision_function(sp.diags(np.full(300, np.nan)).tocsr()) - model.intercept_
    rare = model._fitted.model.scales.cells["place"] == 0
    shares = np.ravel(X[: model._fitted.model.n_learned].mean(axis=0))
    np.testing.assert_allclose(scores[rare], (shares * model.coef_[0])[rare], atol=1e-9)


def test_merging_one_model_keeps_its_weights():
    X, y = flags(2000, 300)
    X.data *= np.random.default_rng(0).uniform(1, 2, X.nnz)
    model = AUCClassifier(random_state=0).fit(X, y)
    model._fitted.model.finish_block()
    np.testing.assert_allclose(olp.merge([model]).coef_, model.coef_, rtol=1e-4)
