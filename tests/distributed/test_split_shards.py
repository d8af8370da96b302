"""Shards that were split on a column, as by day or by region, against one shuffled stream."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import log_loss

import olp

N_TRAIN = 6000


def split_on(kind):
    """Rows, their signal, and the shard of each."""
    rng = np.random.default_rng(0)
    X, shard = rng.normal(size=(9000, 4)), rng.integers(6, size=9000)
    signal = X @ [1, -1, 0.5, 0] + 0.8 * shard - 2 + rng.logistic(size=9000) / 2
    if kind == "day":
        return np.c_[X, 20_000 + shard], signal, shard
    if kind == "amount":
        return X, signal - 0.8 * shard + 2 + X[:, 0], np.digitize(X[:, 0], [-1, -0.5, 0, 0.5, 1])
    if kind == "region":
        return np.c_[X, np.eye(6)[shard]], signal, shard
    towns = sp.csr_matrix(
        (np.ones(9000), (np.arange(9000), 50 * shard + rng.integers(50, size=9000)))
    )
    return sp.hstack([towns, X], format="csr"), signal, shard


def one_and_merged(make, X, y, shard):
    parts = [np.flatnonzero(shard[:N_TRAIN] == k) for k in range(6)]
    merged = olp.merge([make().partial_fit(X[part], y[part]) for part in parts], random_state=0)
    return make().fit(X[:N_TRAIN], y[:N_TRAIN]), merged


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "params"),
    [(kind, {}) for kind in ("day", "amount", "region", "town")]
    + [("day", {"loss": "squared"}), ("day", {"average": False}), ("day", {"max_fpr": 0.3})],
    ids=str,
)
def test_a_classifier(kind, params):
    X, signal, shard = split_on(kind)
    y = signal > 0
    models = one_and_merged(lambda: olp.AUCClassifier(random_state=0, **params), X, y, shard)
    one, merged = (model.score(X[N_TRAIN:], y[N_TRAIN:]) for model in models)
    assert merged > one - 0.01
    one, merged = (log_loss(y[N_TRAIN:], model.predict_proba(X[N_TRAIN:])) for model in models)
    assert merged < one + 0.02


@pytest.mark.slow
@pytest.mark.parametrize("kind", [olp.PairwiseRanker, olp.EntropyRegressor])
def test_real_labels_give_the_day_its_weight(kind):
    merged = one_and_merged(lambda: kind(random_state=0), *split_on("day"))[1]
    assert merged.coef_[4] / merged.coef_[0] == pytest.approx(0.8, abs=0.06)


def test_the_weights_stay_in_their_ball():
    X, signal, shard = split_on("day")
    merged = one_and_merged(lambda: olp.AUCClassifier(radius=0.5), X, signal > 0, shard)[1]
    standardised = merged.coef_[0] * X[:N_TRAIN].std(axis=0)
    assert np.linalg.norm(standardised) < 0.501
    assert standardised[4] > 0.2


def test_dask_partitions(monkeypatch):
    monkeypatch.setattr("olp.distributed._rounds.LEAST_ROWS", 0)
    da, fit = pytest.importorskip("dask.array"), pytest.importorskip("olp.distributed").fit
    X, signal, shard = split_on("region")
    y, order, sizes = signal > 0, shard[:N_TRAIN].argsort(), tuple(np.bincount(shard[:N_TRAIN]))
    make = olp.AUCClassifier(random_state=0)
    model = fit(make, da.from_array(X[order], (sizes, -1)), da.from_array(y[order], (sizes,)))
    test = X[N_TRAIN:], y[N_TRAIN:]
    assert model.score(*test) > make.fit(X[:N_TRAIN], y[:N_TRAIN]).score(*test) - 0.01


def test_a_handful_of_positives_is_too_few_to_fit_the_column_on():
    X, signal, shard = split_on("day")
    y = signal >= np.sort(signal[:N_TRAIN])[-8]
    assert (
        one_and_merged(lambda: olp.AUCClassifier(random_state=0), X, y, shard)[1].coef_[0, 4] == 0
    )
