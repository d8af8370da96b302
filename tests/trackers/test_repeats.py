"""A live figure gains nothing from an event that is sent again."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from olp import AUCClassifier, PairwiseRanker
from olp.trackers import LiveAUC, LiveNDCG, LivePreferences

RNG = np.random.default_rng(0)
# Noise, which is wide enough to be learned by heart. So every true figure is that of chance.
X, Y = RNG.normal(size=(2000, 600)), RNG.integers(2, size=2000)


def twice(n_rows, n_together):
    return np.tile(np.arange(n_rows).reshape(-1, n_together), 2).ravel()


@pytest.mark.filterwarnings("error")  # nor may a column seem to give the label away
@pytest.mark.parametrize("n_together", [1, 500])
@pytest.mark.parametrize("form", ["dense", "sparse", "table"])
def test_live_auc(form, n_together):
    table = pd.DataFrame({"user": [f"u{k}" for k in range(2000)], "amount": X[:, 0]})
    order = twice(2000, n_together)
    rows = {"dense": X[order], "sparse": sp.csr_matrix(X[order]), "table": table.iloc[order]}[form]
    whole = AUCClassifier(trackers=[LiveAUC()], random_state=0).fit(rows, Y[order])
    report = whole.trackers_[0].report()
    assert report.auc == pytest.approx(0.5, abs=0.05)
    assert (report.n_samples, report.n_positive) == (4000, 2 * Y.sum())
    assert report.n_rounds < 1.1 * 2000 / 3  # or else the interval would be too narrow

    cut = AUCClassifier(trackers=[LiveAUC()], random_state=0).fit(rows[:301], Y[order][:301])
    cut = pickle.loads(pickle.dumps(cut)).partial_fit(rows[301:], Y[order][301:])
    assert cut.trackers_[0].report() == report


def test_live_preferences():
    order = twice(1000, 200)
    model = PairwiseRanker(trackers=[LivePreferences()], random_state=0)
    report = model.partial_fit_pairs(X[::2][order], X[1::2][order]).trackers_[0].report()
    assert report.accuracy == pytest.approx(0.5, abs=0.05)
    assert report.n_pairs == 1000 + 20  # the first few might have been equal by chance


def test_live_ndcg():
    def report(order):
        model = PairwiseRanker(trackers=[LiveNDCG()], random_state=0)
        return model.partial_fit(X[order], Y[order], qid=order // 10).trackers_[0].report()

    once, again = report(np.arange(2000)), report(twice(2000, 500))
    assert again.n_queries == once.n_queries
    assert again.ndcg == pytest.approx(once.ndcg, abs=0.02)
