"""3-NN accuracy after MetricLearner, against scikit-learn's NCA and the standardised distance."""

import time
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.datasets import Data
from benchmarks.harness import data_folder, print_table
from olp import MetricLearner

NCA_ROWS = 3000  # its time and memory grow with the square of the rows


def measure(transformer: Any, train: Data, test: Data, rows: Any = slice(None)) -> list[float]:
    """The accuracy in percent, and the milliseconds of a fit on these rows."""
    (X, y), start = train, time.process_time()
    # A stream keeps its order, which `fit` would mend.
    getattr(transformer, "partial_fit", transformer.fit)(X[rows], y[rows])
    milliseconds = 1e3 * (time.process_time() - start)
    neighbours = KNeighborsClassifier(3, algorithm="brute").fit(transformer.transform(X), y)
    return [100 * neighbours.score(transformer.transform(test[0]), test[1]), milliseconds]


def against_nca(train: Data, test: Data) -> list[float]:
    nca = make_pipeline(StandardScaler(), NeighborhoodComponentsAnalysis(random_state=0))
    ours = measure(MetricLearner(random_state=0), train, test)
    theirs = measure(nca, train, test, slice(NCA_ROWS))
    return [ours[0], theirs[0], ours[1], theirs[1]]


def variants(train: Data, test: Data) -> list[float]:
    by_class = train[1].argsort(kind="stable")
    return [
        measure(StandardScaler(), train, test)[0],
        *(
            measure(MetricLearner(n_components=k, random_state=0), train, test, rows)[0]
            for k in (None, 8, 2)
            for rows in (slice(None), by_class)
        ),
        measure(MetricLearner(loss="hinge", random_state=0), train, test)[0],
        measure(MetricLearner(n_landmarks=100, random_state=0), train, test)[0],
    ]


def main() -> None:
    folder, names, first, second = data_folder(__doc__), [*datasets.MULTICLASS, "mean"], [], []
    MetricLearner().fit(*datasets.gaussian(300, 5))  # compiles
    for name in datasets.MULTICLASS:
        X, y = datasets.load(folder, name)
        splits = list(datasets.splits(X, y))
        n_for_nca = 1 if len(y) > NCA_ROWS else 2 if len(y) > 1000 else 5
        first.append(np.mean([against_nca(*split) for split in splits[:n_for_nca]], axis=0))
        second.append(np.mean([variants(*split) for split in splits], axis=0))
    for table in (first, second):
        table.append(np.mean(table, axis=0))
    rows = ([name, *row, row[3] / row[2]] for name, row in zip(names, first, strict=True))
    print_table(["set", "olp", "NCA", "olp ms", "NCA ms", "speed-up"], rows, 1)
    header = ["set", "standardised", "olp", "sorted", "8 components", "sorted", "2 components"]
    header += ["sorted", "hinge", "100 landmarks"]
    print_table(header, ([name, *row] for name, row in zip(names, second, strict=True)), 1)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
