"""``--wait``: the command gives exactly what one ``replay`` of the same log gives."""

import copy
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import olp
from olp._readers import text
from olp._tables import pieces
from tests.cli.helpers import attempt, predictions, refusal, run, stop_at

pytestmark = pytest.mark.slow  # a live model's kernels take long to compile

TRAIN = "train past.csv --target label --model m.olp --wait 2d --known known --id id"
EVENT = ["time", "shop", "amount"]


def payments(n_rows=3000):
    """Each day one shop is hacked. Frauds are reported within a day."""
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.choice(30 * 86_400, n_rows, replace=False))
    time, shop = (
        pd.Timestamp("2025-06-01") + pd.to_timedelta(seconds, "s"),
        rng.integers(9, size=n_rows),
    )
    amount = rng.lognormal(3, 1, n_rows).round(2)
    risk = 3 * (shop == seconds // (3 * 86_400) % 9) + np.log(amount) + rng.logistic(size=n_rows)
    table = pd.DataFrame({"time": time, "shop": [f"s{n}" for n in shop], "amount": amount})
    return table.assign(
        label=np.where(risk > 6, "fraud", "ok"),
        known=(table.time + pd.Timedelta("20h")).where(risk > 6),
        id=[f"p{n}" for n in range(n_rows)],
    )


PAST, LATER = payments()[:2400], payments()[2400:]


def replayed(live, table):
    return live.replay(table[EVENT], table.label, table.known, table.id)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text, "_PIECE", 8192)
    monkeypatch.setattr(text, "_MAX_LINES", 500)
    monkeypatch.setattr(pieces, "_LOT_CELLS", 1)
    PAST.to_csv("past.csv", index=False)
    LATER.to_csv("later.csv", index=False)


@pytest.fixture(scope="module")
def twin():
    live = olp.LiveModel(wait="2d", random_state=0)
    replayed(live, PAST)
    return live


@pytest.fixture(scope="module")
def expected(twin):
    return replayed(copy.deepcopy(twin), LATER)


def test_training_is_a_replay_whose_waiting_events_can_be_labelled(twin):
    out = run(TRAIN, "--report r.html")
    assert str(twin.report()) in out
    assert "known at once" not in out
    assert f"{twin.report().overall['auc']:.3f}" in Path("r.html").read_text("utf-8")
    model = olp.load("m.olp")
    assert_array_equal(model.predict_proba(LATER), twin.predict_proba(LATER[EVENT]))
    assert model.classes_.tolist() == ["ok", "fraud"]
    assert model.label(PAST.id[PAST.label == "ok"].iloc[-1], "fraud") == "recorded"
    twin.save("python.olp")
    for name in ("m.olp", "python.olp"):
        shown = run("inspect", name)
        assert re.search(f"waiting +{twin.n_waiting_}\n", shown)
        assert "amount" in shown.partition("Weightiest")[2]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_run_resumes_whatever_the_order_of_its_file(twin, is_shuffled):
    if is_shuffled:
        PAST.sample(frac=1, random_state=0).to_csv("past.csv", index=False)
    stop_at(1500, f"{TRAIN} --checkpoint-every 700")
    assert "after 1,400 rows" in run("train --model m.olp --resume")
    assert_array_equal(olp.load("m.olp").predict_proba(LATER), twin.predict_proba(LATER[EVENT]))
    run("train later.csv --model m.olp --resume")
    assert olp.load("m.olp").n_samples_seen_ == 3000


def test_predict_and_evaluate_play_the_file_on_a_copy(twin, expected):
    run(TRAIN)
    twin.save("python.olp")
    before, auc = Path("m.olp").read_bytes(), roc_auc_score(LATER.label == "fraud", expected)
    order = np.random.default_rng(0).permutation(len(LATER))
    LATER.iloc[order].to_csv("shuffled.csv", index=False)
    for model in ("m.olp", "python.olp --target label --known known"):
        assert_array_equal(predictions("later.csv --model", model).probability, expected)
        assert_array_equal(predictions("shuffled.csv --model", model).probability, expected[order])
        found = json.loads(run("evaluate shuffled.csv --json --report r.html --model", model))
        assert found["auc"] == pytest.approx(auc)
    assert Path("m.olp").read_bytes() == before

    LATER[EVENT].to_csv("bare.csv", index=False)
    assert "no label is reported" in attempt("predict bare.csv --model m.olp").err
    unlabelled = copy.deepcopy(twin).observe(LATER[EVENT])
    assert_array_equal(predictions("bare.csv --model m.olp").probability, unlabelled)


def test_alerts_and_reasons_are_as_of_each_event(twin, expected):
    run(TRAIN)
    LATER[:20].to_csv("few.csv", index=False)
    written = predictions("few.csv --model m.olp --reasons 1 --alert-rate 0.3")
    assert_array_equal(written.alert, expected[:20] > twin.threshold_for(0.3))
    live = copy.deepcopy(twin)
    replayed(live, LATER[:19])
    last = live.explain(LATER[EVENT][19:20], top=1).iloc[0]
    assert written.reason_1[19] == last.reason_1
    assert_allclose(written.share_1[19], last.share_1, rtol=1e-3)


def test_deadlines_in_a_column_and_labels_for_positives_alone():
    due = PAST.time + pd.to_timedelta(2 + np.arange(len(PAST)) % 3, "D")
    table = PAST[EVENT].assign(due=due, label=PAST.label.where(PAST.label == "fraud"))
    table.to_csv("past.csv", index=False)
    assert "positive label 'fraud'" in run("train past.csv --target label --model m.olp --wait due")
    twin = olp.LiveModel(olp.AUCClassifier(pos_label="fraud"), wait="due", random_state=0)
    twin.replay(table.drop(columns="label"), table.label)
    assert_array_equal(olp.load("m.olp").predict_proba(LATER), twin.predict_proba(LATER[EVENT]))
    assert "lacks the column due" in refusal("predict later.csv --model m.olp")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--wait 7", "--wait '7' is not a duration"),
        ("--wait soon", "no column 'soon' for --wait"),
        ("--wait known --known known", "must not depend on the label"),
        ("--wait 2d --ignore time,known", "needs the time of each event.*--clock"),
        ("--wait 2d --no-buffers", "--no-buffers does not apply"),
        ("--known known", "Pass --wait too"),
        ("--wait 2d --known time --clock known --ignore id", "line 2, column 'known'.* missing"),
    ],
)
def test_bad_flags(flags, message):
    assert re.search(message, refusal("train past.csv --target label --model m.olp", flags))
    assert not list(Path().glob("m.olp*"))


def test_the_flags_that_a_first_try_lacks_are_named():
    PAST.assign(id=range(len(PAST)))[:300].to_csv("past.csv", index=False)
    said = run("train past.csv --target label --model m.olp --wait 2d")
    assert "if it is an id, pass --id" in said
    assert "if known says when a label arrived, pass --known, or it leaks" in said
    assert "pass --" not in run(TRAIN, "--model other.olp")


def test_dates_that_could_be_read_two_ways_get_one_line():
    PAST[:300].to_csv("past.csv", index=False, date_format="%d.%m.%Y %H:%M")
    assert "--date-format" in refusal(TRAIN)


def test_a_label_before_its_event_is_named_by_its_line():
    PAST.assign(known=PAST.known.mask(PAST.index == 1700, PAST.time[0])).to_csv("past.csv")
    assert re.search("label of .*past.csv, line 1702 comes at", refusal(TRAIN))
    pd.read_csv("past.csv")[::-1].to_csv("past.csv", index=False)
    assert "label of row 700 of the files comes at" in refusal(TRAIN)


def test_a_bad_time_of_a_label_is_named_by_its_column():
    PAST.drop(columns="known").assign(told="soon").to_csv("past.csv", index=False)
    assert "line 2, column 'told': 'soon'" in refusal(TRAIN, "--known told")


def test_an_id_that_many_events_share_is_refused():
    assert re.search(r"id of .*line \d+ is that of", refusal(TRAIN, "--id shop --ignore id"))


def test_ids_that_repeat_are_told_once():
    told = "rows that repeat an earlier"
    assert told not in attempt(TRAIN).err
    assert told not in attempt("predict later.csv --model m.olp").err
    pd.concat([PAST[-600:], LATER]).to_csv("later.csv", index=False)
    assert attempt("predict later.csv --model m.olp").err.count(f"{told} 'id'") == 1


def test_ids_that_start_again_in_a_later_file_are_refused():
    run(TRAIN)
    LATER.assign(id=PAST.id[:600].to_numpy()).to_csv("later.csv", index=False)
    for command in ("predict later.csv", "train later.csv --resume"):
        assert re.search("id of .*later.csv, line 2 is that of", refusal(command, "--model m.olp"))


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_rows_from_the_models_past_are_told(command):
    run(TRAIN)
    PAST[-600:].drop(columns="id").to_csv("seen.csv", index=False)
    told = f"seen.csv starts before {PAST.time.max()}"
    assert told in attempt(command, "seen.csv --model m.olp").err
    assert "starts before" not in attempt(command, "later.csv --model m.olp").err


def test_a_key_that_training_lacked_is_refused():
    run(TRAIN)
    with pytest.raises(ValueError, match="'colour', which the first rows lacked"):
        olp.load("m.olp").observe(LATER[EVENT].iloc[0].to_dict() | {"colour": "red"})
