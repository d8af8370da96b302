"""Stated pairs as raw tables, their probabilities, the live figures, and rows without a pair."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import olp
from olp import AUCClassifier, PairwiseRanker
from olp._store.model_file import read_model_file
from olp.metrics import grouped_ndcg
from olp.trackers import LiveNDCG, LivePreferences
from tests.persist.test_schema import faults

FAMILIES = ["linear", "effects", "nonlinear"]


def matches(n_pairs=6000, on_clay=0.0, seed=0):
    """Winners, losers, and each winner's true chance. Even players gain ``on_clay`` there."""
    rng = np.random.default_rng(seed)
    players = (rng.integers(30, size=n_pairs) + [[0], [1]] * rng.integers(1, 30, n_pairs)) % 30
    is_clay = rng.random(n_pairs) < 0.5
    skills = np.sin(players) + on_clay * (-1.0) ** (players + is_clay + 1)
    chance = expit(skills[0] - skills[1])
    first_won = rng.random(n_pairs) < chance
    shared = {
        "date": pd.date_range("2024-01-01", periods=n_pairs, freq="h"),
        "surface": np.where(is_clay, "clay", "grass"),
    }
    sides = (np.where(first_won, *order) for order in (players, players[::-1]))
    winners, losers = (pd.DataFrame(shared | {"player": [f"p{k}" for k in s]}) for s in sides)
    return winners, losers, np.where(first_won, chance, 1 - chance)


WINNERS, LOSERS, CHANCES = matches()


def new(features="auto", **settings):
    return PairwiseRanker(features=features, random_state=0, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
def test_probabilities_come_near_the_true_ones(features):
    ranker = new(features).partial_fit_pairs(WINNERS[:5000], LOSERS[:5000])
    chances = ranker.predict_preference(WINNERS[5000:], LOSERS[5000:])
    assert np.abs(chances - CHANCES[5000:]).mean() < 0.05
    assert_allclose(
        ranker.predict_preference(LOSERS[5000:], WINNERS[5000:]), 1 - chances, atol=1e-6
    )
    assert_allclose(ranker.predict_preference(LOSERS[:9], LOSERS[:9]), 0.5)
    assert_array_equal(ranker.scorer().predict_preference(WINNERS[5000:], LOSERS[5000:]), chances)


def test_a_column_that_both_sides_share_acts_through_its_pairs():
    winners, losers, truth = matches(on_clay=1.0)
    ranker = new().partial_fit_pairs(winners[:5000], losers[:5000])
    assert np.abs(ranker.predict_preference(winners, losers) - truth)[5000:].mean() < 0.06


def test_each_pair_takes_effect_at_once_and_new_players_are_welcome():
    ranker, chances = new().partial_fit_pairs(WINNERS[:1000], LOSERS[:1000]), []
    ann, bo = (WINNERS.iloc[1000].to_dict() | {"player": name} for name in ("Ann", "Bo"))
    for _ in range(20):
        chances.append(ranker.predict_preference(ann, bo)[0])
        ranker.partial_fit_pairs(ann, bo)
    assert chances[0] == pytest.approx(0.5)
    assert (np.diff(chances) > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
def test_neither_cutting_nor_a_tracker_changes_the_model(features):
    whole = new(features).partial_fit_pairs(WINNERS[:1500], LOSERS[:1500])
    cut = new(features, trackers=[LivePreferences()])
    for part in (slice(0, 333), slice(333, 334), slice(334, 1500)):
        cut.partial_fit_pairs(WINNERS[part], LOSERS[part])
    assert_array_equal(cut.predict(WINNERS), whole.predict(WINNERS))


def test_arrays_other_losses_and_bad_calls():
    first, second = np.random.default_rng(0).normal(size=(2, 500, 3))
    ranker = new(loss="hinge").partial_fit_pairs(first + 1, second)
    with pytest.warns(UserWarning, match="just give the order"):
        chances = ranker.predict_preference(first, second)
    assert_array_equal(chances > 0.5, ranker.predict(first) > ranker.predict(second))
    with pytest.raises(ValueError, match="X_a has 500 rows, but X_b 3"):
        new().partial_fit_pairs(first, second).predict_preference(first, second[:3])
    with pytest.raises(ValueError, match="for PairwiseRanker"):
        AUCClassifier(trackers=[LiveNDCG()]).fit(first, first[:, 0] > 0)
    with pytest.raises(ValueError, match="give qid"):
        new(trackers=[LiveNDCG()]).fit(first, first[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "effects"])
def test_live_preferences_are_those_of_scoring_first(features):
    ranker = new(features, trackers=[LivePreferences(window=100)])
    chances = [np.full(16, 0.5)]
    for start in range(0, 800, 16):
        lot = WINNERS[start : start + 16], LOSERS[start : start + 16]
        chances += [ranker.predict_preference(*lot)] if start else []
        ranker.partial_fit_pairs(*lot)
    chances, report = np.concatenate(chances), ranker.trackers_[0].report()
    assert report.n_pairs == 800
    assert report.log_loss == pytest.approx(-np.log(chances).mean())
    assert report.accuracy == pytest.approx(np.mean((chances > 0.5) + (chances == 0.5) / 2))
    assert report.recent_log_loss == pytest.approx(-np.log(chances[-100:]).mean())
    at_once = new(features, trackers=[LivePreferences()])
    at_once.partial_fit_pairs(WINNERS[:800], LOSERS[:800])
    assert at_once.trackers_[0].report().log_loss == pytest.approx(report.log_loss)
    assert len(at_once.trackers_[0].history) > 10


def searches(n_rows=20_000, size=40):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    return X, np.digitize(X[:, 0] + rng.normal(size=n_rows), [1, 2]), np.arange(n_rows) // size


def test_the_live_ndcg_is_that_of_scoring_each_query_first(tmp_path):
    X, y, qid = searches()
    ranker, scores = new(trackers=[LiveNDCG(k=5, gain="exponential", window=50)]), [np.zeros(40)]
    for start in range(0, len(y), 40):
        rows = slice(start, start + 40)
        scores += [ranker.predict(X[rows])] if start else []
        ranker.partial_fit(X[rows], y[rows], qid=qid[rows])
        if start == 10_000:
            ranker.save(tmp_path / "ranker.olp")
            assert not faults(read_model_file(tmp_path / "ranker.olp"), "file", "")
            ranker = olp.load(tmp_path / "ranker.olp")
    scores, tracker = np.concatenate(scores), pickle.loads(pickle.dumps(ranker.trackers_[0]))
    expected, report = grouped_ndcg(y, scores, qid, k=5, gain="exponential"), tracker.report()
    assert (report.n_queries, report.ndcg) == (expected.n_queries, pytest.approx(expected))
    recent = grouped_ndcg(y[-2000:], scores[-2000:], qid[-2000:], k=5, gain="exponential")
    assert report.recent_ndcg == pytest.approx(recent)
    assert len(tracker._ids) < 9000


def test_the_live_ndcg_gives_no_credit_for_what_a_query_itself_teaches():
    """Each user comes once, with a taste that their own first rows would give away."""
    rng, qid = np.random.default_rng(0), np.arange(9600) // 32
    colour = rng.integers(2, size=len(qid))
    y = colour == rng.integers(2, size=300)[qid]
    frame = pd.DataFrame({"user and colour": np.char.add("c", (2 * qid + colour).astype(str))})
    report = (
        new(trackers=[LiveNDCG(k=10, gain="exponential")])
        .fit(frame, y, qid=qid)
        .trackers_[0]
        .report()
    )
    assert report.ndcg == pytest.approx(grouped_ndcg(y, 0 * qid, qid, k=10), abs=0.01)


@pytest.mark.parametrize("features", FAMILIES)
def test_queries_without_a_pair_say_so(features):
    X, y, qid = searches(400, size=4)
    with pytest.warns(UserWarning, match="None of the 10 queries"):
        new(features).fit(X[:40], np.ones(40), qid=qid[:40])
    with pytest.warns(UserWarning, match="same label"):
        new(features).fit(X, np.ones(400))
    ranker = new(features)
    with pytest.warns(UserWarning, match="learned nothing") as caught:
        for start in range(0, 400, 4):
            ranker.partial_fit(X[start : start + 4], np.ones(4), qid=qid[start : start + 4])
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        ranker = new(features).partial_fit(X, np.zeros(400), qid=qid)  # clicks may be rare
        ranker = pickle.loads(pickle.dumps(ranker.partial_fit(X, y, qid=qid)))
        ranker.partial_fit(X, np.ones(400), qid=qid + 100)


def test_rows_given_as_dicts_are_measured_too():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"item": rng.choice(list("abcd"), 200)})
    y, qid = (frame.item == "a").to_numpy(int), np.arange(200) // 5
    ranker, scores = new(trackers=[LiveNDCG()]), [0.0]
    for row, event in enumerate(frame.to_dict("records")):
        scores += list(ranker.predict(event)) if row else []
        ranker.partial_fit(event, y[row], qid=qid[row])
    assert ranker.trackers_[0].report().ndcg == pytest.approx(grouped_ndcg(y, scores, qid))


def test_dicts_that_form_no_pair_are_noticed():
    ranker = new()
    for query in range(49):
        ranker.partial_fit({"item": "a"}, 1, qid=query)
    with pytest.warns(UserWarning, match="None of the 50 queries"):
        ranker.partial_fit({"item": "a"}, 1, qid=49)
