"""Which class is positive, and ``alerts``."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.multiclass import OneVsRestClassifier

import olp
from olp.trackers import LiveAUC
from tests.estimators.common import assert_same_state


def payments(n=20_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return X, 2 * X[:, 0] + rng.logistic(size=n) > 4


@pytest.mark.parametrize("labels", [("ok", "fraud"), ("normal", "odd"), (0, 1), ("No", "Yes")])
def test_alerts_flag_the_positive_class_whichever_way_it_sorts(labels):
    X, is_fraud = payments()
    model = olp.AUCClassifier(trackers=[LiveAUC()], random_state=0)
    model.fit(X, np.array(labels)[is_fraud.astype(int)])
    assert model.pos_label_ == labels[1]
    assert model.trackers_[0].report().n_positive == is_fraud.sum()
    assert model.classes_.tolist() == sorted(labels)
    flagged = model.alerts(X, 0.02)
    assert flagged.mean() == pytest.approx(0.02, rel=0.2) and is_fraud[flagged].mean() > 0.6
    assert is_fraud[model.alerts(X, precision=0.5)].mean() == pytest.approx(0.5, abs=0.05)
    assert model.alerts(X, recall=0.8)[is_fraud].mean() == pytest.approx(0.8, abs=0.05)
    assert_array_equal(model.scorer().alerts(X, 0.02), flagged)


@pytest.mark.parametrize(("labels", "positive"), [(("yes", "no"), "yes"), ((1, 0), 1)])
def test_yes_and_the_greater_number_are_positive_even_when_common(labels, positive):
    X, is_rare = payments(500)
    assert olp.AUCClassifier().fit(X, np.array(labels)[is_rare.astype(int)]).pos_label_ == positive


def test_a_threshold_that_would_flag_the_wrong_class_is_refused():
    X, is_fraud = payments(5000)
    y = np.where(is_fraud, "fraud", "ok")
    with pytest.raises(ValueError, match=r"'fraud'.*alerts"):
        olp.AUCClassifier().fit(X, y).threshold_for(0.01)
    named = olp.AUCClassifier(pos_label="fraud").fit(X, y)
    assert_array_equal(
        named.decision_function(X) < named.threshold_for(0.01), named.alerts(X, 0.01)
    )
    plain = olp.AUCClassifier().fit(X, is_fraud)
    assert_array_equal(
        plain.decision_function(X) > plain.threshold_for(0.01), plain.alerts(X, 0.01)
    )


@pytest.mark.parametrize("max_fpr", [None, 0.1])
def test_an_opening_run_of_frauds_does_not_decide_the_positive_class(max_fpr):
    X, is_fraud = payments(6000)
    first = np.flatnonzero(is_fraud)[:300]
    order = np.r_[first, np.delete(np.arange(len(X)), first)]
    X, y = X[order], np.where(is_fraud[order], "fraud", "legit")
    whole, cut = (
        olp.AUCClassifier(max_fpr=max_fpr, trackers=[LiveAUC()], random_state=0) for _ in range(2)
    )
    for start in range(0, len(y), 333):
        cut.partial_fit(X[start : start + 333], y[start : start + 333])
    assert cut.pos_label_ == "fraud"
    assert np.mean(y[cut.alerts(X, 0.02)] == "fraud") > 0.6
    assert_same_state(whole.fit(X, y), cut)


def test_one_against_the_rest_does_not_predict_a_class_that_has_yet_to_come():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    X = rng.normal(size=(3000, 3)) + np.eye(3)[y]
    model = OneVsRestClassifier(olp.AUCClassifier(random_state=0)).partial_fit(X, y, [0, 1, 2, 3])
    assert 3 not in model.predict(X)
    assert model.predict_proba(X)[:, 3].max() < 0.01
