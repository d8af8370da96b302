"""Nearest-neighbour precision at 1 on banking77, from class labels and from pairs alone."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from threadpoolctl import threadpool_limits

from benchmarks import sentences
from benchmarks.datasets import Data
from benchmarks.harness import data_folder, print_table
from olp import MetricLearner, SimilarityLearner

N_SEEDS = 3


class PairWhitening:
    """Gives the pairs' differences unit variance in every direction."""

    def __init__(self, A: np.ndarray, B: np.ndarray) -> None:
        values, vectors = np.linalg.eigh((A - B).T @ (A - B))
        self.mean, self.map = A.mean(axis=0), vectors / np.sqrt(values + 1e-3 * values.mean())

    def transform(self, X: np.ndarray) -> np.ndarray:
        return (X - self.mean) @ self.map


def learners(train: Data, seed: int) -> Iterator[tuple[str, Callable[[], Any]]]:
    (X, y), rng = train, np.random.default_rng(seed)
    order, mates = rng.permutation(len(y)), np.empty(len(y), int)
    for label in np.unique(y):
        members = rng.permutation(np.flatnonzero(y == label))
        mates[members] = np.roll(members, 1)
    shuffled, pairs = (X[order], y[order]), (X[order], X[mates[order]])

    def metric(**params: Any) -> MetricLearner:
        return MetricLearner(**params, random_state=seed)

    def similarity() -> SimilarityLearner:
        return SimilarityLearner(random_state=seed)

    yield "as they are", lambda: None
    yield "LDA", lambda: LinearDiscriminantAnalysis().fit(X, y)
    yield "MetricLearner, shuffled", lambda: metric().fit(*shuffled)
    yield "MetricLearner, sorted", lambda: metric().partial_fit(X, y)
    yield "76 components, shuffled", lambda: metric(n_components=76).fit(*shuffled)
    yield "76 components, sorted", lambda: metric(n_components=76).partial_fit(X, y)
    yield "SimilarityLearner, shuffled", lambda: similarity().fit(*shuffled)
    yield "SimilarityLearner, sorted", lambda: similarity().partial_fit(X, y)
    yield "pairs: whitening", lambda: PairWhitening(*pairs)
    yield "pairs: MetricLearner", lambda: metric().partial_fit_pairs(*pairs)
    yield "pairs: SimilarityLearner", lambda: similarity().partial_fit_pairs(*pairs)


def measure(learn: Callable[[], Any], train: Data, test: Data) -> list[float]:
    """The precision by distance and by cosine, and the seconds that learning took."""
    (X, y), (queries, labels), start = train, test, time.process_time()
    model = learn()
    if isinstance(model, SimilarityLearner):
        model.pairwise_similarities(X[:1])  # the first read is part of the work
        seconds = time.process_time() - start
        tables = [model.pairwise_similarities(queries, X)] * 2
    else:
        transform = np.asarray if model is None else model.transform
        transform(X[:1])
        seconds = time.process_time() - start
        A, B = transform(queries).astype(np.float32), transform(X).astype(np.float32)
        tables = [-euclidean_distances(A, B, squared=True), cosine_similarity(A, B)]
    return [*(np.mean(y[table.argmax(axis=1)] == labels) for table in tables), seconds]


def main() -> None:
    folder, results, header = data_folder(__doc__), {}, [""]
    for embedding in sentences.EMBEDDINGS:
        train, test = sentences.load(folder, embedding)
        MetricLearner().fit(train[0][::20], train[1][::20]).partial_fit_pairs(*[test[0][:99]] * 2)
        runs = [
            {name: measure(learn, train, test) for name, learn in learners(train, seed)}
            for seed in range(N_SEEDS)
        ]
        header += [f"{embedding}: distance", "cosine", "seconds"]
        for name in runs[0]:
            *precisions, seconds = np.mean([run[name] for run in runs], axis=0)
            results.setdefault(name, []).extend([*precisions, f"{seconds:.1f}"])
    print_table(header, ([name, *row] for name, row in results.items()), 3)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
