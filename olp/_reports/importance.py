"""Which features weigh most. A raw coefficient would only show which has the smallest unit."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from olp._core.batch import to_matrix
from olp._core.types import Array, Matrix
from olp._core.wording import some
from olp._runs.record import Record
from olp._tables.columns import Encoded
from olp._tables.values import MAX_WORDS

_SHUFFLED_ROWS, _SHUFFLED_COLUMNS = 512, 300


def weightiest(model: Any, record: Record | None, n: int) -> tuple[str, list[tuple[str, float]]]:
    """What the figures mean, and up to ``n`` features with theirs, the largest first."""
    if record is not None and record.importance is not None:
        meaning, features = record.importance
        return meaning, [(name, effect) for name, effect in features[:n]]
    meaning, effects = _effects(model)
    order = np.argsort(-np.abs(effects), kind="stable")[:n]
    name_of = _namer(model, record)
    return meaning, [(name_of(index), float(effects[index])) for index in order if effects[index]]


def _namer(model: Any, record: Record | None) -> Callable[[int], str]:
    names = getattr(model, "feature_names_in_", None)
    if model._columns is not None:
        names = model._columns.feature_names()
    elif model._encoder is not None:
        names = model._encoder.get_feature_names_out()
    if names is not None:
        return lambda index: str(names[index])
    first = int(record is not None and not (record.schema.zero_based or record.schema.hashed))
    known: defaultdict[int, list[str]] = defaultdict(list)
    for index, name in record.schema.hashed_names if record else ():
        known[index].append(name)
    return lambda index: some(known[index]) or f"feature {index + first}"


def _effects(model: Any) -> tuple[str, Array]:
    solver, columns = model._fitted_solver(), model._columns
    has_keys = columns is not None and columns.slots is None  # a cell is then no amount
    coefficients = None if has_keys else getattr(model, "coef_", None)
    batch = solver.reservoir.contents()
    if len(batch) < 2:
        if coefficients is None:
            return "The model holds no rows to measure them on.", np.zeros(0)
        return "Coefficients, each in its feature's own unit.", np.ravel(coefficients)
    X, shares = to_matrix(batch.X, solver.setup.width), np.ones(len(batch))
    if len(solver.reservoir.samplers) == 2:  # one buffer a class holds too many of the rare one
        labels = batch.y.astype(int)
        shares = solver.class_totals()[0][labels] / np.bincount(labels)[labels] + 1e-9
    if coefficients is not None:
        meaning = "How far the score moves when the feature rises by one standard deviation."
        return meaning, np.ravel(coefficients) * _spread(X, shares)
    if hasattr(model, "components_") and getattr(model, "n_landmarks", None) is None:
        meaning = "The distance that one standard deviation of the feature makes."
        return meaning, np.linalg.norm(model.components_, axis=0) * _spread(X, shares)
    groups = {}
    if has_keys:  # a text goes with its words
        for place, j in enumerate(columns.texts):
            groups[j] = np.r_[j, len(columns.names) + place * MAX_WORDS + np.arange(MAX_WORDS)]
    meaning = "How far the output typically moves when the feature is shuffled."
    return meaning, _shuffling_effects(model, X, shares, groups)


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


def _shuffling_effects(model: Any, X: Matrix, shares: Array, groups: dict[int, Array]) -> Array:
    methods = ("decision_function", "predict", "transform")
    output = next((getattr(model, name) for name in methods if hasattr(model, name)), None)
    effects = np.zeros(X.shape[1])
    if output is None or X.shape[1] > 20 * _SHUFFLED_COLUMNS:
        return effects
    generator = np.random.default_rng(0)
    rows = X[generator.choice(X.shape[0], _SHUFFLED_ROWS, p=shares / shares.sum())]
    rows = rows.toarray() if sp.issparse(rows) else rows
    given = rows if model._columns is None else Encoded(rows)
    before = np.asarray(output(given))
    filled = np.count_nonzero(rows, axis=0) * (rows != rows[0]).any(axis=0)
    for column, cells in groups.items():
        filled[cells], filled[column] = 0, len(rows)
    for column in np.argsort(-filled, kind="stable")[: min(_SHUFFLED_COLUMNS, (filled > 0).sum())]:
        cells = groups.get(column, column)
        original = rows[:, cells].copy()
        rows[:, cells] = generator.permutation(original)
        # Halved, so that for a linear model it would equal coefficient times standard deviation.
        moves = np.asarray(output(given)) - before
        effects[column] = np.sqrt((moves**2).sum() / (2 * len(rows)))
        rows[:, cells] = original
    return effects
