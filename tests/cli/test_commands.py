import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_wine
from sklearn.metrics import ndcg_score, roc_auc_score

import olp
from olp._command.arguments import PARAMETERS
from olp._command.evaluate import _top_precision
from olp._command.tasks import TASKS
from olp._explain.charts import Scored
from olp._explain.overview import spread
from tests.cli.helpers import COMMAND, attempt, predictions, refusal, run, sales

TRAIN = "train train.csv --target label --model m.olp"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales().to_csv("train.csv", index=False)
    sales(400, seed=1).to_csv("test.csv", index=False)


def scores(file="test.csv", flags=""):
    return predictions(file, "--model m.olp", flags)["score"].to_numpy()


def test_train_says_what_it_read():
    result = attempt(TRAIN)
    for line in ("numbers +amount, age, member", "categories +city", "dates +day"):
        assert re.search(line, result.out)
    assert "positive label 'fraud', against 'ok'" in result.out
    assert "live AUC" in result.err
    assert sorted(os.listdir()) == ["m.olp", "test.csv", "train.csv"]


def test_the_command_and_python_agree():
    run(TRAIN)
    table, test = pd.read_csv("train.csv"), pd.read_csv("test.csv")
    assert_array_equal(olp.load("m.olp").decision_function(test), scores())
    twin = olp.AUCClassifier(random_state=0)
    twin.fit(table.drop(columns="label"), table.label == "fraud")
    assert_array_equal(twin.decision_function(test), scores())


def test_labels_that_sort_the_right_way_reach_python():
    table = sales().replace({"fraud": "yes", "ok": "no"})
    table.to_csv("train.csv", index=False)
    run(TRAIN)
    assert olp.load("m.olp").partial_fit(table, table.label).classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize(("fraud", "ok"), [(0, 1), (False, True)])
def test_python_cannot_mistake_the_files_labels_for_their_opposites(fraud, ok):
    table = sales().assign(label=lambda table: table.label.map({"fraud": fraud, "ok": ok}))
    table.to_csv("train.csv", index=False)
    run(f"{TRAIN} --positive {fraud}")
    model = olp.load("m.olp")
    assert model.score(table, table.label.map({fraud: "positive", ok: "other"})) > 0.85
    with pytest.raises(ValueError, match="mixes text and numbers"):
        model.partial_fit(table, table.label)


def test_evaluate_agrees_with_scikit_learn():
    run(TRAIN)
    result = json.loads(run("evaluate test.csv --model m.olp --json"))
    positive, score = sales(400, seed=1).label == "fraud", scores()
    assert result["auc"] == pytest.approx(roc_auc_score(positive, score))
    assert 0.85 < result["auc_low"] < result["auc"] < result["auc_high"]
    assert result["partial_auc"] == pytest.approx(roc_auc_score(positive, score, max_fpr=0.05))
    assert result["precision_top_1_percent"] == positive[np.argsort(-score)[:4]].mean()
    assert f"{result['auc']:.4f}" in run("evaluate test.csv --model m.olp")


def test_ties_at_the_cut_share_its_places():
    positive, score = np.zeros((2, 200))  # so the top 1% is two rows
    positive[:2], score[:4] = 1, [2, 1, 1, 1]
    assert _top_precision(Scored(positive > 0, score, score, np.ones(200))) == pytest.approx(2 / 3)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--no-buffers", "--features nonlinear"])
def test_inspect_ranks_features_by_effect_and_not_by_unit(flags):
    run(TRAIN, flags)
    shown = run("inspect m.olp --top 2")
    assert re.search("rows seen +600", shown)
    assert [line.split()[1] for line in shown.splitlines()[-2:]] == ["amount", "city=Oslo"]


def test_spread_is_the_standard_deviation():
    X = np.array([[0, 1e9 + 1, np.nan], [0, 1e9 + 2, 2], [3, 1e9 + 6, 4]])
    assert_allclose(spread(X, np.ones(3)), np.nan_to_num(X, nan=3).std(axis=0))


def _parquet(table, path):
    table.assign(day=pd.to_datetime(table.day)).to_parquet(path)


def _european(table, path):
    days = pd.to_datetime(table.day).dt.strftime("%d.%m.%Y")
    table.assign(day=days).to_csv(path, index=False, sep=";", decimal=",")


def _untidy(table, path):
    labels = [f" {name.upper()} " if n % 3 else name for n, name in enumerate(table.label)]
    untidy = table.assign(label=labels, city=table.city + " ").rename(columns=str.title)
    Path(path).write_text("Sales\n\n" + untidy.to_csv() + ",,,,,,\n", encoding="utf-8-sig")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("save", "flags"),
    [(_parquet, ""), (_european, "--decimal , --date-format %d.%m.%Y"), (_untidy, "")],
)
def test_other_forms_of_a_table_train_and_score_alike(save, flags):
    run(TRAIN)
    expected = scores("train.csv")
    save(sales(), "other")
    assert_array_equal(scores("other", flags), expected)
    run("train other --target label --model m.olp", flags)
    assert_array_equal(scores("other"), expected)


def test_no_header_with_and_without_the_label():
    run(TRAIN)
    expected, test = scores(), sales(400, seed=1)
    test.drop(columns="label").to_csv("bare.csv", index=False, header=False)
    assert_array_equal(scores("bare.csv", "--no-header"), expected)
    sales().to_csv("train.csv", index=False, header=False)
    run("train train.csv --no-header --target -1 --model m.olp")
    assert_array_equal(scores("bare.csv"), expected)
    frame = pd.read_csv("bare.csv", header=None)
    assert_array_equal(olp.load("m.olp").decision_function(frame), expected)


def test_predict_keeps_ids_as_written_and_formulas_as_text():
    run(TRAIN)
    ids = ["007", str(2**53 + 1), "=1+1", "-5", "@a", 'a,"b"', "NA", ""]
    sales(8).assign(**{"=id": ids}).iloc[:, ::-1].to_csv("new.csv", index=False)
    run("predict new.csv --model m.olp --id =id --id amount -o out.csv")
    out = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert out.columns.tolist() == ["'=id", "amount", "score", "probability"]
    assert out["'=id"].tolist() == [*ids[:2], "'=1+1", "-5", "'@a", *ids[5:]]
    assert_array_equal(out.score.map(float), olp.load("m.olp").decision_function(sales(8)))


def test_predict_on_no_rows_gives_a_header():
    run(TRAIN)
    sales()[:0].to_csv("none.csv", index=False)
    assert run("predict none.csv --model m.olp") == "score,probability\n"


def test_one_class_a_file():
    table = sales()
    for label in ("ok", "fraud"):
        table[table.label == label].to_csv(f"{label}.csv", index=False)
    out = run("train ok.csv --target label --model m.olp fraud.csv")
    assert "positive label 'fraud'" in out
    assert "they are reordered" in out
    assert "mislead" not in out
    assert json.loads(run("evaluate test.csv --model m.olp --json"))["auc"] > 0.85


def test_one_label_against_the_rest():
    run("train train.csv --target city --positive OSLO --model m.olp")
    result = json.loads(run("evaluate test.csv --model m.olp --json"))
    assert result["positives"] == (sales(400, seed=1).city == "Oslo").sum()


def test_weights_and_parameters_reach_the_estimator():
    table = sales()[["amount", "age", "label"]].assign(w=np.arange(600) % 3)
    table.to_csv("train.csv", index=False)
    run(TRAIN, "--weight w --seed 5 --buffer-size 64 --loss hinge --eta0 0.5 --average false")
    twin = olp.AUCClassifier(random_state=5, buffer_size=64, loss="hinge", eta0=0.5, average=False)
    twin.fit(table[["amount", "age"]], table.label == "fraud", sample_weight=table.w)
    assert_array_equal(olp.load("m.olp").coef_, twin.coef_)


def test_every_parameter_is_a_flag():
    names = {
        name
        for task in map(TASKS.get, ("auc", "rank", "metric"))
        for name in getattr(olp, task.estimator)().get_params()
    }
    # --seed and --positive; the command brings its own tracker, and a pass is a FILE.
    assert names - {"random_state", "pos_label", "trackers", "n_passes", "columns"} == set(
        PARAMETERS
    )


def test_a_column_with_no_name_is_left_out():
    table = sales(1200)
    table.assign(key=[f"k{n}" for n in range(1200)], n=range(1200)).to_csv("train.csv")
    out = run(TRAIN, "--ignore day,member --categorical age")
    assert "n counts the rows" in out
    kinds = {"amount": "number", "city": "category", "age": "category", "n": "number"}
    kinds["key"] = "category"
    assert {n: kind for n, kind in olp.load("m.olp").kinds_.items() if kind != "ignore"} == kinds


def graded(n_rows=400):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4)).round(3)
    return X, np.digitize(X[:, 0] + 0.3 * rng.normal(size=n_rows), [0, 1]), np.arange(n_rows) // 20


def test_libsvm_with_a_wider_test_file():
    X, y, _ = graded()
    dump_svmlight_file(X[:, :3], y > 0, "train.svm", zero_based=False)
    dump_svmlight_file(X, y > 0, "test.svm", zero_based=False)
    run("train train.svm --model m.olp")
    twin = olp.AUCClassifier(random_state=0).fit(X[:, :3], y > 0)
    assert_array_equal(scores("test.svm"), twin.decision_function(X[:, :3]))
    assert run("inspect m.olp --top 1").endswith("feature 1\n")
    assert "LIBSVM" in refusal("predict test.csv --model m.olp")


def test_ranking_from_letor_and_from_a_table():
    X, y, queries = graded()
    dump_svmlight_file(X, y, "rows.txt", query_id=queries)
    pd.DataFrame(X).add_prefix("x").assign(y=y, q=queries + 2**53).to_csv("rows.csv", index=False)
    expected = olp.PairwiseRanker(random_state=0).fit(X, y, qid=queries).predict(X)
    ndcg = ndcg_score((2**y - 1).reshape(20, 20), expected.reshape(20, 20), k=10)
    for file, flags in (("rows.txt", ""), ("rows.csv", "--target y --qid q")):
        run("train", file, "--model m.olp", flags)
        assert_array_equal(scores(file), expected)
        result = json.loads(run("evaluate", file, "--model m.olp --json"))
        assert (result["queries"], result["ndcg_at_10"]) == (20, pytest.approx(ndcg))


def test_metric():
    wine = load_wine(as_frame=True).frame.sample(frac=1, random_state=0)
    wine.assign(cellar=["a", "b"] * 89).to_csv("wine.csv", index=False)
    run("train wine.csv --target target --task metric --n-components 3 --model m.olp --report r")
    model = olp.load("m.olp")
    assert model.n_features_in_ < 25
    assert_allclose(predictions("wine.csv --model m.olp"), model.transform(pd.read_csv("wine.csv")))
    assert json.loads(run("evaluate wine.csv --model m.olp --json"))["neighbour_accuracy"] > 0.9


def test_a_model_from_python_is_served_by_name():
    table, test = sales(), sales(400, seed=1)
    model = olp.AUCClassifier().fit(table[["age", "amount"]], table.label)
    model.save("m.olp")
    assert_array_equal(scores(), -model.decision_function(test[["age", "amount"]]))  # of "fraud"
    assert "--target" in refusal("evaluate test.csv --model m.olp")
    result = json.loads(run("evaluate test.csv --model m.olp --target label --json"))
    assert result["auc"] == pytest.approx(model.score(test[["age", "amount"]], test.label))
    assert run("inspect m.olp --top 1").endswith("amount\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train nowhere.csv --target label --model m.olp", "nowhere.csv: No such file"),
        ("train . --target label --model m.olp", "directory"),
        ("train train.csv --model m.olp", "--target: amount, city"),
        ("train train.csv --target lable --model m.olp", "no column 'lable'.*label"),
        ("train train.csv --target city --model m.olp", "--positive"),
        ("train train.csv --target label --model no/m.olp", "folder .*no does not exist"),
        ("train train.csv --target label --model train.csv", "overwritten"),
        ("train --model other.olp --resume", "no other.olp to resume"),
        (f"{TRAIN} --positive frod --checkpoint-every 100", "'frod'.*'fraud'"),
        (f"{TRAIN} --ignore nothing", "no column 'nothing' for --ignore"),
        (f"{TRAIN} --weight age", r"line \d+, column 'age'.*weight"),
        (f"{TRAIN} --qid city --task auc", "--task rank"),
        (f"{TRAIN} --task rank", "line 2, column 'label'.*relevance"),
        (f"{TRAIN} --loss best", "loss.*'best'"),
        (f"{TRAIN} --buffer-size many", "buffer_size"),
        (f"{TRAIN} --n-components 2", "--n-components does not apply"),
        (f"{TRAIN} --checkpoint-every 0", "--checkpoint-every"),
        (f"{TRAIN} --encoding klingon", "klingon"),
        (f"{TRAIN} --date-format %Q", "%Q"),
        (f"{TRAIN} --colour", "--colour.*olp train --help"),
        ("predict test.csv --model train.csv", "train.csv"),
        ("predict test.csv --model m.olp -o m.olp", "overwritten"),
        ("predict test.csv --model m.olp --id key", "no column 'key' for --id"),
        ("evaluate test.csv --model m.olp --target city", "third label"),
        ("inspect none.olp", "none.olp: No such file"),
    ],
)
def test_a_mistake_gets_one_line_and_harms_no_model(words, message):
    run(TRAIN)
    before = Path("m.olp").read_bytes()
    assert re.search(message, refusal(words))
    assert Path("m.olp").read_bytes() == before
    assert not Path("m.olp.plan").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cell", "message", "mend"),
    [
        ("amount", "oops", "line 402, column 'amount': 'oops'.*--missing oops", "--missing oops"),
        ("day", "soon", "line 402, column 'day'.*--categorical day", "--categorical day"),
        ("label", "", "line 402, column 'label'.*--skip-unlabelled", "--skip-unlabelled"),
        ("label", "maybe", "'maybe'.*--positive", "--positive fraud"),
    ],
)
def test_a_bad_cell_s_mend_works(name, cell, message, mend):
    table = sales().astype(object)
    table.loc[400, name] = cell
    table.to_csv("train.csv", index=False)
    assert re.search(message, refusal(TRAIN))
    assert not Path("m.olp").exists()
    run(TRAIN, mend)
    assert olp.load("m.olp").n_samples_seen_ == 600 - (not cell)


def test_a_failed_predict_leaves_its_output_alone():
    run(TRAIN)
    Path("out.csv").write_text("score\n1\n")
    sales().drop(columns="city").to_csv("new.csv", index=False)
    assert "lacks the column city" in refusal("predict new.csv --model m.olp -o out.csv")
    sales().assign(age="old").to_csv("new.csv", index=False)
    assert "'old'" in refusal("predict new.csv --model m.olp -o out.csv")
    assert Path("out.csv").read_text() == "score\n1\n"
    assert not list(Path().glob("*.partial"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.curves = [], "", []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        attributes = dict(attributes)
        assert not {"src", "href"} & set(attributes)
        if attributes.get("class") == "curve":
            self.curves.append(
                np.array([p.split(",") for p in attributes["points"].split()], float)
            )

    def handle_data(self, data):
        self.text += data


def drawn_area(curve):
    x, y = ((curve - curve[0]) / (curve[-1] - curve[0])).T
    return np.trapezoid(y, x)


@pytest.mark.slow
def test_reports_keep_names_as_text_and_draw_the_true_curve():
    name, label = "<script>a()</script>", "<img src=x>\x1b[2J"
    sales(3000).rename(columns={"amount": name}).replace("fraud", label).to_csv("train.csv")
    assert "\x1b" not in run(TRAIN, "--report train.html")
    auc = json.loads(run("evaluate train.csv --model m.olp --json --report test.html"))["auc"]
    training, evaluation = Page("train.html"), Page("test.html")
    # Beside the measures, a curve each for the amount, the age and the day.
    assert (training.tags.count("svg"), evaluation.tags.count("svg")) == (4 + 3, 3 + 3)
    assert name in training.text
    assert "<img src=x>" in training.text
    assert not {"script", "img"} & {*training.tags, *evaluation.tags}
    assert drawn_area(evaluation.curves[0]) == pytest.approx(auc, abs=0.002)
    assert drawn_area(training.curves[1]) == pytest.approx(auc, abs=0.03)


@pytest.mark.slow
def test_the_report_does_not_flatter_a_model_that_memorised_noise():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 200)).round(2)).add_prefix("x")
    table.assign(label=rng.integers(2, size=400)).to_csv("train.csv", index=False)
    run(TRAIN, "--report r.html")
    assert json.loads(run("evaluate train.csv --model m.olp --json"))["auc"] > 0.7
    assert drawn_area(Page("r.html").curves[1]) < 0.6


def test_help_imports_nothing_heavy():
    words = [sys.executable, "-X", "importtime", *COMMAND[1:], "train", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "--buffer-size" in done.stdout
    assert not re.search(r"\b(numpy|pandas|pyarrow|tqdm)\b", done.stderr)


@pytest.mark.slow
def test_stdin_in_and_a_closed_pipe_out():
    run(TRAIN)
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    sales(20_000).to_csv("many.csv", index=False)
    with (
        open("many.csv") as rows,
        subprocess.Popen(
            [*COMMAND, "predict", "-", "--model", "m.olp"], stdin=rows, **pipes
        ) as job,
    ):
        assert job.stdout.readline() == b"score,probability\n"
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == (b"", 0)
