import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import olp
from olp import plot
from olp.bounds import (
    CellCounts,
    _pairs,
    certify,
    model_epsilon,
    robust_share,
    robustness_bound,
    robustness_constants,
)

LOSSES = {
    "hinge": lambda margin: np.maximum(0, 1 - margin),
    "logistic": lambda margin: np.logaddexp(0, -margin),
    "squared_hinge": lambda margin: np.maximum(0, 1 - margin) ** 2,
    "squared": lambda margin: (1 - margin) ** 2,
}
KINDS = ["ranker", "metric", "similarity", "unit similarity", "kernel metric"]
LOW, HIGH = np.array([-1.0, 0.5]), np.array([2.0, 1.5])


def make_model(kind):
    """A model, and its margin on all pairs written out plainly (NaN where there is no loss)."""
    weights, matrix = np.array([1.5, -2.0]), np.array([[0.9, -1.2], [0.4, 0.3]])
    mean, scale = np.array([0.3, 0.9]), np.array([0.8, 0.3])

    def unit(rows):
        rows = (rows - mean) / scale
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    if kind == "kernel metric":
        X = sample(200)[0]
        learner = olp.MetricLearner(n_landmarks=8, loss="hinge", penalty=0.01, random_state=0)
        learner.fit(X, np.sin(3 * X[:, 0]) > 0)

    def margins(a, labels_a, b, labels_b):
        differences, order = a[:, None] - b, np.sign(labels_a[:, None] - labels_b)
        same = np.where(order == 0, 1, -1)
        if kind == "ranker":
            return np.where(order == 0, np.nan, order * (differences @ weights))
        if kind == "kernel metric":
            return same * (1 - cdist(learner.transform(a), learner.transform(b), "sqeuclidean"))
        if kind == "metric":
            return same * (1 - np.square(differences @ matrix).sum(axis=2))
        return same * (a @ matrix @ b.T if kind == "similarity" else unit(a) @ matrix @ unit(b).T)

    attributes = {
        "ranker": {"coef_": weights},
        "metric": {"get_mahalanobis_matrix": lambda: matrix @ matrix.T},
        "similarity": {"matrix_": matrix},
        "unit similarity": {
            "matrix_": matrix,
            "solver": "adaptive",
            "mean_": mean,
            "scale_": scale,
        },
    }
    return SimpleNamespace(**attributes[kind]) if kind in attributes else learner, margins


def losses(loss, margins):
    return np.where(np.isnan(margins), 0, LOSSES[loss](np.nan_to_num(margins)))


def sample(n, n_labels=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(LOW, HIGH, (n, 2)), rng.integers(n_labels, size=n)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("kind", "n_labels"), [*((kind, 3) for kind in KINDS), ("ranker", 1000)])
def test_risks_match_the_n_by_n_array(kind, n_labels, loss, monkeypatch):
    monkeypatch.setattr(_pairs, "_BLOCK", 32)
    model, margins = make_model(kind)
    (X, y), (X_test, y_test) = sample(100, n_labels), sample(70, n_labels, seed=1)
    X[:30] = X[30:60]
    result = certify(
        model, X, y, low=LOW, high=HIGH, bins=4, loss=loss, X_test=X_test, y_test=y_test
    )
    assert result.training_risk == pytest.approx(losses(loss, margins(X, y, X, y)).mean(), 1e-12)
    held_out = losses(loss, margins(X_test, y_test, X_test, y_test))[~np.eye(70, dtype=bool)]
    assert result.held_out_risk.estimate == pytest.approx(held_out.mean(), 1e-12)
    at_zero = margins(X, y, X, y) * 0 + kind.endswith("metric") * np.where(y[:, None] == y, 1, -1)
    assert result.zero_model_risk == pytest.approx(losses(loss, at_zero).mean())


@pytest.mark.parametrize("kind", ["ranker", "metric"])
def test_a_large_offset_costs_no_precision(kind):
    model, (X, y) = make_model(kind)[0], sample(50)
    X = np.round(X * 1024) / 1024
    risks = [certify(model, X + offset, y, bins=2).training_risk for offset in (0, 1e12)]
    assert risks[1] == pytest.approx(risks[0], 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bins", [1, 4, 40])
def test_epsilon_and_caps_hold_wherever_rows_move(kind, loss, bins):
    model, margins = make_model(kind)
    X, y = sample(40)
    cells = CellCounts(LOW, HIGH, bins=bins, labels=[0, 1, 2]).update(X, y)
    width = (HIGH - LOW) / bins
    places = np.array(list(itertools.product([0, 0.5, 1], repeat=2)))
    moved = [LOW + (np.floor((X - LOW) / width) + place) * width for place in places]
    here = losses(loss, margins(X, y, X, y))
    moves = np.max(
        [abs(losses(loss, margins(a, y, b, y)) - here) for a in moved for b in moved], axis=0
    )
    epsilon = model_epsilon(model, cells, loss=loss)
    assert moves.max() <= epsilon + 1e-12
    for wanted in np.quantile(moves, [0.5, 0.9]) + 1e-9:  # clear of rounding
        share = robust_share(model, X, y, cells, wanted, loss=loss)
        assert share <= np.mean(moves <= wanted)
        if kind == "ranker" and loss != "squared":
            assert share == np.mean(moves <= wanted)
    if bins == 40:
        assert robust_share(model, X, y, cells, 4 * moves.max(), loss=loss) > 0.8

    others, other_labels = np.repeat(LOW + places * (HIGH - LOW), 3, 0), np.tile([0, 1, 2], 9)
    caps = _pairs.PairLoss(model, loss).cell_caps(cells)
    for place in places:
        rows, labels = LOW + (cells.cells[:, :2] + place) * width, cells.cells[:, 2].astype(int)
        first = losses(loss, margins(rows, labels, others, other_labels)).max(axis=1)
        second = losses(loss, margins(others, other_labels, rows, labels)).max(axis=0)
        assert (np.maximum(first, second) <= np.minimum(caps, epsilon.trivial) + 1e-12).all()


@pytest.mark.parametrize(
    ("kind", "expected"),
    # A similarity's reach: 0.1 at the centre, 0.55 + 0.25 to first order and 0.7 to second.
    [("ranker", (0.2 * 3.5, 4.5)), ("metric", (0.4 * 2.5, 2.5)), ("similarity", (0.2 * 2.8, 2.6))],
)
def test_epsilon_worked_values_on_the_unit_square(kind, expected):
    cells = CellCounts(0, 1, labels=[0]).update([[0.5, 0.5]], [0])
    epsilon = model_epsilon(make_model(kind)[0], cells, loss="hinge")
    assert (epsilon, epsilon.trivial) == pytest.approx(expected)


def test_certificate_is_the_public_functions_put_together():
    model, (X, y) = make_model("ranker")[0], sample(300)
    result = certify(model, X, y, low=LOW, high=HIGH, bins=[8, 3], epsilon=0.9, delta=0.1)
    for grid, bins in zip(result.grids, (3, 8), strict=True):
        cells = CellCounts(LOW, HIGH, bins=bins, labels=[2, 0, 1]).update(X, y)
        share = robust_share(model, X, y, cells, 0.9)
        assert (grid.bins, grid.epsilon, grid.robust_share) == (bins, 0.9, share)
        for method in "uniform", "occupied", "total-variation":
            assert grid.bounds[method] == robustness_bound(
                cells.counts,
                log_k=cells.log_k,
                method=method,
                delta=0.05,
                epsilon=0.9,
                loss_bound=model_epsilon(model, cells).trivial,
                robust_share=share,
            )
    assert result.bounds["uniform"] == min(grid.bounds["uniform"] for grid in result.grids)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.slow
def test_certificates_hold_where_the_true_risk_is_known():
    """Negatives are uniform on [0, 0.6], positives on [0.4, 1], and the model fits the sample."""
    rng = np.random.default_rng(0)

    def draw(n):
        y = rng.integers(2, size=n)
        return (0.6 * rng.random(n) + 0.4 * y)[:, None], y

    failures, true_auc = [], 1 - (1 / 3) ** 2 / 2
    for _ in range(30):
        (X, y), (X_test, y_test) = draw(20_000), draw(1000)
        weight = 4 * (X[y == 1].mean() - X[y == 0].mean())
        # The score gap is triangular on weight * [-0.2, 1], with its peak below the hinge's kink.
        true_risk = (1 - 0.4 * weight + (weight - 1) ** 3 / (6 * 0.36 * weight**2)) / 2
        result = certify(
            SimpleNamespace(coef_=np.array([weight]), loss="hinge"),
            X,
            y,
            low=0,
            high=1,
            bins=40,
            delta=0.1,
            X_test=X_test,
            y_test=y_test,
        )
        gap, risk, auc = true_risk - result.training_risk, result.held_out_risk, result.held_out_auc
        assert abs(gap) < 0.01
        missed = not risk.low <= true_risk <= risk.high, not auc.low <= true_auc <= auc.high
        failures.append([*(abs(gap) > bound for bound in result.bounds.values()), *missed])
    assert np.mean(failures, axis=0).max() <= 0.1
    assert not result.vacuous
    assert all(bound.guarantee for bound in result.bounds.values())
    assert risk.high < result.zero_model_risk
    assert auc.low > 0.9


def test_a_bound_can_beat_the_zero_model():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=50_000)
    X = (0.1 * rng.random(len(y)) + 0.9 * y)[:, None]
    result = certify(SimpleNamespace(coef_=[1.0]), X, y, low=0, high=1, loss="hinge")
    assert 0.05 <= result.training_risk + result.bounds["total-variation"] < 0.25
    assert "useful" in repr(result)


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_held_out_intervals_invert_the_relative_entropy_bound(noise):
    rng = np.random.default_rng(0)
    y = np.arange(1001) < 200
    X = (y + noise * rng.normal(size=1001)).clip(-3, 3)[:, None]
    model = SimpleNamespace(coef_=[1.0], loss="hinge")
    result = certify(model, X[::9], y[::9], low=-3, high=3, bins=2, X_test=X, y_test=y)
    assert result.held_out_auc.estimate == pytest.approx(roc_auc_score(y, X[:, 0]))
    for interval, cap, n_pairs in (result.held_out_auc, 1, 200), (result.held_out_risk, 7, 500):
        mean, *ends = np.array(interval) / cap
        assert ends[0] <= mean <= ends[1]
        for end in {*ends} - {mean}:
            assert n_pairs * entropy([mean, 1 - mean], [end, 1 - end]) == pytest.approx(np.log(40))
        assert ends[0] < ends[1]


def test_ranges_taken_from_the_rows_are_no_guarantee():
    X, y = sample(200, 2)
    result = certify(LogisticRegression().fit(X, y), X, y, X_test=X * 100, y_test=y)
    assert not any(bound.guarantee for bound in result.bounds.values())
    assert "voids" in repr(result)
    assert "clipped" in repr(result)
    assert result.held_out_risk.estimate <= result.held_out_risk.high <= result.loss_bound


def test_a_vacuous_certificate_says_so_and_users_text_stays_text():
    X = np.random.default_rng(0).random((100, 30))
    y = np.where(X[:, 0] > 0.5, "<script>alert(1)</script>", "\x1b[2J")
    model = type("<b>Model", (LogisticRegression,), {})().fit(X, y)
    result = certify(model, X[:50], y[:50], low=0, high=1, X_test=X[50:], y_test=y[50:])
    assert result.vacuous
    page = result._repr_html_()
    for text in repr(result), page:
        assert "Every robustness bound is vacuous" in text
        assert "\x1b" not in text
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (LogisticRegression(), "logistic"),
        (SGDClassifier(random_state=0), "hinge"),
        (SVC(kernel="linear"), "logistic"),
        (Ridge(), "logistic"),
    ],
)
@pytest.mark.parametrize("form", [pd.DataFrame, sp.csr_matrix])
def test_scikit_learn_models(model, loss, form):
    X = sample(80)[0]
    y = np.where(X[:, 0] > X[:, 1], 5, -2)
    model.fit(form(X), y)
    scores = getattr(model, "decision_function", model.predict)(form(X))
    expected = 2 * LOSSES[loss](scores[y == 5, None] - scores[y == -2]).sum() / 80**2
    result = certify(model, form(X), y, bins=2)
    assert (result.loss, result.training_risk) == (loss, pytest.approx(expected))


def test_refusals(monkeypatch):
    X, y = sample(30, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    model, ranges = LogisticRegression().fit(frame, y), {"low": LOW, "high": HIGH}
    monkeypatch.setattr(_pairs, "MAX_ROWS", 29)
    cases = [
        ({"model": SVC().fit(X, y)}, "not a model that is linear"),
        ({"model": make_pipeline(StandardScaler(), Ridge()).fit(X, y)}, "last step"),
        ({"model": LogisticRegression().fit(*sample(30))}, "3 rows of coef_"),
        ({"model": SimpleNamespace(coef_=[1, np.nan])}, "finite"),
        ({"model": make_model("metric")[0]}, "limit is 29"),
        ({"X": frame[["b", "a"]]}, "Column 0 is 'b'"),
        ({"X": X[:, :1]}, "1 columns"),
        ({"X": np.where(X[3, 1] == X, np.nan, X)}, "Row 3 of X has nan in column 1"),
        ({"y": y + 1}, "label 2"),
        ({"y": y[1:]}, "29 rows"),
        ({"low": 0, "high": 2}, "outside its range"),
        ({"low": [0] * 3, "high": 2}, "3 columns"),
        ({"low": 0}, "both or neither"),
        ({"bins": []}, "at least one"),
        ({"bins": 0}, "bins"),
        ({"loss": "huber"}, "loss"),
        ({"epsilon": np.nan}, "epsilon"),
        ({"X_test": X, "y_test": y}, "not be the training rows"),
        ({"X_test": X + 9, "y_test": y, **ranges}, "Row 0 of X_test"),
    ]
    for options, message in cases:
        with pytest.raises(ValueError, match=message):
            certify(**{"model": model, "X": frame, "y": y, **options})
    with pytest.raises(NotFittedError):
        certify(LogisticRegression(), X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", [1, 400])
def test_plot_draws_every_grid_even_when_a_bound_overflows(width):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    rng = np.random.default_rng(0)
    X, y = rng.random((400, width)), rng.integers(2, size=400)
    model = SimpleNamespace(coef_=np.ones(width))
    result = certify(model, X[:300], y[:300], low=0, high=1, X_test=X[300:], y_test=y[300:])
    ax = figure.subplots()
    assert plot.certificate(result, ax=ax) is ax
    figure.draw_without_rendering()
    lines = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert lines["total-variation"] == [
        [grid.bins, result.training_risk + grid.bounds["total-variation"]] for grid in result.grids
    ]
    assert ("uniform (off the scale)" in lines) == (width == 400)


def test_the_classifier_is_certified_in_the_order_of_its_classes():
    X = sample(400)[0] * [1, 1000]
    y = np.where(X[:, 0] > 1, "fraud", "ok")
    for pos_label, first in itertools.product([None, "fraud"], ["fraud", "ok"]):
        order = np.roll(np.arange(300), -np.argmax(y == first))
        model = olp.AUCClassifier(pos_label=pos_label, random_state=0).fit(X[order], y[order])
        result = certify(model, X[:300], y[:300], bins=2, X_test=X[300:], y_test=y[300:])
        assert result.held_out_auc.estimate == pytest.approx(model.score(X[300:], y[300:]))
        assert result.training_risk < result.zero_model_risk / 2


@pytest.mark.parametrize("solver", ["adaptive", "olp"])
@pytest.mark.parametrize("name", ["PairwiseRanker", "MetricLearner", "SimilarityLearner"])
def test_the_certified_loss_is_that_of_the_estimators_own_predictions(name, solver):
    X = np.c_[sample(200)[0] * [1, 5], np.ones(200)]
    y = np.digitize(X[:, 0], [0, 1])
    model = getattr(olp, name)(solver=solver, loss="hinge", random_state=0).fit(X, y)
    X, y = X[:60].copy(), y[:60]
    X[0] = 1000  # beyond any clipping that a model might do
    same = np.where(y[:, None] == y, 1, -1)
    if name == "PairwiseRanker":
        scores, order = model.predict(X), np.sign(y[:, None] - y)
        margins = np.where(order == 0, np.nan, order * (scores[:, None] - scores))
    elif name == "MetricLearner":
        distances = model.paired_distances(X.repeat(60, axis=0), np.tile(X, (60, 1)))
        margins = same * (1 - distances.reshape(60, 60) ** 2)
    else:
        margins = same * model.pairwise_similarities(X, X)
    result = certify(model, X, y, low=-1, high=1000)
    assert result.training_risk == pytest.approx(losses("hinge", margins).mean(), 1e-9)
    assert losses("hinge", margins).max() <= result.loss_bound < np.inf


@pytest.mark.parametrize(
    ("name", "options"),
    [("AUCClassifier", {"features": "nonlinear"})],
)
def test_nonlinear_estimators_are_refused_with_the_reason(name, options):
    X, y = sample(100, 2)
    model = getattr(olp, name)(random_state=0, **options).fit(X, y)
    with pytest.raises(ValueError, match=f"With {next(iter(options))}=.*{name} is not linear"):
        certify(model, X, y)


def test_the_certified_loss_is_the_one_that_was_trained_on_or_says_otherwise():
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = (X[:, 0] > 0).astype(int)
    regressor = olp.EntropyRegressor().fit(X, y)
    with pytest.raises(ValueError, match=r"entropy.*loss="):
        certify(regressor, X, y, bins=2)
    assert certify(regressor, X, y, bins=2, loss="hinge").loss == "hinge"
    for params, loss, is_own in [
        ({"solver": "oam-gra"}, "hinge", True),
        ({"max_fpr": 0.1}, "logistic", False),
    ]:
        result = certify(olp.AUCClassifier(**params).fit(X, y), X, y, bins=2)
        assert result.loss == loss
        assert any("not trained on" in note for note in result.notes) != is_own


@pytest.mark.parametrize("solver", ["adaptive", "olp"])
def test_a_kernelised_metric_is_as_robust_as_example_6_says(solver):
    X = sample(300)[0]
    y = np.sin(3 * X[:, 0]) > 0
    model = olp.MetricLearner(n_landmarks=8, gamma=1, solver=solver, penalty=0.05, loss="hinge")
    result = certify(model.set_params(random_state=0).fit(X, y), X, y, low=LOW, high=HIGH, bins=256)
    margins = np.where(y[:, None] == y, 1, -1) * (1 - cdist(*[model.transform(X)] * 2) ** 2)
    assert result.training_risk == pytest.approx(losses("hinge", margins).mean(), 1e-9)
    if solver == "olp":  # its penalty is on the kernel's own features, as the paper's is
        diameter = np.linalg.norm(HIGH - LOW) / 256
        before = robustness_constants(
            "kernel-metric",
            cell_diameter=diameter,
            max_norm=2.5,
            n_features=2,
            penalty=0.05,
            kernel_bound=1,
            kernel_spread=2 - 2 * np.exp(-(diameter**2)),
        )
        assert 0 < result.grids[0].epsilon < before.epsilon


@pytest.mark.parametrize("norm", ["fro", "l1", "l21", "trace"])
@pytest.mark.parametrize("task", ["metric", "similarity"])
def test_a_penalised_model_is_as_robust_as_the_examples_say(task, norm):
    X = sample(300)[0]
    y, kind = X[:, 0] > 0.5, olp.MetricLearner if task == "metric" else olp.SimilarityLearner
    model = kind(solver="olp", norm=norm, penalty=0.1, buffer_size=32, random_state=0).fit(X, y)
    result = certify(model, X, y, low=LOW, high=HIGH, bins=64)
    sizes = {"cell_diameter": np.linalg.norm(HIGH - LOW) / 64, "max_norm": 2.5, "n_features": 2}
    before = robustness_constants(task, **sizes, penalty=0.1, norm=norm)
    assert 0 < result.grids[0].epsilon < before.epsilon
    assert result.training_risk < result.zero_model_risk


def test_a_linear_model_of_categories_is_refused():
    rows, y = [{"amount": k % 7, "shop": "ab"[k % 2]} for k in range(60)], np.arange(60) % 3 == 0
    model = olp.AUCClassifier(features="linear").fit(rows, y)
    with pytest.raises(ValueError, match="not all numbers"):
        certify(model, np.zeros((60, model.coef_.size)), y)
