import errno
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import olp
from olp._command import inspect, train
from olp._readers import text
from tests.cli.helpers import COMMAND, attempt, refusal, run, sales, stop_at, wait_for

TRAIN = "train a.csv b.csv --target label --model m.olp --checkpoint-every 250"
RESUME = "train --model m.olp --resume"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a.csv", "b.csv")):
        table = sales(700, seed)
        table.assign(shop=[f"s{seed}-{n // 9}" for n in range(700)]).to_csv(name, index=False)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "_PIECE", 1024)
    monkeypatch.setattr(text, "_MAX_LINES", 200)


def learned(path="m.olp"):
    """Everything that the model holds, bar the notes on its files."""
    model = olp.load(path)
    model.notes_ = {}
    if hasattr(model, "intercept_"):
        assert np.isfinite(model.intercept_)  # brings the cached calibration up to date
    model.save("bare.olp")
    return Path("bare.olp").read_bytes()


def uninterrupted(words=TRAIN):
    run(words.replace("m.olp", "whole.olp"))
    return learned("whole.olp")


@pytest.mark.slow
@pytest.mark.parametrize("row", [0, 100, 260, 700, 760, 1399])
def test_resume_needs_no_flag_and_ends_with_the_same_model(small_blocks, row):
    stop_at(row, TRAIN)
    out = run(RESUME)
    assert (f"after {row // 250 * 250:,} rows" in out) == (row >= 250)
    uninterrupted()
    assert Path("m.olp").read_bytes() == Path("whole.olp").read_bytes()
    assert not list(Path().glob("m.olp.*"))


@pytest.mark.slow
def test_many_crashes_with_the_same_command_each_time(small_blocks):
    words = f"{TRAIN} --report r.html --resume"
    for row in (300, 520, 530, 1100):
        stop_at(row, words)
    run(words)
    assert olp.load("m.olp").notes_["command"]["samples"][1]["n_seen"] > 200
    assert learned() == uninterrupted()
    assert "already" in run(words)
    assert learned() == uninterrupted()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["parquet", "folder", "json", "letor", "metric"])
def test_other_formats_and_tasks_resume(small_blocks, kind):
    words = "train rows --model m.olp --checkpoint-every 250"
    if kind == "letor":
        X = np.random.default_rng(0).normal(size=(700, 3))
        dump_svmlight_file(X, X[:, 0].round(), "rows", query_id=np.arange(700) // 30)
    elif kind == "json":
        pd.read_csv("a.csv").to_json("rows", orient="records")
        words += " --target label"
    else:
        pd.read_csv("a.csv").to_parquet(
            "rows", partition_cols=["city"] if kind == "folder" else None
        )
        words += " --target label" + " --task metric" * (kind == "metric")
    stop_at(600, words)
    assert "after 500 rows" in run(RESUME)
    assert learned() == uninterrupted(words)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint(small_blocks, number):
    result = stop_at(300, TRAIN.replace("250", "100000"), number)
    assert result.status == 128 + number
    assert result.err.endswith("olp train --model m.olp --resume\n")
    assert 300 < olp.load("m.olp").n_samples_seen_ < 700
    assert "is a checkpoint" in attempt("predict a.csv --model m.olp").err
    run(RESUME)
    assert learned() == uninterrupted()


def test_a_signal_that_a_library_turns_into_its_own_error(monkeypatch):
    def query(flags):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            raise RuntimeError("Query interrupted") from None

    monkeypatch.setattr(inspect, "run", query)
    assert attempt("inspect m.olp") == (128 + signal.SIGTERM, "", "olp: stopped.\n")


@pytest.mark.slow
@pytest.mark.parametrize("file", ["a.csv", "b.csv"])
def test_a_changed_input_is_refused(file):
    stop_at(300, TRAIN)
    before, original = Path("m.olp").read_bytes(), Path(file).read_bytes()
    Path(file).write_bytes(original.replace(b"True", b"TRUE", 1))
    assert f"{file} has changed" in refusal(RESUME)
    assert Path("m.olp").read_bytes() == before
    Path(file).write_bytes(original)
    run(RESUME)
    assert learned() == uninterrupted()


@pytest.mark.slow
def test_moved_files_are_known_by_their_content():
    expected = uninterrupted()
    stop_at(300, TRAIN)
    Path("a.csv").rename("c.csv")
    run(RESUME, "c.csv b.csv")
    assert learned() == expected


@pytest.mark.slow
def test_a_finished_model_takes_new_files_and_each_only_once():
    run(TRAIN.replace("b.csv", ""))
    finished = Path("m.olp").read_bytes()
    stop_at(1100, f"{RESUME} b.csv")
    assert Path("m.olp").read_bytes() == finished
    run(RESUME)
    run(RESUME, "a.csv b.csv")
    assert learned() == uninterrupted()
    Path("b.csv").write_bytes(Path("b.csv").read_bytes().replace(b"True", b"False"))
    assert "--fresh-input" in refusal(RESUME, "b.csv")
    run(RESUME, "b.csv --fresh-input")
    assert olp.load("m.olp").n_samples_seen_ == 2100


@pytest.mark.slow
@pytest.mark.parametrize("row", [0, 600])
def test_an_old_model_stands_until_the_new_one_is_finished(row):
    run("train b.csv --target member --model m.olp")
    old = Path("m.olp").read_bytes()
    stop_at(row, TRAIN)
    assert Path("m.olp").read_bytes() == old
    run(RESUME)
    assert learned() == uninterrupted()


@pytest.mark.slow
@pytest.mark.parametrize("row", ["cut,off\n", '1,"open\n' + "2,b\n" * 900], ids=["short", "quote"])
def test_a_bad_row_can_be_mended_and_the_run_resumed(small_blocks, row):
    expected, good = uninterrupted(), Path("b.csv").read_text(encoding="utf-8")
    Path("b.csv").write_text(good + row, encoding="utf-8")
    assert "line 702" in refusal(TRAIN)
    Path("b.csv").write_text(good.replace("True", "False", 1), encoding="utf-8")
    assert "has changed" in refusal(RESUME)
    Path("b.csv").write_text(good, encoding="utf-8")
    run(RESUME)
    assert learned() == expected


@pytest.mark.slow
def test_a_bad_cell_just_after_a_checkpoint_can_be_mended(small_blocks):
    expected, good = uninterrupted(), Path("b.csv").read_text(encoding="utf-8")
    lines = good.splitlines(keepends=True)
    lines[302] = "x" + lines[302]  # row 1,002 of the run
    Path("b.csv").write_text("".join(lines), encoding="utf-8")
    assert "line 303, column 'amount'" in refusal(TRAIN)
    Path("b.csv").write_text(good, encoding="utf-8")
    run(RESUME)
    assert learned() == expected


@pytest.mark.slow
@pytest.mark.parametrize("again", [RESUME, "train a.csv --target label --model m.olp --resume"])
@pytest.mark.parametrize("left", ["a model", "a checkpoint too"])
def test_after_a_bad_row_before_any_checkpoint_resume_makes_the_new_model(again, left):
    words, good = "train a.csv --target label --model m.olp", Path("a.csv").read_bytes()
    run("train b.csv --target label --model m.olp")
    if left != "a model":
        stop_at(600, TRAIN)
    Path("a.csv").write_bytes(good + b"cut,off\n")
    assert "line 702" in refusal(words)
    assert "line 702" in refusal(again)
    Path("a.csv").write_bytes(good)
    run(again)
    assert learned() == uninterrupted(words)


@pytest.mark.slow
def test_a_second_run_on_one_model_is_refused(monkeypatch):
    learn, refusals = train.Training._learn, []

    def learn_beside_another(self, rows):
        refusals.append(refusal(RESUME, "b.csv"))
        learn(self, rows)

    with monkeypatch.context() as patch:
        patch.setattr(train.Training, "_learn", learn_beside_another)
        run(TRAIN)
    assert all("Another olp train is writing m.olp" in one for one in refusals)
    assert len(refusals) > 1
    assert learned() == uninterrupted()


@pytest.mark.slow
def test_after_a_failed_save_resume_makes_the_new_model(monkeypatch):
    words = "train a.csv --target label --model m.olp"
    run("train b.csv --target label --model m.olp")
    sync = os.fsync

    def full_disk(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        assert "m.olp.previous: No space left" in refusal(words)
    assert "has not finished" in refusal(RESUME, "b.csv")
    run(words, "--resume")
    assert learned() == uninterrupted(words)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_failed_write_to_a_device_names_it():
    run(TRAIN)
    assert "/dev/full: No space" in refusal("predict a.csv --model m.olp -o /dev/full")


def test_the_drafts_of_a_killed_run_are_cleared():
    others = [".other.olp.0123abcd.tmp", ".m.olp.2.0123abcd.tmp"]
    for name in (".m.olp.0123abcd.tmp", ".m.olp.checkpoint.0123abcd.tmp", "m.olp.lock", *others):
        Path(name).touch()
    run(TRAIN)
    assert set(os.listdir()) == {"a.csv", "b.csv", "m.olp", *others}


@pytest.mark.slow
def test_a_model_without_buffers_holds_no_path(tmp_path):
    run(TRAIN, "--report r.html")
    olp.load("m.olp").save("python.olp", buffers=False)
    run(TRAIN, "--report r.html --no-buffers")
    for name in ("m.olp", "python.olp"):
        assert tmp_path.name.encode() not in Path(name).read_bytes()
    assert "a.csv, b.csv" in run("inspect m.olp")


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--seed 1", "--target member", "--loss hinge", "--positive ok"])
def test_resume_refuses_another_model_s_flags(flags):
    stop_at(300, TRAIN)
    assert flags.split()[0] in refusal(RESUME, flags)


def test_a_pipe_resumes_when_it_is_replayed(small_blocks):
    def piped(file, action):
        writer = threading.Thread(target=Path("pipe").write_bytes, args=[Path(file).read_bytes()])
        writer.start()
        result = action()
        writer.join()
        return result

    os.mkfifo("pipe")
    words = TRAIN.replace("a.csv b.csv", "pipe")
    piped("a.csv", lambda: stop_at(300, words))
    assert "has changed" in piped("b.csv", lambda: refusal(RESUME))
    piped("a.csv", lambda: run(RESUME))
    assert learned() == uninterrupted(words.replace("pipe", "a.csv"))


@pytest.mark.slow
@pytest.mark.parametrize("file", ["m.olp.plan", "m.olp"])
def test_kill_9(file):
    expected = uninterrupted()
    with subprocess.Popen([*COMMAND, *TRAIN.replace("250", "1").split()]) as job:
        wait_for(lambda: Path(file).exists() and Path(file).stat().st_size, job)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    run(RESUME, "--checkpoint-every 1000")
    assert learned() == expected


@pytest.mark.slow
def test_sigterm_while_a_pipe_is_silent():
    run(TRAIN)  # so that the process finds the kernels compiled
    words = "train a.csv - --target label --model new.olp --checkpoint-every 699"
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *words.split()], **pipes) as job:
        wait_for(Path("new.olp").exists, job)
        time.sleep(0.5)
        job.terminate()
        assert job.wait(60) == 128 + signal.SIGTERM
        assert b"Traceback" not in job.stderr.read()
    assert olp.load("new.olp").n_samples_seen_ == 700
