import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

import olp
from tests.cli.helpers import attempt, predictions, refusal, run
from tests.explaining.tables import FAMILIES, orders
from tests.explaining.test_suspects import shops

TRAIN = "train a.csv --target label --model m.olp"


def write(name, X, y):
    X.assign(label=y).to_csv(name, index=False)


def notes(*words):
    result = attempt(*words)
    assert result.status == 0, result.err
    return [line for line in result.err.splitlines() if line.startswith("olp: note")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.csv", *orders(2000))
    write("b.csv", *orders(600, seed=1, start="2025-04-01"))


def test_too_many_reasons_are_refused():
    run(TRAIN)
    assert "--reasons may be at most 10,000" in refusal(
        "predict b.csv --model m.olp --reasons 10001"
    )


@pytest.mark.slow
@pytest.mark.parametrize("features", FAMILIES)
def test_reasons_importances_and_pictures(features):
    assert not notes(TRAIN, "--no-buffers --report r.html --features", features)
    written = predictions("b.csv --model m.olp --reasons 2 --alert-rate 0.1")
    expected = olp.load("m.olp").explain(pd.read_csv("b.csv"), top=2)
    assert list(written)[2:] == ["alert", *expected.columns[:-1]]
    assert written.reason_2.tolist() == expected.reason_2.tolist()
    assert_allclose(written.share_1, expected.share_1, rtol=1e-3)
    shown = run("inspect m.olp --top 4")
    assert re.search(r"city=Oslo \(\+", shown)
    assert re.search(r"\d  note\n", shown)
    assert "urgent" not in shown + Path("r.html").read_text("utf-8")  # a word may be a name

    parts = re.findall(
        "<h3><bdi>(.*?)</bdi></h3>(.*?)</section>", Path("r.html").read_text("utf-8")
    )
    pictures = dict(parts)
    cities = re.findall("<bdi>(.*?)</bdi>", pictures["city"])
    assert (len(cities), cities[0], cities[-1]) == (4, "Oslo", "Kyiv")
    assert "A missing value adds" in pictures["noise"]
    amount, hour = (
        -np.array(re.findall(r",([\d.]+)", re.search('"curve" (.*?)/>', pictures[name])[1]), float)
        for name in ("amount", "hour of time")
    )
    assert np.corrcoef(amount, np.arange(len(amount)))[0, 1] > 0.9
    assert len(hour) == 24
    assert hour[:6].mean() > np.quantile(hour[6:], 0.8)


@pytest.mark.slow
def test_names_stay_text_in_a_spreadsheet_and_a_page():
    X, y = orders(2000)
    write("a.csv", X.rename(columns={"city": "=city()"}).replace("Oslo", "<b>Oslo"), y)
    run(TRAIN, "--report r.html")
    assert "'=city()=<b>Oslo" in set(predictions("a.csv --model m.olp --reasons 1").reason_1)
    assert "<bdi>&lt;b&gt;Oslo</bdi>" in Path("r.html").read_text("utf-8")


def test_sparse_features_are_counted_as_the_file_counts_them():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 3)), rng.integers(2, size=400)
    X[:, 0] = 2 * y - 1
    dump_svmlight_file(X, y, "a.svm", zero_based=False)
    dump_svmlight_file(X + np.array([0, 0, 9]), y, "b.svm", zero_based=False)
    (leak,) = notes("train a.svm --model m.olp")
    assert re.search("Feature 1 alone .* without it", leak)
    assert predictions("a.svm --model m.olp --reasons 1").reason_1.mode()[0][:10] == "feature 1="
    assert "'feature 3' have shifted" in notes("predict b.svm --model m.olp")[0]


def test_a_metric_has_no_reasons():
    run(TRAIN, "--task metric --ignore time,note")
    assert "no score" in refusal("predict b.csv --model m.olp --reasons 1")


def test_inspect_takes_a_metric_whose_buffer_holds_no_raw_rows():
    path = Path(__file__).parents[1] / "fixtures" / "format-1" / "more" / "landmarks-olp.olp"
    assert run("inspect", [str(path)]).startswith("MetricLearner")


def test_training_names_the_flags_for_suspect_columns():
    X, y = shops()
    write("a.csv", X.assign(**{"closed on": np.where(y, 3.0, np.nan)}), y)
    leak, ids = sorted(notes(TRAIN, "--features linear"))
    assert re.search("by being missing.* --ignore 'closed on'", leak)
    assert ids.endswith("--categorical shop.")
    assert not notes(TRAIN, ["--ignore", "closed on"], "--number shop --features linear")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["predict", "evaluate", "train --resume"])
def test_a_column_that_has_changed_is_mentioned(command):
    run(TRAIN)
    X, y = orders(600, seed=2, start="2025-05-01")
    write("c.csv", X.assign(amount=100 * X.amount, noise=None, city=X.city.str[:2]), y)
    assert not notes(command, "b.csv --model m.olp")
    shifted, missing, unseen = notes(command, "c.csv --model m.olp")
    assert "in c.csv, the values of 'amount' have shifted" in shifted
    assert re.search(r"'noise' is missing in 100% of the rows, against \d+% in training", missing)
    assert "100% of the values of 'city' were never seen" in unseen


def test_a_few_amounts_in_another_unit_are_mentioned():
    run(TRAIN)
    X, y = orders(600, seed=2)
    write("c.csv", X.assign(amount=X.amount.mask(X.index % 10 == 0, 1000 * X.amount)), y)
    assert re.search(
        r"1\d% of the values of 'amount' lie beyond", *notes("predict c.csv --model m.olp")
    )


@pytest.mark.slow
def test_a_change_in_a_pipe_is_mentioned(monkeypatch):
    run(TRAIN)
    text = orders(600, seed=2)[0].assign(amount=0).to_csv(index=False)
    with open("c.csv", "w") as file:
        file.write(text)
    with open("c.csv") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "'amount' have shifted" in notes("predict - --model m.olp")[0]


@pytest.mark.slow
def test_each_file_has_its_own_live_auc():
    X, y = orders(600, seed=1, start="2025-04-01")
    write("b.csv", X, np.random.default_rng(0).permutation(y))
    run(TRAIN, "--checkpoint-every 500")
    first = olp.load("m.olp").trackers_[0].report()
    shown = run("train b.csv --model m.olp --resume")
    own = float(re.search(r"b\.csv: live AUC (\S+) on its own rows", shown)[1])
    assert own == pytest.approx(0.5, abs=0.12)
    assert olp.load("m.olp").trackers_[0].report().auc > 0.7
    assert f"a.csv {first.auc:.4f}, b.csv {own:.4f}" in run("inspect m.olp")
