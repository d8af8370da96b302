"""3-NN accuracy after MetricLearner, against scikit-learn's NCA and the standardised distance."""

import time
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.harness import data_folder, print_table
from olp import MetricLearner

NCA_ROWS = 3000  # its time and memory grow with the square of the rows


def measure(train: datasets.Data, test: datasets.Data) -> list[float]:
    X, y = train

    def timed(transformer: Any, rows: Any = slice(None)) -> tuple[float, float]:
        start = time.process_time()
        transformer.fit(X[rows], y[rows])
        seconds = time.process_time() - start
        neighbours = KNeighborsClassifier(3).fit(transformer.transform(X), y)
        return 100 * neighbours.score(transformer.transform(test[0]), test[1]), seconds

    nca = make_pipeline(StandardScaler(), NeighborhoodComponentsAnalysis(random_state=0))
    (ours, our_seconds), (theirs, seconds) = (
        timed(MetricLearner(random_state=0)),
        timed(nca, slice(NCA_ROWS)),
    )
    variants = [
        timed(MetricLearner(random_state=0), np.argsort(y, kind="stable")),
        timed(MetricLearner(loss="hinge", random_state=0)),
        timed(MetricLearner(n_landmarks=100, random_state=0)),
    ]
    plain = timed(StandardScaler())[0]
    return [
        ours,
        theirs,
        plain,
        *(accuracy for accuracy, _ in variants),
        1e3 * our_seconds,
        1e3 * seconds,
    ]


def main() -> None:
    folder, results = data_folder(__doc__), {}
    MetricLearner().fit(*datasets.gaussian(300, 5))  # compiles
    for name in datasets.MULTICLASS:
        X, y = datasets.load(folder, name)
        n_splits = 1 if len(y) > NCA_ROWS else 3 if len(y) > 1000 else 10
        results[name] = np.mean(
            [measure(*split) for split in datasets.splits(X, y, n_splits)], axis=0
        )
    results["mean"] = np.mean(list(results.values()), axis=0)
    header = ["set", "olp", "NCA", "standardised", "olp, sorted by class", "olp, hinge"]
    header += ["olp, 100 landmarks", "olp ms", "NCA ms", "speed-up"]
    print_table(header, ([name, *row, row[-1] / row[-2]] for name, row in results.items()), 1)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
