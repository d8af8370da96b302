"""The start that follows from the rows' scatter, and what it does for wide and sorted streams."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier

import olp
from olp import MetricLearner, SimilarityLearner
from olp._models.matrices import moving_start as scatter
from tests.estimators.common import assert_same_state, outputs
from tests.models.same_class import blobs
from tests.persist.write_fixtures import rows_for


def embeddings(n_rows, seed=0):
    """30 classes in 80 mixed columns, where the largest directions are noise."""
    fixed, rng = np.random.default_rng(9), np.random.default_rng(seed)
    centres, turn = 0.9 * fixed.standard_normal((30, 20)), fixed.standard_normal((80, 80))
    y = rng.integers(30, size=n_rows)
    X = rng.standard_normal((n_rows, 80)) * np.linspace(1, 3, 80)
    X[:, :20] += centres[y]
    return X @ np.linalg.qr(turn)[0], y


def precision(model, train, test):
    nearest = KNeighborsClassifier(1).fit(model.transform(train[0]), train[1])
    return nearest.score(model.transform(test[0]), test[1])


def learned_scatter(model):
    model._fitted.model.finish_block()
    return model._fitted.model.scatter


def within(X, y):
    gaps = X - np.array([X[y == label].mean(axis=0) for label in y])
    return gaps.T @ gaps


@pytest.mark.slow
@pytest.mark.parametrize("n_components", [None, 20])
def test_wide_rows_in_either_order_do_as_well_as_lda(n_components):
    (X, y), test = embeddings(3000), embeddings(2000, seed=1)
    order, model = np.argsort(y), MetricLearner(n_components=n_components, random_state=0)
    lda = precision(LinearDiscriminantAnalysis().fit(X, y), (X, y), test)
    for rows in (slice(None), order):
        assert precision(clone(model).partial_fit(X[rows], y[rows]), (X, y), test) > lda - 0.02


@pytest.mark.slow
def test_a_wide_similarity_beats_its_steps_alone():
    train, test = embeddings(3000), embeddings(1000, seed=1)
    with_start, without = (
        SimilarityLearner(norm=norm, radius=1000, random_state=0).fit(*train).score(*test)
        for norm in ("fro", "trace")
    )
    assert with_start > without + 0.03


def test_the_sums_are_those_of_all_rows_in_one_stream_or_merged():
    X, y = blobs(900, n_noise=2)
    X += 1e6
    sums = learned_scatter(MetricLearner().fit(X, y))
    assert_allclose(sums.total, within(X, 0 * y), rtol=1e-6, atol=1e-4)
    assert_allclose(sums.within, within(X, y), rtol=1e-6, atol=1e-4)
    assert sums.within_weight == pytest.approx(900 - 4)
    merged = learned_scatter(olp.merge([MetricLearner().fit(X + k, y) for k in (0, 1)]))
    assert_allclose(merged.total, within(np.r_[X, X + 1], np.zeros(1800)), rtol=1e-6)
    assert_allclose(merged.within, 2 * sums.within, rtol=1e-6, atol=1e-4)


def test_classes_past_the_limit_share_places_without_bias(monkeypatch):
    monkeypatch.setattr(scatter, "MAX_CLASSES", 50)
    rng = np.random.default_rng(0)
    y = rng.integers(200, size=8000)
    X = 3 * rng.standard_normal((200, 2))[y] + rng.standard_normal((8000, 2)) * [1, 2]
    sums = learned_scatter(MetricLearner().fit(X, y))
    assert len(sums.classes) == 50
    assert_allclose(sums.within / sums.within_weight, np.diag([1, 4]), atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [MetricLearner, SimilarityLearner])
@pytest.mark.parametrize("make", [embeddings, blobs])
def test_cuts_reads_and_files_do_not_show_in_a_sorted_stream(kind, make, tmp_path):
    X, y = make(900)
    X, y = X[np.argsort(y)], np.sort(y)
    whole, cut = kind(random_state=0).partial_fit(X, y), kind(random_state=0)
    for part in np.split(np.arange(900), [1, 90, 91, 400, 777]):
        outputs(cut.partial_fit(X[part], y[part]), X)
        cut = pickle.loads(pickle.dumps(cut))
    assert_same_state(cut, whole)
    whole.save(tmp_path / "model.olp", buffers=False)
    served = olp.load(tmp_path / "model.olp")
    assert_array_equal(outputs(served, X), outputs(cut, X))
    assert served._fitted.model.scatter is None or not served._fitted.model.scatter.classes.size


def test_a_model_stored_without_a_scatter_changes_gradually():
    model = olp.load(Path(__file__).parents[1] / "fixtures" / "format-1" / "metric.olp")
    X, y, _ = rows_for("metric")
    before = model.transform(X)
    after = model.partial_fit(X[:40], y[:40]).transform(X)
    assert model._fitted.model.scatter.within_weight > 16
    assert 0 < np.linalg.norm(after - before) < 0.35 * np.linalg.norm(before)


def test_a_state_that_is_restored_brings_its_start_back():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=600)
    X = rng.normal(size=(600, 4)) + y[:, None] * [1, 0, 0, 2]
    model, twin = (MetricLearner(random_state=0).partial_fit(X[:8], y[:8]) for _ in range(2))
    state = model._fitted.get_state()
    model.partial_fit(X, y)._fitted.set_state(state)
    assert (model._fitted.model.start == twin._fitted.model.start).all()
