"""Test AUC of one default pass: against peers, sorted, on awkward columns, and at the top."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks import peers
from benchmarks.datasets import BINARY, DENSE, LARGE, load, splits
from benchmarks.harness import data_folder, print_table
from olp import AUCClassifier

Scorer = Callable[[Any, np.ndarray, Any], np.ndarray]


def ours(X: Any, y: np.ndarray, X_test: Any, **params: Any) -> np.ndarray:
    return AUCClassifier(random_state=0, **params).partial_fit(X, y).decision_function(X_test)


def on_sorted(scorer: Scorer, direction: int) -> Scorer:
    def scores(X: Any, y: np.ndarray, X_test: Any) -> np.ndarray:
        order = np.argsort(direction * y, kind="stable")
        return scorer(X[order], y[order], X_test)

    return scores


def with_timestamp(X: Any, y: np.ndarray, X_test: Any) -> np.ndarray:
    """The test rows come after the training rows."""
    seconds = 1.7e9 + np.arange(len(X) + len(X_test))
    return ours(np.c_[X, seconds[: len(X)]], y, np.c_[X_test, seconds[len(X) :]])


def with_junk(choose: Callable[[np.random.Generator, tuple[int, int]], Any]) -> Scorer:
    def scores(X: Any, y: np.ndarray, X_test: Any) -> np.ndarray:
        X = X.copy()
        X[choose(np.random.default_rng(0), X.shape)] = 1e20
        return ours(X, y, X_test)

    return scores


def compare(
    folder: Path,
    names: list[str],
    scorers: Mapping[str, Scorer],
    metric: Callable[..., float] = roc_auc_score,
) -> None:
    results, large = {}, []
    for name in names:
        X, y = load(folder, name)
        runs = [
            [metric(y_test, scorer(*train, X_test)) for scorer in scorers.values()]
            for train, (X_test, y_test) in splits(X, y)
        ]
        results[name] = np.mean(runs, axis=0)
        large += [name] * (len(y) > LARGE)
    means = {"mean": names, f"mean, over {LARGE:,} rows": large}
    if "reuters" in names:
        means["mean, less reuters"] = [name for name in names if name != "reuters"]
    for title, chosen in means.items():
        results[f"**{title}**"] = np.mean([results[name] for name in chosen], axis=0)
    print_table(["set", *scorers], ([name, *row] for name, row in results.items()))


def main() -> None:
    folder = data_folder(__doc__)
    warnings.filterwarnings("ignore", module="sklearn")
    against_peers = {
        "olp": ours,
        "batch logistic": peers.batch_logistic,
        "SGDClassifier": peers.averaged_sgd,
        "river": peers.river_logistic,
        "Vowpal Wabbit": peers.vowpal_wabbit,
    }
    compare(folder, BINARY, against_peers)

    unscaled = {
        "olp": ours,
        "batch logistic, unscaled, C = 10": lambda X, y, X_test: (
            LogisticRegression(C=10, max_iter=2000).fit(X, y).decision_function(X_test)
        ),
    }
    compare(folder, ["reuters", "w8a"], unscaled)

    by_order = {"olp, shuffled": ours}
    for title, scorer in (("olp", ours), ("SGDClassifier", peers.averaged_sgd)):
        by_order[f"{title}, class 0 first"] = on_sorted(scorer, 1)
        by_order[f"{title}, class 1 first"] = on_sorted(scorer, -1)
    compare(folder, BINARY, by_order)

    awkward = {
        "clean": ours,
        "timestamp": with_timestamp,
        "+1e9": lambda X, y, X_test: ours(X + 1e9, y, X_test + 1e9),
        "1e20 in rows 0 and 40": with_junk(lambda rng, shape: [0, 40]),
        "1e20 in 0.1% of cells": with_junk(lambda rng, shape: rng.random(shape) < 0.001),
        "1e20 in 0.5% of rows": with_junk(lambda rng, shape: rng.random(shape[0]) < 0.005),
    }
    compare(folder, DENSE, awkward)

    top = {"default": ours, "max_fpr=0.05": lambda *split: ours(*split, max_fpr=0.05)}
    compare(folder, BINARY, top, lambda y, scores: roc_auc_score(y, scores, max_fpr=0.05))

    probabilities = {
        "olp, log loss": lambda X, y, X_test: (
            AUCClassifier(random_state=0).fit(X, y).predict_proba(X_test)[:, 1]
        ),
        "batch logistic": lambda *split: expit(peers.batch_logistic(*split)),
    }
    compare(folder, BINARY, probabilities, log_loss)


if __name__ == "__main__":
    main()
