"""Training on Dask: its accuracy, its speed on two cores, and an estimate for ten billion rows.

The timed tables pin processes to cores, and need Linux.
"""

import contextlib
import logging
import math
import os
import pickle
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
from distributed import Client, LocalCluster
from pyarrow import csv

import olp
import olp.distributed
from benchmarks.command_line import numbers
from benchmarks.datasets import BINARY, Data, load_events, splits
from benchmarks.harness import OLP, Rows, Run, mean_and_worst, table, usage
from benchmarks.linear import aucs, gaps, ours, split_sets
from benchmarks.streams import STREAMS
from olp._estimators import merging
from olp.distributed._partitions import Place, Schedule, opening_quota

N_FILES = 8
# As the manual advises. Under Dask's own setting every array gets new pages of memory.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": "268435456", "MALLOC_MMAP_THRESHOLD_": "33554432"}
# What the estimate assumes.
ALL_ROWS, FILE_ROWS, BYTES_A_SECOND, TASK_SECONDS, FAN_IN = 10**10, 2_500_000, 1.25e9, 1e-3, 8


def slices(n_rows: int, n_parts: int) -> list[slice]:
    return [slice(k * n_rows // n_parts, (k + 1) * n_rows // n_parts) for k in range(n_parts)]


def merged(X: Any, y: np.ndarray, **params: Any) -> olp.AUCClassifier:
    """Eight models, each trained apart on one stretch of the rows."""
    models = [
        olp.AUCClassifier(random_state=0, **params).begin(X).partial_fit(X[part], y[part])
        for part in slices(len(y), N_FILES)
    ]
    return olp.merge(models, random_state=0)


def effects_changes(run: Run, name: str) -> list[float]:
    """From the AUC of a plain fit: on Dask, and merged."""
    frame, y = load_events(run, name)
    frame, cut = frame.drop(columns=["known", "due"], errors="ignore"), len(y) * 4 // 5
    test, model = (frame[cut:], y[cut:]), olp.AUCClassifier(features="effects", random_state=0)
    rows = dd.from_pandas(frame[:cut].assign(label=y[:cut]), npartitions=N_FILES)
    on_dask = olp.distributed.fit(model, rows.drop(columns="label"), rows["label"]).score(*test)
    plain = model.fit(frame[:cut], y[:cut]).score(*test)
    return [on_dask - plain, merged(frame[:cut], y[:cut], features="effects").score(*test) - plain]


def correlated(n_rows: int) -> Data:
    """Columns that need many steps, and enough rows for the rounds to grow wide."""
    rng = np.random.default_rng(1)
    hidden = rng.standard_normal((n_rows, 50))
    mix = rng.standard_normal((50, 50)) * np.logspace(0, -1.5, 50)[:, None]
    signal = hidden @ rng.normal(0, 0.3, 50) + rng.logistic(size=n_rows)
    return hidden @ mix, (signal > 3).astype(np.int64)


def rounds_changes(n_rows: int) -> dict[str, float]:
    ((X, y), test), changes = next(splits(*correlated(n_rows), 1)), {}
    model = olp.AUCClassifier(random_state=0)
    plain = model.fit(X, y).score(*test)
    for title, order in (("shuffled", slice(None)), ("sorted", y.argsort(kind="stable"))):
        for n_parts in (8, 32):
            size = math.ceil(len(y) / n_parts)
            rows = da.from_array(X[order], (size, -1)), da.from_array(y[order], size)
            changes[f"{n_parts} {title}"] = olp.distributed.fit(model, *rows).score(*test) - plain
    return changes


@table()
def accuracy(run: Run) -> Rows:
    names = (*STREAMS, "cards", "answers", "hotel")
    on_dask, apart = zip(*(effects_changes(run, name) for name in names), strict=True)
    sets = split_sets(run, BINARY)
    linear = aucs(lambda X, y, X_test: merged(X, y).decision_function(X_test), sets)
    yield ["Model", "Mean change in AUC", "Worst"]
    yield ["effects, Dask", *mean_and_worst(dict(zip(names, on_dask, strict=True)))]
    yield ["effects, `merge`", *mean_and_worst(dict(zip(names, apart, strict=True)))]
    yield ["linear, Dask", *mean_and_worst(rounds_changes(run.rows(2 * 10**6)))]
    yield ["linear, `merge`", *mean_and_worst(gaps(linear, aucs(ours, sets)))]


def event_files(run: Run, folder: Path) -> list[Path]:
    """Half a year of coupons each: the one year, four times over."""
    (frame, y), paths = load_events(run, "coupons"), [folder / f"{k}.csv" for k in range(N_FILES)]
    for k, path in enumerate(paths):
        year = frame.assign(time=frame["time"] + np.timedelta64(53 * (k // 2), "W"), label=y)
        half = year[slices(len(y), 2)[k % 2]]
        csv.write_csv(pa.Table.from_pandas(half, preserve_index=False), path)
    return paths


def number_files(run: Run, folder: Path) -> list[Path]:
    """A million rows of 50 numbers each: the same ones, starting at different places."""
    paths = [folder / f"{k}.csv" for k in range(N_FILES)]
    csv.write_csv(numbers(run.rows(10**6)), paths[0])
    header, body = paths[0].read_bytes().split(b"\n", 1)
    for k, path in enumerate(paths):
        cut = body.index(b"\n", k * len(body) // N_FILES) + 1
        with open(path, "wb") as file:
            file.writelines([header + b"\n", memoryview(body)[cut:], memoryview(body)[:cut]])
    return paths


def head_of(path: Path) -> Path:
    """Enough of a file to load every kernel."""
    with open(path, "rb") as file:
        (head := path.with_suffix(".head.csv")).write_bytes(file.read(30_000_000) + file.readline())
    return head


def train(paths: list[Path], client: Client | None = None) -> np.ndarray:
    """Seconds on the clock, of the command's CPU, and of the workers'. It writes ``model.olp``."""

    def workers_cpu() -> float:
        return sum(client.run(time.process_time).values()) if client else 0.0

    command = [*OLP, "train", *paths, "--target", "label", "--model", paths[0].parent / "model.olp"]
    if client:
        command += ["--scheduler", client.scheduler.address]
    else:
        command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]
    before = workers_cpu()
    return np.array([*usage(command, **MALLOC)[:2], workers_cpu() - before])


@contextlib.contextmanager
def two_workers() -> Iterator[Client]:
    """Processes on loopback. Each has one core, for its reading threads too."""
    os.environ.update(MALLOC)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        pids = client.run(os.getpid).values()
        for pid, core in zip(pids, sorted(os.sched_getaffinity(0)), strict=False):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), {core})
        yield client


@table(timed=True, digits=2)
def speed(run: Run) -> Rows:
    """The command's start-up counts. The workers are running already, and have loaded olp."""
    yield ["Model", "One core, s", "Two workers, s", "Speed-up"]
    for model, write in (("effects", event_files), ("linear", number_files)):
        with tempfile.TemporaryDirectory() as folder:
            paths, turns = write(run, Path(folder)), range(run.repeats(3))
            heads = [head_of(path) for path in paths[:4]]
            os.sync()
            with two_workers() as client:
                train(heads[:2])
                train(heads, client)
                times = [[train(paths, one)[0] for one in (None, client)] for _ in turns]
        plain, spread = np.median(times, axis=0).tolist()
        yield [model, plain, spread, plain / spread]


def timed(job: Any, *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return job(*arguments), time.process_time() - start


def parts(paths: list[Path]) -> dict[str, float]:
    """CPU seconds and megabytes, with a model that has learned four files."""
    train([head_of(paths[0])])
    short, long = (train(paths[:n_files])[1] for n_files in (1, 4))
    base, rows = olp.load(paths[0].parent / "model.olp"), csv.read_csv(paths[4])
    base = olp.merge([base], random_state=0)  # without its tracker
    for _ in range(2):  # the first time loads the kernels
        branch, to_copy = timed(merging.Branch, base, 1, 100)
        branch.model.partial_fit(rows.drop_columns("label"), rows["label"].to_numpy())
        update, to_subtract = timed(branch.update)
        pooled, to_pool = timed(merging.pool, [update] * FAN_IN, base, 0)
        to_add = timed(merging.apply_update, base, pooled, 0)[1]
        data, to_send = timed(pickle.dumps, base)
    return {
        "µs a row": 1e6 * (long - short) / (3 * len(rows)),
        "bytes a row": paths[4].stat().st_size / len(rows),
        "a turn, s": to_copy + to_subtract,
        "pooling 8, s": to_pool,
        "a new model, s": to_add + 2 * (to_send + timed(pickle.loads, data)[1]),
        "model, MB": len(data) / 1e6,
        "update, MB": len(pickle.dumps(update)) / 1e6,
    }


def estimated(cost: dict[str, float], n_workers: int) -> float:
    """Seconds of the real schedule, with nothing overlapping. One worker sends the model to all."""
    schedule = Schedule(ALL_ROWS // FILE_ROWS, 0, 2**21, False)
    model, update = 1e6 * cost["model, MB"], 1e6 * cost["update, MB"]
    a_row = cost["µs a row"] / 1e6 + cost["bytes a row"] / BYTES_A_SECOND
    learning, syncing = 0.0, 0.0
    while quotas := schedule.next_round(sum(place.n_read for place in schedule.places)):
        busy = np.zeros(min(n_workers, len(quotas)))
        for k, quota in quotas.items():
            before = schedule.places[k].n_read
            n_read = min(before + (quota or opening_quota(FILE_ROWS)), FILE_ROWS)
            schedule.record(k, Place(n_read, FILE_ROWS, n_read == FILE_ROWS))
            # A turn scans its file up to its place, which is counted as half of learning it.
            busy[busy.argmin()] += (n_read - before / 2) * a_row + cost["a turn, s"]
        learning, n_parts = learning + busy.max(), len(quotas)
        syncing += cost["a new model, s"] + 3 * len(quotas) * TASK_SECONDS
        syncing += (len(busy) + 3) * model / BYTES_A_SECOND  # and by way of the command
        while n_parts > 1:  # a level of the tree; pooled updates may reach a model's size
            n_pools, size = math.ceil(n_parts / FAN_IN), max(model, update)
            a_pool = cost["pooling 8, s"] + FAN_IN * size / BYTES_A_SECOND
            syncing += math.ceil(n_pools / n_workers) * a_pool
            n_parts = n_pools
    return learning + syncing


def one_learner(paths: list[Path]) -> np.ndarray:
    """CPU seconds a row, of the command and of the workers, in the files after the first."""
    n_rows = sum(len(csv.read_csv(path)) for path in paths[1:4])
    with two_workers() as client:
        train([head_of(path) for path in paths[:2]], client)
        runs = [[train(paths[:n_files], client) for n_files in (1, 4)] for _ in range(3)]
    short, long = np.median(runs, axis=0)
    return (long - short)[1:] / n_rows


@table(timed=True, digits=2)
def estimate(run: Run) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        own, theirs = one_learner(event_files(run, Path(folder)))
        cost = parts(number_files(run, Path(folder)))
    yield ["Model", "Learner, µs a row", "Workers, µs a row", "Hours on 10 workers", "On 100"]
    hours = (ALL_ROWS * max(own, theirs / n_workers) / 3600 for n_workers in (10, 100))
    yield ["effects", 1e6 * own, 1e6 * theirs, *hours]
    hours = (estimated(cost, n_workers) / 3600 for n_workers in (10, 100))
    yield ["linear", "", cost["µs a row"], *hours]
