"""AUCClassifier's surface: labels, probabilities, thresholds, and life among other tools."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from olp import AUCClassifier
from olp._models.calibration import fit_sigmoid
from olp.trackers import LiveAUC


def data(n=1500, offset=-1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    chances = expit(X @ [1.5, -1, 0] + offset)
    return X + 100, (rng.random(n) < chances).astype(int), chances


X, Y, _ = data()


def fitted(y=Y, **params):
    return AUCClassifier(random_state=0, **params).fit(X, y)


@pytest.mark.parametrize(
    "names",
    [["ok", "fraud"], ["a", "b"], [False, True], [1, 2], [-1, 1], [1.0, 0.0], [2**62, 2**62 + 1]],
    ids=str,
)
@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, pd.Series, pd.Categorical])
def test_any_two_labels(names, wrap):
    model, reference = fitted(wrap(np.array(names)[Y])), fitted()
    sign = 1 if names[1] > names[0] else -1
    assert model.classes_.tolist() == sorted(names)
    np.testing.assert_array_equal(model.decision_function(X), sign * reference.decision_function(X))
    assert model.predict(X).tolist() == np.array(names)[reference.predict(X)].tolist()
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_)


@pytest.mark.parametrize(
    ("y", "classes", "message"),
    [
        ([0, 1, 7], None, "Only binary classification is supported. There is a third class, 7"),
        ([0, 1, 0.5], None, "continuous.*row 2"),
        ([0, 1, np.nan], None, "NaN in row 2"),
        ([0, None, 1], None, "None in row 1"),
        (["0", "1", "1"], None, "mixes text and numbers"),
        ([0, 1, 1], [0, 2], "not the same as before"),
        ([0, 1], None, "inconsistent numbers"),
    ],
)
def test_bad_labels_change_nothing(y, classes, message):
    model = fitted()
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X[:3], y, classes=classes)
    assert model.classes_.tolist() == [0, 1]
    np.testing.assert_array_equal(model.partial_fit(X, Y).coef_, fitted().partial_fit(X, Y).coef_)


def test_a_nan_among_text_labels_is_not_a_class():
    with pytest.raises(ValueError, match="NaN in row 1"):
        AUCClassifier().partial_fit(X[:2], ["a", np.nan])


def test_a_label_outside_the_declared_classes():
    model = AUCClassifier().partial_fit(X[:1], ["a"], classes=["b", "a"])
    assert model.classes_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="'c' in row 0"):
        model.partial_fit(X[:1], ["c"])


@pytest.mark.parametrize("solver", ["adaptive", "olp"])
@pytest.mark.parametrize("first", [0, 1])
def test_scores_are_zero_until_a_pair_exists(solver, first):
    model = AUCClassifier(solver=solver, random_state=0)
    model.partial_fit(X[first == Y] - 100, Y[first == Y])
    assert not model.decision_function(X).any()
    np.testing.assert_array_equal(model.predict_proba(X), 0.5)
    assert model.predict(X[:1]) == [first]
    model.partial_fit(X[first != Y] - 100, Y[first != Y])
    assert model.score(X - 100, Y) > fitted().score(X, Y) - 0.01


@pytest.mark.slow
@pytest.mark.parametrize("classes", [None, [0, 1]])
def test_scoring_between_one_row_calls_changes_nothing(classes):
    model = AUCClassifier(random_state=0)
    for i in range(len(Y)):
        model.partial_fit(X[i : i + 1], Y[i : i + 1], classes=classes).predict_proba(X[:1])
        if i == 1400:
            with pytest.raises(ValueError, match="infinity in row 0, column 1"):
                model.partial_fit(np.array([[0, np.inf, 0]]), Y[:1])
    assert model.n_samples_seen_ == len(Y)
    np.testing.assert_array_equal(model.predict_proba(X), fitted().predict_proba(X))


@pytest.mark.parametrize("offset", [0, -6, 4])
@pytest.mark.parametrize("params", [{}, {"loss": "hinge"}, {"radius": 0.1}], ids=str)
def test_probabilities_are_the_true_ones(offset, params):
    (X, y, _), (X_test, y_test, chances) = data(60_000, offset), data(60_000, offset, seed=1)
    found = AUCClassifier(random_state=0, **params).fit(X, y).predict_proba(X_test)[:, 1]
    assert log_loss(y_test, found) < 1.01 * log_loss(y_test, chances)
    assert min(found.mean(), 1 - found.mean()) == pytest.approx(
        min(y.mean(), 1 - y.mean()), rel=0.1
    )


def test_the_sigmoid_is_the_logistic_regression():
    rng = np.random.default_rng(0)
    z, masses = rng.normal(size=500), rng.random(500)
    y = (rng.random(500) < expit(3 * z - 2)).astype(float)
    peer = LogisticRegression(C=1e12, tol=1e-10).fit(z[:, None], y, sample_weight=masses)
    expected = (peer.coef_[0, 0], peer.intercept_[0])
    assert fit_sigmoid(z, y, masses / masses.sum(), 1e-3) == pytest.approx(expected, abs=1e-3)
    assert fit_sigmoid(-z, y, masses / masses.sum(), 1e-3)[0] == pytest.approx(1e-3)


def test_sample_weights_move_the_prior():
    weighted = AUCClassifier(random_state=0).fit(X, Y, sample_weight=np.where(Y, 5.0, 1.0))
    logit = [np.log(np.divide(*m.predict_proba(X).T[::-1])).mean() for m in (weighted, fitted())]
    assert logit[0] - logit[1] == pytest.approx(np.log(5), abs=0.1)


def test_a_corrupt_row_in_the_buffer_does_not_flatten_the_probabilities():
    dirty = X.copy()
    dirty[700] = 1e20
    found = AUCClassifier(random_state=0).fit(dirty, Y).predict_proba(X)
    np.testing.assert_allclose(found, fitted().predict_proba(X), atol=0.06)


@pytest.mark.parametrize("factor", [1e6, 1e305])
def test_huge_rows_get_finite_probabilities(factor):
    probabilities = fitted().predict_proba(X * [factor, -factor, factor])
    assert np.isfinite(probabilities).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("rate", [0.01, 0.2])
@pytest.mark.parametrize("pos_label", [None, 0])
@pytest.mark.parametrize("first", [0, 1])
def test_threshold_for(rate, pos_label, first):
    (X, y, _), X_test = data(30_000, -4), data(30_000, -4, seed=1)[0]
    y[0] = first
    model = AUCClassifier(pos_label=pos_label, random_state=0).fit(X, y)
    tail = -1 if pos_label == 0 else 1
    gaps = tail * (model.decision_function(X_test) - model.threshold_for(rate))
    assert np.mean(gaps > 0) == pytest.approx(rate, abs=3 * np.sqrt(rate / 2048))
    assert (tail * (model.decision_function(X) - model.threshold_for(1)) > 0).all()


def test_score_is_the_auc():
    model, weights = fitted(), np.arange(len(Y))
    expected = roc_auc_score(Y, model.decision_function(X), sample_weight=weights)
    assert model.score(X, Y, weights) == expected
    assert fitted(pos_label=0).score(X, Y, weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"solver": "sgd"}, "solver must be one of"),
        ({"loss": "log"}, "loss must be one of"),
        ({"buffer_size": 1}, "at least 2"),
        ({"buffer_size": 2.5}, "buffer_size"),
        ({"buffer_size": 10**9}, "limit of 8 GiB"),
        ({"norm": 0.5}, "norm"),
        ({"norm": "fro"}, "norm"),
        ({"radius": 0}, "radius"),
        ({"eta0": np.nan}, "eta0"),
        ({"alpha": -1}, "alpha"),
        ({"average": "yes"}, "average"),
        ({"stratify": "yes"}, "stratify"),
        ({"n_passes": 0}, "n_passes"),
        ({"pos_label": 5}, "pos_label"),
        ({"max_fpr": 2}, "max_fpr"),
        ({"half_life": 0}, "half_life"),
        ({"trackers": ["auc"]}, "trackers"),
        ({"solver": "olp", "half_life": 9}, "never forgets"),
        ({"solver": "olp", "max_fpr": 0.1}, "max_fpr needs"),
        ({"solver": "olp", "alpha": 1, "eta0": 1}, "eta0 must be"),
    ],
    ids=str,
)
def test_bad_parameters_leave_the_fitted_model(params, message):
    model = fitted().set_params(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    np.testing.assert_array_equal(model.decision_function(X), fitted().decision_function(X))


def test_a_setting_cannot_change_silently_in_mid_stream():
    with pytest.raises(ValueError, match="loss was 'logistic'"):
        fitted().set_params(loss="hinge").partial_fit(X[:1], Y[:1])
    model = fitted(trackers=[LiveAUC()]).partial_fit(X, Y)
    model.trackers.append(LiveAUC())
    with pytest.raises(ValueError, match="trackers was"):
        model.partial_fit(X, Y)


def test_pipeline_grid_search_and_one_against_the_rest():
    pipeline = make_pipeline(PolynomialFeatures(), AUCClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"aucclassifier__eta0": [1e-9, "auto"]}, cv=3)
    assert search.fit(X - 100, Y).best_score_ > 0.8
    wines, kinds = load_wine(return_X_y=True)
    rest = OneVsRestClassifier(AUCClassifier(random_state=0))
    assert rest.fit(wines[::2], kinds[::2]).score(wines[1::2], kinds[1::2]) > 0.9


@pytest.mark.slow
def test_under_rivers_wrapper_and_progressive_validation():
    from river import compat, evaluate, metrics

    model = compat.convert_sklearn_to_river(AUCClassifier(random_state=0), classes=[False, True])
    rows = [(dict(zip("abc", x, strict=True)), bool(y)) for x, y in zip(X, Y, strict=True)]
    found = evaluate.progressive_val_score(rows, model, metrics.ROCAUC(100)).get()
    assert found == pytest.approx(roc_auc_score(Y, data()[2]), abs=0.02)
    np.testing.assert_array_equal(model.estimator.coef_, fitted().coef_)
