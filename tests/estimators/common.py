"""The estimators that every common test runs on."""

import numpy as np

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
    "auc-effects": lambda **params: olp.AUCClassifier(features="effects", **params),
    "ranker-effects": lambda **params: olp.PairwiseRanker(features="effects", **params),
    "entropy": lambda **params: olp.EntropyRegressor(**params),
    "entropy-olp": lambda **params: olp.EntropyRegressor(solver="olp", **params),
    "metric": lambda **params: olp.MetricLearner(**params),
    "metric-olp": lambda **params: olp.MetricLearner(solver="olp", **params),
    "similarity": lambda **params: olp.SimilarityLearner(**params),
    "similarity-olp": lambda **params: olp.SimilarityLearner(solver="olp", **params),
    "kernel": lambda **params: olp.KernelLearner(**params),
    "kernel-olp": lambda **params: olp.KernelLearner(solver="olp", **params),
}


def outputs(model, X):
    """Whatever the estimator serves for these rows."""
    if hasattr(model, "decision_function"):
        return np.column_stack([model.decision_function(X), model.predict_proba(X)])
    if hasattr(model, "predict"):
        return model.predict(X)
    if hasattr(model, "pairwise_similarities"):
        return model.pairwise_similarities(X, X[:5])
    return model.kernel(X, X[:5]) if hasattr(model, "kernel") else model.transform(X)


def stream(n=300, seed=0):
    """Small whole numbers, which every dtype holds exactly, and two classes."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-3, 4, size=(n, 4)).astype(float)
    return X, (X[:, 0] - X[:, 1] + rng.normal(size=n) > 0.5).astype(int)


def assert_same_state(first, second):
    np.testing.assert_equal(first._fitted.get_state(), second._fitted.get_state())
