"""Two generated cases that one pass finds hard: shards split on a column, and many rare flags."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegressionCV

import olp
from benchmarks.distributed import classifier, cut
from benchmarks.harness import print_table
from olp.distributed import _rounds, fit
from olp.metrics import auc_interval

N_SEEDS, N_SHARDS, N_TEST = 5, 6, 20_000


def split_shards(kind: str, n_rows: int, seed: int) -> list[float]:
    """The risk rises from shard to shard, which one number or six flags tell apart."""
    rng = np.random.default_rng(seed)
    X, shard = rng.normal(size=(n_rows + N_TEST, 4)), rng.integers(N_SHARDS, size=n_rows + N_TEST)
    y = (X @ [1, -1, 0.5, 0] + 0.8 * shard - 2 + rng.logistic(size=len(X)) > 0).astype(int)
    X = np.c_[X, shard if kind == "day" else np.eye(N_SHARDS)[shard]]
    parts = [np.flatnonzero(shard[:n_rows] == k) for k in range(N_SHARDS)]
    models = (
        classifier().fit(X[:n_rows], y[:n_rows]),
        olp.merge([classifier().fit(X[part], y[part]) for part in parts], random_state=0),
        fit(classifier(), cut(X, parts), cut(y, parts)),
    )
    return [model.score(X[n_rows:], y[n_rows:]) for model in models]


def rare_flags(share: float, seed: int, n_rows: int = 3000, width: int = 1500) -> Iterator[float]:
    rng = np.random.default_rng(seed)
    X = sp.csr_matrix(rng.random((n_rows + N_TEST, width), np.float32) < share).astype(float)
    y = X @ rng.normal(size=width) + rng.logistic(size=X.shape[0]) > 1
    for model in (classifier(), LogisticRegressionCV(scoring="roc_auc", max_iter=1000)):
        scores = model.fit(X[:n_rows], y[:n_rows]).decision_function(X[n_rows:])
        yield auc_interval(y[n_rows:], scores).auc


if __name__ == "__main__":
    _rounds.LEAST_ROWS = 0  # or these shards would get one learner
    seeds = range(N_SEEDS)
    rows = (
        [kind, f"{n:,}", *np.mean([split_shards(kind, n, seed) for seed in seeds], axis=0)]
        for kind in ("day", "region")
        for n in (6000, 120_000)
    )
    print_table(["split by", "rows", "one pass", "merge", "rounds"], rows)
    rows = (
        [f"{share:.1%}", *np.mean([list(rare_flags(share, seed)) for seed in seeds], axis=0)]
        for share in (0.003, 0.01, 0.03)
    )
    print_table(["flags that are set", "olp", "batch logistic, tuned"], rows)
