"""The passes of the adaptive solver over dense rows. Four rows share each load of the table."""

import math

from olp._core.arithmetic import clip
from olp._core.jit import helper, inlined
from olp._core.rows import prefetch
from olp._core.types import Array
from olp._scaling.columns import FILL, HIGH, LOW, N_MISSING
from olp._scaling.dense import dot_four, dot_one, dot_with_fills, fetch_ahead


@helper
def score(table: Array, X: Array, ids: Array, weights: Array, scores: Array) -> None:
    for i in ids:
        for cell in range(i * X.shape[1], i * X.shape[1] + min(X.shape[1], 64), 8):
            prefetch(X, cell)
    whole = len(ids) - len(ids) % 4
    for k in range(0, whole, 4):
        dot_four(X, (ids[k], ids[k + 1], ids[k + 2], ids[k + 3]), weights, scores, k)
    for k in range(len(ids)):
        if k >= whole or not math.isfinite(scores[k]):
            scores[k] = dot_with_fills(table, X, ids[k], weights)


@helper
def predict(table: Array, X: Array, weights: Array, scores: Array) -> None:
    """Score every row, each with the same bits whichever rows come with it."""
    for i in range(len(X)):
        fetch_ahead(X, i, 1)
        total = dot_one(X, i, weights)
        if total != total:
            total = dot_with_fills(table, X, i, weights)
        scores[i] = total


@helper
def accumulate(table: Array, X: Array, ids: Array, at_scores: Array, gradient: Array) -> None:
    """Add Σ (gradient at the score)·(clip(x) − clip(0)) to the gradient."""
    n_missing = 0.0
    for j in range(X.shape[1]):
        n_missing += table[N_MISSING, j]
    if n_missing:
        _accumulate(table, X, ids, at_scores, gradient, True)
    else:
        _accumulate(table, X, ids, at_scores, gradient, False)


@inlined
def _tame(value: float, fill: float, low: float, high: float, may_miss: bool) -> float:
    return clip(fill if may_miss and value != value else value, low, high)


@inlined
def _accumulate(
    table: Array, X: Array, ids: Array, at_scores: Array, gradient: Array, may_miss: bool
) -> None:
    last, total = len(ids) - 1, 0.0
    for k in range(0, len(ids), 4):
        # A short last group repeats its last row, with factor 0.
        a, b, c, d = ids[k], ids[min(k + 1, last)], ids[min(k + 2, last)], ids[min(k + 3, last)]
        fa = at_scores[k]
        fb = at_scores[k + 1] if k + 1 <= last else 0.0
        fc = at_scores[k + 2] if k + 2 <= last else 0.0
        fd = at_scores[k + 3] if k + 3 <= last else 0.0
        total += fa + fb + fc + fd
        for j in range(X.shape[1]):
            fill, low, high = table[FILL, j], table[LOW, j], table[HIGH, j]
            gradient[j] += (
                fa * _tame(X[a, j], fill, low, high, may_miss)
                + fb * _tame(X[b, j], fill, low, high, may_miss)
                + fc * _tame(X[c, j], fill, low, high, may_miss)
                + fd * _tame(X[d, j], fill, low, high, may_miss)
            )
    for j in range(X.shape[1]):
        gradient[j] -= total * clip(0.0, table[LOW, j], table[HIGH, j])
