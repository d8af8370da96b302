"""Table 1 of Wu, Wu and Lei (2025) recomputed, certificates on real data, and their speed."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import train_test_split

from benchmarks import datasets
from benchmarks.harness import data_folder, print_table, time_in_turns
from olp import AUCClassifier
from olp.bounds import CellCounts, certify, robustness_bound

# G1 and G2, as printed in the paper.
PUBLISHED = {
    "cod-rna": (96.5, 0.14),
    "poker": (1489, 0.36),
    "svmguide1": (2.8, 0.47),
    "w8a": (1055.8, 0.10),
    "ijcnn1": (1053, 0.06),
}


def dense(folder: Path, name: str) -> datasets.Data:
    X, y = datasets.load(folder, name)
    return X.toarray() if sp.issparse(X) else X, y


def table_one(folder: Path) -> Iterator[list[object]]:
    """The paper's setting: ten bins on at most ten columns, labels ignored, ε = 0, B = 1."""
    for name, (first, second) in PUBLISHED.items():
        X = dense(folder, name)[0][:, :10]
        cells = CellCounts(X.min(axis=0), X.max(axis=0), bins=10).update(X)
        log_k = X.shape[1] * math.log(10)
        setting = {"log_k": log_k, "delta": 0.1, "epsilon": 0, "loss_bound": 1}
        uniform, per_cell = (
            robustness_bound(cells.counts, method=method, as_published=True, **setting)
            for method in ("uniform", "per-cell")
        )
        variation = robustness_bound(cells.counts, method="total-variation", **setting)
        sizes = [f"{len(X):,}", X.shape[1], f"{cells.n_cells:,}"]
        yield [name, *sizes, f"{first:g}", uniform, f"{second:.2f}", per_cell, variation]


def certificates(folder: Path) -> Iterator[list[object]]:
    """A fifth of the rows fixes the ranges, three fifths train, and a fifth is held out."""
    for name in PUBLISHED:
        X, y = dense(folder, name)
        pilot, X, _, y = train_test_split(X, y, train_size=0.2, random_state=0)
        low, high = pilot.min(axis=0), pilot.max(axis=0)
        X, X_test, y, y_test = train_test_split(
            X.clip(low, high), y, test_size=0.25, random_state=0
        )
        model = AUCClassifier(random_state=0).fit(X, y)
        result = certify(model, X, y, low=low, high=high, X_test=X_test, y_test=y_test)
        method, bound = min(result.bounds.items(), key=lambda item: item[1])
        intervals = [
            f"{estimate:.3f} [{start:.3f}, {end:.3f}]"
            for estimate, start, end in (result.held_out_risk, result.held_out_auc)
        ]
        best = "vacuous" if bound.vacuous else f"{result.training_risk + bound:.3f} ({method})"
        yield [
            name,
            result.training_risk,
            result.zero_model_risk,
            result.loss_bound,
            best,
            *intervals,
        ]


def timings() -> Iterator[list[object]]:
    X, y = datasets.gaussian(1_000_000, 10)
    X = X.clip(-2, 2)
    model = AUCClassifier(random_state=0).fit(X, y)

    def count_in_chunks() -> None:
        cells = CellCounts(-2, 2)
        for chunk in np.array_split(X, 1000):
            cells.update(chunk)

    jobs = {
        "`CellCounts`, one call": lambda: CellCounts(-2, 2).update(X),
        "`CellCounts`, 1,000 calls": count_in_chunks,
        "`np.unique(bins, axis=0)`": lambda: np.unique(
            np.minimum((X + 2) * 2.5, 9).astype(np.uint8), axis=0, return_counts=True
        ),
        "`certify`, a ranker, one grid": lambda: certify(model, X, y, low=-2, high=2, bins=10),
    }
    yield from map(list, time_in_turns(jobs, repeats=3).items())


def main() -> None:
    folder = data_folder(__doc__)
    bounds = ["G1 published", "G1", "G2 published", "G2", "total variation"]
    print_table(["set", "rows", "columns", "occupied cells", *bounds], table_one(folder), digits=3)
    risks = ["training risk", "model of zeros", "largest loss", "best robustness bound"]
    print_table(["set", *risks, "held-out risk", "held-out AUC"], certificates(folder), digits=3)
    print_table(["1,000,000 rows of 10 columns", "seconds"], timings(), digits=2)


if __name__ == "__main__":
    main()
