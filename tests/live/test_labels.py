"""Deadlines, labels that are early, late, changed or missing, and times that are wrong."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import average_precision_score, roc_auc_score

import olp
from olp._live import engine, tracks, waiting
from tests.live.common import DAY, clean_terminal, new_model, payment, payments, same_state, trained


def chance(model, event):
    return model.predict_proba(event)[0, 1]


def test_history_finds_what_a_plain_model_cannot():
    _, X, y, given = trained()
    test, is_due = slice(20_000, None), X["time"] < X["time"][20_000] - 2 * DAY
    plain = olp.AUCClassifier(random_state=0).fit(X[is_due], y[is_due]).decision_function(X[test])
    assert average_precision_score(y[test], plain) < 0.3
    assert average_precision_score(y[test], given[test]) > 0.7
    # Frauds are reported early and good payments never, which must not raise the probabilities.
    assert given[test].mean() == pytest.approx(y[test].mean(), rel=0.2)


def test_ids_may_be_whole_numbers():
    X, y, known = payments(12_000, 40)
    X = X.assign(**{name: X[name].str[1:].astype(int) for name in ("card", "terminal")})
    model = new_model()
    given = model.replay(X, y, known)
    assert {"card", "terminal"} <= set(model.history_)
    assert average_precision_score(y[9000:], given[9000:]) > 0.5


def test_evidence_finds_an_id_that_was_not_guessed(monkeypatch):
    monkeypatch.setattr(engine, "LEAST_EVIDENCE", 300.0)
    X, y, known = payments(16_000, 60)
    rng = np.random.default_rng(0)
    X = X.assign(**{f"noise {k}": rng.integers(330, size=len(X)).astype(str) for k in range(3)})
    model = new_model(columns={f"noise {k}": "category" for k in range(3)})
    model.replay(X[:4000], y[:4000], known[:4000])
    assert "terminal" not in model.history_
    model.replay(X[4000:], y[4000:], known[4000:])
    assert "terminal" in model.history_


def test_nothing_is_learned_before_a_deadline_whatever_the_labels():
    X, y, known = payments(1000, 10)
    model = new_model("30d")
    assert set(model.replay(X, y, known)) == {0.5}
    assert model.n_waiting_ == 1000
    assert not model.alerts(X, 0.5).any()
    assert "none has reached its deadline" in str(model.report())


def test_a_label_raises_its_terminals_next_score_from_its_time_on():
    model, X, y, _ = trained()
    terminal = X["terminal"][clean_terminal(X, y)]
    soon, later = (payment(X, after, terminal=terminal) for after in ("2h", "4h"))
    for k in range(3):
        model.observe(payment(X, terminal=terminal, card=f"c{k + 1}", amount=None), f"new-{k}")
    before = chance(model, soon), chance(model, later)
    model.label(["new-0", "new-1", "new-2"], True, at=X["time"].iloc[-1] + pd.Timedelta("3h"))
    assert chance(model, soon) == before[0]
    assert chance(model, later) > max(10 * before[1], 0.2)


def test_a_label_is_recorded_repeated_or_corrected():
    model, X, y, _ = trained()
    event = payment(X, terminal=X["terminal"][clean_terminal(X, y)])
    model.observe(event, 70_000)
    good = copy.copy(model)
    assert good.label(70_000, False) == "recorded"
    assert model.label(["70000", 70_000.0], ["yes", 1]) == ["recorded", "repeated"]
    assert chance(model, event) > 3 * chance(good, event)
    assert model.label(np.int64(70_000), "false") == "corrected"
    # For an id with other positives, the time since the latest is only estimated.
    assert chance(model, event) == pytest.approx(chance(good, event), rel=0.2)


def test_a_later_call_overrules_a_label_that_the_log_had_promised():
    X, y, _ = payments(1000, 10)
    last, first = 799, slice(800)
    wrong, right = new_model(), new_model()
    wrong.replay(X[first], y[first] | (X.index[first] == last), ids=X.index[first])
    right.replay(X[first], y[first], ids=X.index[first])
    assert (wrong.label(last, False), right.label(last, False)) == ("corrected", "recorded")
    assert_array_equal(*(model.replay(X[800:], y[800:]) for model in (wrong, right)))


def test_a_label_after_the_deadline_mends_the_history_and_the_figures():
    model, X, y, _ = trained()
    terminal = X["terminal"][clean_terminal(X, y)]
    rows = X.index[(X["terminal"] == terminal) & (X["time"] < X["time"].iloc[-1] - 2 * DAY)][-3:]
    event, before = payment(X, terminal=terminal), model.report().overall
    low = chance(model, event)
    model.label(rows, True)
    after = model.report().overall
    assert (after["events"], after["positives"]) == (before["events"], before["positives"] + 3)
    assert after["late_labels"] == 3
    assert after["auc"] < before["auc"]
    assert chance(model, event) > 2 * low
    model.label(rows, False)
    assert model.report().overall["auc"] == before["auc"]


def test_an_id_sent_twice_gets_its_first_answer_and_counts_once():
    model, X, _, given = trained()
    once, events = copy.copy(model), [payment(X), payment(X, "2min", amount=900.0)]
    first = once.observe(events, ["a", "A"])
    again = model.observe([events[0], events[1], events[1], events[0]], ["a", "a", "A", "5000"])
    assert_array_equal(again, [first[0], first[0], first[1], given[5000]])
    before = copy.copy(model)
    assert model.observe(events[1], "a") == model.observe(events[:1], ["a"]) == first[0]
    assert same_state(model, before)
    assert model.n_samples_seen_ == once.n_samples_seen_ == len(X) + 2
    assert chance(model, events[1]) == chance(once, events[1])


def test_a_silent_feed_is_noticed_and_its_backlog_is_learned():
    X, y, known = payments(24_000, 60)
    model, start, stop = new_model(), 10_000, 20_000
    model.replay(X[:start], y[:start], known[:start])
    assert not model.report().notes
    given = model.observe(X[start:stop], X.index[start:stop])
    report = model.report()
    assert report.overall["is_silent"]
    assert report.overall["held"] > 8000
    assert "fallen silent" in report.notes[0]
    is_large = (X["amount"] > 3 * X.groupby("card")["amount"].transform("median"))[start:stop]
    assert given[-2000:][is_large[-2000:]].mean() > 0.5

    model.label(start + np.flatnonzero(y[start:stop]), True)
    model.replay(X[stop:], y[stop:], known[stop:])
    after = model.report().overall
    assert (after["is_silent"], after["held"]) == (False, 0)
    assert after["events"] + after["waiting"] + after["unranked"] == len(X)


def test_events_that_are_reported_good_are_no_silence():
    X, y, known = payments(8000, 20)
    y[4000:], known[4000:] = False, X["time"][4000:]
    model = new_model()
    model.replay(X, y, known)
    assert model.report().overall["held"] == 0


@pytest.mark.parametrize("wild", ["2099-01-01", "1970-01-01", "2024-03-30"])
def test_a_wild_time_makes_nothing_due(wild):
    model, X, *_ = trained()
    calm, n_waiting = copy.copy(model), model.n_waiting_
    for k in range(2):
        model.observe(payment(X, time=pd.Timestamp(wild), card="c1", terminal="t1"), f"wild-{k}")
        calm.observe(payment(X, "0s", card="c1", terminal="t1"))
    assert model.n_waiting_ == n_waiting + 2
    assert model.observe(payment(X)) == pytest.approx(calm.observe(payment(X)), rel=0.05)
    assert model.label("wild-0", True) == "recorded"
    assert model.report().overall["as_of"] == calm.report().overall["as_of"]


def test_wild_times_that_a_replay_sorts_together_make_nothing_due():
    X, y, known = payments()
    calm, model, wild = new_model(), new_model(), X.index % 100 == 50
    calm.replay(X[~wild], y[~wild], known[~wild])
    model.replay(X.assign(time=X["time"].mask(wild, pd.Timestamp("2099"))), y, known.mask(wild))
    assert model.n_waiting_ == calm.n_waiting_ + 30


def test_a_real_pause_is_believed_and_a_wrong_leap_is_taken_back():
    model, X, *_ = trained()
    model.observe([payment(X, f"{6 * 24 + k}h") for k in range(3)])
    assert model.n_waiting_ == 3
    model.observe([payment(X, 400 * DAY)] * 300)
    assert model.report().overall["as_of"].startswith("2025-04")
    model.observe([payment(X, 7 * DAY)] * 300)
    assert model.report().overall["as_of"].startswith("2024-03-07")


def test_a_date_alone_and_a_date_for_never():
    X, y, known = payments(600, 6)
    given = new_model().replay(X, y, X["time"].dt.strftime("%Y-%m-%d"))
    assert_array_equal(given, new_model().replay(X, y, X["time"]))
    model = new_model()
    given = model.replay(X, y, known.astype(str).mask(X.index >= 300, "9999-12-31"))
    assert_array_equal(
        given, new_model().replay(X, y & (X.index < 300), known.where(X.index < 300))
    )


def test_events_out_of_order_and_wild_times_do_not_spoil_the_model():
    _, X, y, given = trained()
    rng, times = np.random.default_rng(0), X["time"].copy()
    is_wild = rng.random(len(X)) < 0.005
    times[is_wild] += rng.choice([-9000, 9000], is_wild.sum()) * DAY
    order = np.argsort(np.arange(len(X)) + rng.normal(0, 50, len(X)))
    model, chances = new_model(), np.empty(len(X))
    for rows in np.array_split(order, 60):
        chances[rows] = model.observe(X.assign(time=times).iloc[rows], rows)
        model.label(rows[y[rows]], True)
    assert (
        roc_auc_score(y[12_000:], chances[12_000:])
        > roc_auc_score(y[12_000:], given[12_000:]) - 0.02
    )
    assert model.n_waiting_ < 1000


def test_memory_is_bounded_and_old_ids_are_forgotten(monkeypatch, tmp_path):
    monkeypatch.setattr(waiting, "LEAST_KEPT", 1000)
    monkeypatch.setattr(engine, "_FORGET_EVERY", 500)
    monkeypatch.setattr(tracks, "MOST_RECORDS", 2**14)
    X, y, known = payments(16_000, 40)
    model = new_model()
    model.replay(X[:12_000], y[:12_000], known[:12_000], X.index[:12_000])
    model.save(tmp_path / "live.olp")
    rest = X[12_000:], y[12_000:], known[12_000:]
    given = model.replay(*rest, X.index[12_000:])
    assert_array_equal(olp.load(tmp_path / "live.olp").replay(*rest), given)
    assert average_precision_score(rest[1], given) > 0.6
    state = model.__getstate__()["live"]
    assert len(state["room"]["events"]) < model.n_waiting_ + 1000 + 800
    assert len(state["tracks"]["records"]) <= 2**14
    assert (14_500 in model, 10_000 in model) == (True, False)
    with pytest.raises(ValueError, match="forgotten"):
        model.label(10_000, True)
