"""Every format trains and scores alike, from files and from slow pipes."""

import json
import os
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from pyarrow import parquet

import olp
from olp._readers import base, text
from tests.cli.helpers import COMMAND, attempt, predictions, refusal, run, sales, wait_for

TRAIN = "--target label --model m.olp"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales().to_csv("train.csv", index=False)


def scores(file, flags=""):
    return predictions(file, "--model m.olp", flags)["score"].to_numpy()


def as_lines(table):
    rows = ({k: v for k, v in row.items() if v == v} for row in table.to_dict("records"))
    return [json.dumps(row) + "\n" for row in rows]


def _zip(table, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.csv", table.to_csv(index=False))


def _folder(table, path):
    for number, start in enumerate(range(0, len(table), 50)):
        Path(path).mkdir(exist_ok=True)
        table[start : start + 50].to_parquet(f"{path}/part-{number}.parquet", index=False)


SAVERS = {
    "lines": lambda table, path: Path(path).write_text("".join(as_lines(table))),
    "array": lambda table, path: table.to_json(path, orient="records"),
    "arrow": lambda table, path: table.to_feather(path),
    "folder": _folder,
    "zip": _zip,
    "zstd": lambda table, path: Path(path).write_bytes(
        pa.compress(table.to_csv(index=False).encode(), "zstd", asbytes=True)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", SAVERS)
def test_every_format_gives_the_same_model_to_the_command_and_to_python(form):
    run("train train.csv", TRAIN)
    expected = scores("train.csv")
    SAVERS[form](sales(), "other")
    assert_array_equal(scores("other"), expected)
    run("train other", TRAIN)
    assert_array_equal(scores("train.csv"), expected)
    model = olp.AUCClassifier(random_state=0)
    for frame in olp.read_table(Path("other")):
        model.partial_fit(frame.drop(columns="label"), frame.label == "fraud")
    assert_array_equal(model.decision_function(sales()), expected)


def test_read_table_keeps_cells_as_they_are_written():
    Path("t.tsv").write_text(f'Title\nid\tnote\n{2**60 + 1}\t"a\n007\t\n')
    (frame,) = olp.read_table("t.tsv", skip=1)
    assert frame.to_dict("list") == {"id": [str(2**60 + 1), "007"], "note": ['"a', ""]}
    parquet.write_table(pa.table({"id": [2**60 + 1, None]}), "t.parquet")
    assert next(olp.read_table("t.parquet")).id[0] == 2**60 + 1
    Path("t.svm").write_text("1 1:2\n")
    with pytest.raises(ValueError, match="LIBSVM"):
        next(olp.read_table("t.svm"))


def test_a_model_of_a_raw_frame_from_python_serves_the_command():
    table = sales()
    model = olp.AUCClassifier(columns={"age": "category"})
    model.fit(table.drop(columns="label"), table.label == "fraud").save("m.olp")
    assert_array_equal(scores("train.csv"), model.decision_function(table))
    table.assign(label=table.label == "fraud").to_csv("test.csv")
    result = json.loads(run("evaluate test.csv --model m.olp --target label --json --report r"))
    assert result["auc"] == pytest.approx(model.score(table, table.label == "fraud"))
    assert re.search("category +city, age", run("inspect m.olp"))


def test_the_arrow_files_of_polars():
    table = pl.from_pandas(sales()).with_columns(pl.col("city").cast(pl.Categorical))
    pl.concat([table, table[:3].with_columns(label=pl.lit(""))]).write_ipc("rows.arrow")
    assert "3 without a label" in run("train rows.arrow", TRAIN, "--skip-unlabelled --report r")
    assert_array_equal(scores("rows.arrow")[:600], olp.load("m.olp").decision_function(table))


def test_flags_name_the_kinds_and_slots_make_the_model_linear():
    table = sales().assign(note=["red fox", "red hen"] * 300, zip=["0420", "420"] * 300)
    table.assign(when=20240101 + np.arange(600) % 28).to_csv("train.csv", index=False)
    flags = "--text note --number zip,day --date when --date-format %Y%m%d --slots 16"
    run("train train.csv", TRAIN, flags)
    model = olp.load("m.olp")
    kinds = [model.kinds_[name] for name in ("note", "zip", "day", "when")]
    assert (kinds, model.features_) == (["text", "number", "number", "date"], "linear")
    assert "zip has codes such as 0420" in run("train train.csv", TRAIN)


@pytest.mark.parametrize("day", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("trained_on", ["%Y-%m-%d", "%d/%m/%Y"])
def test_one_date_format_serves_columns_with_and_without_the_hour(trained_on, day):
    times = pd.date_range("2024-03-01", periods=600, freq="5h")
    for name, form in (("train.csv", trained_on), ("new.csv", day)):
        dates = {"day": times.strftime(f"{form} %H:%M"), "due": times[::-1].strftime(form)}
        sales().assign(**dates).to_csv(name, index=False)
    run("train train.csv", TRAIN)
    assert_array_equal(scores("new.csv", f"--date-format {day}"), scores("train.csv"))


def test_text_counts_as_one_feature():
    rng = np.random.default_rng(0)
    words = rng.choice(list("abcdefghij"), (600, 4))
    table = pd.DataFrame({"x": rng.normal(size=600), "note": list(map(" ".join, words))})
    table.assign(label=(words == "a").any(axis=1)).to_csv("train.csv", index=False)
    run("train train.csv", TRAIN, "--text note --report r.html")
    assert "note" in run("inspect m.olp --top 1").splitlines()[-1]


def test_a_linear_model_points_out_integer_ids():
    rng = np.random.default_rng(0)
    ids = rng.choice(rng.integers(10**5, 10**6, 50), 600)
    sales().assign(shop=ids).to_csv("train.csv", index=False)
    assert re.search("shop may hold ids.*--categorical", run("train train.csv", TRAIN, "--slots 8"))


def test_values_that_training_never_saw_are_noted_once():
    run("train train.csv", TRAIN)
    sales().assign(city="OSL").to_csv("new.csv", index=False)
    assert attempt("predict new.csv --model m.olp").err.count("'city' were never seen") == 1


def test_records_with_lists_and_keys_that_come_late(monkeypatch):
    monkeypatch.setattr(base.Reader, "n_head_rows", 100)
    monkeypatch.setattr(text, "_PIECE", 1024)
    monkeypatch.setattr(text, "_MAX_LINES", 50)
    events = [
        {"x": n % 7, "tags": [n], "device": {"os": "ab"[n % 2], "id": n}, "label": n % 7 > 3}
        | ({"coupon": "c", "extra": 1} if n > 200 else {})
        for n in range(400)
    ]
    Path("e.jsonl").write_text("\n".join(map(json.dumps, events)))
    words = f"train e.jsonl {TRAIN} --ignore device --categorical coupon"
    assert re.search("line 202: .*'extra'.*--ignore", attempt(words).err)
    assert re.search(r"device.os, device.id, .*tags \(lists\)", run(words, "--ignore extra"))
    kinds = olp.load("m.olp").kinds_
    assert (kinds["x"], kinds["coupon"]) == ("number", "category")
    Path("other.jsonl").write_text('{"y": 1}\n')
    assert "lacks the columns x, coupon" in refusal("predict other.jsonl --model m.olp")


def test_a_partition_is_a_column_only_if_its_folder_is_named():
    sales().to_parquet("d", partition_cols=["member"])
    run("train d", TRAIN)
    assert olp.load("m.olp").kinds_["member"] == "number"
    files = sorted(map(str, Path("d").glob("*/*")))
    assert "member is left out" in run("train", files, TRAIN)


@pytest.mark.parametrize("flags", ["", "--no-header --target 0"])
def test_vowpal_wabbit_s_format(flags):
    lines = [
        f"{1 if row.label == 'fraud' else -1} {n % 2} 'r{n}|n amount:{row.amount} |c {row.city}\n"
        for n, row in enumerate(sales().itertuples())
    ]
    Path("rows.vw").write_text("".join(lines), encoding="utf-8")
    assert "300 of weight zero" in run("train rows.vw --model m.olp", flags)
    assert json.loads(run("evaluate rows.vw --model m.olp --json"))["auc"] > 0.8
    assert "c^Oslo" in run("inspect m.olp")
    Path("new.vw").write_text("".join(line.split("'")[1] for line in lines), encoding="utf-8")
    out = predictions("new.vw --model m.olp --id tag")
    assert out.tag[1] == "r1"
    assert_array_equal(out.score, scores("rows.vw"))
    assert "learned from Vowpal" in refusal("predict train.csv --model m.olp")


def test_the_model_remembers_how_its_files_were_written():
    table = sales().replace("東京", "Köln")
    table.to_csv("utf.csv", index=False)
    for name, rows in (("train.csv", table), ("some.csv", table[:50])):
        rows.to_csv(name, index=False, encoding="cp1252", sep="~")
    run("train train.csv", TRAIN, "--encoding cp1252 --delimiter ~")
    expected = olp.load("m.olp").decision_function(table)
    assert_array_equal(scores("train.csv"), expected)
    assert "--encoding cp1252" in refusal("predict some.csv --model m.olp")
    assert_array_equal(predictions("some.csv --model m.olp --encoding cp1252").score, expected[:50])
    assert_array_equal(scores("utf.csv"), expected)


def test_files_joined_by_cat():
    Path("twice.csv").write_bytes(Path("train.csv").read_bytes() * 2)
    assert "1 repeating the header" in run("train twice.csv", TRAIN)
    assert len(scores("twice.csv")) == olp.load("m.olp").n_samples_seen_ == 1200


def test_a_path_through_a_link_is_the_one_that_the_shell_would_open():
    Path("far/inner").mkdir(parents=True)
    Path("link").symlink_to("far/inner")
    sales(300).to_csv("far/train.csv", index=False)
    run("train link/../train.csv", TRAIN, "--report link/../r.html")
    assert olp.load("m.olp").n_samples_seen_ == 300
    assert Path("far/r.html").exists()


def test_a_carriage_return_in_an_id_stays_in_its_cell():
    run("train train.csv", TRAIN)
    sales(2).assign(id=["a\r=1+1", "\r=2"]).to_parquet("new.parquet")
    run("predict new.parquet --model m.olp --id id -o out.csv")
    assert pd.read_csv("out.csv").id.tolist() == ["a\r=1+1", "'\r=2"]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="Windows cannot tell what a pipe holds")
def test_a_slow_pipe_is_learned_and_answered_as_it_comes():
    lines = as_lines(sales())
    Path("all.jsonl").write_text("".join(lines))
    run("train all.jsonl --target label --model whole.olp")
    expected = olp.load("whole.olp").decision_function(sales())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    train = [*COMMAND, "train", "-", *TRAIN.split(), "--checkpoint-every", "250"]
    with subprocess.Popen(train, **pipes) as job:
        job.stdin.write("".join(lines[:300]))
        wait_for(Path("m.olp").exists, job)
        job.kill()
    subprocess.run([*train, "--resume"], input="".join(lines), text=True, check=True)
    with subprocess.Popen([*COMMAND, "predict", "-", "--model", "m.olp"], **pipes) as job:
        for row in range(5):
            job.stdin.write(lines[row])
            if not row:
                assert job.stdout.readline() == "score,probability\n"
            assert float(job.stdout.readline().split(",")[0]) == pytest.approx(expected[row])
    assert job.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("task", ["auc", "metric"])
def test_fit_reads_the_columns_that_the_command_read(task):
    table = sales()
    run("train train.csv", TRAIN, "--ignore age --categorical member --task", task)
    model = olp.load("m.olp")
    kinds = {name: kind for name, kind in model.kinds_.items() if kind != "ignore"}
    merged = olp.merge([olp.load("m.olp"), olp.load("m.olp")])
    for model in (olp.load("m.olp"), merged) * 2:
        model.fit(table, table.label)
        assert model.kinds_ == kinds | {"age": "ignore", "label": "ignore"}


def test_the_clock_can_be_named():
    sales().assign(due="2025-01-01").to_csv("two.csv", index=False)
    assert "clock       due" in run("train two.csv", TRAIN)
    assert "clock       day" in run("train two.csv", TRAIN, "--clock day")


@pytest.mark.parametrize(
    "options",
    [{"delimiter": "ab"}, {"header": "no"}, {"skip": -1}, {"encoding": "klingon"}, {"quoting": 1}],
    ids=lambda options: next(iter(options)),
)
def test_read_table_refuses_a_bad_option_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        olp.read_table("train.csv", **options)


def test_read_table_takes_the_command_s_words():
    sales().to_csv("tabs.txt", sep="\t", index=False)
    assert next(olp.read_table("tabs.txt", delimiter="tab")).shape == sales().shape
    assert list(next(olp.read_table("tabs.txt", columns=["label", "age"]))) == ["label", "age"]
    with pytest.raises(ValueError, match="lacks town"):
        next(olp.read_table("tabs.txt", columns=["town"]))
    with pytest.raises(FileNotFoundError):
        olp.read_table("absent.csv")


def test_evaluate_follows_pos_label_and_knows_a_training_file():
    table = sales()
    run("train train.csv", TRAIN)
    model = olp.AUCClassifier(pos_label="fraud", random_state=0)
    model.fit(table.drop(columns="label"), table.label).save("python.olp")
    both = attempt("evaluate train.csv --target label --model m.olp --model python.olp --json")
    first, second = json.loads(both.out)["models"]
    assert first["positives"] == second["positives"] == (table.label == "fraud").sum()
    assert second["average_precision"] == pytest.approx(first["average_precision"], abs=0.01)
    assert "m.olp has learned train.csv" in both.err
    written = predictions("train.csv --model python.olp")
    assert_array_equal(written.probability, model.predict_proba(table)[:, 0])


def test_an_alert_rate_that_is_far_off_is_noted():
    run("train train.csv", TRAIN)
    sales(seed=1).to_csv("like.csv", index=False)
    sales(seed=1).assign(amount=400).to_csv("small.csv", index=False)
    assert "flagged" not in attempt("predict like.csv --model m.olp --alert-rate 0.1").err
    assert "about 60" in attempt("predict small.csv --model m.olp --alert-rate 0.1").err


def test_a_model_of_a_file_of_numbers_takes_matrices():
    table = sales().assign(id=range(600))[["id", "amount", "member", "label"]]
    table.to_csv("numbers.csv", index=False)
    run("train numbers.csv", TRAIN, "--ignore id")
    X = table[["amount", "member"]].to_numpy(float)
    twin = olp.load("m.olp").partial_fit(table, table.label == "fraud")
    for rows in (X, scipy.sparse.csr_matrix(X)):
        model = olp.load("m.olp").partial_fit(rows, table.label == "fraud")
        assert_array_equal(model.decision_function(rows), twin.decision_function(table))
