"""The effects model under strain: sorted rows, integer ids, many columns and a very long stream."""

import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.harness import data_folder, print_table, time_in_turns
from benchmarks.streams import STREAMS, load_stream, step_and_cut
from olp import AUCClassifier


def tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    for name in STREAMS:
        yield name, *load_stream(folder, name)
    adult = pd.read_csv(folder / "binary/adult.csv.gz", index_col=0, skipinitialspace=True)
    labels = adult.pop(adult.columns[-1])
    yield "adult", adult, (labels == labels.max()).to_numpy(int)


def frozen_auc(frame: pd.DataFrame, y: np.ndarray, sign: int = 0, **params: object) -> float:
    """With a ``sign`` of 1 the negatives come first, and with −1 the positives."""
    cut = step_and_cut(len(y))[1]
    order = np.argsort(sign * y[:cut], kind="stable")
    model = AUCClassifier(random_state=0, **params).partial_fit(frame.iloc[order], y[order])
    return model.score(frame[cut:], y[cut:])


def sorted_rows(folder: Path) -> Iterator[list[str]]:
    for name, frame, y in tables(folder):
        aucs = (
            [frozen_auc(frame, y, sign, features=features) for features in ("effects", "linear")]
            for sign in (0, 1, -1)
        )
        yield [name, *(f"{ours:.4f} / {linear:.4f}" for ours, linear in aucs)]


def with_noise(frame: pd.DataFrame, n_columns: int) -> pd.DataFrame:
    """Numbers, categories of 10 values and ids of 10,000, in turn."""
    rng, n = np.random.default_rng(0), len(frame)
    noise = {
        f"noise {j}": pd.Categorical(rng.integers(10 ** (3 * (j % 3) - 2), size=n))
        if j % 3
        else rng.normal(size=n)
        for j in range(n_columns - frame.shape[1])
    }
    return pd.concat([frame, pd.DataFrame(noise)], axis=1)


def wide_rows(folder: Path) -> Iterator[list[object]]:
    for name in ("access", "employment"):
        frame, y = load_stream(folder, name)
        for wide in (frame, *(with_noise(frame, n) for n in (30, 100, 300))):
            job = {"fit": lambda wide=wide, y=y: AUCClassifier().fit(wide, y)}
            microseconds = time_in_turns(job, repeats=1)["fit"] / len(y) * 1e6
            yield [name, wide.shape[1], frozen_auc(wide, y), f"{microseconds:.1f}"]


def events(rng: np.random.Generator, first: int, n: int) -> tuple[pd.DataFrame, np.ndarray, float]:
    """Ten rows a second, an ever-new id, and a column that is constant for a million rows."""
    place = np.arange(first, first + n)
    shop, user = rng.integers(1000, size=n), rng.zipf(1.2, n) % 10**7
    amount, late = rng.lognormal(size=n), rng.normal(size=n) * (place >= 10**6)
    truth = np.sin(shop) + np.cos(user) + np.log(amount) * (shop % 2) + late / 2 - 4
    columns = {"time": place.astype("datetime64[100ms]").astype("datetime64[ms]"), "event": place}
    frame = pd.DataFrame(columns | {"shop": shop, "user": user, "amount": amount, "late": late})
    y = (truth + rng.logistic(size=n) > 0).astype(int)
    return frame, y, roc_auc_score(y, truth)


def long_stream(n_millions: int = 30) -> Iterator[list[object]]:
    rng, ids = np.random.default_rng(0), dict.fromkeys(("event", "shop", "user"), "category")
    model = AUCClassifier(columns=ids, random_state=0)
    for million in range(1, n_millions + 1):
        frame, y, _ = events(rng, (million - 1) * 10**6, 10**6)
        start = time.process_time()
        model.partial_fit(frame, y)
        seconds = time.process_time() - start
        if million in (1, 3, 10, 30):
            frame, y, best = events(rng, million * 10**6, 500_000)
            with tempfile.TemporaryDirectory() as folder:
                model.save(path := Path(folder, "model.olp"))
                sizes = path.stat().st_size / 2**20, resource.getrusage(0).ru_maxrss / 2**10
            yield [million, model.score(frame, y), best, f"{seconds:.2f}", *map(round, sizes)]


if __name__ == "__main__":
    data = data_folder(__doc__)
    header = ["million rows", "AUC", "best possible", "µs a row", "file, MB", "process, MB"]
    print_table(header, long_stream())
    header = ["effects / linear", "as they come", "negatives first", "positives first"]
    print_table(header, sorted_rows(data))
    print_table(["table", "columns", "AUC", "µs a row"], wide_rows(data))
    integers = pd.read_csv(data / "streams/access.csv.gz")
    refused = 1 - integers.pop("ACTION").to_numpy()
    row = [
        frozen_auc(integers, refused, features="effects"),
        frozen_auc(*load_stream(data, "access")),
    ]
    print_table(["access with integer ids", "with text ids"], [row])
