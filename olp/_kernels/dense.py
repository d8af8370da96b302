"""The passes of the adaptive solver over dense rows. Four rows share each load of the table."""

import math

import numpy as np

from olp._kernels.columns import (
    FILL,
    HIGH,
    LOW,
    N_MISSING,
    RECENT_COUNT,
    RECENT_SQUARES,
    RECENT_SUM,
    SHIFT,
    clip,
    refresh_all_due,
)
from olp._kernels.jit import helper, inlined, kernel, unsigned
from olp._kernels.rows import prefetch
from olp._types import Array


@inlined
def _fetch_ahead(X: Array, first: int, n_rows: int) -> None:
    """The processor does this better by itself on long rows."""
    width = X.shape[1]
    for cell in range(first * width, (first + n_rows) * width if width <= 128 else 0, 8):
        prefetch(X, cell + 512)


@inlined
def _dot(X: Array, i: int, weights: Array) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        total += X[i, j] * weights[j]
    return total


@inlined
def _dot4(X: Array, a: int, b: int, c: int, d: int, weights: Array, out: Array, k: int) -> None:
    first = second = third = fourth = 0.0
    for j in range(X.shape[1]):
        first += X[a, j] * weights[j]
        second += X[b, j] * weights[j]
        third += X[c, j] * weights[j]
        fourth += X[d, j] * weights[j]
    out[k], out[k + 1], out[k + 2], out[k + 3] = first, second, third, fourth


@inlined
def _filled_dot(table: Array, X: Array, i: int, weights: Array) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        value, fill = X[i, j], table[FILL, j]
        total += (value if value == value else fill) * weights[j]
    return total


@inlined
def _observe(table: Array, X: Array, first: int, n_rows: int) -> None:
    for j in range(X.shape[1]):
        low, high, shift = table[LOW, j], table[HIGH, j], table[SHIFT, j]
        count = total = squares = 0.0
        for i in range(n_rows):
            value = X[unsigned(first + i), j]
            is_nonzero = abs(value) > 0.0
            deviation = clip(value, low, high) - shift if is_nonzero else 0.0
            count += 1.0 if is_nonzero else 0.0
            total += deviation
            squares += deviation * deviation
        table[RECENT_COUNT, j] += count
        table[RECENT_SUM, j] += total
        table[RECENT_SQUARES, j] += squares


@helper
def observe_and_score(
    table: Array, X: Array, start: int, stop: int, weights: Array, scores: Array
) -> bool:
    """Add rows to the column moments and score them. False if one holds an infinity."""
    width = X.shape[1]
    whole = stop - (stop - start) % 4
    for i in range(start, whole, 4):
        _fetch_ahead(X, i, 4)
        _dot4(X, i, i + 1, i + 2, i + 3, weights, scores, i - start)
        _observe(table, X, i, 4)
    for i in range(whole, stop):
        scores[i - start] = _dot(X, i, weights)
        _observe(table, X, i, 1)
    # A NaN or an infinity always shows in the score, so clean rows need no test of their own.
    for i in range(start, stop):
        if not math.isfinite(scores[i - start]):
            n_infinite = 0
            for j in range(width):
                table[N_MISSING, j] += X[i, j] != X[i, j]
                n_infinite += abs(X[i, j]) == np.inf
            if n_infinite:
                return False
            scores[i - start] = _filled_dot(table, X, i, weights)
    return True


@kernel
def observe(table: Array, X: Array, n_rows: float) -> None:
    """For solvers with no linear score: take in finite rows, ``n_rows`` being the new total."""
    observe_and_score(table, X, 0, len(X), np.zeros(X.shape[1]), np.empty(len(X)))
    refresh_all_due(table, n_rows, 1.0)


@helper
def score(table: Array, X: Array, ids: Array, weights: Array, scores: Array) -> None:
    for i in ids:
        for cell in range(i * X.shape[1], i * X.shape[1] + min(X.shape[1], 64), 8):
            prefetch(X, cell)
    whole = len(ids) - len(ids) % 4
    for k in range(0, whole, 4):
        _dot4(X, ids[k], ids[k + 1], ids[k + 2], ids[k + 3], weights, scores, k)
    for k in range(len(ids)):
        if k >= whole or not math.isfinite(scores[k]):
            scores[k] = _filled_dot(table, X, ids[k], weights)


@helper
def predict(table: Array, X: Array, weights: Array, scores: Array) -> None:
    """Score every row, each with the same bits whichever rows come with it."""
    for i in range(len(X)):
        _fetch_ahead(X, i, 1)
        total = _dot(X, i, weights)
        if total != total:
            total = _filled_dot(table, X, i, weights)
        scores[i] = total


@helper
def accumulate(table: Array, X: Array, ids: Array, factors: Array, gradient: Array) -> None:
    """Add Σ factor·(clip(x) − clip(0)) to the gradient."""
    n_missing = 0.0
    for j in range(X.shape[1]):
        n_missing += table[N_MISSING, j]
    if n_missing:
        _accumulate(table, X, ids, factors, gradient, True)
    else:
        _accumulate(table, X, ids, factors, gradient, False)


@inlined
def _tame(value: float, fill: float, low: float, high: float, may_miss: bool) -> float:
    return clip(fill if may_miss and value != value else value, low, high)


@inlined
def _accumulate(
    table: Array, X: Array, ids: Array, factors: Array, gradient: Array, may_miss: bool
) -> None:
    last, total = len(ids) - 1, 0.0
    for k in range(0, len(ids), 4):
        # A short last group repeats its last row, with factor 0.
        a, b, c, d = ids[k], ids[min(k + 1, last)], ids[min(k + 2, last)], ids[min(k + 3, last)]
        fa = factors[k]
        fb = factors[k + 1] if k + 1 <= last else 0.0
        fc = factors[k + 2] if k + 2 <= last else 0.0
        fd = factors[k + 3] if k + 3 <= last else 0.0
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
