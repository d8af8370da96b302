"""The estimators that every common test runs on."""

import olp

# A name for the test's id, and a function that makes the estimator from further parameters.
ESTIMATORS = {
    "auc": lambda **params: olp.AUCClassifier(**params),
    "auc-olp": lambda **params: olp.AUCClassifier(solver="olp", **params),
    "auc-oam-seq": lambda **params: olp.AUCClassifier(solver="oam-seq", **params),
    "auc-oam-gra": lambda **params: olp.AUCClassifier(solver="oam-gra", **params),
    "ranker": lambda **params: olp.PairwiseRanker(**params),
    "ranker-olp": lambda **params: olp.PairwiseRanker(solver="olp", **params),
    "auc-nonlinear": lambda **params: olp.AUCClassifier(features="nonlinear", **params),
    "ranker-nonlinear": lambda **params: olp.PairwiseRanker(features="nonlinear", **params),
    "entropy": lambda **params: olp.EntropyRegressor(**params),
    "entropy-olp": lambda **params: olp.EntropyRegressor(solver="olp", **params),
    "metric": lambda **params: olp.MetricLearner(**params),
    "metric-olp": lambda **params: olp.MetricLearner(solver="olp", **params),
    "similarity": lambda **params: olp.SimilarityLearner(**params),
    "similarity-olp": lambda **params: olp.SimilarityLearner(solver="olp", **params),
    "kernel": lambda **params: olp.KernelLearner(**params),
    "kernel-olp": lambda **params: olp.KernelLearner(solver="olp", **params),
}
