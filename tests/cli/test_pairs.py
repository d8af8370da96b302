"""Files in which each row is a pair."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import olp
from tests.cli.helpers import attempt, predictions, refusal, run
from tests.estimators.test_preferences import matches

WINNERS, LOSERS, _ = matches(1200)
WINNERS["age"], LOSERS["age"] = np.random.default_rng(0).integers(18, 36, (2, 1200)) + 0.5
ORDER = ["date", "surface", "player", "age"]
PAIRS = "--pair player winner loser --pair age winner_age loser_age"
TABLE = WINNERS[ORDER[:2]].assign(
    winner=WINNERS.player, loser=LOSERS.player, winner_age=WINNERS.age, loser_age=LOSERS.age
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("games.csv", index=False)


@pytest.fixture(scope="module")
def twin():
    return olp.PairwiseRanker(random_state=0).partial_fit_pairs(WINNERS, LOSERS)


def test_training_evaluating_and_predicting_match_python(twin):
    said = run("train games.csv --model m.olp", PAIRS)
    assert "pairs seen  1,200" in said
    assert str(round(olp.load("m.olp").trackers_[0].report().log_loss, 4)) in said
    chances = twin.predict_preference(WINNERS, LOSERS)
    assert_array_equal(predictions("games.csv --model m.olp").preference, chances)
    twin.save("python.olp")
    for words in ("--model m.olp", f"--model python.olp {PAIRS}"):
        measures = json.loads(run("evaluate games.csv --json", words))
        assert measures["log_loss"] == pytest.approx(-np.log(chances).mean())
        assert measures["accuracy"] == pytest.approx((chances > 0.5).mean())
    WINNERS.to_csv("players.csv", index=False)
    assert "--single" in refusal("predict players.csv --model m.olp")
    assert_array_equal(
        predictions("players.csv --model m.olp --single").score, twin.predict(WINNERS)
    )
    assert "player" in run("inspect m.olp")


@pytest.mark.slow
@pytest.mark.parametrize("answers", [(1, 0), ("Yes", "NO"), ("a_player", "b_player")])
def test_a_column_says_who_won(answers, twin):
    first_won = np.random.default_rng(1).random(len(TABLE)) < 0.5
    table = WINNERS[ORDER[:2]].assign(result=np.where(first_won, *answers).astype(object))
    for name in ORDER[2:]:
        table[f"a_{name}"] = np.where(first_won, WINNERS[name], LOSERS[name])
        table[f"b_{name}"] = np.where(first_won, LOSERS[name], WINNERS[name])
    pd.concat([table, table[-1:].assign(result="Tie (both bad)")]).to_csv("ab.csv", index=False)
    words = "train ab.csv --model m.olp --pair * a_* b_* --target result"
    assert "line 1202, column 'result': the label is missing, or is a tie" in refusal(words)
    run(words, "--skip-unlabelled")
    assert_array_equal(olp.load("m.olp").predict(WINNERS), twin.predict(WINNERS))
    chances = twin.predict_preference(WINNERS, LOSERS)
    found = predictions("ab.csv --model m.olp").preference[:-1]
    assert np.allclose(found, np.where(first_won, chances, 1 - chances))


def test_weights_kinds_and_resuming_with_another_format():
    table = TABLE.assign(n=np.arange(len(TABLE)) % 3)
    table[:700].to_csv("first.csv", index=False)
    table[700:].to_parquet("second.parquet")
    run("train first.csv --model m.olp --weight n --categorical winner_age", PAIRS)
    run("train second.parquet --model m.olp --resume --checkpoint-every 77")
    twin = olp.PairwiseRanker(columns={"age": "category"}, random_state=0)
    twin.partial_fit_pairs(WINNERS, LOSERS, table.n)
    assert_array_equal(olp.load("m.olp").predict(WINNERS), twin.predict(WINNERS))


@pytest.mark.parametrize("ages", ["winner_age loser_age", "WAge LAge", "ageOfWinner ageOfLoser"])
def test_columns_that_are_named_after_the_sides_are_paired_too(ages, twin):
    TABLE.set_axis([*TABLE.columns[:4], *ages.split()], axis=1).to_csv("games.csv", index=False)
    said = run("train games.csv --model m.olp --pair player winner loser")
    assert "= {} or {}".format(*ages.split()) in said
    found = predictions("games.csv --model m.olp").preference
    assert np.corrcoef(found, twin.predict_preference(WINNERS, LOSERS))[0, 1] > 0.99


def test_a_column_of_one_side_alone_is_refused():
    TABLE.drop(columns="loser_age").to_csv("games.csv", index=False)
    words = "train games.csv --model m.olp --pair player winner loser"
    assert "winner_age seems to describe one side" in refusal(words)
    run(words, "--ignore winner_age")


def test_a_model_of_plain_numbers():
    ranker = olp.PairwiseRanker().partial_fit_pairs(WINNERS[["age"]], LOSERS[["age"]])
    ranker.save("m.olp")
    found = predictions("games.csv --model m.olp --pair age winner_age loser_age").preference
    assert_array_equal(found, ranker.predict_preference(WINNERS[["age"]], LOSERS[["age"]]))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--pair player winner looser", "no column 'looser'"),
        ("--pair player winner winner", "twice"),
        ("--pair surface winner loser", "already has a column"),
        ("--pair * x_* y_*", "No column matches"),
        ("--pair x winner_* loser_*", "one in each word"),
        (f"{PAIRS} --task auc", "Leave out --task"),
        (f"{PAIRS} --target winner", "columns that --pair does not"),
        (f"{PAIRS} --target surface", "line 2, column 'surface'"),
    ],
)
def test_bad_flags(words, message):
    assert message in refusal("train games.csv --model m.olp", words)


def test_queries_get_a_live_ndcg_or_a_warning():
    table = WINNERS.assign(search=np.arange(len(TABLE)) // 40, clicked=WINNERS.age > 30)
    table.assign(clicked=1).to_csv("clicks.csv", index=False)
    table.astype({"clicked": int}).to_csv("shown.csv", index=False)
    words = "--model m.olp --target clicked --qid search"
    assert "learned nothing" in attempt("train clicks.csv", words).err
    assert "live NDCG   0.9" in run("train shown.csv", words)


def test_a_side_may_be_named_as_an_answer_is():
    games = pd.DataFrame({"x": ["Ann", "Bo"] * 50, "y": ["Bo", "Ann"] * 50, "won": ["x", "y"] * 50})
    games.to_csv("xy.csv", index=False)
    run("train xy.csv --model m.olp --target won --pair player x y")
    assert olp.load("m.olp").predict_preference({"player": "Ann"}, {"player": "Bo"}) > 0.9
    games.set_axis(["0", "1", "won"], axis=1).assign(won=[0, 1] * 50).to_csv("01.csv", index=False)
    assert "could mean either" in refusal("train 01.csv --model m.olp --target won --pair p 0 1")
