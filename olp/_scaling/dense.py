"""The pass that takes dense rows into the column table, and scores them on the way."""

import math

import numpy as np

from olp._core.arithmetic import clip
from olp._core.jit import helper, inlined, kernel, unsigned
from olp._core.rows import prefetch
from olp._core.types import Array
from olp._scaling.columns import (
    FILL,
    HIGH,
    INVERSE_SCALE,
    LOW,
    N_MISSING,
    RECENT_COUNT,
    RECENT_SQUARES,
    RECENT_SUM,
    SHIFT,
    refresh_all_due,
)


@inlined
def fetch_ahead(X: Array, first: int, n_rows: int) -> None:
    """The processor does this better by itself on long rows."""
    width = X.shape[1]
    for cell in range(first * width, (first + n_rows) * width if width <= 128 else 0, 8):
        prefetch(X, cell + 512)


@inlined
def dot_one(X: Array, i: int, weights: Array) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        total += X[i, j] * weights[j]
    return total


@inlined
def dot_four(X: Array, rows: tuple[int, int, int, int], weights: Array, out: Array, k: int) -> None:
    """Four rows share each load of the weights."""
    a, b, c, d = rows
    first = second = third = fourth = 0.0
    for j in range(X.shape[1]):
        first += X[a, j] * weights[j]
        second += X[b, j] * weights[j]
        third += X[c, j] * weights[j]
        fourth += X[d, j] * weights[j]
    out[k], out[k + 1], out[k + 2], out[k + 3] = first, second, third, fourth


@inlined
def dot_with_fills(table: Array, X: Array, i: int, weights: Array) -> float:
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
        fetch_ahead(X, i, 4)
        dot_four(X, (i, i + 1, i + 2, i + 3), weights, scores, i - start)
        _observe(table, X, i, 4)
    for i in range(whole, stop):
        scores[i - start] = dot_one(X, i, weights)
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
            scores[i - start] = dot_with_fills(table, X, i, weights)
    return True


@kernel
def observe(table: Array, X: Array, n_rows: float) -> None:
    """For solvers with no linear score: take in finite rows, ``n_rows`` being the new total."""
    observe_and_score(table, X, 0, len(X), np.zeros(X.shape[1]), np.empty(len(X)))
    refresh_all_due(table, n_rows, 1.0)


@kernel
def standardise(table: Array, X: Array) -> Array:
    """Rows as a gradient should see them: filled, clipped, centred and scaled."""
    out = np.empty(X.shape)
    fill, low, high, inverse_scale = table[FILL], table[LOW], table[HIGH], table[INVERSE_SCALE]
    for i in range(len(X)):
        row, result = X[i], out[i]
        for j in range(len(row)):
            value = row[j] if row[j] == row[j] else fill[j]
            result[j] = (clip(value, low[j], high[j]) - fill[j]) * inverse_scale[j]
    return out


@kernel
def tame(table: Array, X: Array) -> Array:
    out = np.empty(X.shape)
    fill, low, high = table[FILL], table[LOW], table[HIGH]
    for i in range(len(X)):
        row, result = X[i], out[i]
        for j in range(len(row)):
            result[j] = clip(row[j] if row[j] == row[j] else fill[j], low[j], high[j])
    return out
