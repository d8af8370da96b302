"""Probabilities and thresholds hold on new rows, in every family."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, precision_recall_curve

import olp
from olp import AUCClassifier
from olp._models.calibration import Calibration
from olp._models.histogram import EDGES, N_BINS, ScoreHistogram, record_block
from tests.estimators.common import stream as small_stream
from tests.persist.format_1 import FOLDER

FAMILIES = ["linear", "effects", "nonlinear"]


def rows(n_rows, n_columns=4, offset=0.0, seed=0):
    """Rows, labels and their true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    chances = expit(2 * X.sum(axis=1) / np.sqrt(n_columns) + offset)
    return X, (rng.random(n_rows) < chances).astype(int), chances


def learned(X, y, **params):
    return AUCClassifier(random_state=0, **params).partial_fit(X, y)


def overconfidence(model, X, y):
    """The factor by which the model's log-odds are too large."""
    odds = np.diff(np.log(model.predict_proba(X)))
    return 1 / LogisticRegression(C=1e6).fit(odds, y).coef_[0, 0]


def flagged(model, X, **goal):
    return model.decision_function(X) > model.threshold_for(**goal)


def test_the_histogram_is_numpys_with_faded_weights():
    rng, histogram = np.random.default_rng(0), ScoreHistogram()
    scores = rng.normal(size=(40, 25)) * 10.0 ** rng.integers(-5, 4, (40, 1))
    y, totals, weights = rng.integers(2, size=(40, 25)).astype(float), np.zeros((2, 2)), []
    for block, labels in zip(scores, y, strict=True):
        totals += [25 - labels.sum(), labels.sum()]
        record_block(histogram.bins, 1e-3, block, labels, np.ones(25), totals)
        weights.append([np.prod(totals[0] + 1) ** 2 * 1e3 ** len(weights)] * 25)
    weights = np.array(weights) / weights[-1][0]
    for label in (0, 1):
        expected = np.zeros(N_BINS)
        np.add.at(expected, EDGES.searchsorted(scores[y == label]) - 1, weights[y == label])
        assert_allclose(histogram.rows[label], expected, rtol=1e-9)


def test_wild_scores_stay_inside_the_histogram():
    histogram, wild = ScoreHistogram(), np.array([np.inf, 1e300, -np.inf, np.nan])
    record_block(histogram.bins, 1.0, wild, np.zeros(4), np.ones(4), np.ones((2, 2)))
    assert histogram.rows[0, [-1, 0, N_BINS // 2 - 1]].tolist() == [2, 1, 1]


@pytest.mark.parametrize("positive", [0, 1])
def test_thresholds_are_those_of_scikit_learns_curve(positive):
    X, y, _ = rows(300)
    scores, weights = X.sum(axis=1).round(1), np.random.default_rng(0).random(300)
    calibration = Calibration(1.0, 0.5, scores, np.zeros(300), weights * np.array([1 - y, y]))
    served = (scores + 0.5) * (1 if positive else -1)
    precision, recall, lows = precision_recall_curve(y == positive, served, sample_weight=weights)
    for goal in (0.6, 0.75, 0.9):
        by_precision, by_recall = lows[precision[:-1] >= goal][0], lows[recall[:-1] >= goal][-1]
        assert_array_equal(
            served > calibration.threshold(positive, precision=goal), served >= by_precision
        )
        assert_array_equal(
            served > calibration.threshold(positive, recall=goal), served >= by_recall
        )


def test_a_threshold_falls_inside_a_bin():
    even = Calibration(1.0, 0.0, np.array([5.0]), np.array([10.0]), np.array([[0.5], [0.5]]))
    assert even.threshold(1, 0.25) == pytest.approx(7.5, abs=0.35)


def test_goals_that_cannot_be_met_or_make_no_sense():
    tied = Calibration(1.0, 0.0, np.zeros(1), np.zeros(1), np.array([[0.5], [0.5]]))
    with pytest.warns(UserWarning, match="precision of 0.9"):
        assert tied.threshold(1, precision=0.9) == np.inf
    model = learned(*rows(100)[:2])
    for goals, message in [
        ({}, "exactly one"),
        ({"alert_rate": 0.1, "recall": 0.5}, "not alert_rate and recall"),
        ({"precision": 90}, "precision must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.threshold_for(**goals)


def test_a_calibration_imports_nothing_heavy():
    heavy = "{'sklearn', 'scipy.sparse', 'pandas'}"
    code = f"import sys, olp._models.calibration; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "effects", "nonlinear"])
def test_the_far_tail_of_a_stream_that_dwarfs_its_buffer(features):
    X, y, _ = rows(200_000, offset=-4.5)
    model = learned(X, y, features=features, buffer_size=256)
    X, _, chances = rows(300_000, offset=-4.5, seed=1)
    scores, threshold = model.decision_function(X), model.threshold_for
    top = scores > threshold(0.01)
    assert top.mean() == pytest.approx(0.01, rel=0.2)
    assert np.mean(scores > threshold(0.003)) == pytest.approx(0.003, rel=0.25)
    assert model.predict_proba(X[top])[:, 1].mean() == pytest.approx(chances[top].mean(), rel=0.1)
    assert chances[scores > threshold(precision=0.4)].mean() == pytest.approx(0.4, abs=0.03)
    found = chances[scores > threshold(recall=0.7)].sum() / chances.sum()
    assert found == pytest.approx(0.7, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["mixed", "rising", "falling", "merged", "sparse"])
def test_wide_short_data_is_not_overconfident(order):
    """Calibrated on its buffered rows, this model's log-odds are about four times too large."""
    (X, y, _), (X_test, y_test, _) = rows(400, 400), rows(3000, 400, seed=1)
    ids = np.argsort(y * {"rising": 1, "falling": -1}.get(order, 0), kind="stable")
    shift = 0 if order == "sparse" else 100
    X, y = sp.csr_matrix(X) if order == "sparse" else X[ids] + shift, y[ids]
    model = learned(X, y)
    if order == "merged":
        halves = [learned(X[part], y[part]) for part in (y_first(y, 0), y_first(y, 1))]
        model = olp.merge(halves, random_state=0)
    assert 0.4 < overconfidence(model, X_test + shift, y_test) < 1.6
    assert model.predict_proba(X_test + shift)[:, 1].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "params",
    [
        {"n_passes": 10},
        {"solver": "olp"},
        {"solver": "olp", "n_passes": 3},
        {"solver": "oam-seq"},
        {"solver": "oam-gra"},
        pytest.param({"features": "nonlinear", "n_passes": 2}, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_passes_and_the_published_solvers_are_not_overconfident(params, layout):
    """Calibrated on learned rows, their log-odds are 4 to 20 times too large."""
    (X, y, _), (X_test, y_test, _) = rows(400, 400), rows(3000, 400, seed=1)
    factors = []
    for seed in range(4 if "features" in params else 1):  # trees vary by 0.3 from run to run
        model = AUCClassifier(buffer_size=256, random_state=seed, **params).fit(layout(X), y)
        model.partial_fit(layout(X_test[:20]), y_test[:20])  # which must not undo it
        factors.append(overconfidence(model, X_test[20:], y_test[20:]))
        if not seed:
            assert model.predict_proba(X_test)[:, 1].mean() == pytest.approx(0.5, abs=0.05)
    assert 0.4 < np.mean(factors) < 1.6  # as for one pass


@pytest.mark.parametrize(
    ("features", "layout", "n_columns"),
    [("linear", np.asarray, 400), ("linear", sp.csr_matrix, 400), ("nonlinear", np.asarray, 20)],
)
def test_rows_that_are_sent_again_make_no_model_overconfident(features, layout, n_columns):
    (X, y, _), (X_test, y_test, _) = rows(400, n_columns), rows(3000, n_columns, seed=1)
    model = learned(layout(X), y, features=features)
    for _ in range(2):
        model = pickle.loads(pickle.dumps(model)).partial_fit(layout(X), y)
    assert 0.5 < overconfidence(model, X_test, y_test) < 1.4
    at_once = learned(layout(np.tile(X, (3, 1))), np.tile(y, 3), features=features)
    assert_array_equal(at_once.predict_proba(X_test), model.predict_proba(X_test))


@pytest.mark.parametrize("features", ["linear", "effects"])
def test_a_short_table_of_noise_has_moderate_scores(features):
    for seed in range(10):
        X, y = rows(300, seed=seed)[0], np.random.default_rng(seed + 99).random(300) < 0.1
        model = learned(X, y, features=features)
        assert np.abs(model.decision_function(X)).max() < 30
        assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)


def y_first(y, label):
    """Every other row, from one of this label on, so that two parts number their classes apart."""
    ids = np.arange(label, len(y), 2)
    return np.roll(ids, -np.argmax(y[ids] == label))


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_stream_sorted_by_label(features, sign):
    (X, y, _), (X_test, y_test, _) = rows(2000, offset=-1), rows(5000, offset=-1, seed=1)
    order = np.argsort(sign * y, kind="stable")
    model = learned(X[order], y[order], features=features)
    assert 0.6 < overconfidence(model, X_test, y_test) < 1.6
    assert model.predict_proba(X_test)[:, 1].mean() == pytest.approx(y_test.mean(), rel=0.15)
    assert 0.05 < flagged(model, X_test, alert_rate=0.1).mean() < 0.2


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_columns_far_from_zero_do_not_blur_the_scores(layout):
    (X, y, _), X_test = rows(100_000, offset=-4), rows(100_000, seed=1)[0]
    model = learned(layout(X + 1e6), y, buffer_size=256)
    assert flagged(model, X_test + 1e6, alert_rate=0.01).mean() == pytest.approx(0.01, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
def test_a_threshold_never_lets_a_large_tie_through(features):
    X, y, _ = rows(6000)
    X[np.arange(6000) % 20 > 0] = 0.0
    model = learned(X, y, features=features)
    for rate in (0.1, 0.3, 0.5, 0.7, 0.9):
        assert 0.01 < flagged(model, X, alert_rate=rate).mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize("by_label", [0, 1])
def test_cutting_reading_and_saving_change_nothing(features, by_label, tmp_path):
    X, y, _ = rows(9000 if features == "linear" else 500)
    X, y = (part[np.argsort(by_label * y, kind="stable")] for part in (X, y))
    whole, model = (
        learned(X, y, features=features),
        AUCClassifier(features=features, random_state=0),
    )
    for part in np.array_split(np.arange(len(y)), [1, 3, 77, 78, 400, len(y) - 1]):
        model.partial_fit(X[part], y[part]).threshold_for(0.1)
        if part[-1] < 100:
            model.save(tmp_path / "model.olp")
            model = olp.load(tmp_path / "model.olp")
    model.save(tmp_path / "model.olp", buffers=False)
    for one in (model, olp.load(tmp_path / "model.olp")):
        assert_array_equal(one.predict_proba(X), whole.predict_proba(X))
        assert one.threshold_for(precision=0.8) == whole.threshold_for(precision=0.8)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["effects", "nonlinear"])
def test_a_frozen_model_on_later_dates(features):
    """Each shop has good and bad days, which fade from a model that learns no more."""
    rng, n_rows = np.random.default_rng(0), 12_000
    X, shops, hours = rows(n_rows)[0], rng.integers(20, size=n_rows), np.arange(n_rows) // 10
    odds = X[:, 0] + rng.normal(size=20)[shops] + rng.normal(0, 0.5, (20, 50))[shops, hours // 24]
    y = odds + rng.logistic(size=n_rows) > 2.5
    frame = pd.DataFrame({"x": X[:, 0], "shop": [f"s{shop}" for shop in shops]})
    frame["at"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, unit="h")
    model, new = learned(frame[:8000], y[:8000], features=features), frame[8000:]
    for days in (7, 365):
        later = new.assign(at=new["at"] + pd.Timedelta(days=days))
        assert 0.025 < flagged(model, later, alert_rate=0.05).mean() < 0.1


def test_thresholds_follow_a_half_life():
    X, y, _ = rows(40_000)
    X[20_000:] *= 3
    model = learned(X, y, half_life=2000)
    assert flagged(model, X[20_000:], alert_rate=0.02).mean() == pytest.approx(0.02, rel=0.3)


@pytest.mark.parametrize("name", ["auc", "auc-nonlinear"])
def test_a_format_1_models_probabilities_do_not_jump_when_it_learns_on(name):
    model = olp.load(FOLDER.parent / f"{name}.olp")
    X, y = small_stream(4000, seed=1)
    before = log_loss(y, model.predict_proba(X))
    for start in range(0, 64, 8):
        model.partial_fit(*(part[start : start + 8] for part in small_stream(64, seed=2)))
        assert log_loss(y, model.predict_proba(X)) < 1.1 * before
