"""MetricLearner."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.base import clone
from sklearn.datasets import load_wine, make_circles
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from olp import MetricLearner
from olp._base.rows import Batch
from olp._models.matrices.closeness import FLOOR
from olp.trackers import BufferRegret
from tests.models.same_class import LOSSES, NORMS, PUBLISHED, blobs, on_matrix_ball, twin


def accuracy(transformer, train, test):
    return make_pipeline(transformer, KNeighborsClassifier(3)).fit(*train).score(*test)


def accuracy_as_a_stream(model, train, test):
    """``fit`` would mix sorted rows."""
    return accuracy(FunctionTransformer(model.partial_fit(*train).transform), train, test)


def minus_square(a, b):
    return -np.outer(a - b, a - b)


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "loss"), list(zip(NORMS, LOSSES, strict=True)))
def test_published_solver_matches_its_twin(norm, loss):
    X, y = blobs(25, n_noise=1)
    X, weight = X / 3, np.random.default_rng(0).uniform(0.5, 2, 25)
    iterates, met = twin(
        X,
        y,
        minus_square,
        lambda M: on_matrix_ball(M, norm, 0.8, True),
        offset=1,
        loss=loss,
        eta=0.5,
        weight=weight,
    )
    assert max(map(NORMS[norm], iterates)) == pytest.approx(0.8)
    settings = {**PUBLISHED, "norm": norm, "radius": 0.8, "loss": loss, "eta0": 0.5}
    mean = MetricLearner(**settings, trackers=[BufferRegret(exact=True)]).fit(X, y, weight)
    last = MetricLearner(**settings, average=False).fit(X, y, weight)
    assert_allclose(mean.get_mahalanobis_matrix(), iterates[:-1].mean(axis=0), atol=1e-6)
    assert_allclose(last.components_.T @ last.components_, iterates[-1], atol=1e-6)
    assert mean.trackers_[0].report().learner_loss == pytest.approx(met, abs=1e-6)


def test_published_landmarks_match_the_twin_on_exact_kernel_features():
    X, y = blobs(30, n_noise=0)
    cholesky = np.linalg.cholesky(rbf_kernel(X[:6], gamma=0.3))
    features = np.linalg.solve(cholesky, rbf_kernel(X[:6], X, gamma=0.3)).T
    iterates, _ = twin(
        features, y, minus_square, lambda M: on_matrix_ball(M, "fro", 1, True), offset=1
    )
    model = MetricLearner(**PUBLISHED, n_landmarks=6, gamma=0.3, radius=1).fit(X, y)
    expected = pdist(features, "mahalanobis", VI=iterates[:-1].mean(axis=0))
    assert_allclose(pdist(model.transform(X)), expected, atol=1e-5)
    assert_array_equal(model.landmarks_, X[:6])


@pytest.mark.parametrize(
    "params",
    [{}, {"n_components": 1}, {"norm": "trace"}, {"loss": "logistic"}, {"loss": "squared"}],
    ids=str,
)
def test_adaptive_gradient_is_that_of_the_loss(params):
    X, y = blobs(40, n_noise=2)
    solver = MetricLearner(**params, random_state=0).fit(X, y)._fitted.model
    weight = np.random.default_rng(0).uniform(0.5, 2, 40)
    rows = Batch(X / 2, y.astype(float), weight, np.arange(40))
    is_same = y[:15, None] == y[10:]  # rows 10 to 14 are on both sides

    def loss(iterate):
        M = iterate if params.keys() & {"norm", "loss"} else iterate.T @ iterate
        gaps = rows.X[:15, None] - rows.X[10:]
        squares = np.einsum("abi,ij,abj->ab", gaps, M, gaps)
        if "loss" in params:
            losses = LOSSES[params["loss"]]((2 * is_same - 1) * (1 - squares))
            return weight[:15] @ losses @ weight[10:] / 30
        odds = weight[10:] * np.exp(-squares) * gaps.any(axis=2)
        return -weight[:15] @ np.log(FLOOR + (odds * is_same).sum(axis=1) / odds.sum(axis=1))

    nudges = 1e-6 * np.eye(solver.iterate.size).reshape(-1, *solver.iterate.shape)
    numerical = [(loss(solver.iterate + h) - loss(solver.iterate - h)) / 2e-6 for h in nudges]
    gradient = solver.gradient(rows.cut(0, 15), rows.cut(10, 40))
    assert_allclose(gradient.ravel(), numerical, atol=1e-3 * np.abs(numerical).max())


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_components": 2},
        {"norm": "trace", "n_components": 2},
        {"loss": "hinge"},
        {"loss": "logistic"},
        {"n_landmarks": 60},
        {"n_passes": 3},
        {"buffer": "fifo", "buffer_size": 100},
    ],
    ids=str,
)
def test_neighbours_improve_when_most_columns_are_noise(params):
    train, test = blobs(600, 14), blobs(600, 14, seed=1)
    learned = accuracy(MetricLearner(**params, random_state=0), train, test)
    assert learned > accuracy(StandardScaler(), train, test) + 0.15


def test_rows_sorted_by_class_teach_about_as_much():
    (X, y), test = blobs(1500), blobs(1000, seed=1)
    order = np.argsort(y, kind="stable")
    model = MetricLearner(random_state=0)
    mixed = accuracy(clone(model), (X, y), test)
    assert accuracy_as_a_stream(model, (X[order], y[order]), test) > mixed - 0.03


def test_hundreds_of_classes_arriving_one_after_another():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(300), 6)
    X = rng.standard_normal((len(y), 8))
    X[:, :4] = rng.standard_normal((300, 4))[y] + 0.15 * X[:, :4]
    model = MetricLearner(random_state=0).fit(X, y)
    assert len(model.classes_) == 300
    assert model.score(X, y) > 0.7


def test_landmarks_unroll_rings_that_no_linear_map_can():
    train, test = (make_circles(800, noise=0.1, factor=0.5, random_state=seed) for seed in (0, 1))
    assert accuracy(MetricLearner(n_components=1, random_state=0), train, test) < 0.8
    model = MetricLearner(n_components=1, n_landmarks=30, random_state=0)
    assert accuracy(model, train, test) > 0.95
    assert model.components_.shape == (1, 30)


@pytest.mark.slow
def test_landmarks_follow_a_sorted_stream():
    (X, y), test = blobs(1600, n_noise=2), blobs(800, n_noise=2, seed=1)
    order, model = np.argsort(y, kind="stable"), MetricLearner(n_landmarks=40, random_state=0)
    mixed = accuracy(clone(model), (X, y), test)
    assert accuracy_as_a_stream(model, (X[order], y[order]), test) > mixed - 0.03
    distances = cdist(model.landmarks_, X)
    assert not distances.min(axis=1).any()
    assert set(y[distances.argmin(axis=1)]) == {0, 1, 2, 3}


@pytest.mark.parametrize("loss", ["neighbor", "hinge"])
@pytest.mark.parametrize("norm", NORMS)
def test_matrix_stays_in_its_ball_and_in_the_cone(norm, loss):
    X, y = blobs(300, n_noise=3)
    model = MetricLearner(norm=norm, radius=0.3, loss=loss, average=False).fit(X * 1e3, y)
    M = model.get_mahalanobis_matrix() * np.outer(model.scale_, model.scale_)
    assert 0.25 < NORMS[norm](M) < 0.3 + 1e-9
    assert np.linalg.eigvalsh(M)[0] > -1e-12


def test_small_balls_drop_columns_and_directions():
    X, y = blobs(2000)
    for norm in ("l1", "l21"):
        model = MetricLearner(norm=norm, radius=1, average=False, random_state=0).fit(X, y)
        assert np.flatnonzero(model.components_.any(axis=0)).tolist() == [0, 1]
    model = MetricLearner(norm="trace", radius=1, average=False, random_state=0).fit(X, y)
    assert np.linalg.matrix_rank(model.get_mahalanobis_matrix(), 1e-10) == 2


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_components": 3},
        {"loss": "hinge"},
        {"loss": "hinge", "n_components": 3},
        {"solver": "olp"},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_rows", [12, 150])
def test_transform_agrees_with_the_distance_on_degenerate_columns(params, n_rows):
    X, y = blobs(n_rows, 16)
    X = np.column_stack([X, X[:, :2], np.full(n_rows, 7.0), np.zeros(n_rows)]) / 10
    model = MetricLearner(**params, random_state=0).fit(X, y)
    Z, gaps = model.transform(X), X - X[::-1]
    assert (
        Z.shape
        == (n_rows, params.get("n_components", 22))
        == (n_rows, len(model.get_feature_names_out()))
    )
    assert_allclose(Z, (X - model.mean_) @ model.components_.T, atol=1e-9)
    squares = np.einsum("ai,ij,aj->a", gaps, model.get_mahalanobis_matrix(), gaps)
    assert squares.min() > 0
    assert_allclose(model.paired_distances(X, X[::-1]) ** 2, squares)
    assert_allclose(np.sum((Z - Z[::-1]) ** 2, axis=1), squares)


def test_score_is_the_precision_of_the_three_nearest():
    X, y = load_wine(return_X_y=True)
    model = MetricLearner(n_components=1, random_state=0).fit(X, y)
    nearest = KNeighborsClassifier(3).fit(model.transform(X), y).kneighbors()[1]
    assert model.score(X, y) == pytest.approx(np.mean(y[nearest] == y[:, None]))
    # Where all rows tie, their order must not decide.
    assert model.score(np.ones((10, 13)), [0] * 5 + [1] * 5) == pytest.approx(4 / 9)


def test_few_components_take_more_columns_than_a_square_matrix_could():
    X, y = blobs(120, 0)
    wide = sp.hstack([X, sp.random(120, 4998, density=1e-4, random_state=0)])
    assert MetricLearner(n_components=2, random_state=0).fit(wide, y).score(wide, y) > 0.8


@pytest.mark.parametrize(
    "params", [{}, {"solver": "olp"}, {"loss": "hinge", "n_components": 2}, {"n_components": 500}]
)
def test_too_many_columns_are_refused_with_the_way_out(params):
    with pytest.raises(ValueError, match=r"limit is 4,096 columns.*n_components to at most 167"):
        MetricLearner(**params).fit(sp.csr_matrix((2, 100_000)), [0, 1])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_components": 11}, "more than n_features=10"),
        ({"n_components": 6, "n_landmarks": 5}, "more than n_landmarks=5"),
        ({"n_components": 0}, "n_components must be"),
        ({"n_landmarks": 5000}, "limit is 4,096 landmarks"),
        ({"n_landmarks": 50, "solver": "olp"}, "needs as many rows, not 20"),
        ({"gamma": 1.0}, "needs n_landmarks"),
        ({"norm": "l2"}, "norm must be one of"),
        ({"loss": "neighbor", "solver": "olp"}, 'needs solver="adaptive"'),
        ({"n_landmarks": 5, "loss": "hinge", "trackers": [BufferRegret()]}, "no fixed set"),
    ],
)
def test_senseless_settings_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        MetricLearner(**params).fit(*blobs(20))


def test_paired_distances_need_as_many_rows_on_each_side():
    X, y = blobs(20)
    with pytest.raises(ValueError, match="X_a has 20 rows and X_b has 1"):
        MetricLearner().fit(X, y).paired_distances(X, X[:1])
