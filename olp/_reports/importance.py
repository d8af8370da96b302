"""Which features weigh most. A raw coefficient would only show which has the smallest unit."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from olp._core.batch import to_matrix
from olp._core.types import Array, Matrix
from olp._runs.record import Record

_SHUFFLED_ROWS, _SHUFFLED_COLUMNS = 512, 300


def weightiest(model: Any, record: Record | None, n: int) -> tuple[str, list[tuple[str, float]]]:
    """What the figures mean, and up to ``n`` features with theirs, the largest first."""
    if record is not None and record.importance is not None:
        meaning, features = record.importance
        return meaning, [(name, effect) for name, effect in features[:n]]
    meaning, effects = _effects(model)
    order = np.argsort(-np.abs(effects), kind="stable")[:n]
    names = getattr(model, "feature_names_in_", None)
    if model._encoder is not None:
        names = model._encoder.get_feature_names_out()
    first = int(record is not None and not record.schema.zero_based)
    return meaning, [
        (f"feature {index + first}" if names is None else str(names[index]), float(effects[index]))
        for index in order
        if effects[index]
    ]


def _effects(model: Any) -> tuple[str, Array]:
    solver, coefficients = model._fitted_solver(), getattr(model, "coef_", None)
    batch = solver.reservoir.contents()
    if len(batch) < 2:
        if coefficients is None:
            return "The model holds no rows to measure them on.", np.zeros(0)
        return "Coefficients, each in its feature's own unit.", np.ravel(coefficients)
    X, shares = to_matrix(batch.X, model.n_features_in_), np.ones(len(batch))
    if len(solver.reservoir.samplers) == 2:  # one buffer a class holds too many of the rare one
        labels = batch.y.astype(int)
        shares = solver.class_totals()[0][labels] / np.bincount(labels)[labels] + 1e-9
    spread = _spread(X, shares)
    if coefficients is not None:
        meaning = "How far the score moves when the feature rises by one standard deviation."
        return meaning, np.ravel(coefficients) * spread
    if hasattr(model, "components_") and getattr(model, "n_landmarks", None) is None:
        meaning = "The distance that one standard deviation of the feature makes."
        return meaning, np.linalg.norm(model.components_, axis=0) * spread
    meaning = "How far the output typically moves when the feature is shuffled."
    return meaning, _shuffling_effects(model, X, shares, spread)


def _spread(X: Matrix, shares: Array) -> Array:
    """Each column's standard deviation. A missing value counts as the mean."""
    cells, n_columns = sp.coo_matrix(X), X.shape[1]
    shares = shares / shares.sum()
    present = ~np.isnan(cells.data)

    def total(values: Array | float, where: Array) -> Array:
        return np.bincount(cells.col[where], (shares[cells.row] * values)[where], n_columns)

    mean = total(cells.data, present) / np.maximum(1 - total(1.0, ~present), 1e-12)
    zeros = np.maximum(1 - total(1.0, np.ones_like(present)) - 1e-12, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        variance = total((cells.data - mean[cells.col]) ** 2, present) + zeros * mean**2
    spread: Array = np.sqrt(np.nan_to_num(variance))
    return spread


def _shuffling_effects(model: Any, X: Matrix, shares: Array, spread: Array) -> Array:
    methods = ("decision_function", "predict", "transform")
    output = next((getattr(model, name) for name in methods if hasattr(model, name)), None)
    effects = np.zeros(X.shape[1])
    if output is None or X.shape[1] > 20 * _SHUFFLED_COLUMNS:
        return effects
    generator = np.random.default_rng(0)
    rows = X[generator.choice(X.shape[0], _SHUFFLED_ROWS, p=shares / shares.sum())]
    rows = rows.toarray() if sp.issparse(rows) else rows
    before = np.asarray(output(rows))
    most_filled = np.argsort(-(np.count_nonzero(rows, axis=0) * (spread > 0)), kind="stable")
    for column in most_filled[:_SHUFFLED_COLUMNS]:
        original = rows[:, column].copy()
        rows[:, column] = generator.permutation(original)
        # Halved, so that for a linear model it would equal coefficient times standard deviation.
        effects[column] = np.sqrt(
            ((np.asarray(output(rows)) - before) ** 2).sum() / (2 * len(rows))
        )
        rows[:, column] = original
    return effects
