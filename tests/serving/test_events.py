"""A dict takes a short way, which must end where the long one does, to the bit."""

import signal
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import olp
from olp._estimators.learning import Lesson
from olp.trackers import LiveAUC
from tests.estimators.common import assert_same_state, outputs
from tests.serving.events import FAMILIES, SHAPES, events, settings

FIRST = 60  # rows, from which the kinds are told


def twins(kind, shape, features, n=400, **more):
    rows, y = events(shape, n)
    models = [kind(**settings(shape, features) | more) for _ in range(2)]
    return rows, y, *models


@pytest.mark.slow
@pytest.mark.parametrize("kind", [olp.AUCClassifier, olp.PairwiseRanker])
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize("shape", SHAPES)
def test_event_by_event_is_the_same_as_one_table(kind, features, shape, monkeypatch):
    rows, y, single, whole = twins(kind, shape, features)
    for model in (single, whole):
        model.partial_fit(rows[:FIRST], y[:FIRST])
    whole.partial_fit(pd.DataFrame(rows[FIRST:]), y[FIRST:])
    long_ways, cut = [], Lesson.learn
    monkeypatch.setattr(Lesson, "learn", lambda *given: long_ways.append(1) or cut(*given))
    for k in range(FIRST, len(y)):
        if k % 50 == 0:
            assert_array_equal(outputs(single, rows[k]), outputs(single, rows[k : k + 2])[:1])
        single.partial_fit(rows[k], y[k] if k % 2 else [y[k]])
    assert len(long_ways) == 2 * (shape == "mixed")  # the first value of each empty column
    assert_same_state(single, whole)
    new = events(shape, 300, seed=1)[0][-80:]
    scores = np.concatenate([outputs(single, row) for row in new])
    assert_array_equal(scores, outputs(whole, pd.DataFrame(new)))


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize(
    "more",
    [
        {"half_life": 100},
        {"trackers": [LiveAUC()]},
        {"buffer": "rs", "stratify": False},
        {"max_fpr": 0.2, "pos_label": "no"},
    ],
    ids=lambda more: next(iter(more)),
)
def test_with_weights_sorted_text_labels_and_other_settings(features, more):
    rows, y, single, whole = twins(olp.AUCClassifier, "mixed", features, **more)
    y = np.array(["yes", "no"])[[0] * 100 + y[100:300] + [1] * 100]  # the second class comes late
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 1, 3], len(y))
    for model in (single, whole):
        model.partial_fit(rows[:FIRST], y[:FIRST])
    whole.partial_fit(rows[FIRST:], y[FIRST:], sample_weight=weights[FIRST:])
    for k in range(FIRST, len(y)):
        single.partial_fit(rows[k], y[k], sample_weight=weights[k])
    assert_same_state(single, whole)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [olp.AUCClassifier, olp.PairwiseRanker])
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize("shape", ["dates", "mixed", "text"])
def test_later_in_the_stream_where_most_events_are_only_counted(kind, features, shape):
    rows, y, single, whole = twins(kind, shape, features, 1500, buffer_size=16)
    single.partial_fit(rows[:1100], y[:1100])
    whole.partial_fit(rows[:1100], y[:1100]).partial_fit(rows[1100:], y[1100:])
    event = {}
    for k in range(1100, len(y)):
        event.update(rows[k - k % 3])  # one dict, changed in place between scoring and learning
        single.predict(event)
        event.update(rows[k])
        single.partial_fit(event, y[k])
    assert_same_state(single, whole)


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
def test_queries_and_stated_pairs_between_events(features):
    rows, y, single, whole = twins(olp.PairwiseRanker, "dates", features, 200)
    qid = np.arange(len(y)) // 7
    for model in (single, whole):
        model.partial_fit(rows[:FIRST], y[:FIRST], qid=qid[:FIRST])
        model.partial_fit_pairs(rows[0], rows[1])
    whole.partial_fit(rows[FIRST:], y[FIRST:], qid=qid[FIRST:])
    for k in range(FIRST, len(y)):
        single.partial_fit(rows[k], y[k], qid=[qid[k]])
    assert_same_state(single, whole)
    with pytest.raises(ValueError, match="began with qid"):
        single.partial_fit(rows[0], 1)


def test_dicts_after_a_frame_of_plain_numbers():
    rows, y, single, whole = twins(olp.AUCClassifier, "numbers", "linear")
    for model in (single, whole):
        model.partial_fit(pd.DataFrame(rows[:FIRST]), y[:FIRST])
    whole.partial_fit(pd.DataFrame(rows[FIRST:]), y[FIRST:])
    for row, label in zip(rows[FIRST:], y[FIRST:], strict=True):
        single.partial_fit(row, label)
    assert_same_state(single, whole)


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
@pytest.mark.parametrize(
    ("cells", "label", "weight", "words"),
    [
        ({"amount": "lots"}, 1, None, "column 'amount'"),
        ({"amount": np.inf}, 1, None, "column 'amount'"),
        ({"shop": ["a"]}, 1, None, "lists or records"),
        ({"time": "soon"}, 1, None, "not a date"),
        ({}, 2, None, "third class"),
        ({}, np.nan, None, "NaN"),
        ({}, None, None, "y is None"),
        ({}, [0, 1], None, "1 rows, but 2"),
        ({}, 1, -1.0, "sample_weight"),
    ],
)
def test_a_refused_event_changes_nothing(features, cells, label, weight, words):
    rows, y, model, same = twins(olp.AUCClassifier, "mixed", features, 30)
    model.fit(rows, y), same.fit(rows, y)
    with pytest.raises(ValueError, match=words):
        model.partial_fit(rows[0] | {"user": "new"} | cells, label, sample_weight=weight)
    assert_same_state(model, same)


def test_an_event_cannot_go_round_the_checks_of_the_model(tmp_path):
    rows, y, model, _ = twins(olp.AUCClassifier, "text", "effects", 60)
    model.fit(rows, y).save(tmp_path / "light.olp", buffers=False)
    with pytest.raises(ValueError, match="without its buffers"):
        olp.load(tmp_path / "light.olp").partial_fit(rows[0], 1)
    with pytest.raises(ValueError, match="'colour', which the first rows lacked"):
        model.partial_fit(rows[0] | {"colour": "red"}, 1)
    model.columns["shop"] = "ignore"
    with pytest.raises(ValueError, match="columns was"):
        model.partial_fit(rows[0], 1)


def test_true_is_not_remembered_as_one():
    rows = [{"code": code} for code in (1, True, "1", "x")] * 30
    model = olp.AUCClassifier(columns={"code": "category"}).fit(rows, [0, 1, 0, 0] * 30)
    one, true, text = (model.decision_function(row)[0] for row in rows[:3])
    assert one == text < true


def test_ctrl_c_waits_for_the_event(monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    rows, y, model, same = twins(olp.AUCClassifier, "mixed", "effects")
    with warnings.catch_warnings(action="ignore"):
        model.fit(rows, y), same.fit(rows, y).partial_fit(rows[0], 1)
    admit = (
        model._fitted.model.reservoir.admit
    )  # which the first event after an upkeep goes through
    monkeypatch.setattr(
        model._fitted.model.reservoir,
        "admit",
        lambda b: signal.raise_signal(signal.SIGINT) or admit(b),
    )
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(rows[0], 1)
    assert_same_state(model, same)
