"""A metric or a similarity from pairs that are said to be similar or not."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import olp
from olp import MetricLearner, SimilarityLearner
from olp._base.rows import Batch, stack_dense
from olp._models.matrices.closeness import STATED_FLOOR, pair_labels
from olp.trackers import BufferRegret
from tests.estimators.common import assert_same_state, outputs
from tests.models.same_class import LOSSES, blobs

both_kinds = pytest.mark.parametrize("kind", [MetricLearner, SimilarityLearner])


def pairs(n_pairs, n_noise=8, seed=0):
    """Random pairs, and whether each is of one class."""
    X, y = blobs(2 * n_pairs, n_noise, seed)
    return X[::2], X[1::2], y[::2] == y[1::2]


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("loss", ["neighbor", "logistic"])
@pytest.mark.parametrize("with_dissimilar", [False, True])
def test_pairs_teach_much_of_what_labels_do(kind, loss, with_dissimilar):
    (A, B, similar), test = pairs(6000), blobs(600, seed=1)
    model = kind(loss=loss, random_state=0)
    if with_dissimilar:
        model.partial_fit_pairs(A, B, similar)
    else:
        model.partial_fit_pairs(A[similar], B[similar])
    untaught = kind(loss=loss, eta0=1e-9, norm="trace").fit(*blobs(600)).score(*test)
    taught = kind(loss=loss, random_state=0).fit(*blobs(3000)).score(*test)
    share = 0.7 if kind is MetricLearner else 0.35  # only the metric has a start from the pairs
    assert taught > untaught + 0.07
    assert model.score(*test) > untaught + share * (taught - untaught)


@pytest.mark.parametrize("loss", ["neighbor", "hinge"])
def test_dissimilar_pairs_bring_out_what_tells_near_rows_apart(loss):
    rng = np.random.default_rng(0)
    A, similar = rng.standard_normal((3000, 4)), np.arange(3000) % 2 == 0
    B = A + 0.3 * rng.standard_normal(A.shape)
    B[~similar, 0] += rng.choice([-0.7, 0.7], 1500)
    model = MetricLearner(loss=loss, random_state=0).partial_fit_pairs(A, B, similar)
    heed = model.get_mahalanobis_matrix().diagonal()
    assert heed[0] > 1.3 * heed[1:].max()


@pytest.mark.parametrize("name", ["neighbor", "logistic"])
def test_the_gradient_is_that_of_the_loss(name):
    (X, y), rng = blobs(40, n_noise=1), np.random.default_rng(0)
    solver = MetricLearner(loss=name, norm="trace", random_state=0).fit(X, y)._fitted.model
    similar, weight = np.array([1, 0, 1, 0, 1], bool), rng.uniform(0.5, 2, 40)
    anchors = Batch(X[:10] / 3, pair_labels(similar), weight[:10], np.arange(10))
    window = Batch(X[10:] / 3, 1.0 * y[10:], weight[10:], np.arange(10, 40))
    mates, is_similar = anchors.take(np.arange(10) ^ 1), similar.repeat(2)

    def loss(M):
        own, others = (
            1 - np.sum(gaps @ M * gaps, axis=-1)
            for gaps in (anchors.X - mates.X, anchors.X[:, None] - window.X)
        )
        if name != "neighbor":
            contrasts = is_similar * (LOSSES[name](-others) @ window.weight) / 30
            return anchors.weight @ (LOSSES[name](np.where(is_similar, own, -own)) + contrasts)
        chance = np.exp(own) / (np.exp(own) + np.exp(others) @ window.weight)
        return -anchors.weight @ np.log(STATED_FLOOR + np.where(is_similar, chance, 1 - chance))

    nudges = 1e-6 * np.eye(9).reshape(9, 3, 3)
    numerical = [(loss(solver.iterate + h) - loss(solver.iterate - h)) / 2e-6 for h in nudges]
    gradient = solver.gradient(anchors, stack_dense(window, mates))
    assert_allclose(gradient.ravel(), numerical, atol=1e-3 * np.abs(numerical).max())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        (MetricLearner, {}),
        (MetricLearner, {"n_components": 2, "half_life": 300}),
        (MetricLearner, {"n_landmarks": 8, "loss": "hinge", "penalty": 0.01}),
        (SimilarityLearner, {}),
    ],
    ids=str,
)
def test_cuts_and_saving_do_not_show_even_among_labelled_rows(kind, params, tmp_path):
    # Long enough for full blocks, which the odd number of labelled rows ends inside a pair.
    (A, B, similar), (X, y) = pairs(8000, 2), blobs(101, 2)
    weight = np.random.default_rng(0).uniform(-0.2, 2, 8000).clip(0)

    def learn(cuts):
        model = kind(**params, buffer_size=64, random_state=0)
        for part in np.split(np.arange(8000), cuts):
            model.partial_fit_pairs(A[part], B[part], similar[part], weight[part])
            if part[-1] in (99, 7399):
                model.partial_fit(X, y)
            if len(cuts) > 2:
                outputs(model, X)
                model = pickle.loads(pickle.dumps(model)) if len(part) > 1 else model
        return model

    whole, cut = learn([100, 7400]), learn([1, 2, 9, 100, 101, 3000, *range(7400, 7950)])
    assert_same_state(cut, whole)
    whole.save(tmp_path / "model.olp", buffers=False)
    assert_array_equal(outputs(olp.load(tmp_path / "model.olp"), X), outputs(cut, X))


@both_kinds
def test_every_spelling_of_the_pairs_gives_one_model(kind):
    A, B, similar = pairs(100)

    def learned(*arguments):
        return outputs(kind(random_state=0).partial_fit_pairs(*arguments), A)

    expected = learned(A, B, similar)
    for marks in (1 * similar, 2.0 * similar - 1, pd.Series(similar, dtype="boolean")):
        assert_array_equal(learned(A, B, marks), expected)
    assert_array_equal(learned(sp.csr_matrix(A), B.tolist(), similar.tolist()), expected)
    assert_array_equal(learned(A, B), learned(A, B, np.ones(100)))


@both_kinds
def test_a_refused_call_changes_nothing(kind):
    A, B, similar = pairs(50)
    model = kind(random_state=0).partial_fit_pairs(A, B, similar)
    before = pickle.dumps(model)
    for arguments, message in [
        ((A, B[:49]), "X_a has 50 rows, but X_b 49"),
        ((A, B[:, 1:]), "features"),
        ((A, B + np.inf), "X_b"),
        ((A, B, similar[:3]), "similar"),
        ((A, B, 0.5 * similar), "similar has 0.5 in row"),
        ((A, B, ["no"] * 50), "similar has 'no' in row 0"),
        ((A, B, [None] * 50), "similar has None in row 0"),
        ((A, B, similar, -np.ones(50)), "weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit_pairs(*arguments)
    assert pickle.dumps(model.partial_fit_pairs(A[:0], B[:0])) == before
    for params in ({"solver": "olp"}, {"loss": "hinge", "trackers": [BufferRegret()]}):
        model = kind(**params)
        with pytest.raises(ValueError, match='need solver="adaptive" and no trackers'):
            model.partial_fit_pairs(A, B)
        assert not hasattr(model, "n_features_in_")


@both_kinds
def test_models_of_pairs_and_of_labels_merge(kind):
    (A, B, similar), (X, y), test = pairs(3000), blobs(500, seed=2), blobs(600, seed=1)
    models = [
        kind(random_state=k).partial_fit_pairs(A[k::2], B[k::2], similar[k::2]) for k in (0, 1)
    ]
    assert not len(models[0].classes_)
    merged = olp.merge([*models, kind(random_state=0).fit(X, y + 10)], random_state=0)
    assert merged.score(*test) > models[0].score(*test) - 0.02
    held = merged.buffer_
    has_class = held.positions >= 6000
    assert set(held.labels[~has_class]) == {None}
    assert held.labels[has_class].tolist() == (y + 10)[held.positions[has_class] - 6000].tolist()
    assert merged.partial_fit_pairs(A, B, similar).n_samples_seen_ == 12_500
