import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_classification

from olp import AUCClassifier
from olp.buffers import FIFO, RS
from olp.trackers import LiveAUC

SOLVERS = ["oam-seq", "oam-gra"]


@pytest.mark.parametrize(("solver", "expected"), [("oam-seq", [1, -0.5]), ("oam-gra", [2, -1])])
def test_worked_step(solver, expected):
    model = AUCClassifier(solver=solver, eta0=2, average=False)
    model.fit([[0, 1], [0, 0], [1, 0]], [0, 0, 1])
    np.testing.assert_allclose(model.coef_[0], expected)


def twin_step(w, x, label, weight, partners, n_other, C, solver):
    cap = C * max(1, n_other / max(len(partners), 1)) / 2
    old = w
    for row, row_weight in zip(partners.X, partners.weight, strict=True):
        u, limit = (2 * label - 1) * (x - row), cap * weight * row_weight
        if solver == "oam-gra":
            w = w + limit * u * (old @ u <= 1)
        elif u.any():
            w = w + min(limit, max(0, 1 - w @ u) / (u @ u)) * u
    return w


@pytest.mark.parametrize("solver", SOLVERS)
def test_against_a_slow_twin_dense_and_sparse(solver):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 4)) * (rng.random((120, 4)) < 0.5)  # some rows are all zero
    y = (X.sum(axis=1) + rng.standard_normal(120) > 0.5).astype(int)
    y[0], weights = 0, rng.uniform(0.5, 2, 120)
    options = {"solver": solver, "eta0": 0.03, "buffer_size": 10, "random_state": 0}

    model, iterates = AUCClassifier(average=False, **options), [np.zeros(4)]
    model.partial_fit(X[:1], y[:1], sample_weight=weights[:1])
    for t in range(1, 120):
        held = model._fitted.model.reservoir.contents()
        assert len(set(held.position)) == len(held)  # RS, where RS-x would repeat rows
        partners, n_other = held.take(np.flatnonzero(held.y != y[t])), np.sum(y[:t] != y[t])
        assert len(partners) == min(5, n_other)
        step = (X[t], y[t], weights[t], partners, n_other, 0.03, solver)
        iterates.append(twin_step(iterates[-1], *step))
        model.partial_fit(X[t : t + 1], y[t : t + 1], sample_weight=weights[t : t + 1])
    np.testing.assert_allclose(model.coef_[0], iterates[-1], rtol=1e-9)

    for rows in (X, sp.csr_matrix(X)):
        averaged = AUCClassifier(**options).fit(rows, y, sample_weight=weights)
        np.testing.assert_allclose(averaged.coef_[0], np.mean(iterates[:-1], axis=0), rtol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_defaults_learn_and_can_be_watched(solver):
    X, y = make_classification(3000, 8, n_clusters_per_class=1, weights=[0.8], random_state=0)
    model = AUCClassifier(solver=solver, trackers=[LiveAUC()], random_state=0)
    model.fit(X[:2000], y[:2000])
    best = AUCClassifier(random_state=0).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
    assert model.score(X[2000:], y[2000:]) > best - 0.02
    assert model.trackers_[0].report().low > 0.8


def test_naming_what_it_does_anyway_changes_nothing():
    X, y = make_classification(200, 5, random_state=0)
    plain = AUCClassifier(solver="oam-gra", buffer_size=8, random_state=0)
    named = AUCClassifier(**plain.get_params()).set_params(buffer=RS(), loss="hinge", stratify=True)
    np.testing.assert_array_equal(plain.fit(X, y).coef_, named.fit(X, y).coef_)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"buffer": "all"}, "RS reservoir"),
        ({"buffer": FIFO()}, "RS reservoir"),
        ({"stratify": False}, "for each class"),
        ({"loss": "squared"}, "hinge"),
        ({"alpha": 0.1}, "no penalty"),
        ({"norm": "l1"}, "no ball"),
        ({"radius": 5}, "no ball"),
        ({"half_life": 100}, "never forgets"),
        ({"max_fpr": 0.1}, "adaptive"),
        ({"features": "nonlinear"}, "adaptive"),
        ({"buffer_size": 1}, "at least 2"),
    ],
)
def test_settings_that_do_not_apply_are_refused(setting, reason):
    with pytest.raises(ValueError, match=reason):
        AUCClassifier(solver="oam-seq", **setting).fit([[0], [1]], [0, 1])
