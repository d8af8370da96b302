"""``olp evaluate`` with weights and with two models, and the alerts of ``olp predict``."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import olp
from olp.metrics import compare_auc
from tests.cli.helpers import predictions, refusal, run, sales

TEST = sales(1000, seed=1).assign(w=np.random.default_rng(0).permutation(np.arange(1000) % 5))
IS_FRAUD = TEST.label == "fraud"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("models"))
        sales(1500).to_csv("train.csv", index=False)
        TEST.to_csv("test.csv", index=False)
        run("train train.csv --target label --model a.olp")
        run("train train.csv --target label --model b.olp --ignore city")
        run("train train.csv --target label --model ok.olp --positive ok")
        run("train train.csv --target amount --model rank.olp --task rank --features linear")
    return folder


@pytest.fixture(autouse=True)
def in_folder(trained, monkeypatch):
    monkeypatch.chdir(trained)


def measures(words):
    return json.loads(run("evaluate --json", words))


def scores(model):
    return predictions("test.csv --model", model).score


@pytest.mark.slow
def test_a_weight_counts_as_that_many_rows_but_gives_no_more_certainty():
    TEST.loc[TEST.index.repeat(TEST.w)].to_csv("repeated.csv", index=False)
    weighted, repeated = map(
        measures, ("test.csv --model b.olp --weight w", "repeated.csv --model b.olp")
    )
    for name in ("auc", "partial_auc", "average_precision", "precision_top_1_percent"):
        assert weighted[name] == pytest.approx(repeated[name])
    assert weighted["auc_low"] < repeated["auc_low"] < repeated["auc_high"] < weighted["auc_high"]
    assert weighted["auc"] != measures("test.csv --model b.olp")["auc"]
    run("evaluate test.csv --model b.olp --weight w --report page.html")


def test_a_weight_is_no_feature_of_a_model_without_names():
    olp.AUCClassifier().fit(TEST[["amount"]].to_numpy(), IS_FRAUD * 1).save("bare.olp")
    TEST[["amount", "w"]].assign(y=IS_FRAUD * 1).to_csv("bare.csv", index=False)
    found = measures("bare.csv --model bare.olp --target y --weight w")["auc"]
    assert found == pytest.approx(roc_auc_score(IS_FRAUD, TEST.amount, sample_weight=TEST.w))


@pytest.mark.parametrize("weight", ["", "--weight w"])
def test_two_models_are_compared(weight):
    found = measures(f"test.csv --model a.olp --model b.olp {weight}")
    weights = TEST.w if weight else None
    expected = compare_auc(IS_FRAUD, scores("a.olp"), scores("b.olp"), sample_weight=weights)
    assert [found[f"auc_difference{end}"] for end in ("", "_low", "_high")] == pytest.approx(
        expected
    )
    assert found["models"][1] == {"model": "b.olp", **measures(f"test.csv --model b.olp {weight}")}


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [("a", "b", "a.olp ranks better"), ("b", "a", "a.olp ranks better"), ("a", "a", "do not show")],
)
def test_the_verdict(first, second, verdict):
    assert verdict in run(f"evaluate test.csv --model {first}.olp --model {second}.olp")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate test.csv --model a.olp --model b.olp --model a.olp", "given 3 times"),
        ("evaluate test.csv --model a.olp --model b.olp --report r.html", "describes one model"),
        ("evaluate - --model a.olp --model b.olp", "save the pipe"),
        ("evaluate absent.csv --model a.olp --model b.olp", "No such file"),
        ("evaluate test.csv --model a.olp --model rank.olp", "rank.olp is a PairwiseRanker"),
        ("evaluate test.csv --model a.olp --model ok.olp", "ok.olp looks for 'ok'"),
        ("evaluate test.csv --model rank.olp --weight w", "--weight is for models of two"),
        ("evaluate test.csv --model a.olp --weight absent", "lacks the column absent"),
        ("evaluate test.csv --model b.olp --weight city", "a weight must be a number"),
        ("predict test.csv --model a.olp --alert-rate 5", "not a share from 0 to 1"),
        ("predict test.csv --model a.olp --alert-rate 0.1 --recall 0.5", "not allowed with"),
        ("predict test.csv --model rank.olp --recall 0.5", "--recall is for models of two"),
    ],
)
def test_refusals(words, message):
    assert message in refusal(words)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["a.olp", "ok.olp", "low.olp"])
def test_alerts(model):
    low = olp.AUCClassifier(pos_label="fraud", random_state=0)
    low.fit(sales(1500).drop(columns="label"), sales(1500).label).save("low.olp")
    positive = ~IS_FRAUD if model == "ok.olp" else IS_FRAUD
    by_rate, by_precision, by_recall = (
        predictions("test.csv --model", model, goal).alert == 1
        for goal in ("--alert-rate 0.2", "--precision 0.85", "--recall 0.6")
    )
    assert by_rate.mean() == pytest.approx(0.2, abs=0.06)
    assert positive[by_precision].mean() == pytest.approx(0.85, abs=0.08)
    assert by_recall[positive].mean() == pytest.approx(0.6, abs=0.1)
    assert "alert" not in predictions("test.csv --model", model)
