import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import olp
from tests.explaining.tables import FAMILIES, orders

RNG = np.random.default_rng(5)
LEAKS = {
    "a noisy amount": (lambda y: 50 * y + RNG.normal(0, 9, len(y)), "its values"),
    "a band": (lambda y: np.where(y, 0, RNG.choice([-1, 1], len(y))) + RNG.random(len(y)), "its v"),
    "a code": (lambda y: 2 * RNG.integers(40, size=len(y)) + y, "its values"),
    "a status": (lambda y: [f"s{k}" for k in 2 * RNG.integers(9, size=len(y)) + y], "its values"),
    "a gap": (lambda y: np.where(y, RNG.normal(size=len(y)), np.nan), "being missing"),
    "a reason": (lambda y: np.where(y & (np.arange(len(y)) % 30 > 0), "lost", None), "being miss"),
    "a word": (lambda y: [f"a b c d w{k} {'ok' if b else 'no'}" for k, b in enumerate(y)], "its w"),
}


def warned(learn):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        learn()
    return [str(warning.message) for warning in caught]


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_named_and_nothing_else(features, leak):
    (X, y), (make, how) = orders(1200), LEAKS[leak]
    X = X.assign(outcome=make(y))
    texts = warned(lambda: olp.AUCClassifier(features=features, random_state=0).fit(X, y))
    texts = [text for text in texts if leak != "a code" or "may hold ids" not in text]
    assert len(texts) == 1
    assert f"'outcome' alone all but gives the label away, by {how}" in texts[0]
    assert "columns={'outcome': 'ignore'}" in texts[0]
    assert not warned(lambda: olp.AUCClassifier(columns={"outcome": "ignore"}).fit(X, y))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("share", [0.5, 0.005])
def test_among_many_columns_of_an_array(container, share):
    X = RNG.normal(size=(12_000, 60)) * (RNG.random((12_000, 60)) < 0.2)
    y = RNG.random(12_000) < share
    X[:, 41] = y * RNG.random(12_000)
    X[:, 7] = 2.3 * y + RNG.normal(size=12_000)  # an AUC of 0.95: a good column, and no leak
    (text,) = warned(lambda: olp.AUCClassifier().fit(container(X), y))
    assert text.startswith("Feature 41 alone")


@pytest.mark.parametrize("has_queries", [False, True])
def test_in_a_ranker(has_queries):
    X, y = RNG.normal(size=(900, 3)), RNG.integers(5, size=900)
    X[:, 2] = 0.1 * X[:, 2] - y
    qid = np.arange(900) // 10 if has_queries else None
    (text,) = warned(lambda: olp.PairwiseRanker().fit(X, y, qid=qid))
    assert text.startswith("Feature 2 alone")


@pytest.mark.parametrize("as_dicts", [False, True])
def test_once_in_a_stream_of_single_rows(as_dicts):
    X, y, model = RNG.normal(size=(1100, 2)), RNG.integers(2, size=1100), olp.AUCClassifier()
    X[:, 1] = y
    rows = [{"a": a, "b": b} for a, b in X.tolist()] if as_dicts else X[:, None]
    texts = warned(lambda: [model.partial_fit(row, [k]) for row, k in zip(rows, y, strict=True)])
    assert len(texts) == 1


def test_unique_values_and_few_rows_give_nothing_away():
    X, y = orders(1500)
    X["order"] = [f"o{k}" for k in range(1500)]
    assert not warned(lambda: olp.AUCClassifier().fit(X, y))
    y = np.arange(100) % 20 == 0
    assert not warned(lambda: olp.AUCClassifier().fit(np.c_[y, RNG.normal(size=100)], y))


def shops(n_rows=4000):
    """Each shop has a risk of its own. Ages and counts have a smooth one."""
    rng = np.random.default_rng(0)
    shop, age, count = (
        rng.integers(60, size=n_rows),
        rng.integers(18, 80, n_rows),
        rng.poisson(30, n_rows),
    )
    risk = rng.normal(0, 1.5, 60)[shop] + np.sin(age / 8) + (count > 30)
    X = pd.DataFrame({"shop": shop, "age": age, "count": count, "year": 1990 + age % 30})
    return X, (risk + rng.logistic(size=n_rows) > 1).astype(int)


def test_a_linear_model_points_out_integers_that_behave_like_ids():
    X, y = shops()
    X["card"] = RNG.choice(RNG.integers(10**6, 10**7, 300), len(y))
    X["branch_id"] = RNG.integers(9, size=len(y))
    X["paid"] = RNG.integers(90, size=len(y))
    (text,) = warned(lambda: olp.AUCClassifier(features="linear").fit(X, y))
    assert "columns={'shop': 'category', 'card': 'category', 'branch_id': 'category'}" in text
    named = {"shop": "category", "card": "number", "branch_id": "ignore"}
    assert not warned(lambda: olp.AUCClassifier(features="linear", columns=named).fit(X, y))
    assert not warned(lambda: olp.AUCClassifier(features="effects").fit(X, y))


def test_the_advice_works_for_an_array():
    X, y = shops()
    plain, advised = olp.AUCClassifier(), olp.AUCClassifier(columns={"0": "category"})
    (text,) = warned(lambda: plain.fit(X.to_numpy(), y))
    assert "columns={'0': 'category'}" in text
    assert advised.fit(X.to_numpy(), y).score(X.to_numpy(), y) > plain.score(X.to_numpy(), y) + 0.1


@pytest.mark.parametrize("trend", [0, 1])
def test_a_jagged_column_is_taken_for_ids_unless_it_has_a_trend(trend):
    rng = np.random.default_rng(0)
    length = rng.integers(2, 60, size=4000)
    signal = rng.normal(size=60)[length] + trend * (length - 30) / 10
    X, y = np.column_stack([length, rng.normal(size=4000)]), signal + rng.logistic(size=4000) > 0
    texts = warned(lambda: olp.AUCClassifier(random_state=0).fit(X, y))
    assert any("may hold ids" in text for text in texts) == (not trend)
