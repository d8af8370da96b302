import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import ndcg_score, roc_auc_score

from olp.metrics import auc_interval, compare_auc, grouped_ndcg


def test_auc_interval_worked_value_warns_of_few_positives():
    with pytest.warns(UserWarning, match="only 4 positives"):
        result = auc_interval([1] * 4 + [0] * 5, [0.9, 0.8, 0.5, 0.3, 0.7, 0.5, 0.2, 0.1, 0])
    assert result == pytest.approx((0.825, 0.380900, 0.973062), abs=1e-6)
    assert tuple(result) == (result.auc, result.low, result.high)


@pytest.mark.filterwarnings("error")
def test_auc_interval_matches_the_pairwise_definition_with_ties():
    rng = np.random.default_rng(0)
    y = rng.random(300) < 0.3
    scores = np.round(rng.normal(size=300) + y)
    wins = (np.sign(scores[y][:, None] - scores[~y]) + 1) / 2
    auc = wins.mean()
    error = np.sqrt(wins.mean(1).var(ddof=1) / y.sum() + wins.mean(0).var(ddof=1) / (~y).sum())
    odds = auc / (1 - auc) * np.exp(norm.ppf([0.05, 0.95]) * error / (auc * (1 - auc)))
    expected = (roc_auc_score(y, scores), *(odds / (1 + odds)))
    assert auc_interval(y, scores, confidence=0.9) == pytest.approx(expected)


def test_auc_interval_covers_the_true_auc():
    rng = np.random.default_rng(1)
    y = np.arange(500) < 100
    truth = norm.cdf(1.5 / np.sqrt(2))
    intervals = [auc_interval(y, rng.normal(size=500) + 1.5 * y) for _ in range(1000)]
    assert 0.93 <= np.mean([low <= truth <= high for _, low, high in intervals]) <= 0.97


@pytest.mark.parametrize(
    ("y", "scores", "auc", "rarer"),
    [
        ([0] * 50 + [1] * 40, range(90), 1.0, 40),
        ([1] * 50 + [0] * 40, range(90), 0.0, 40),
        ([0] * 50 + [1] * 40, [3] * 90, 0.5, 40),
        ([0, 0, 0, 1, 0], range(5), 0.75, 1),
    ],
)
def test_auc_interval_falls_back_on_hoeffding(y, scores, auc, rarer):
    width = np.sqrt(np.log(40) / (2 * rarer))
    expected = (auc, max(0, auc - width), min(1, auc + width))
    assert auc_interval(y, scores) == pytest.approx(expected)


def test_auc_interval_takes_any_two_labels_and_any_scale():
    rng = np.random.default_rng(2)
    y = rng.integers(2, size=200)
    scores = rng.normal(size=200) + y
    expected = auc_interval(y, scores)
    words = np.array(["ok", "fraud"])[y]
    assert auc_interval(pd.Series(words), scores * 1e-300, pos_label="fraud") == expected
    assert auc_interval(list(2 * y - 1), scores[:, None]) == expected
    assert auc_interval(y, 2**60 + scores.argsort().argsort()) == expected
    assert auc_interval(words, scores).auc == pytest.approx(1 - expected.auc)


@pytest.mark.parametrize(
    ("y", "scores", "options", "message"),
    [
        ([1, 1], [0, 1], {}, "two classes"),
        ([0, 1, 2], [0, 1, 2], {}, "two classes"),
        ([0, np.nan], [0, 1], {}, "missing at row 1"),
        ([0, 1], [0, np.nan], {}, "row 1"),
        ([0, 1], ["0", "1"], {}, "real numbers"),
        ([0, 1], [[0, 1], [1, 0]], {}, "shape"),
        ([0, 1, 1], [0, 1], {}, "3 rows"),
        ([0, 1], [0, 1], {"pos_label": 2}, "pos_label"),
        ([0, 1], [0, 1], {"confidence": 95}, "confidence"),
    ],
)
def test_auc_interval_refuses(y, scores, options, message):
    with pytest.raises(ValueError, match=message):
        auc_interval(y, scores, **options)


@pytest.mark.parametrize("gain", ["linear", "exponential"])
@pytest.mark.parametrize("k", [None, 1, 3, 1000])
def test_ndcg_matches_scikit_learn_on_unsorted_queries_with_ties(k, gain):
    rng = np.random.default_rng(3)
    qid = rng.integers(60, size=300)
    relevance = rng.choice([0, 0.5, 1, 4], p=[0.7, 0.1, 0.1, 0.1], size=300)
    scores = rng.integers(4, size=300)
    gains = relevance if gain == "linear" else 2**relevance - 1
    queries = [qid == query for query in np.unique(qid)]
    expected = [
        ndcg_score([gains[rows]], [scores[rows]], k=k)
        for rows in queries
        if rows.sum() > 1 and gains[rows].any()
    ]
    result = grouped_ndcg(relevance, scores, qid, k=k, gain=gain)
    assert result == pytest.approx(np.mean(expected))
    assert (result.n_queries, result.n_skipped) == (len(expected), len(queries) - len(expected))
    assert result.n_skipped > 0


def test_ndcg_of_a_tie_is_the_mean_over_its_orders():
    relevance = [3, 0, 1, 2]
    orders = [grouped_ndcg(relevance, order, k=2) for order in itertools.permutations(range(4))]
    assert grouped_ndcg(relevance, [7] * 4, k=2) == pytest.approx(np.mean(orders))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("relevance", "gain", "gains"),
    [
        ([-1, 0.5, 5000], "linear", [0, 0.5, 5000]),
        ([-1, 4999, 5000], "exponential", [0, 0.5, 1]),
        ([0, 1e-20, 3e-20], "exponential", [0, 1, 3]),
        ([1e308, 1.5e308, 1.7e308], "linear", [1, 1.5, 1.7]),
    ],
)
def test_ndcg_takes_any_real_relevance(relevance, gain, gains):
    assert grouped_ndcg(relevance, [3, 2, 1], gain=gain) == pytest.approx(
        ndcg_score([gains], [[3, 2, 1]])
    )


@pytest.mark.parametrize(
    "ids",
    [
        ["a", "b"],
        [1, "1"],
        [1, 2**32 + 1],
        [2**64, 2**64 + 1],
        np.array([2**53, 2**53 + 1]),
        pd.Series(["x", "y"], dtype="category"),
    ],
)
def test_ndcg_never_merges_distinct_ids(ids):
    qid = [*ids, *ids] if isinstance(ids, list) else ids.take([0, 1, 0, 1])
    result = pickle.loads(pickle.dumps(grouped_ndcg([1, 1, 0, 0], [4, 1, 3, 2], qid)))
    assert (result, result.n_queries) == (pytest.approx((1 + 1 / np.log2(3)) / 2), 2)


def test_ndcg_is_nan_when_every_query_is_skipped():
    with pytest.warns(UserWarning, match="undefined"):
        result = grouped_ndcg([2, 0, -1], [1, 2, 3], ["alone", "none", "none"])
    assert np.isnan(result)
    assert (result.n_queries, result.n_skipped) == (0, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"qid": [1, None]}, "missing at row 1"),
        ({"qid": np.array([np.nan, 1])}, "missing at row 0"),
        ({"qid": pd.array(["a", None], dtype="string")}, "missing at row 1"),
        ({"qid": [1]}, "1 rows"),
        ({"k": 0}, "k must"),
        ({"gain": "exp"}, "gain must"),
        ({"y_true": [np.inf, 0]}, "row 0"),
    ],
)
def test_ndcg_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        grouped_ndcg(**{"y_true": [1, 0], "y_score": [1, 2], **options})


def two_scores(rng, y):
    """Their AUCs are Φ(1.5/√2) and Φ(1.2/√2), and their noise is mostly shared."""
    shared, own = rng.normal(size=(2, len(y)))
    return shared + 1.5 * y, 0.9 * shared + np.sqrt(0.19) * own + 1.2 * y


def test_compare_auc_is_delongs_covariance_formula_on_all_pairs():
    rng = np.random.default_rng(0)
    y = rng.random(300) < 0.3
    both = np.round(two_scores(rng, y))
    wins = (np.sign(both[:, y, None] - both[:, None, ~y]) + 1) / 2
    covariance = np.cov(wins.mean(2)) / y.sum() + np.cov(wins.mean(1)) / (~y).sum()
    difference, error = wins[0].mean() - wins[1].mean(), np.sqrt([1, -1] @ covariance @ [1, -1])
    expected = difference + norm.ppf([0.5, 0.05, 0.95]) * error
    assert compare_auc(y, *both, confidence=0.9) == pytest.approx(expected)
    turned = compare_auc(y, *both, confidence=0.9, pos_label=False)
    assert turned == pytest.approx(-expected[[0, 2, 1]])


@pytest.mark.slow
@pytest.mark.parametrize("downsampled", [False, True])
def test_the_intervals_cover_the_truth(downsampled):
    rng, y = np.random.default_rng(1), np.arange(800) < 150
    first, second = norm.cdf(np.array([1.5, 1.2]) / np.sqrt(2))
    covered = []
    for _ in range(1000):
        a, b = two_scores(rng, y)
        chances = np.where(downsampled & ~y & (a < 0.5), 0.2, 1.0)  # easy negatives are thinned
        weights = (rng.random(800) < chances) / chances
        _, low, high = compare_auc(y, a, b, sample_weight=weights)
        alone = auc_interval(y, a, sample_weight=weights)
        covered.append([low <= first - second <= high, alone.low <= first <= alone.high])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


def test_weights_give_scikit_learns_auc_and_their_scale_is_of_no_account():
    rng = np.random.default_rng(2)
    y, weights = rng.random(500) < 0.4, rng.integers(4, size=500)
    a, b = np.round(two_scores(rng, y), 1)
    first, second = (roc_auc_score(y, score, sample_weight=weights) for score in (a, b))
    assert auc_interval(y, a, sample_weight=weights).auc == pytest.approx(first)
    assert compare_auc(y, a, b, sample_weight=weights).difference == pytest.approx(first - second)
    by_class = np.where(y, 1e-200, 1e200)
    assert compare_auc(y, a, b, sample_weight=by_class) == pytest.approx(compare_auc(y, a, b))


def test_compare_auc_where_delongs_variance_is_zero():
    y, rising = np.arange(200) >= 100, np.arange(200.0)
    assert compare_auc(y, rising, np.exp(rising)) == (0, 0, 0)
    width = 2 * np.sqrt(np.log(40) / 200)
    assert compare_auc(y, rising, 0 * rising) == pytest.approx((0.5, 0.5 - width, 0.5 + width))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score_b": [1, 2]}, "score_b has 2 rows"),
        ({"score_a": [1, np.nan, 2]}, "score_a must be finite"),
        ({"sample_weight": [1, -1, 1]}, "negative in row 1"),
        ({"sample_weight": [1, 0, 0]}, "every weight in one of them is zero"),
        ({"confidence": 95}, "confidence must"),
    ],
)
def test_compare_auc_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        compare_auc(**{"y_true": [0, 1, 1], "score_a": [1, 2, 3], "score_b": [3, 2, 1]} | change)
