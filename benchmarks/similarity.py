"""The share of each test row's 10 most similar training rows that are of its class."""

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets
from benchmarks.harness import data_folder, print_table
from olp import MetricLearner, SimilarityLearner

N_QUERIES = 1000
VARIANTS = {"olp": {}, "olp, PSD": {"psd": True}, "olp, hinge": {"loss": "hinge"}}


def measure(train: datasets.Data, test: datasets.Data) -> list[float]:
    (X, y), (queries, labels) = train, (part[:N_QUERIES] for part in test)

    def precision(similarities: np.ndarray) -> float:
        return float(
            100 * np.mean(y[np.argpartition(similarities, -10)[:, -10:]] == labels[:, None])
        )

    scale, embed = (
        StandardScaler().fit(X).transform,
        MetricLearner(random_state=0).fit(X, y).transform,
    )
    models = (SimilarityLearner(**params, random_state=0).fit(X, y) for params in VARIANTS.values())
    return [
        precision(cosine_similarity(scale(queries), scale(X))),
        *(precision(model.pairwise_similarities(queries, X)) for model in models),
        precision(-euclidean_distances(embed(queries), embed(X))),
    ]


def main() -> None:
    folder, results = data_folder(__doc__), {}
    for name in datasets.MULTICLASS:
        splits = datasets.splits(*datasets.load(folder, name))
        results[name] = np.mean([measure(*split) for split in splits], axis=0)
    results["mean"] = np.mean(list(results.values()), axis=0)
    header = ["set", "standardised cosine", *VARIANTS, "MetricLearner's distance"]
    print_table(header, ([name, *row] for name, row in results.items()), 1)


if __name__ == "__main__":
    main()
