"""Training on many partitions: its accuracy, its speed on two cores, and its traffic.

Each part is a run of its own: ``accuracy`` (which needs ``--data``), ``speed`` and ``traffic``.
For the command on files, see ``benchmarks.cluster``.
"""

import argparse
import contextlib
import logging
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.base import clone

import olp
from benchmarks import datasets
from benchmarks.harness import print_table, time_in_turns
from olp._estimators import merging
from olp.distributed import _rounds, fit
from olp.distributed._partitions import Place, Schedule, opening_quota

N_COLUMNS = 50
COUNTS = (2, 8, 32)
Parts = list[np.ndarray]


def classifier() -> Any:
    return olp.AUCClassifier(random_state=0)


def cut(values: Any, parts: list[Any]) -> Any:
    blocks = [da.from_array(values[part], chunks=-1, asarray=False, name=False) for part in parts]
    return da.concatenate(blocks)


def shuffled(y: np.ndarray, n_parts: int) -> Parts:
    return np.array_split(np.arange(len(y)), n_parts)


def one_class(y: np.ndarray, n_parts: int) -> Parts:
    """Each class gets partitions by its share of the rows, and at least one."""
    n_positive = int(np.clip(round(n_parts * y.mean()), 1, n_parts - 1))
    negatives = np.array_split(np.flatnonzero(y == 0), n_parts - n_positive)
    return negatives + np.array_split(np.flatnonzero(y == 1), n_positive)


def correlated(n_rows: int) -> datasets.Data:
    """Columns that need many steps, and enough rows for the rounds to grow wide."""
    rng = np.random.default_rng(1)
    hidden = rng.standard_normal((n_rows, N_COLUMNS))
    mix = rng.standard_normal((N_COLUMNS, N_COLUMNS)) * np.logspace(0, -1.5, N_COLUMNS)[:, None]
    signal = hidden @ rng.normal(0, 0.3, N_COLUMNS) + rng.logistic(size=n_rows)
    return hidden @ mix, (signal > 3).astype(np.int64)


def accuracy(folder: Path) -> None:
    _rounds.LEAST_ROWS = 0  # or the small sets would get one learner
    table = []
    for name in [*datasets.BINARY, "generated"]:
        X, y = correlated(2_000_000) if name == "generated" else datasets.load(folder, name)
        runs = []
        for (X_train, y_train), test in datasets.splits(X, y, 1 if name == "generated" else 3):
            stream = classifier().fit(X_train, y_train).score(*test)
            cuts = [how(y_train, n) for how in (shuffled, one_class) for n in COUNTS]
            models = [fit(classifier(), cut(X_train, one), cut(y_train, one)) for one in cuts]
            apart = [classifier().partial_fit(X_train[part], y_train[part]) for part in cuts[1]]
            models.append(olp.merge(apart, random_state=0))
            runs.append([stream, *(model.score(*test) - stream for model in models)])
        table.append([name, f"{len(y_train):,}", *np.mean(runs, axis=0).tolist()])
    kinds = [f"{n} {how}" for how in ("shuffled", "one class") for n in COUNTS]
    print_table(["set", "rows", "AUC, one stream", *kinds, "merge of 8"], table)

    table = []
    for name, estimator in (
        ("letter", olp.MetricLearner(random_state=0)),
        ("satimage", olp.MetricLearner(random_state=0)),
        ("wine-white", olp.PairwiseRanker(random_state=0)),
    ):
        (X, y), test = next(datasets.splits(*datasets.load(folder, name), 1))
        cuts = [shuffled(y, 8), [np.flatnonzero(y == label) for label in np.unique(y)]]
        models = [clone(estimator).fit(X, y)]
        models += [fit(estimator, cut(X, parts), cut(y, parts)) for parts in cuts]
        table.append([name, type(estimator).__name__, *(model.score(*test) for model in models)])
    print_table(["set", "learner", "score, one stream", "8 shuffled", "one label each"], table)


@contextlib.contextmanager
def workers(n_workers: int) -> Iterator[Client]:
    """Processes with one thread each, on loopback."""
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def slices(n_rows: int, n_parts: int) -> list[slice]:
    return [slice(k * n_rows // n_parts, (k + 1) * n_rows // n_parts) for k in range(n_parts)]


def on(scheduler: Any, X: Any, y: Any) -> Callable[[], Any]:
    def job() -> Any:
        with dask.config.set(scheduler=scheduler, num_workers=2):
            return fit(classifier(), X, y)

    return job


def fit_files(paths: list[Path]) -> None:
    model = classifier()
    for path in paths:
        frame = pd.read_parquet(path)
        model.partial_fit(frame.drop(columns="y"), frame["y"])


def speed(n_rows: int) -> None:
    X, y = datasets.gaussian(n_rows, N_COLUMNS)
    with ThreadPoolExecutor(2) as threads:
        jobs = {
            "plain fit": lambda: classifier().fit(X, y),
            "two independent fits, half the rows each": lambda: list(
                threads.map(lambda half: classifier().fit(X[half], y[half]), slices(n_rows, 2))
            ),
            "two threads, NumPy arrays": on("threads", X, y),
        }
        for n_parts in (8, 32):
            parts = slices(n_rows, n_parts)
            jobs[f"two threads, {n_parts} partitions"] = on("threads", cut(X, parts), cut(y, parts))
        report(time_in_turns(jobs), n_rows)
    del jobs

    with tempfile.TemporaryDirectory() as folder, workers(1) as one, workers(2) as two:
        paths = [Path(folder, f"{k:02}.parquet") for k in range(32)]
        for path, part in zip(paths, slices(n_rows, 32), strict=True):
            frame = pd.DataFrame(X[part]).add_prefix("x").assign(y=y[part])
            frame.to_parquet(path, use_dictionary=False)
        frame = dd.read_parquet(folder)
        columns = frame.drop(columns="y"), frame["y"]
        halves = list(zip((paths[:16], paths[16:]), two.nthreads(), strict=True))
        jobs = {
            "one worker process": on(one, *columns),
            "two worker processes": on(two, *columns),
            "plain loop on one worker": lambda: one.submit(fit_files, paths, pure=False).result(),
            "two independent loops, half the files each": lambda: two.gather(
                [two.submit(fit_files, half, workers=at, pure=False) for half, at in halves]
            ),
        }
        report(time_in_turns(jobs, repeats=3), n_rows)
    sync_costs(X, y)


def report(seconds: dict[str, float], n_rows: int) -> None:
    first = next(iter(seconds.values()))
    rows = [(name, taken, 1e9 * taken / n_rows, first / taken) for name, taken in seconds.items()]
    print_table(["run", "seconds", "ns a row", "speed against the first"], rows, digits=2)


def sync_costs(X: np.ndarray, y: np.ndarray) -> None:
    """What the estimate for a large cluster is built from."""
    base = olp.merge([classifier().fit(X[:500_000], y[:500_000])], random_state=0)
    branch = merging.Branch(base, 1, 64)
    branch.model.partial_fit(X[-250_000:], y[-250_000:])
    update = branch.update()
    jobs = {
        "send and receive the shared model": lambda: pickle.loads(pickle.dumps(base)),
        "send and receive a branch's result": lambda: pickle.loads(pickle.dumps(update)),
        "pool 8 results": lambda: merging.pool([update] * 8, base, 0),
        "add them to the shared model": lambda: merging.apply_update(base, update, 0),
    }
    print_table(["step", "ms"], [(k, 1e3 * v) for k, v in time_in_turns(jobs).items()], digits=1)

    length, widths = 250_000, []
    schedule = Schedule(4000, 0, 2**21, holds_rows=True)
    while quotas := schedule.next_round(sum(place.n_read for place in schedule.places)):
        for k, quota in quotas.items():
            n_read = min(schedule.places[k].n_read + (quota or opening_quota(length)), length)
            schedule.record(k, Place(n_read, length, n_read == length))
        widths.append(len(quotas))
    print(f"A billion rows in 4,000 partitions take {len(widths)} rounds, of widths {widths}.\n")


def generated_block(n_rows: int, seed: int) -> np.ndarray:
    return np.column_stack(datasets.gaussian(n_rows, N_COLUMNS, seed))


def generated(n_rows: int) -> tuple[Any, Any]:
    """16 partitions, each made on the worker that first needs it."""
    shape = (n_rows // 16, N_COLUMNS + 1)
    blocks = [dask.delayed(generated_block)(shape[0], seed) for seed in range(16)]
    rows = da.concatenate([da.from_delayed(block, shape, float) for block in blocks])
    return rows[:, :-1], rows[:, -1]


def traffic() -> None:
    """From the workers' own logs of what they fetched from each other."""
    table = []
    for stealing in (True, False):
        with (
            dask.config.set({"distributed.scheduler.work-stealing": stealing}),
            workers(2) as client,
        ):
            on(client, *generated(160_000))()  # imports and compiles
            for n_rows in (400_000, 2_400_000):
                X, y = generated(n_rows)
                client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
                model = on(client, X, y)()
                logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
                fetches = [fetch["keys"] for log in logs.values() for fetch in log]
                moved = [item for keys in fetches for item in keys.items()]
                result = max(size for key, size in moved if is_state(key))
                of_rows = sum(size for key, size in moved if not is_state(key))
                sizes = (X.nbytes + y.nbytes, len(pickle.dumps(model)), result, of_rows)
                table.append([stealing, f"{n_rows:,}", *(size / 1e6 for size in sizes)])
    header = ["data", "shared model", "largest result", "partitions moved"]
    print_table(["work stealing", "rows", *(f"{name}, MB" for name in header)], table, digits=2)


def is_state(key: Any) -> bool:
    return str(key).startswith(("loads", "_learn", "_pool"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "speed", "traffic"])
    parser.add_argument("--data", type=Path, help="see docs/benchmarks.md")
    parser.add_argument("--rows", type=int, default=8_000_000, help="for speed")
    arguments, start = parser.parse_args(), time.perf_counter()
    if arguments.part == "accuracy":
        accuracy(arguments.data or parser.error("accuracy needs --data"))
    elif arguments.part == "speed":
        speed(arguments.rows)
    else:
        traffic()
    print(f"Took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
