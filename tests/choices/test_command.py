"""A recommender through the command gives what it gives in Python."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import olp
from olp.trackers import LiveHitRate
from tests.choices.logs import clubs, shop, state_of
from tests.cli.helpers import attempt, predictions, refusal, run, stop_at

LOG = clubs(700).rename(columns={"user": "who", "item": "what"})
PAST, NEXT = LOG[:500], LOG[500:]
TRAIN = "train log.csv --user who --item what --model m.olp"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PAST.to_csv("log.csv", index=False)


def in_python(**settings):
    return shop(user="who", item="what", **settings)


def assert_trained_as(model):
    np.testing.assert_equal(state_of(olp.load("m.olp"))["model"], state_of(model)["model"])


def test_train_and_inspect():
    assert "live hits" in run(TRAIN)
    assert_trained_as(model := in_python().fit(PAST))
    lines = run("inspect m.olp --top 1").splitlines()
    assert {"  items         60", "  words from    genres", "  rows seen     500"} <= set(lines)
    assert lines[-1].split()[1] == model.recommend("nobody").item[0]


def test_a_file_in_another_order_with_weights_and_its_own_dates():
    log = PAST.assign(n=PAST.index % 3, other=PAST.what).sort_values("time", ascending=False)
    log.to_csv("log.csv", sep=";", date_format="%d.%m.%y %H:%M:%S")
    out = run(
        TRAIN, "--weight n --ignore other --max-items 50 --date-format", ["%d.%m.%y %H:%M:%S"]
    )
    assert "not in time order" in out
    assert_trained_as(in_python(max_items=50).fit(log[list(LOG)], sample_weight=log.n))


def test_a_run_goes_on_after_a_crash_and_with_new_files():
    NEXT.to_json("next.jsonl", orient="records", lines=True, date_format="iso")
    stop_at(250, f"{TRAIN} --checkpoint-every 100")
    run("train --model m.olp --resume")
    run("train next.jsonl --model m.olp --resume")
    assert_trained_as(in_python().fit(LOG))


@pytest.mark.parametrize("by_command", [True, False])
def test_predict_and_evaluate(by_command):
    model = in_python().fit(PAST)
    run(TRAIN) if by_command else model.save("m.olp")
    users = ["user-1", "=stranger", "user-1"]
    pd.DataFrame({"who": users}).to_csv("users.csv", index=False)
    for _ in range(2):  # the second replaces the first
        run("predict users.csv --model m.olp --top 3 --reasons 1 -o top.parquet")
    wanted = model.recommend(users, 3, reasons=True)
    wanted.insert(2, "rank", [1, 2, 3] * 3)
    pd.testing.assert_frame_equal(pd.read_parquet("top.parquet"), wanted, check_dtype=False)
    assert list(predictions("users.csv --model m.olp").user[9:11]) == ["user-1", "'=stranger"]

    NEXT.to_csv("next.csv", index=False)
    np.testing.assert_array_equal(predictions("next.csv --model m.olp").score, model.predict(NEXT))
    last = predictions("next.csv --model m.olp --top 1 --id what").iloc[-1]
    best = model.recommend(NEXT.who.iloc[-1], 1, at=NEXT.time.iloc[-1])
    assert (last.what, last["item"], last.score) == (NEXT.what.iloc[-1], *best.iloc[0, 1:])

    NEXT.sort_values("time", ascending=False, kind="stable").to_csv("next.csv", index=False)
    found = model.watch(LiveHitRate(every=1)).partial_fit(NEXT).trackers_[0].report()
    assert found.n_baskets == NEXT.time.nunique() and found.hit_rate > 0.3
    assert json.loads(run("evaluate next.csv --model m.olp --json")) == {
        "rows": 200,
        "baskets": found.n_baskets,
        "hit_rate_at_10": found.hit_rate,
        "ndcg_at_10": found.ndcg,
    }


def test_a_pipe_of_users_goes_on_past_a_bad_row(monkeypatch):
    run(TRAIN)
    lines = b'{"who": "user-1"}\n{"who": null}\n{"who": "user-2"}\n'
    Path("users").write_bytes(lines)
    with open("users") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        result = attempt("predict - --model m.olp --top 1")
    assert result.status == 1 and "the id is missing" in result.err
    assert [line.split(",")[0] for line in result.out.splitlines()] == [
        "user",
        "user-1",
        "",
        "user-2",
    ]


def test_refusals():
    assert "both --user and --item" in refusal("train log.csv --user who --model m.olp")
    assert "no column 'sku' for --item" in refusal(TRAIN.replace("what", "sku"))
    assert "different columns" in refusal(TRAIN.replace("what", "who"))
    for flags in ("--target genres", "--loss hinge", "--report page.html"):
        assert "does not apply to a recommender" in refusal(TRAIN, flags)
    run(TRAIN)
    assert "does not apply" in refusal("predict log.csv --model m.olp --alert-rate 0.1")
    PAST.assign(who=PAST.who.mask(PAST.index == 7)).to_csv("log.csv", index=False)
    assert "line 9, column 'who': the id is missing" in refusal(TRAIN)
    assert_trained_as(in_python().fit(PAST))
