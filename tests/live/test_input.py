"""Waits, ids and labels as people write them. Bad input is refused, and changes nothing."""

import copy
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import olp
from olp._live import engine
from olp._live.inputs import read_duration
from olp._store.model_file import read_model_file, write_model_file
from tests.live.common import DAY, new_model, payment, payments, same_state

X, Y, KNOWN = payments(800, 8)
EVENT = payment(X)


@pytest.fixture(scope="module")
def model():
    model = new_model()
    model.replay(X, Y, KNOWN, X.index)
    return model


def test_durations():
    for wait in ("36h", "1.5d", " 1 Day 12 hours", "2160min", timedelta(hours=36), 1.5 * DAY):
        assert read_duration(wait) == 129_600


@pytest.mark.parametrize(
    "wait", ["7", 7, "7m", "-1d", "0d", "7 fortnights", "", None, -DAY, pd.NaT]
)
def test_a_wait_that_cannot_be_read(wait):
    with pytest.raises(ValueError, match=r'wait=.* is not a duration above zero, such as "7d"'):
        olp.LiveModel(wait=wait)


@pytest.mark.parametrize(
    ("wait", "events", "message"),
    [
        ("2d", X.drop(columns="time"), "needs the time of each event, but the table has no dates"),
        ("week", X, "'week' is neither a column of the table nor a duration"),
        ("due", X.assign(due=X["time"] - DAY), "deadline of row 0 comes at .* before its event"),
        ("due", X.assign(due=X["time"].where(X.index != 9)), "Row 9, .*deadline is missing"),
    ],
)
def test_a_first_table_that_will_not_do(wait, events, message):
    model = new_model(wait)
    with pytest.raises(ValueError, match=message):
        model.replay(events, Y)
    with pytest.raises(NotFittedError):
        model.predict_proba(events)


def test_settings_that_will_not_do(model):
    with pytest.raises(ValueError, match="Trackers score each row as if its label came at once"):
        new_model(trackers=[olp.trackers.LiveAUC()])
    with pytest.raises(ValueError, match="tells ids apart"):
        new_model(features="linear")
    with pytest.raises(TypeError, match="must be an AUCClassifier"):
        olp.LiveModel(olp.PairwiseRanker(), wait="1d")
    with pytest.raises(ValueError, match="Make a new LiveModel"):
        model.set_params(wait="3d")
    assert clone(model).n_samples_seen_ == 0


def test_reports_left_in_the_table_are_warned_of():
    X, y, known = payments()
    with pytest.warns(UserWarning, match="'reported' .*gives the label away"):
        new_model().replay(X.assign(reported=known), y, known)


REFUSED = {
    "The id 'nobody' is unknown": lambda m: m.label([799, "nobody"], True),
    "'maybe' is neither class": lambda m: m.label([798, 799], [True, "maybe"]),
    "label 2 is neither class": lambda m: m.replay([EVENT], [2]),
    "label 0.5 is neither class": lambda m: m.label(799, 0.5),
    "label of the id '799' is missing": lambda m: m.label(799, None),
    "A label is a boolean": lambda m: m.label([799], [[1]]),
    "label of the id '799' comes at 2024-01-01": lambda m: m.label([0, 799], 1, "2024-01-01 23:00"),
    "label of row 0 comes at": lambda m: m.replay([EVENT], [1], [X["time"][0]]),
    "Row 0, column 'at': 'soon' is not a date": lambda m: m.label(799, True, "soon"),
    "over 50 years after": lambda m: m.label(799, True, "2204-01-01"),
    "2 events, but 1 values in y": lambda m: m.label([798, 799], [True]),
    "2 events, but 1 values in ids": lambda m: m.observe([EVENT, EVENT], "a"),
    "id in row 1 is missing": lambda m: m.observe([EVENT, EVENT], ["a", None]),
    "rounded to a float": lambda m: m.observe(EVENT, 2.0**60),
    "Row 0, column 'time': the event's time": lambda m: m.observe(EVENT | {"time": None}, "a"),
    "Row 1, column 'amount'": lambda m: m.observe([EVENT, EVENT | {"amount": "lots"}]),
    "This is a ndarray": lambda m: m.observe(np.zeros((2, 4))),
    "per='shop' is not one of the columns": lambda m: m.report(per="shop"),
    "Give exactly one of": lambda m: m.alerts(EVENT),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refused_call_changes_nothing(model, message):
    before = copy.copy(model)
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message](model)
    assert same_state(model, before)


def test_too_many_waiting_events_are_refused(monkeypatch):
    monkeypatch.setattr(engine, "MAX_WAITING_BYTES", 100_000)
    model = new_model()
    model.replay(X, Y)  # of which about 200 wait at a time
    before, limit = (
        copy.copy(model),
        "events would wait at once. At 368 bytes each, the limit is 271",
    )
    with pytest.raises(ValueError, match=limit):
        model.observe([EVENT] * 100)
    assert same_state(model, before)
    model.observe([EVENT] * 50)
    with pytest.raises(ValueError, match=limit):
        for _ in range(100):
            model.observe(EVENT)
    assert model.n_waiting_ == 271


@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (1, 2), ("no", "yes"), ("ok", "fraud")])
def test_labels_by_any_name(classes):
    model = new_model()
    given = model.replay(X, pd.Series(np.take(classes, Y.astype(int))), KNOWN, X.index)
    assert_array_equal(given, new_model().replay(X, Y, KNOWN))
    assert model.classes_.tolist() == list(classes)
    model.observe(EVENT, "a")
    statuses = model.label(["a"] * 2, [classes[1], classes[0]])
    assert [*statuses, model.label("a", False)] == ["recorded", "corrected", "repeated"]


def test_a_lone_word_needs_the_positive_class():
    model, told = new_model(), new_model(pos_label="fraud")
    for either in (model, told):
        either.observe(EVENT, "a")
    with pytest.raises(ValueError, match=r"'fraud' is not known as a class.*pos_label"):
        model.label("a", "fraud")
    for slip in (1, "yes", "frad"):
        with pytest.raises(ValueError, match="is not known as a class"):
            told.label("a", slip)
    assert told.label(["a"] * 3, ["ok", True, "fraud"]) == ["recorded", "corrected", "repeated"]


def test_times_as_text_or_unix_seconds_give_the_same():
    expected = new_model().replay(X, Y, KNOWN)

    def seconds(times):
        return (times - pd.Timestamp(0)).dt.total_seconds()

    for written in (lambda times: times.astype(str), seconds):
        given = new_model().replay(X.assign(time=written(X["time"])), Y, written(KNOWN))
        assert_array_equal(given, expected)


def test_a_model_with_no_events_is_saved_too(tmp_path):
    model = olp.LiveModel(olp.AUCClassifier(half_life=500), wait=2 * DAY, random_state=3)
    assert model.replay([], []).shape == (0,)
    model.save(tmp_path / "live.olp")
    assert_array_equal(olp.load(tmp_path / "live.olp").replay(X, Y), model.replay(X, Y))


@pytest.mark.parametrize(
    ("part", "name"), [("room", "ready"), ("tracks", "columns"), ("second", "mark_columns")]
)
def test_a_file_that_points_outside_its_arrays_is_refused(model, part, name, tmp_path):
    model.save(path := tmp_path / "live.olp")
    contents = read_model_file(path)
    saved = contents["live"][part][name]
    contents["live"][part][name] = np.full(saved.shape if saved.size else 1, 10**6, saved.dtype)
    write_model_file(path, contents)
    with pytest.raises(ValueError, match=r"Cannot load .* not fit"):
        olp.load(path)
