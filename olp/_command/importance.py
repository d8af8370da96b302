"""Which terms weigh most. A raw coefficient would only show which has the smallest unit."""

import re
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from olp._base.rows import to_matrix
from olp._base.state import State
from olp._base.types import Array, Matrix
from olp._command.naming import renamer
from olp._command.record import Record
from olp._estimators.summary import has_sample, overview_of
from olp._explain.overview import spread
from olp._models.shares import stream_sample
from olp._tables.columns import Encoded

_SHUFFLED_ROWS, _SHUFFLED_COLUMNS = 512, 300
_N_EXAMPLES = 3
_SLOT = re.compile(r"=\((words|other|unused) \d+\)$")


class Weightiest(NamedTuple):
    meaning: str  # of the figures
    terms: list[tuple[str, float]]  # the largest first
    effects: list[State]  # the main effects, if the model explains itself

    def with_examples(self) -> list[tuple[str, float]]:
        """With the values or words that matter most in each name."""
        bars = {one["name"]: one for one in self.effects if one["form"] in ("values", "words")}
        return [(_examples(bars[n]) if n in bars else n, size) for n, size in self.terms]


def weightiest(model: Any, record: Record | None, n: int) -> Weightiest:
    rename = renamer(record.schema if record else None)
    if hasattr(model, "explain") and has_sample(model._fitted):
        found = overview_of(model._fitted)
        terms = zip(found["names"][:n], found["sizes"][:n].tolist(), strict=True)
        return Weightiest(
            "The standard deviation of each term's share of the score.",
            [(rename(name), size) for name, size in terms if size],
            [effect | {"name": rename(effect["name"])} for effect in found["effects"]],
        )
    if record is not None and record.importance is not None:
        meaning, features = record.importance
        return Weightiest(meaning, [(name, effect) for name, effect in features[:n]], [])
    meaning, effects = _effects(model)
    order, names = np.argsort(-np.abs(effects), kind="stable")[:n], _cell_names(model)
    return Weightiest(
        meaning,
        [
            (rename(f"feature {k}") if names is None else names[k], float(effects[k]))
            for k in order
            if effects[k]
        ],
        [],
    )


def _examples(effect: State) -> str:
    link = " has " if effect["form"] == "words" else "="
    listed = map("{} ({:+.2g})".format, effect["labels"][:_N_EXAMPLES], effect["shares"])
    return f"{effect['name']}{link}{', '.join(listed)}"


def _cell_names(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", None)
    if model._fitted.columns is not None:
        names = model._fitted.columns.feature_names()
    elif model._fitted.encoder is not None:
        names = model._fitted.encoder.get_feature_names_out()
    return None if names is None else [_SLOT.sub("=(other values)", str(name)) for name in names]


def _effects(model: Any) -> tuple[str, Array]:
    """For the models that have no ``explain``, or no rows to measure it on."""
    solver = model._fitted.model
    is_linear = getattr(model, "features_", "linear") == "linear"
    coefficients = getattr(model, "coef_", None) if is_linear else None
    batch, shares = stream_sample(solver)
    if len(batch) < 2:
        if coefficients is None:
            return "The model holds no rows to measure them on.", np.zeros(0)
        return "Coefficients, each in its feature's own unit.", np.ravel(coefficients)
    X = to_matrix(batch.X, solver.setup.width)
    if coefficients is not None:
        meaning = "How far the score moves when the feature rises by one standard deviation."
        return meaning, np.ravel(coefficients) * spread(X, shares)
    if hasattr(model, "components_") and getattr(model, "n_landmarks", None) is None:
        meaning = "The distance that one standard deviation of the feature makes."
        return meaning, np.linalg.norm(model.components_, axis=0) * spread(X, shares)
    meaning = "How far the output typically moves when the feature is shuffled."
    return meaning, _shuffling_effects(model, X, shares)


def _shuffling_effects(model: Any, X: Matrix, shares: Array) -> Array:
    methods = ("predict", "transform")
    output = next((getattr(model, name) for name in methods if hasattr(model, name)), None)
    effects = np.zeros(X.shape[1])
    is_embedded = X.shape[1] != model._fitted.model.setup.width  # as on landmarks
    if output is None or is_embedded or X.shape[1] > 20 * _SHUFFLED_COLUMNS:
        return effects
    generator = np.random.default_rng(0)
    rows = X[generator.choice(X.shape[0], _SHUFFLED_ROWS, p=shares / shares.sum())]
    rows = rows.toarray() if sp.issparse(rows) else rows
    given = rows if model._fitted.columns is None else Encoded(rows)
    before = np.asarray(output(given))
    filled = np.count_nonzero(rows, axis=0) * (rows != rows[0]).any(axis=0)
    for column in np.argsort(-filled, kind="stable")[: min(_SHUFFLED_COLUMNS, (filled > 0).sum())]:
        original = rows[:, column].copy()
        rows[:, column] = generator.permutation(original)
        # Halved, so that for a linear model it would equal coefficient times standard deviation.
        moves = np.asarray(output(given)) - before
        effects[column] = np.sqrt((moves**2).sum() / (2 * len(rows)))
        rows[:, column] = original
    return effects
