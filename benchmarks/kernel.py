"""The accuracy of an SVC on the learned kernel, on the plain average, and on its own RBF kernel."""

from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import datasets
from benchmarks.harness import data_folder, print_table
from olp import KernelLearner

N_ROWS = 2000  # for training and for testing, since the SVC needs every pair


def measure(train: datasets.Data, test: datasets.Data) -> list[float]:
    train, test = ((X[:N_ROWS], y[:N_ROWS]) for X, y in (train, test))
    learner = KernelLearner(random_state=0).fit(*train)
    even = np.full(len(learner.weights_), 1 / len(learner.weights_))
    models = [
        SVC(kernel=learner.kernel),
        SVC(kernel=partial(learner.kernel, weights=even)),
        make_pipeline(StandardScaler(), SVC()),
    ]
    return [100 * model.fit(*train).score(*test) for model in models]


def main() -> None:
    folder, results = data_folder(__doc__), {}
    for name in datasets.MULTICLASS:
        X, y = datasets.load(folder, name)
        noisy = np.hstack([X, np.random.default_rng(0).standard_normal(X.shape)])
        means = [
            np.mean([measure(*split) for split in datasets.splits(rows, y, 3)], axis=0)
            for rows in (X, noisy)
        ]
        results[name] = np.concatenate(means)
    results["mean"] = np.mean(list(results.values()), axis=0)
    kernels = ["learned", "plain average", "SVC's RBF"]
    header = ["set", *kernels, *(f"{kernel}, with noise" for kernel in kernels)]
    print_table(header, ([name, *row] for name, row in results.items()), 1)


if __name__ == "__main__":
    main()
