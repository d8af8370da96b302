"""``olp train --scheduler``, against a real cluster."""

import socket
from concurrent.futures import CancelledError
from dataclasses import replace

import dask
import numpy as np
import pandas as pd
import pytest

import olp
from olp._command import cluster
from olp._command.main import main
from olp._command.record import Record
from olp._readers import text
from olp.distributed._partitions import Place
from tests.cli.test_late import payments
from tests.distributed.cluster import loopback_cluster
from tests.distributed.test_merge import table


@pytest.fixture(scope="module")
def address():
    with loopback_cluster() as local:
        yield local.scheduler_address


@pytest.fixture(autouse=True)
def early_rounds(monkeypatch):
    monkeypatch.setattr("olp.distributed._rounds.LEAST_ROWS", 400)


def make_frame(n_rows):
    X, _, signal = table(n_rows)
    town = np.random.default_rng(0).choice(["Oslo", "Rome"], n_rows)
    label = np.where(signal + 2 * (town == "Rome") > 2, "fraud", "fine")
    return pd.DataFrame(X, columns=list("abcde")).assign(town=town, label=label)


def write(folder, frames, suffixes=("csv", "parquet")):
    paths = [str(folder / f"{k}.{suffixes[k % len(suffixes)]}") for k in range(len(frames))]
    for frame, path in zip(frames, paths, strict=True):
        (frame.to_csv if path.endswith("csv") else frame.to_parquet)(path, index=False)
    return paths


def train(paths, model, *flags):
    return main(["train", *paths, "--model", str(model), "--target", "label", *flags])


@pytest.mark.parametrize("features", ["auto", "linear"])
def test_files_of_one_class_and_town_each_give_an_ordinary_model(
    address, tmp_path, capsys, features
):
    frame = make_frame(9000)
    test, frame = frame[6000:], frame[:6000]
    parts = [part for _, part in frame.groupby(["label", "town"])]
    parts[0] = pd.concat([parts[0], parts[0][:7].assign(label="")])
    paths, path = write(tmp_path, [*parts, frame[:0]]), tmp_path / "model.olp"
    flags = ("--scheduler", address, "--skip-unlabelled", "--report", str(tmp_path / "run.html"))
    assert train(paths, path, *flags, "--features", features) == 0
    assert "7 without a label" in capsys.readouterr().out
    assert (
        train(write(tmp_path, [frame], ["all.csv"]), tmp_path / "alone.olp", "--features", features)
        == 0
    )

    model, alone = olp.load(path), olp.load(tmp_path / "alone.olp")
    record = Record.of(model)
    assert model.n_samples_seen_ == record.n_rows == 6000
    assert dict(record.labels) == frame["label"].value_counts().to_dict()
    X, y = test.drop(columns="label"), test["label"]
    assert model.score(X, y) > alone.score(X, y) - 0.003 > 0.95

    # A value that workers would have hashed must not be given another slot by a later run.
    later = write(tmp_path, [test.assign(town="Lima")], ["later.csv"])
    assert main(["train", *later, "--model", str(path), "--resume"]) == 0
    resumed = olp.load(path)
    assert resumed.n_samples_seen_ == 9000
    if features == "linear":
        for one in (model, resumed):
            assert len(one.columns_.slots.blocks[5].keys) == 2  # of Oslo and Rome
    assert main(["evaluate", later[0], "--model", str(path)]) == 0


def test_a_file_of_many_chunks_is_learned_once_through(address, tmp_path):
    frame = pd.DataFrame({"row": np.arange(70_000.0), "label": np.arange(70_000) % 3 == 0})
    path = tmp_path / "model.olp"
    flags = ("--scheduler", address, "--features", "linear")
    assert train(write(tmp_path, [frame, frame]), path, *flags) == 0
    model = olp.load(path)
    assert model.n_samples_seen_ == 140_000
    assert Record.of(model).n_positive == 2 * frame["label"].sum()
    assert model._fitted.model.linear.scales.mean[0] == pytest.approx(frame["row"].mean(), rel=1e-3)


@pytest.mark.parametrize("n_rows", [199, 200])
def test_rounds_are_for_enough_rows(address, tmp_path, n_rows):
    paths, path = write(tmp_path, [make_frame(n_rows)] * 2), tmp_path / "model.olp"
    assert train(paths, path, "--scheduler", address, "--features", "linear") == 0
    assert Record.of(olp.load(path)).on_cluster == (n_rows == 200)


def test_a_ranker_from_libsvm_files(address, tmp_path):
    _, X, signal = table(600)
    lines = [
        f"{round(signal[i])} qid:{i // 10} " + " ".join(f"{j + 1}:{x}" for j, x in enumerate(X[i]))
        for i in range(600)
    ]
    paths = [tmp_path / f"{k}.txt" for k in range(2)]
    for k, path in enumerate(paths):
        path.write_text("\n".join(lines[300 * k : 300 * k + 300]) + "\n")
    model = tmp_path / "model.olp"
    assert main(["train", *map(str, paths), "--model", str(model), "--scheduler", address]) == 0
    assert olp.load(model).score(X, signal, qid=np.arange(600) // 10) > 0.9


@pytest.mark.parametrize("features", ["auto", "linear"])
def test_a_bad_cell_on_a_worker_is_named_and_nothing_is_saved(address, tmp_path, capsys, features):
    frame = make_frame(200)
    spoiled = frame.astype({"a": object})
    spoiled.loc[150, "a"] = "oops"
    paths = write(tmp_path, [frame, spoiled], ["csv"])
    assert train(paths, tmp_path / "model.olp", "--scheduler", address, "--features", features) == 1
    assert "1.csv, line 152" in capsys.readouterr().err
    assert not list(tmp_path.glob("model.olp*"))


@pytest.mark.parametrize(
    "flags",
    [
        "--ignore known,id",
        "--ignore known,id --features linear --half-life 500",
        "--ignore known,id --features linear --checkpoint-every 700",
        pytest.param("--wait 2d --known known --id id", marks=pytest.mark.slow),
    ],
)
def test_one_learner_gives_the_plain_commands_model(address, tmp_path, capsys, monkeypatch, flags):
    monkeypatch.setattr(text, "_PIECE", 8192)
    monkeypatch.setattr(text, "_MAX_LINES", 100)
    monkeypatch.setattr(cluster, "_TURN_BYTES", 10_000)  # so a file takes several turns
    frame, runs = payments(2100), []
    paths = write(tmp_path, [frame[k : k + 700] for k in range(0, 2100, 700)])
    for more in ([], ["--scheduler", address]):
        path = tmp_path / f"{len(more)}.olp"
        assert train(paths[:2], path, *flags.split(), *more) == 0
        assert train(paths[2:], path, "--resume", *more) == 0
        said = [stream.replace(str(path), "") for stream in capsys.readouterr()]
        runs.append((said, olp.load(path).predict_proba(frame[["time", "shop", "amount"]])))
    assert "live AUC" in runs[1][0][1]
    np.testing.assert_equal(*runs)


def test_pairs_are_read_on_the_workers_too(address, tmp_path):
    frame = make_frame(300)[["a", "b", "town"]].rename(columns={"a": "won_x", "b": "lost_x"})
    words = ["train", *write(tmp_path, [frame, frame]), "--pair", "x", "won_x", "lost_x", "--model"]
    paths = [str(tmp_path / name) for name in ("alone.olp", "spread.olp")]
    assert main([*words, paths[0]]) == main([*words, paths[1], "--scheduler", address]) == 0
    rows = frame.assign(x=frame.won_x)
    np.testing.assert_array_equal(*(olp.load(path).predict(rows) for path in paths))


@pytest.mark.slow
def test_a_recommenders_log_is_read_on_the_workers_too(address, tmp_path):
    log = payments(600).assign(item=lambda its: its.amount // 10)[["time", "shop", "item"]]
    files = write(tmp_path, [log[300:], log[:300]])
    words = ["train", *files, "--user", "shop", "--item", "item", "--model"]
    paths = [str(tmp_path / name) for name in ("alone.olp", "spread.olp")]
    assert main([*words, paths[0]]) == main([*words, paths[1], "--scheduler", address]) == 0
    np.testing.assert_array_equal(*(olp.load(path).predict(log) for path in paths))


def test_a_workers_note_reaches_the_user(address, tmp_path, capsys):
    frame, paths = make_frame(100), [str(tmp_path / f"{k}.jsonl") for k in range(2)]
    for part, path in zip([frame, frame.drop(columns="a")], paths, strict=True):
        part.to_json(path, orient="records", lines=True)
    assert train(paths, tmp_path / "model.olp", "--scheduler", address) == 0
    assert "1.jsonl lack a" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["-"], "must be files"),
        (["--scheduler", " "], "it is empty"),
    ],
)
def test_what_cannot_run_on_a_cluster_is_refused(address, tmp_path, capsys, flags, reason):
    paths, path = write(tmp_path, [make_frame(50)]), tmp_path / "model.olp"
    assert train(paths, path) == 0
    before = path.read_bytes()
    assert train(paths, path, "--scheduler", address, *flags) == 1
    assert reason in capsys.readouterr().err
    assert path.read_bytes() == before


def test_a_scheduler_that_does_not_answer(tmp_path, capsys):
    paths = write(tmp_path, [make_frame(50)])
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert train(paths, tmp_path / "model.olp", "--scheduler", address) == 1
    assert "No Dask scheduler answers" in capsys.readouterr().err


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_lost_scheduler_points_to_resume_only_after_a_checkpoint(
    address, tmp_path, capsys, monkeypatch, has_checkpoint
):
    paths, path = write(tmp_path, [make_frame(100)] * 2), tmp_path / "model.olp"
    chunks, opened = cluster._Readers.chunks, []

    def lost_at_the_second_file(readers, file, start):
        opened.append(file)
        if opened.count(paths[1]) == 2:  # the first reading only checks the rows' order
            raise CancelledError
        return chunks(readers, file, start)

    monkeypatch.setattr(cluster._Readers, "chunks", lost_at_the_second_file)
    flags = ["--checkpoint-every", "60"] * has_checkpoint
    assert train(paths, path, "--scheduler", address, *flags) == 1
    way_on = "Carry on with" if has_checkpoint else "Train again"
    assert f"went away. {way_on}" in capsys.readouterr().err
    if has_checkpoint:
        assert main(["train", "--model", str(path), "--resume"]) == 0
        assert olp.load(path).n_samples_seen_ == 200


def test_a_worker_that_sees_another_file_refuses_it(tmp_path):
    path = tmp_path / "model.olp"
    assert train(write(tmp_path, [make_frame(50)]), path) == 0
    model = olp.load(path)
    record = Record.of(model)
    feed = cluster.Feed(model, record.schema, {}, labelled=True)
    with pytest.raises(ValueError, match="finds another file"):
        cluster._File(replace(record.inputs[0], fingerprint="0:0"), feed).feed_to(model, Place(), 9)
    with pytest.raises(ValueError, match="finds another file"):
        cluster._read(b"", replace(record.inputs[0], fingerprint="0:0"), None, 9)
