"""`olp train --scheduler` on eight CSV files, against the plain command pinned to one core.

``effects`` and ``linear`` time one model each, and need Linux. ``accuracy`` compares held-out AUC
with one pass. ``estimate`` works out time and traffic for ten billion rows, from measured parts.
"""

import argparse
import contextlib
import math
import os
import pickle
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client
from pyarrow import csv

import olp
from benchmarks.command_line import OLP, make_table
from benchmarks.distributed import slices, workers
from benchmarks.harness import print_table
from olp._estimators import merging
from olp.distributed._partitions import Place, Schedule, opening_quota

N_FILES = 8
# As the manual advises. Under Dask's own setting every array gets new pages of memory.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": "268435456", "MALLOC_MMAP_THRESHOLD_": "33554432"}
# What the estimate assumes.
ALL_ROWS, FILE_ROWS, BYTES_A_SECOND, TASK_SECONDS, FAN_IN = 10**10, 2_500_000, 1.25e9, 1e-3, 8


def events(data: Path, name: str) -> pd.DataFrame:
    return pd.read_parquet(data / f"streams/{name}.parquet")


def write(frames: list[pd.DataFrame], folder: Path) -> list[Path]:
    paths = [folder / f"{k}.csv" for k in range(len(frames))]
    for frame, path in zip(frames, paths, strict=True):
        csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), path)
    return paths


def event_files(data: Path, folder: Path) -> list[Path]:
    """Half a year of coupons each: the one year, four times over."""
    frame = events(data, "coupons")
    years = [frame.assign(time=frame["time"] + pd.Timedelta(weeks=53 * k)) for k in range(4)]
    return write([year[half] for year in years for half in slices(len(frame), 2)], folder)


def number_files(folder: Path) -> list[Path]:
    """A million rows of 50 numbers each: the same ones, starting at different places."""
    table, paths = make_table(1_000_000, 50), [folder / f"{k}.csv" for k in range(N_FILES)]
    csv.write_csv(table.rename_columns({"y": "label"}), paths[0])
    header, body = paths[0].read_bytes().split(b"\n", 1)
    for k, path in enumerate(paths):
        cut = body.index(b"\n", k * len(body) // N_FILES) + 1
        with open(path, "wb") as file:
            file.writelines([header + b"\n", memoryview(body)[cut:], memoryview(body)[:cut]])
    return paths


def head_of(path: Path, n_bytes: int) -> Path:
    with open(path, "rb") as file:
        (head := path.with_suffix(".head.csv")).write_bytes(file.read(n_bytes) + file.readline())
    return head


def train(paths: list[Path], client: Client | None = None) -> tuple[float, float, float]:
    """Seconds on the clock, of the command's CPU, and of the workers'. It writes ``model.olp``."""

    def clocks() -> np.ndarray:
        own = resource.getrusage(resource.RUSAGE_CHILDREN)
        theirs = sum(client.run(time.process_time).values()) if client else 0.0
        return np.array([time.perf_counter(), own.ru_utime + own.ru_stime, theirs])

    command = [*OLP, "train", *paths, "--target", "label", "--model", paths[0].parent / "model.olp"]
    if client:
        command += ["--scheduler", client.scheduler.address]
    else:
        command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]
    before = clocks()
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise RuntimeError(done.stderr)
    return tuple(clocks() - before)


@contextlib.contextmanager
def pinned_workers(n_workers: int) -> Iterator[Client]:
    """Each has one core, for its reading threads too."""
    with workers(n_workers) as client:
        pids = client.run(os.getpid).values()
        for pid, core in zip(pids, sorted(os.sched_getaffinity(0)), strict=False):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), {core})
        yield client


def speed(paths: list[Path]) -> None:
    """The command's start-up counts. The workers are running already, and have loaded olp."""
    heads = [head_of(path, 5_000_000) for path in paths[:4]]
    train(heads[:2])  # fills numba's cache
    runs = {"the plain command, on one core": train(paths)}
    for name, n_workers in (("one worker", 1), ("two workers", 2)):
        with pinned_workers(n_workers) as client:
            train(heads, client)
            runs[name] = train(paths, client)
    plain = next(iter(runs.values()))[0]
    header = ["Run", "Seconds", "The command's CPU", "The workers' CPU", "Speed against plain"]
    print_table(header, ([name, *run, plain / run[0]] for name, run in runs.items()), digits=2)


def accuracy(data: Path, folder: Path) -> None:
    """The first four fifths of a table as eight files in time order; the AUC of the last fifth."""
    rows = []
    with workers(2) as client:
        for name in ("coupons", "flights"):
            frame = events(data, name)
            cut = int(0.8 * len(frame))
            paths, test = write([frame[part] for part in slices(cut, N_FILES)], folder), frame[cut:]
            rows.append([name])
            for cluster in (None, client):
                train(paths, cluster)
                model = olp.load(folder / "model.olp")
                rows[-1].append(model.score(test.drop(columns="label"), test["label"]))
    print_table(["Table", "One pass", "--scheduler"], rows)


def timed(job: Any, *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return job(*arguments), time.process_time() - start


def parts(paths: list[Path]) -> dict[str, float]:
    """CPU seconds and megabytes, with a model that has learned two files."""
    train([head_of(paths[0], 5_000_000)])
    short, long = (train(paths[:n_files])[1] for n_files in (1, 2))
    base, table = olp.load(paths[0].parent / "model.olp"), csv.read_csv(paths[2])
    base = olp.merge([base], random_state=0)  # without its tracker
    for _ in range(2):  # the first time loads the kernels
        branch, to_copy = timed(merging.Branch, base, 1, 100)
        branch.model.partial_fit(table.drop_columns("label"), table["label"].to_numpy())
        update, to_subtract = timed(branch.update)
        pooled, to_pool = timed(merging.pool, [update] * FAN_IN, base, 0)
        to_add = timed(merging.apply_update, base, pooled, 0)[1]
        data, to_send = timed(pickle.dumps, base)
    return {
        "µs a row": 1e6 * (long - short) / len(table),
        "bytes a row": paths[2].stat().st_size / len(table),
        "a turn, s": to_copy + to_subtract,
        "pooling 8, s": to_pool,
        "a new model, s": to_add + 2 * (to_send + timed(pickle.loads, data)[1]),
        "model, MB": len(data) / 1e6,
        "update, MB": len(pickle.dumps(update)) / 1e6,
    }


def estimated(cost: dict[str, float], n_workers: int) -> list[Any]:
    """The real schedule, with nothing overlapping. One worker sends the model to all others."""
    schedule = Schedule(ALL_ROWS // FILE_ROWS, 0, 2**21, False)
    model, update = 1e6 * cost["model, MB"], 1e6 * cost["update, MB"]
    a_row = cost["µs a row"] / 1e6 + cost["bytes a row"] / BYTES_A_SECOND
    n_rounds, learning, syncing, traffic = 0, 0.0, 0.0, 0.0
    while quotas := schedule.next_round(sum(place.n_read for place in schedule.places)):
        busy = np.zeros(min(n_workers, len(quotas)))
        for k, quota in quotas.items():
            before = schedule.places[k].n_read
            n_read = min(before + (quota or opening_quota(FILE_ROWS)), FILE_ROWS)
            schedule.record(k, Place(n_read, FILE_ROWS, n_read == FILE_ROWS))
            # A turn scans its file up to its place, which is counted as half of learning it.
            busy[busy.argmin()] += (n_read - before / 2) * a_row + cost["a turn, s"]
        n_rounds, learning, n_parts = n_rounds + 1, learning + busy.max(), len(quotas)
        syncing += cost["a new model, s"] + 3 * len(quotas) * TASK_SECONDS
        syncing += (len(busy) + 3) * model / BYTES_A_SECOND  # and by way of the command
        traffic += (len(busy) + 3) * model
        while n_parts > 1:  # a level of the tree; pooled updates may reach a model's size
            n_pools, size = math.ceil(n_parts / FAN_IN), max(model, update)
            a_pool = cost["pooling 8, s"] + FAN_IN * size / BYTES_A_SECOND
            syncing += math.ceil(n_pools / n_workers) * a_pool
            traffic, n_parts = traffic + n_parts * size, n_pools
    return [
        n_workers,
        n_rounds,
        learning / 60,
        syncing / 60,
        (learning + syncing) / 60,
        traffic / 1e9,
    ]


def one_learner(paths: list[Path]) -> None:
    """Each cost is that of the second and third files, so that start-up does not count."""
    heads, rows = [head_of(path, 5_000_000) for path in paths[:2]], []
    n_rows = sum(len(csv.read_csv(path)) for path in paths[1:3])
    with workers(2) as client:
        train(heads, client)  # loads the kernels
        for name, cluster in (("the plain command", None), ("--scheduler", client)):
            short, long = (np.array(train(paths[:n_files], cluster)) for n_files in (1, 3))
            own, theirs = (long - short)[1:] / n_rows
            rows.append([name, 1e6 * own, 1e6 * theirs, ALL_ROWS * own / 3600])
    header = ["Run", "The command's CPU, µs a row", "The workers'", "Ten billion rows, hours"]
    print_table(header, rows, digits=1)


def estimate(data: Path, folder: Path) -> None:
    one_learner(event_files(data, folder))
    cost = parts(number_files(folder))
    print_table(["Model", *cost], [["linear", *cost.values()]], digits=2)
    header = ["Workers", "Rounds", "Learning, min", "Syncing, min", "In all, min", "Sent, GB"]
    print_table(header, [estimated(cost, n_workers) for n_workers in (2, 10, 100)], digits=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["effects", "linear", "accuracy", "estimate"])
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    arguments = parser.parse_args()
    data, part = arguments.data, arguments.part
    os.environ.update(MALLOC)  # for the plain command too
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if part in ("effects", "linear"):
            speed(event_files(data, folder) if part == "effects" else number_files(folder))
        else:
            (accuracy if part == "accuracy" else estimate)(data, folder)


if __name__ == "__main__":
    main()
