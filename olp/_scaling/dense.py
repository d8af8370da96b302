"""The pass that takes dense rows into the column table, and scores them on the way."""

import math

import numpy as np

from olp._core.arithmetic import clip
from olp._core.jit import helper, inlined, int64, kernel, unsigned
from olp._core.lanes import (
    N_LANES,
    Lanes,
    add_product,
    clip_lanes,
    load,
    minus,
    plus,
    spread,
    store,
    total_of,
    where_nonzero,
)
from olp._core.rows import prefetch
from olp._core.types import Array
from olp._scaling.columns import (
    COUNT,
    FILL,
    HIGH,
    INVERSE_SCALE,
    LOW,
    N_MISSING,
    RECENT_COUNT,
    RECENT_SQUARES,
    RECENT_SUM,
    SHIFT,
    is_due,
    refresh,
)

_SETTLED_COUNT = 2.0**15


@inlined
def fetch_ahead(X: Array, first: int, n_rows: int) -> None:
    """The processor does this better by itself on long rows."""
    width = X.shape[1]
    for cell in range(first * width, (first + n_rows) * width if width <= 128 else 0, 8):
        prefetch(X, cell + 512)


@inlined
def fetch_half(X: Array, first: int, n_rows: int, offset: int) -> None:
    """Ask for as many cells as half of these rows have, from ``offset`` on.

    Reading a block takes longer than any one pass over it. So the pass that sums its gradient
    asks for the next block's first half, and the pass that scores that block asks for the rest.
    """
    width = X.shape[1]
    for cell in range(first * width // 2, (first + n_rows) * width // 2 if width <= 128 else 0, 8):
        prefetch(X, offset + cell)


@inlined
def dot_one(X: Array, i: int, weights: Array) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        total += X[i, j] * weights[j]
    return total


@inlined
def dot_four(X: Array, rows: tuple[int, int, int, int], weights: Array, out: Array, k: int) -> None:
    """Four rows share each load of the weights."""
    (a, b, c, d), width = rows, X.shape[1]
    first = second = third = fourth = spread(0.0)
    for j in range(0, width - N_LANES + 1, N_LANES):
        these = load(weights, j)
        first = add_product(first, these, load(X, a * width + j))
        second = add_product(second, these, load(X, b * width + j))
        third = add_product(third, these, load(X, c * width + j))
        fourth = add_product(fourth, these, load(X, d * width + j))
    p, q, r, s = total_of(first), total_of(second), total_of(third), total_of(fourth)
    for j in leftover(width):
        p, q = p + X[unsigned(a), j] * weights[j], q + X[unsigned(b), j] * weights[j]
        r, s = r + X[unsigned(c), j] * weights[j], s + X[unsigned(d), j] * weights[j]
    out[k], out[k + 1], out[k + 2], out[k + 3] = p, q, r, s


@inlined
def leftover(width: int) -> range:
    """The columns that fill no lanes."""
    return range(unsigned(width & -N_LANES), unsigned(width))


@inlined
def dot_with_fills(table: Array, X: Array, i: int, weights: Array) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        value, fill = X[i, j], table[FILL, j]
        total += (value if value == value else fill) * weights[j]
    return total


@inlined
def _add_to(table: Array, at: int, times: Lanes, lanes: Lanes) -> None:
    store(table, at, add_product(load(table, at), times, lanes))


@inlined
def _is_settled(table: Array) -> bool:
    """Whether every column has had so many values that a sample of the next ones will do.

    Held columns, whose count is infinite, are to be pooled exactly.
    """
    n_settled = 0
    for j in range(table.shape[1]):
        count = table[COUNT, j]
        n_settled += (count >= _SETTLED_COUNT) & (count < np.inf) & (table[N_MISSING, j] == 0.0)
    return bool(n_settled == table.shape[1])


@inlined
def _observe(table: Array, X: Array, first: int, n_rows: int, each: float) -> None:
    """Each row counts ``each`` times."""
    width, ones, times = X.shape[1], spread(1.0), spread(each)
    for j in range(0, width - N_LANES + 1, N_LANES):
        lows, highs = load(table, LOW * width + j), load(table, HIGH * width + j)
        shifts = load(table, SHIFT * width + j)
        counts = sums = all_squares = spread(0.0)
        for i in range(n_rows):
            values = load(X, (first + i) * width + j)
            deviations = where_nonzero(values, minus(clip_lanes(values, lows, highs), shifts))
            counts, sums = plus(counts, where_nonzero(values, ones)), plus(sums, deviations)
            all_squares = add_product(all_squares, deviations, deviations)
        _add_to(table, RECENT_COUNT * width + j, times, counts)
        _add_to(table, RECENT_SUM * width + j, times, sums)
        _add_to(table, RECENT_SQUARES * width + j, times, all_squares)
    for j in leftover(width):
        low, high, shift = table[LOW, j], table[HIGH, j], table[SHIFT, j]
        count = total = squares = 0.0
        for i in range(n_rows):
            value = X[unsigned(first + i), j]
            is_nonzero = abs(value) > 0.0
            deviation = clip(value, low, high) - shift if is_nonzero else 0.0
            count += 1.0 if is_nonzero else 0.0
            total += deviation
            squares += deviation * deviation
        table[RECENT_COUNT, j] += each * count
        table[RECENT_SUM, j] += each * total
        table[RECENT_SQUARES, j] += each * squares


@helper
def observe_and_score(
    table: Array, X: Array, start: int, stop: int, weights: Array, scores: Array, turn: int
) -> bool:
    """Add rows to the column moments and score them. False if one holds an infinity.

    Once the moments are settled, they take one run of 8 rows in every four, which ``turn`` picks.
    A ``turn`` of -1 takes all.
    """
    is_sampled = turn >= 0 and (stop - start) % 32 == 0 and _is_settled(table)
    width = X.shape[1]
    whole = stop - (stop - start) % 8
    for i in range(start, whole, 8):
        fetch_half(X, i - start, 8, (start + stop) * width // 2)
        dot_four(X, (i, i + 1, i + 2, i + 3), weights, scores, i - start)
        dot_four(X, (i + 4, i + 5, i + 6, i + 7), weights, scores, i + 4 - start)
        if not is_sampled or (i - start) // 8 % 4 == turn % 4:
            _observe(table, X, i, 8, 4.0 if is_sampled else 1.0)
    for i in range(whole, stop):
        scores[i - start] = dot_one(X, i, weights)
        _observe(table, X, i, 1, 1.0)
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
    observe_and_score(table, X, 0, len(X), np.zeros(X.shape[1]), np.empty(len(X)), int64(-1))
    for j in range(X.shape[1]):
        if is_due(table, j, n_rows):
            refresh(table, j, n_rows)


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
