"""Probabilities and alert thresholds on new rows: long streams, short ones, and later dates."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks import datasets
from benchmarks.harness import print_table
from benchmarks.streams import STREAMS, load_stream, step_and_cut
from olp import AUCClassifier
from olp.metrics import auc_interval, compare_auc

Row = list[Any]
MILLION = 1_000_000
SHORT = ("diabetes", "german", "splice", "spambase", "magic04", "mammography", "reuters", "w8a")


def with_a_product(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ten normal columns, labels of which 4% are positive, and their true probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 10))
    chances = expit(X[:, 0] * X[:, 1] + X[:, 2] - 0.5 * X[:, 3] - 4.1)
    return X, rng.random(n_rows) < chances, chances


def long_streams(features: str, millions: int) -> Iterator[Row]:
    X, _, chances = with_a_product(MILLION, seed=0)
    model = AUCClassifier(features=features, random_state=0)
    for done in range(1, millions + 1):
        model.partial_fit(*with_a_product(MILLION, seed=done)[:2])
        if done in (1, 5, 10, millions):
            scores, said = model.decision_function(X), model.predict_proba(X)[:, 1]
            top = scores >= np.quantile(scores, 0.99)
            yield [
                *(features, f"{done}M", said[top].mean(), chances[top].mean()),
                *(100 * np.mean(scores > model.threshold_for(rate)) for rate in (0.01, 0.001)),
                chances[scores > model.threshold_for(precision=0.25)].mean(),
                chances[scores > model.threshold_for(recall=0.5)].sum() / chances.sum(),
            ]


def faults(model: AUCClassifier, X: Any, y: np.ndarray) -> list[float]:
    """The log loss over that of the best slope and intercept, and the share flagged for 5%."""
    scores = model.decision_function(X)[:, None]
    best = LogisticRegression(C=1e6).fit(scores, y).predict_proba(scores)
    excess = log_loss(y, model.predict_proba(X)) / log_loss(y, best) - 1
    return [100 * excess, 100 * np.mean(scores > model.threshold_for(0.05))]


def short_streams(folder: Path, families: list[str]) -> Iterator[Row]:
    sets = {
        "300 rows of 300 columns": (*datasets.gaussian(6300, 300), 300),
        "2,000 rows of 300 columns": (*datasets.gaussian(8000, 300), 2000),
    }
    for name in SHORT:
        X, y = datasets.load(folder, name)
        sets[name] = X, y, min(len(y) // 2, 10_000)
    for name, (X, y, n_rows) in sets.items():
        row = [name]
        for features in families:
            if features == "effects" and not isinstance(X, np.ndarray):
                row.append("")
                continue
            runs = []
            for seed in range(2):
                order = np.random.default_rng(seed).permutation(len(y))
                train, test = order[:n_rows], order[n_rows : n_rows + 6000]
                by_label = train[np.argsort(y[train] * (-1) ** seed, kind="stable")]
                model = AUCClassifier(features=features, random_state=seed)
                streamed = (clone(model).partial_fit(X[r], y[r]) for r in (train, by_label))
                runs.append([faults(one, X[test], y[test]) for one in streamed])
            (mixed, rate), (ordered, ordered_rate) = np.mean(runs, axis=0)
            row.append(f"{mixed:.1f}, {rate:.1f} ({ordered:.1f}, {ordered_rate:.1f})")
        yield row


def later_dates(folder: Path, families: list[str]) -> Iterator[Row]:
    for name in STREAMS:
        frame, y = load_stream(folder, name)
        cut, dates = step_and_cut(len(y))[1], list(frame.select_dtypes("datetime"))
        for features in families if dates else ():
            model = AUCClassifier(features=features, random_state=0).fit(frame[:cut], y[:cut])
            row = [name, features]
            for days in (0, 7, 365):
                later = frame[cut:].assign(**{d: frame[d] + pd.Timedelta(days=days) for d in dates})
                shares = (model.alerts(later, rate).mean() for rate in (0.1, 0.01, 0.001))
                row.append(", ".join(f"{100 * share:.3g}" for share in shares))
            yield row


def coverage(n_runs: int = 4000) -> Iterator[Row]:
    rng, (first, second) = np.random.default_rng(0), ndtr(np.array([1.5, 1.2]) / np.sqrt(2))
    for n_positives, kept in ((50, 1.0), (500, 1.0), (500, 0.1)):
        y, covered = np.arange(5000) < n_positives, []
        for _ in range(n_runs):
            shared, own = rng.standard_normal((2, len(y)))
            a, b = shared + 1.5 * y, 0.9 * shared + np.sqrt(0.19) * own + 1.2 * y
            chances = np.where(~y & (a < 0.5), kept, 1.0)
            weights = (rng.random(len(y)) < chances) / chances
            alone = auc_interval(y, a, sample_weight=weights)
            pair = compare_auc(y, a, b, sample_weight=weights)
            covered.append(
                [alone.low <= first <= alone.high, pair.low <= first - second <= pair.high]
            )
        yield [n_positives, f"{kept:.0%}", *np.mean(covered, axis=0)]


def main() -> None:
    parts = ["long", "short", "dates", "coverage"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--features", nargs="+", default=["linear", "effects", "nonlinear"])
    parser.add_argument("--millions", type=int, default=25, help="rows of the long streams")
    given = parser.parse_args()
    if "long" in given.parts:
        header = ["features", "rows", "top 1%: said", "true", "% flagged for 1%", "for 0.1%"]
        rows = (row for name in given.features for row in long_streams(name, given.millions))
        print_table([*header, "precision for 0.25", "recall for 0.5"], rows, digits=3)
    if "short" in given.parts:
        print_table(["set", *given.features], short_streams(given.data, given.features))
    if "dates" in given.parts:
        header = ["set", "features", "as dated", "a week later", "a year later"]
        print_table(header, later_dates(given.data, given.features))
    if "coverage" in given.parts:
        header = ["positives", "easy negatives kept", "auc_interval", "compare_auc"]
        print_table(header, coverage(), digits=3)


if __name__ == "__main__":
    main()
