import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.model_selection import GroupKFold, cross_validate

from olp import PairwiseRanker
from olp._base.vectors import ordered_share
from olp.trackers import BufferRegret
from tests.buffers.test_buffers import POLICIES
from tests.published.twin import SLOPES, last, olp_twin, ranking_gradient

TRUTH = np.array([1.0, -2.0, 0.5, 0.0])
both_solvers = pytest.mark.parametrize("solver", ["adaptive", "olp"])


def queries(n_queries=100, size=12, seed=0):
    """Column 3 tells a query's overall level, which only pairs across queries could use."""
    rng = np.random.default_rng(seed)
    qid = np.arange(n_queries).repeat(size)
    X, level = rng.normal(size=(len(qid), 4)), rng.normal(size=n_queries)[qid]
    X[:, 3] += 2 * level
    return X, np.round(X @ TRUTH + 0.5 * rng.normal(size=len(qid)) + 10 * level), qid


def likeness(coef):
    return coef @ TRUTH / np.linalg.norm(coef) / np.linalg.norm(TRUTH)


@pytest.mark.parametrize("loss", SLOPES)
def test_the_published_solver_equals_the_twin(loss):
    X, y, qid = queries(6)
    order = np.random.default_rng(0).permutation(len(y))
    X, y, qid = X[order], y[order], qid[order]
    model = PairwiseRanker(solver="olp", loss=loss, buffer="fifo", buffer_size=80, radius=2)
    for given, partners in ((None, last(80)), (qid, lambda i: np.flatnonzero(qid[:i] == qid[i]))):
        expected = olp_twin(X, y, partners, ranking_gradient(loss), radius=2)[1]
        np.testing.assert_allclose(model.fit(X, y, qid=given).coef_, expected, atol=1e-10)


def test_a_long_query_is_paired_with_its_own_capped_buffer():
    X, y, qid = queries(1, size=150)
    expected = olp_twin(X, y, last(64), ranking_gradient("logistic"))[1]
    model = PairwiseRanker(solver="olp", buffer="fifo").fit(X, y, qid=qid)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-10)


@both_solvers
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix], ids=["dense", "sparse"])
def test_pairs_stay_within_their_query(solver, shuffle, convert):
    X, y, qid = queries()
    order = np.random.default_rng(0).permutation(len(y)) if shuffle else np.arange(len(y))
    X, y, qid = convert(X[order]), y[order], qid[order]
    model = PairwiseRanker(solver=solver, random_state=0)
    assert likeness(model.fit(X, y, qid=qid).coef_) > 0.99
    assert likeness(model.fit(X, y).coef_) < 0.7


@pytest.mark.slow
@both_solvers
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_cuts_and_pickles_change_nothing(solver, policy):
    X, y, _ = queries(60)
    qid = np.random.default_rng(0).zipf(1.5, len(y))
    params = {"solver": solver, "buffer": policy, "buffer_size": 150, "random_state": 0}
    whole, model = PairwiseRanker(**params).partial_fit(X, y, qid=qid), PairwiseRanker(**params)
    for start in range(0, len(y), 7):
        part = slice(start, start + 7)
        model.partial_fit(X[part], y[part], qid=qid[part])
        model = pickle.loads(pickle.dumps(model)) if start % 5 == 0 else model
    np.testing.assert_array_equal(model.coef_, whole.coef_)
    assert model.n_queries_evicted_ == whole.n_queries_evicted_


@pytest.mark.parametrize(
    "rename",
    [
        lambda q: np.char.add("q", q.astype(str)),
        lambda q: 1 + q * 2**32,
        lambda q: 2**53 + q,
        lambda q: [2**63 + int(k) if k else -1 for k in q],
        lambda q: q / 4,
        lambda q: pd.Series(q).astype(str),
        lambda q: np.datetime64("2020-01-01") + q,
    ],
)
def test_distinct_ids_never_merge(rename):
    X, y, qid = queries()
    expected = PairwiseRanker(random_state=0).fit(X, y, qid=qid).coef_
    found = PairwiseRanker(random_state=0).fit(X, y, qid=rename(qid)).coef_
    np.testing.assert_array_equal(found, expected)


def test_ever_new_ids_take_bounded_memory():
    X, y, qid = queries()
    model = PairwiseRanker(buffer_size=120, random_state=0)
    sizes = []
    for k in range(10):
        sizes.append(len(pickle.dumps(model.partial_fit(X, y, qid=qid + 100 * k))))
    assert max(sizes) < 2 * sizes[0]
    assert 970 < model.n_queries_evicted_ < 1000
    assert len(model._fitted.model.queries.store.room) < 3000


def test_losing_most_pairs_to_interleaving_is_not_silent():
    X, y, qid = queries()
    with pytest.warns(UserWarning, match="Sort the rows by qid"):
        PairwiseRanker(buffer_size=50).partial_fit(X, y, qid=np.arange(len(y)) % 100)
    with warnings.catch_warnings(action="error"):
        PairwiseRanker(buffer_size=50).partial_fit(X, y, qid=qid)


def test_the_size_of_the_weights_does_not_matter():
    X, y, qid = queries()
    plain = PairwiseRanker(random_state=0).fit(X, y, qid=qid)
    tiny = PairwiseRanker(random_state=0).fit(X, y, np.full(len(y), 1e-200), qid=qid)
    np.testing.assert_allclose(tiny.coef_, plain.coef_, atol=1e-6)


def test_one_query_of_20000_rows_with_any_relevance_and_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 4))
    y = np.array([-1, 0.5, 5000])[np.digitize(X @ TRUTH, [-1, 2])]
    model = PairwiseRanker(random_state=0).fit(X, y, rng.random(20_000), qid=np.zeros(20_000))
    assert likeness(model.coef_) > 0.995


@pytest.mark.parametrize("with_queries", [False, True])
def test_only_the_order_of_labels_matters_and_raw_columns_do(with_queries):
    X, y, qid = queries()
    qid, scale = qid if with_queries else None, np.array([1e6, 1e-6, 1, 1])
    plain = PairwiseRanker(random_state=0).fit(X, y, qid=qid).coef_
    bent = PairwiseRanker(random_state=0).fit(X, 1 + 1e-12 * y**3, qid=qid).coef_
    np.testing.assert_array_equal(bent, plain)
    raw = PairwiseRanker(random_state=0).fit((X + 1e3) * scale, y, qid=qid).coef_
    np.testing.assert_allclose(raw * scale, plain, atol=0.02)


def test_a_stream_sorted_by_relevance():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    y = np.round(X @ TRUTH / 2)
    order = np.argsort(y, kind="stable")
    assert likeness(PairwiseRanker(random_state=0).partial_fit(X[order], y[order]).coef_) > 0.99


def preferences(n=800):
    A, B = np.random.default_rng(0).normal(size=(2, n, 4))
    wins = ((A - B) @ TRUTH > 0)[:, None]
    return np.where(wins, A, B), np.where(wins, B, A)


@both_solvers
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix], ids=["dense", "sparse"])
def test_stated_pairs(solver, convert):
    better, worse = map(convert, preferences())
    whole = PairwiseRanker(solver=solver, random_state=0).partial_fit_pairs(better, worse)
    assert likeness(whole.coef_) > 0.99
    model = PairwiseRanker(solver=solver, random_state=0)
    for start in range(0, 800, 7):
        model.partial_fit_pairs(better[start : start + 7], worse[start : start + 7])
    np.testing.assert_array_equal(model.coef_, whole.coef_)


@both_solvers
def test_pairs_have_weights_and_mix_with_queries(solver):
    (better, worse), (X, y, qid) = preferences(), queries()
    model = PairwiseRanker(solver=solver, random_state=0).partial_fit(
        X[:301], y[:301], qid=qid[:301]
    )
    model.partial_fit_pairs(np.r_[better, worse], np.r_[worse, better], np.repeat([1, 0], 800))
    model.partial_fit(X[301:], y[301:], qid=qid[301:])
    assert model.n_samples_seen_ == len(y) + 1600
    assert likeness(model.coef_) > 0.99


def test_refusals():
    X, y, qid = queries()
    model = PairwiseRanker(random_state=0).fit(X, y, qid=qid)
    before = pickle.dumps(model)
    for call, message in [
        (lambda: model.partial_fit(X, y), "began with qid"),
        (lambda: model.partial_fit(X, y, qid=qid[1:]), "in qid"),
        (lambda: model.partial_fit(X[:2], y[:2], qid=[1, np.nan]), "nan in row 1"),
        (lambda: model.partial_fit(X[:2], y[:2], qid=["a", None]), "None in row 1"),
        (lambda: model.partial_fit_pairs(X, X[1:]), "X_other 1199"),
        (lambda: model.partial_fit_pairs(X[:1], [[0, 0, np.inf, 0]]), "X_other has an infinity"),
        (lambda: PairwiseRanker(trackers=[BufferRegret()]).fit(X, y, qid=qid), "cannot follow"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("seed", range(5))
def test_score_counts_every_pair(seed):
    rng = np.random.default_rng(seed)
    y, scores, qid = rng.integers([[3 + 9 * seed], [8], [1 + seed]], size=(3, 60))
    weights, right, total = rng.random(60), 0, 0
    for i, j in itertools.permutations(range(60), 2):
        if qid[i] == qid[j] and y[i] > y[j]:
            total += weights[i] * weights[j]
            right += weights[i] * weights[j] * (1 + np.sign(scores[i] - scores[j])) / 2
    assert ordered_share(y, scores, weights, qid) == pytest.approx(right / total)


def test_metadata_routing():
    X, y, qid = queries()
    with sklearn.config_context(enable_metadata_routing=True):
        model = PairwiseRanker(random_state=0).set_fit_request(qid=True).set_score_request(qid=True)
        model = pickle.loads(pickle.dumps(model))
        result = cross_validate(model, X, y, cv=GroupKFold(3), params={"qid": qid, "groups": qid})
    assert result["test_score"].min() > 0.93


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["adaptive", "olp"])
@pytest.mark.parametrize(
    ("params", "n_rows", "n_pairs", "has_queries"),
    [
        ({"buffer": "all"}, 21, 5000, True),
        ({"buffer_size": 48}, 21, 40_000, True),
        ({"buffer_size": 8}, 40_001, 900, False),
    ],
)
def test_stated_pairs_after_rows_do_not_depend_on_the_calls(
    solver, params, n_rows, n_pairs, has_queries
):
    rng = np.random.default_rng(0)
    X, (preferred, other) = rng.normal(size=(n_rows, 2)), rng.normal(size=(2, n_pairs, 2))
    preferred[:, 0] += 1

    def learned(step):
        model = PairwiseRanker(solver=solver, random_state=0, **params)
        model.partial_fit(X, X[:, 0], qid=np.zeros(n_rows) if has_queries else None)
        for start in range(0, n_pairs, step):
            model.partial_fit_pairs(preferred[start : start + step], other[start : start + step])
        return model.coef_

    np.testing.assert_array_equal(learned(n_pairs), learned(100))
