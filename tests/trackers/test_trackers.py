"""What every tracker promises: it changes nothing, ignores the cuts, and survives saving."""

import copy
import itertools
import pickle
import pickletools

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import olp
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC


def regrets():
    kinds = (BufferRegret, AllPairsRegret)
    return [kind(exact=exact, n_pairs=128) for kind in kinds for exact in (True, False)]


def stream(n_rows=500, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 4)) * (rng.random((n_rows, 4)) < 0.8)
    y = (X @ [1, -1, 0.5, 0] + rng.standard_normal(n_rows) > 0.3).astype(int)
    return X, y, rng.choice([0, 0.5, 1, 3], n_rows)


def with_gaps(X):
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)


CASES = {
    "adaptive": (olp.AUCClassifier(), with_gaps),
    "adaptive-sparse": (olp.AUCClassifier(half_life=200), lambda X: sp.csr_matrix(with_gaps(X))),
    "olp": (olp.AUCClassifier(solver="olp", alpha=0.1), np.asarray),
    "olp-stratified": (olp.AUCClassifier(solver="olp", stratify=True, buffer="rs"), sp.csr_matrix),
    "ranker": (olp.PairwiseRanker(), with_gaps),
    "metric": (olp.MetricLearner(loss="logistic", radius=2), with_gaps),
}


def watched(name):
    model, convert = CASES[name]
    trackers = regrets() + [LiveAUC(window=20)] * isinstance(model, olp.AUCClassifier)
    return clone(model).set_params(buffer_size=24, random_state=0, trackers=trackers), convert


def assert_same(first, second):
    np.testing.assert_equal(*([t._get_state() for t in m.trackers_] for m in (first, second)))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_cuts_pickles_files_and_reports_leave_no_trace(name, tmp_path):
    (model, convert), (X, y, weights) = watched(name), stream()
    X = convert(X)
    whole = clone(model).fit(X, y, sample_weight=weights)
    bare = clone(model).set_params(trackers=None).fit(X, y, sample_weight=weights)
    np.testing.assert_equal(whole._fitted.model._get_state(), bare._fitted.model._get_state())

    cuts = [0, 1, 2, 2, 3, 20, 21, 22, 43, *range(150, 170), 333, *range(470, 501)]
    for start, stop in itertools.pairwise(cuts):
        model.partial_fit(X[start:stop], y[start:stop], sample_weight=weights[start:stop])
        if stop in (1, 21, 480):
            model = pickle.loads(pickle.dumps(model))
        if stop in (3, 160):
            model.save(tmp_path / "model.olp")
            model = olp.load(tmp_path / "model.olp")
        if stop in (2, 43):
            [(tracker.report(), tracker.history) for tracker in model.trackers_]
    assert_same(model, whole)
    for resumed, tracker in zip(model.trackers_, whole.trackers_, strict=True):
        assert repr(resumed.report()) == repr(tracker.report())
        assert repr(resumed.history[:2]) == repr(tracker.history[:2])


def test_history_holds_the_reports_as_they_stood():
    (model, _), (X, y, _) = watched("olp"), stream()
    early = clone(model).fit(X[:128], y[:128])
    for tracker, then in zip(model.fit(X, y).trackers_, early.trackers_, strict=True):
        history = {report.n_samples: report for report in tracker.history}
        assert {16, 32, 64, 128, 256} <= set(history)
        assert history[128] == then.report()


def test_a_tracker_pickles_alone_under_its_public_name():
    (model, _), (X, y, _) = watched("olp"), stream(70)
    for tracker in model.fit(X, y).trackers_:
        data = pickle.dumps(tracker)
        names = [text for _, text, _ in pickletools.genops(data) if str(text).startswith("olp.")]
        assert "olp.trackers" in names and not any("._" in name for name in names)
        for twin in (pickle.loads(data), copy.deepcopy(pickle.loads(data))):
            assert repr((twin, twin.report(), twin.history)) == repr(
                (tracker, tracker.report(), tracker.history)
            )


def test_the_given_trackers_and_clones_stay_unfitted():
    (model, _), (X, y, _) = watched("olp"), stream(40)
    model.fit(X, y)
    for tracker in (*model.trackers, *clone(model).trackers, *clone(model.trackers_)):
        with pytest.raises(NotFittedError, match="trackers_"):
            tracker.report()
    assert repr(clone(model).trackers) == repr(model.trackers)


def test_a_large_call_with_an_infinity_is_rolled_back():
    (model, _), (X, y, _) = watched("adaptive"), stream(80_000)
    model.set_params(trackers=[LiveAUC(), BufferRegret(n_pairs=64), AllPairsRegret(n_pairs=64)])
    before = copy.deepcopy(model.fit(X[:100], y[:100]))
    X[70_000, 0] = np.inf  # after the first piece has been learned
    with pytest.raises(ValueError, match=r"(?i)inf"):
        model.partial_fit(X, y)
    assert_same(model, before)
    assert_same(model.partial_fit(X[:999], y[:999]), before.partial_fit(X[:999], y[:999]))


@pytest.mark.parametrize(
    ("tracker", "message"),
    [
        (LiveAUC(confidence=95), "confidence"),
        (LiveAUC(confidence=1), "confidence"),
        (LiveAUC(window=0), "window"),
        (LiveAUC(window=10**12), "GiB"),
        (BufferRegret(exact="yes"), "exact"),
        (BufferRegret(n_pairs=10), "n_pairs"),
        (BufferRegret(n_pairs=10**10), "GiB"),
        (AllPairsRegret(max_norm=-1), "max_norm"),
    ],
)
def test_bad_parameters_are_refused(tracker, message):
    with pytest.raises(ValueError, match=message):
        olp.AUCClassifier(trackers=[tracker]).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("model", "tracker", "message"),
    [
        (olp.PairwiseRanker(), LiveAUC(), "AUCClassifier"),
        (olp.AUCClassifier(max_fpr=0.1), BufferRegret(), "max_fpr"),
        (olp.AUCClassifier(features="nonlinear"), BufferRegret(), "nonlinear"),
        (olp.MetricLearner(), AllPairsRegret(), "convex"),
    ],
)
def test_runs_that_a_tracker_cannot_follow_are_refused(model, tracker, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(trackers=[tracker]).fit([[0], [1]], [0, 1])


def test_queries_are_refused():
    with pytest.raises(ValueError, match="queries"):
        olp.PairwiseRanker(trackers=[BufferRegret()]).fit([[0], [1]], [0, 1], qid=[7, 7])
