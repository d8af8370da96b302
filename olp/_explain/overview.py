"""The shares over the stream: how much each term matters, and what each column's own does."""

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.state import State
from olp._base.types import Array, Matrix
from olp._explain.readout import Sample
from olp._explain.terms import MISSING, Explainer, as_read, shortened, value_text
from olp._models import shares
from olp._models.shares import NO_COLUMN, Shares

_DRAWN = (shares.VALUE, shares.HOUR, shares.WEEKDAY, shares.LENGTH)
_MAX_EFFECTS, _MAX_BARS, _MAX_POINTS, _FEW_VALUES = 60, 12, 40, 4
_LEAST_ROWS = 5  # behind a bar or a point, so that none shows a single row


def overview(explainer: Explainer, sample: Sample) -> State:
    """The terms' ``names`` and ``sizes``, the largest first, and the main ``effects``."""
    found = explainer.shares(sample.matrix, as_of_now=True)
    assert found.terms is not None
    sizes = spread(found.values, sample.weights)
    order = np.argsort(-sizes, kind="stable")
    drawn = [
        t
        for t in order[sizes[order] > 0].tolist()
        for (j, aspect), *others in [found.terms[t]]
        if not others and aspect in _DRAWN and j != NO_COLUMN
    ]
    effects = [_main_effect(explainer, sample, found, t) for t in drawn[:_MAX_EFFECTS]]
    return {
        "names": [explainer.term_name(found.terms[t]) for t in order.tolist()],
        "sizes": sizes[order],
        "effects": [effect for effect in effects if len(effect["shares"])],
    }


def spread(X: Matrix, weights: Array) -> Array:
    """Each column's standard deviation. A missing value counts as the mean."""
    cells, n_columns = scipy.sparse.coo_matrix(X), X.shape[1]
    weights = weights / weights.sum()
    present = ~np.isnan(cells.data)

    def total(values: Array | float, where: Array) -> Array:
        return np.bincount(cells.col[where], (weights[cells.row] * values)[where], n_columns)

    mean = total(cells.data, present) / np.maximum(1 - total(1.0, ~present), 1e-12)
    zeros = np.maximum(1 - total(1.0, np.ones_like(present)) - 1e-12, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        variance = total((cells.data - mean[cells.col]) ** 2, present) + zeros * mean**2
    return np.asarray(np.sqrt(np.nan_to_num(variance)))


def _main_effect(explainer: Explainer, sample: Sample, found: Shares, t: int) -> State:
    """The term's mean ``shares``: at the ``places`` of a curve, or for the ``labels`` of bars."""
    assert found.terms is not None
    ((j, aspect),) = term = found.terms[t]
    kind, name = explainer.kind(j), explainer.term_name(term)
    effect: State = {"name": name, "places": np.empty(0), "labels": [], "missing": None}
    own = found.values[:, t]
    own = own if isinstance(own, np.ndarray) else own.toarray().ravel()
    values = as_read(sample.column(j), aspect)
    keys, means, masses = _means_by(values, own, sample.weights)
    if kind == "category":
        assert sample.columns is not None
        names = sample.columns.value_names(j)
        labels = [names.get(key) if key == key else MISSING for key in keys.tolist()]
        return effect | {"form": "values"} | _bars(labels, means, masses)
    if aspect == shares.WEEKDAY or len(np.unique(values)) <= _FEW_VALUES:
        labels = [value_text(key, kind, aspect) for key in keys.tolist()]
        return effect | {"form": "levels", "labels": labels, "shares": means}
    if len(keys) and np.isnan(keys[-1]):
        effect["missing"] = float(means[-1])
    known = ~np.isnan(values)
    values, own, weights = values[known], own[known], sample.weights[known]
    bins = values if aspect == shares.HOUR else _bins(values)
    form = "hours" if aspect == shares.HOUR else "dates" if kind == "date" else "numbers"
    places, means = (_means_by(bins, part, weights)[1] for part in (values, own))
    return effect | {"form": form, "places": places, "shares": means}


def _bins(values: Array) -> Array:
    """Half by rows and half by distinct values, so a column of mostly zeros keeps its detail."""
    unique, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    levels = ((counts.cumsum() - counts) / len(values) + np.arange(len(unique)) / len(unique)) / 2
    n_bins = min(_MAX_POINTS, len(values) // (3 * _LEAST_ROWS) + 2)
    return np.asarray(np.floor(levels * n_bins)[codes])


def _means_by(keys: Array, values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The keys that enough rows have, with the mean value and the weight of each."""
    unique, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    masses, kept = np.bincount(codes, weights), counts >= _LEAST_ROWS
    return unique[kept], (np.bincount(codes, weights * values) / masses)[kept], masses[kept]


def _bars(labels: list[str | None], means: Array, masses: Array) -> State:
    """The named values that add most to the term's variance, that one first."""
    order = np.argsort(-masses * means**2, kind="stable").tolist()
    kept = [k for k in order if labels[k] is not None][:_MAX_BARS]
    return {"labels": [shortened(labels[k] or MISSING) for k in kept], "shares": means[kept]}
