"""PairwiseRanker on the five folds of MQ2008, and on wine quality without queries."""

from functools import partial
from typing import Any

import numpy as np
import xgboost
from scipy.stats import somersd
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LinearRegression

from benchmarks.datasets import load, splits
from benchmarks.harness import data_folder, print_table, time_in_turns
from olp import PairwiseRanker
from olp.metrics import grouped_ndcg


def boosted_linear(X: np.ndarray, y: np.ndarray, qid: np.ndarray, rounds: int) -> Any:
    order = np.argsort(qid, kind="stable")
    params = {"booster": "gblinear", "objective": "rank:pairwise", "n_jobs": 1}
    return xgboost.XGBRanker(n_estimators=rounds, **params).fit(X[order], y[order], qid=qid[order])


def ours(
    X: np.ndarray, y: np.ndarray, qid: np.ndarray, shuffle: bool = False, **params: Any
) -> Any:
    order = np.random.default_rng(0).permutation(len(y)) if shuffle else slice(None)
    return PairwiseRanker(random_state=0, **params).fit(X[order], y[order], qid=qid[order])


def main() -> None:
    folder = data_folder(__doc__)
    files = (str(folder / f"ranking/mq2008.S{k}.txt.gz") for k in range(1, 6))
    loaded = (load_svmlight_file(file, query_id=True, n_features=46) for file in files)
    parts = [(X.toarray(), y, qid) for X, y, qid in loaded]
    rankers = {
        "olp": ours,
        "olp, rows shuffled across queries": partial(ours, shuffle=True),
        'olp, solver="olp"': partial(ours, solver="olp"),
        "xgboost gblinear, 100 rounds (its default)": partial(boosted_linear, rounds=100),
        "xgboost gblinear, 10 rounds": partial(boosted_linear, rounds=10),
    }
    results = []
    for fold in range(5):
        chosen = (parts[(fold + k) % 5] for k in range(3))
        train = [np.concatenate(arrays) for arrays in zip(*chosen, strict=True)]
        X, y, qid = parts[(fold + 4) % 5]
        jobs = {name: partial(ranker, *train) for name, ranker in rankers.items()}
        seconds = time_in_turns(jobs, repeats=3).values()
        ndcg = [
            grouped_ndcg(y, job().predict(X), qid, k=10, gain="exponential")
            for job in jobs.values()
        ]
        results.append(list(zip(ndcg, seconds, strict=True)))
    rows = ([name, *row] for name, row in zip(rankers, np.mean(results, axis=0), strict=True))
    print_table(["ranker", "NDCG@10", "seconds a fold"], rows)

    def ordered(name: str, model: Any) -> float:
        gaps = [
            somersd(y, model.fit(*train).predict(X)).statistic
            for train, (X, y) in splits(*load(folder, name))
        ]
        return float(1 + np.mean(gaps)) / 2

    models = (PairwiseRanker(random_state=0), LinearRegression())
    rows = (
        [name, *(ordered(name, model) for model in models)] for name in ("wine-red", "wine-white")
    )
    print_table(["pairs in the right order", "olp", "least squares"], rows)


if __name__ == "__main__":
    main()
