import math

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import ndtr
from sklearn.base import clone

from olp import AUCClassifier
from olp.trackers import LiveAUC

SHIFT = np.array([1.5, 0.5, 0.0])


def clouds(n_rows, share, seed):
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < share).astype(int)
    return rng.standard_normal((n_rows, 3)) + np.outer(y, SHIFT), y


def rounds_of(y):
    start = 0
    for row, label in enumerate(y):
        if label != y[start if start <= row else row]:
            yield start, row
            start = row + 1


def slow_values(model, X, y):
    """Each round, scored through the public interface before any of its rows is learned."""
    values = []
    for start, last in rounds_of(y):
        rows = slice(start, last + 1)
        scores = model.decision_function(X[rows]) if start else np.zeros(last + 1)
        gaps = (scores[-1] - scores[:-1][:32]) * (1 if y[last] else -1)
        values.append(np.mean(np.sign(gaps) / 2 + 0.5))
        model.partial_fit(X[rows], y[rows])
    return np.array(values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "share", "is_sparse"),
    [
        ("adaptive", 0.4, False),  # blocks outlast rounds
        ("adaptive", 0.004, False),  # rounds outlast blocks
        ("adaptive", 0.1, True),
        ("olp", 0.03, False),
        ("oam-gra", 0.9, False),
    ],
)
def test_against_scoring_each_round_by_hand(solver, share, is_sparse):
    X, y = clouds(int(600 / share**0.5), share, 0)
    if solver == "adaptive":
        X = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X + 10)
    X = sp.csr_matrix(X) if is_sparse else X
    model = AUCClassifier(solver=solver, buffer_size=32, random_state=0)
    values = slow_values(clone(model), X, y)
    report = model.set_params(trackers=[LiveAUC(window=7)]).fit(X, y).trackers_[0].report()
    assert (report.n_rounds, report.n_samples) == (len(values), len(y))
    assert (report.n_positive, report.n_negative) == (y.sum(), len(y) - y.sum())
    assert report.auc == pytest.approx(values.mean(), abs=1e-12)
    assert report.recent_auc == pytest.approx(values[-7:].mean(), abs=1e-12)


def test_hashed_rows_are_scored_by_rarer_copies_wherever_the_cuts_fall():
    X, y = clouds(5000, 0.3, 0)
    X = sp.hstack([sp.csr_matrix((5000, 20_000)), X], format="csr")
    model = AUCClassifier(trackers=[LiveAUC()], random_state=0)
    whole = clone(model).fit(X, y).trackers_[0]
    for start in range(0, 5000, 333):
        model.partial_fit(X[start : start + 333], y[start : start + 333])
    assert model.trackers_[0].history == whole.history
    assert whole.report().auc == pytest.approx(ndtr(np.linalg.norm(SHIFT) / 2**0.5), abs=0.03)


def test_worked_interval():
    # The first round makes the weight positive, and the wrong pairs are too close to undo that.
    model = AUCClassifier(solver="olp", buffer="all", average=False, trackers=[LiveAUC()])
    X = np.array([0, 1] + [0, 1, 0, 1, 0, 1, 0, -1e-6] * 100)[:, None]
    report = model.fit(X, [0, 1] * 401).trackers_[0].report()
    values = np.array([0.5] + [1, 1, 1, 0] * 100)
    # A first value of one half adds nothing to the variation, and barely moves the guesses.
    assert report.auc == values.mean()
    assert (report.high - report.low) / 2 == pytest.approx(0.0897515 * 400 / 401, rel=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 0.02])
def test_the_interval_covers_at_every_look(share):
    n_runs, n_missed, widths = 100, 0, []
    for seed in range(n_runs):
        X, y = clouds(4000, share, seed)
        model = AUCClassifier(solver="olp", buffer_size=16, trackers=[LiveAUC()], random_state=seed)
        model.partial_fit(X[:0], y[:0])
        records = []
        model._fitted.model.observers.append(Spy(records))
        history = model.partial_fit(X, y).trackers_[0].history
        served = np.vstack([np.zeros(3), *records]) * (1 if y[0] == 0 else -1)
        frozen = served[[start for start, _ in rounds_of(y)]]
        lengths = np.linalg.norm(frozen, axis=1).clip(1e-300)
        true_aucs = ndtr(frozen @ SHIFT / lengths / math.sqrt(2))
        looks = [report for report in history if report.n_rounds]
        n_missed += not all(r.low <= true_aucs[: r.n_rounds].mean() <= r.high for r in looks)
        widths.append(looks[-1].high - looks[-1].low)
    assert n_missed <= 0.05 * n_runs
    assert np.mean(widths) < (0.08 if share == 0.5 else 0.4)


class Spy:
    _needs_iterates = False

    def __init__(self, records):
        self._observe = lambda steps: records.append(steps.served.copy())


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "nonlinear"])
def test_labels_of_pure_noise_give_no_credit(features):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((1500, 200)), rng.integers(2, size=1500)
    model = AUCClassifier(features=features, trackers=[LiveAUC()], random_state=0)
    pieces = clone(model)
    report = model.fit(X, y).trackers_[0].report()
    assert report.low < 0.5 < report.high < model.score(X, y)
    assert report.n_samples == 1500 and report.n_rounds > 200
    for start in range(0, 1500, 7):
        pieces.partial_fit(X[start : start + 7], y[start : start + 7])
    assert pieces.trackers_[0].report() == report


@pytest.mark.parametrize("pos_label", [None, "a", "b"])
@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_counts_follow_the_positive_label(names, pos_label):
    X, y = clouds(1000, 0.2, 0)
    labels = np.array(names)[y]
    model = AUCClassifier(pos_label=pos_label, trackers=[LiveAUC()], random_state=0)
    tracker = model.fit(X, labels).trackers_[0]
    assert tracker.report().n_positive == np.sum(labels == (pos_label or names[1]))
    assert tracker.history[0].n_positive == np.sum(labels[:16] == (pos_label or names[1]))
    assert tracker.report().auc > 0.8


def test_before_both_classes_it_claims_nothing():
    model = AUCClassifier(trackers=[LiveAUC()]).partial_fit(np.ones((50, 1)), np.zeros(50))
    report = model.trackers_[0].report()
    assert math.isnan(report.auc) and (report.low, report.high) == (0, 1)
    assert str(report) == "no live AUC yet; 0 positive and 50 negative rows"


def test_the_recent_auc_shows_a_reversal():
    X, y = clouds(22_000, 0.5, 0)
    y[20_000:] = 1 - y[20_000:]
    model = AUCClassifier(trackers=[LiveAUC(window=300)], random_state=0).fit(X, y)
    report = model.trackers_[0].report()
    assert report.recent_auc < 0.3 and report.auc > 0.75
