"""The recommender's time and memory beside implicit's, on one thread. It takes six minutes."""

import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import olp
from benchmarks.choice_peers import LOGS, Log, als
from benchmarks.harness import data_folder, print_table
from olp._models.choices import ranking

PIECE = 250_000


def seconds(job: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start


def one_pass(folder: Path, name: str) -> list[object]:
    """olp reads the raw table, and ALS is handed its matrix."""
    log = Log(folder, name)
    X, fit = log.matrix(len(log.table)), olp.Recommender(random_state=0).fit
    ours, theirs = np.median([(seconds(fit, log.table), seconds(als, X)) for _ in range(5)], axis=0)
    return [name, f"{len(log.table):,}", ours, theirs, ours / theirs]


def shared_of_ten(model: olp.Recommender, users: list) -> float:
    """Between the short list's top ten, and that of scoring every item."""
    with mock.patch.object(ranking, "MOST_SCORED", 0):
        quick = model.recommend(users)
    with mock.patch.object(ranking, "MOST_SCORED", 10**9):
        return len(quick.merge(model.recommend(users), on=["user", "item"])) / len(users)


def generated(start: int, n_items: int) -> pd.DataFrame:
    """Visits of five choices, by one user for each item. A user keeps to a shelf of 100 items for
    half their choices. Three in ten follow the crowd, and the rest go through the whole catalogue.
    """
    rng, rows = np.random.default_rng(start), np.arange(start, start + PIECE)
    users = rng.integers(n_items, size=PIECE // 5).repeat(5)
    shelves = (n_items // 100 * (users / n_items) ** 2).astype(int)
    own, crowd = 100 * shelves + 100 ** rng.random(PIECE) - 1, n_items ** rng.random(PIECE) - 1
    items = np.where(rng.random(PIECE) < 5 / 8, own.astype(int), crowd.astype(int) * 7919)
    items = np.where(rng.random(PIECE) < 0.2, rng.integers(n_items, size=PIECE), items)
    items[::10] = rows[::10] // 10 * 104_729
    return pd.DataFrame({"time": 1.7e9 + rows, "user": users, "item": items % n_items})


def megabytes() -> float:
    """The process's peak so far, on Linux."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def at_scale(n_rows: int, limit: int) -> tuple[list[object], list[object] | None]:
    from implicit.cpu.als import AlternatingLeastSquares

    model, n_items = olp.Recommender(random_state=0, max_users=limit, max_items=limit), n_rows // 10
    model.fit(generated(0, n_items)[:99]).recommend(0)
    model.begin(piece := generated(0, n_items))
    before, spent = megabytes(), 0.0
    for start in range(0, n_rows, PIECE):
        spent += seconds(model.partial_fit, piece := generated(start, n_items))
    sizes = n_rows, limit, model.n_users_, len(model.items_)
    learning = [*map("{:,}".format, sizes), spent, f"{megabytes() - before:,.0f}"]
    if len(model.items_) < 10**6:
        return learning, None
    # Its time does not depend on the factors' values, so they need no fit.
    peer, rng = AlternatingLeastSquares(64, num_threads=1), np.random.default_rng(0)
    peer.user_factors, peer.item_factors = (rng.random((n, 64), np.float32) for n in (1, n_items))
    own = sp.csr_matrix((1, n_items), dtype=np.float32)
    users = piece.user.drop_duplicates().sample(100, random_state=0).tolist()
    times: tuple[list[float], list[float]] = [], []
    for turn in range(5):
        times[0].extend(seconds(model.recommend, user) for user in users[turn::5])
        times[1].extend(seconds(peer.recommend, 0, own) for _ in range(20))
    ours, theirs = 1000 * np.median(times, axis=1)
    return learning, [f"{n_items:,}", ours, theirs, theirs / ours, shared_of_ten(model, users)]


def short_lists(folder: Path) -> list[list[object]]:
    tables = {name: Log(folder, name).table for name in LOGS}
    coupons = pd.read_parquet(folder / "streams" / "coupons.parquet")
    names = {"time": "time", "household_id": "user", "product_id": "item"}
    tables["coupons"] = coupons[[*names, "product_category"]].rename(columns=names)
    rows: list[list[object]] = []
    for name, table in tables.items():
        model = olp.Recommender(random_state=0).fit(table)
        users = table.user.drop_duplicates(keep="last")[-200:].tolist()
        rows.append([name, f"{len(model.items_):,}", shared_of_ten(model, users)])
    return rows


def main() -> None:
    folder = data_folder(__doc__)
    header = ["log", "choices", "olp, seconds", "ALS, seconds", "ratio"]
    print_table(header, (one_pass(folder, name) for name in LOGS), 2)
    print_table(["log", "items", "shared of ten"], short_lists(folder), 2)
    cases = [(10**6, 10**6), (10**7, 10**6), (10**7, 10**5)]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # each has its own peak of memory
        learning, asking = zip(*pool.map(at_scale, *zip(*cases, strict=True)), strict=True)
    print_table(["choices", "limits", "users", "items", "seconds", "peak MB added"], learning, 1)
    header = ["items", "olp, ms", "implicit, ms", "times as fast", "shared of ten"]
    print_table(header, filter(None, asking), 2)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
