"""features="nonlinear" against default LightGBM: accuracy, row order, probabilities and cost.

Each part runs alone, and ``--part`` picks one.
"""

import argparse
import pickle
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier, LGBMRanker
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks import datasets
from benchmarks.harness import print_table, time_in_turns
from olp import AUCClassifier, PairwiseRanker
from olp.metrics import grouped_ndcg

BUFFER_ROWS = AUCClassifier().buffer_size


def ours(seed: int = 0) -> AUCClassifier:
    return AUCClassifier(features="nonlinear", random_state=seed)


def lightgbm() -> LGBMClassifier:
    return LGBMClassifier(n_jobs=1, verbose=-1)


def measure(model: AUCClassifier | LGBMClassifier, test: datasets.Data) -> tuple[float, float]:
    """The AUC and the log loss."""
    probabilities = model.predict_proba(test[0])[:, 1]
    return roc_auc_score(test[1], probabilities), log_loss(test[1], probabilities)


def print_with_means(header: list[str], rows: dict[str, np.ndarray], large: list[str]) -> None:
    means = {"**mean**": np.mean(list(rows.values()), axis=0)}
    if large:
        means[f"**above {datasets.LARGE:,} rows**"] = np.mean([rows[n] for n in large], axis=0)
    print_table(["Set", *header], ([name, *row] for name, row in (rows | means).items()))


def compare(sets: dict[str, datasets.Data], n_splits: int) -> None:
    rows = {}
    for name, (X, y) in sets.items():
        runs = []
        for seed, (train, test) in enumerate(datasets.splits(X, y, n_splits)):
            auc, loss = measure(ours(seed).fit(*train), test)
            peer_auc, peer_loss = measure(lightgbm().fit(*train), test)
            sample_auc = peer_auc
            if len(train[1]) > BUFFER_ROWS:
                options = {"train_size": BUFFER_ROWS, "stratify": train[1], "random_state": seed}
                sample = train_test_split(*train, **options)[::2]
                sample_auc = measure(lightgbm().fit(*sample), test)[0]
            linear_auc = measure(AUCClassifier(random_state=seed).fit(*train), test)[0]
            runs.append([linear_auc, auc, peer_auc, auc - peer_auc, sample_auc, loss, peer_loss])
        rows[name] = np.mean(runs, axis=0)
    header = ["Linear", "Nonlinear", "LightGBM", "Gap", f"LightGBM on {BUFFER_ROWS:,} rows"]
    large = [name for name, (_, y) in sets.items() if len(y) > datasets.LARGE]
    print_with_means([*header, "Log loss", "LightGBM's"], rows, large)


def accuracy(folder: Path) -> None:
    compare({name: datasets.load(folder, name) for name in datasets.DENSE}, n_splits=5)


def other_sets(folder: Path) -> None:
    sets = {name: datasets.load(folder, name) for name in (*datasets.SPARSE, "poker")}
    for name in datasets.MULTICLASS:
        X, y = datasets.load(folder, name)
        sets[f"{name}, odd classes"] = X, y % 2
    compare(sets, n_splits=2)


def orders(folder: Path) -> None:
    rows = {}
    for name in datasets.DENSE:
        runs = []
        for seed, ((X, y), test) in enumerate(datasets.splits(*datasets.load(folder, name))):
            # The splits take turns at which end comes first.
            by_label = np.argsort(y if seed % 2 else -y, kind="stable")
            shuffled, ordered = (
                measure(ours(seed).partial_fit(X[order], y[order]), test)[0]
                for order in (slice(None), by_label)
            )
            runs.append([shuffled, ordered, shuffled - ordered])
        rows[name] = np.mean(runs, axis=0)
    print_with_means(["Shuffled", "Sorted by label", "Loss"], rows, [])


def ranking(folder: Path) -> None:
    files = [str(folder / f"ranking/mq2008.S{k}.txt.gz") for k in range(1, 6)]
    parts = [load_svmlight_file(file, n_features=46, query_id=True) for file in files]
    parts = [(X.toarray(), y, qid) for X, y, qid in parts]
    runs = []
    for fold in range(5):
        *train, _, (X_test, y_test, qid_test) = parts[fold:] + parts[:fold]
        X, y, qid = (np.concatenate(column) for column in zip(*train, strict=True))
        sizes = np.diff(np.flatnonzero(np.diff(qid, prepend=-1, append=-1)))
        models = [
            PairwiseRanker(features=features, random_state=fold).fit(X, y, qid=qid)
            for features in ("linear", "nonlinear")
        ]
        models.append(LGBMRanker(n_jobs=1, verbose=-1).fit(X, y, group=sizes))
        options = {"k": 10, "gain": "exponential"}
        runs.append([grouped_ndcg(y_test, m.predict(X_test), qid_test, **options) for m in models])
    header = ["NDCG@10", "Linear", "Nonlinear", "LightGBM's LambdaMART"]
    print_table(header, [["MQ2008, five folds", *np.mean(runs, axis=0)]])


def speed(_: Path) -> None:
    train, test = datasets.gaussian(1_000_000, 50), datasets.gaussian(100_000, 50, seed=1)
    models = {"olp, nonlinear": ours(), "LightGBM": lightgbm()}
    fits = time_in_turns({name: lambda m=m: m.fit(*train) for name, m in models.items()}, 1)
    reads = time_in_turns({name: lambda m=m: m.predict(test[0]) for name, m in models.items()}, 3)
    print_table(
        ["1,000,000 x 50", "Fit, s", "Share of LightGBM's", "Predict, µs a row", "Test AUC"],
        (
            [name, fit, fit / fits["LightGBM"], 10 * reads[name], measure(models[name], test)[0]]
            for name, fit in fits.items()
        ),
        digits=3,
    )


def memory(_: Path) -> None:
    def rows(file: Path) -> Iterator[list[object]]:
        model = ours()
        tracemalloc.start()
        for call in range(1, 201):
            model.partial_fit(*datasets.gaussian(10_000, 50, seed=call))
            if call in (1, 10, 100, 200):
                peak = tracemalloc.get_traced_memory()[1]
                model.save(file, buffers=False)
                sizes = (peak, len(pickle.dumps(model)), file.stat().st_size)
                yield [f"{model.n_samples_seen_:,}", *(size / 1e6 for size in sizes)]
                tracemalloc.reset_peak()

    ours().fit(*datasets.gaussian(10_000, 50)).predict_proba(np.zeros((1, 50)))  # compiles
    header = ["Rows of 50 columns", "Peak allocated, MB", "Whole state, MB", "File to serve, MB"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, rows(Path(folder) / "model.olp"), digits=2)


if __name__ == "__main__":
    parts = {run.__name__: run for run in (accuracy, other_sets, orders, ranking, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--part", choices=parts, help="all of them if left out")
    arguments = parser.parse_args()
    for part in [arguments.part] if arguments.part else parts:
        parts[part](arguments.data)
