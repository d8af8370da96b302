"""The passes of the adaptive solver over sparse rows. Each costs the entries that it touches."""

import numpy as np

from olp._kernels.columns import (
    FILL,
    HIGH,
    INVERSE_SCALE,
    ITERATE,
    LAG,
    LARGEST,
    LOW,
    N_FIELDS,
    N_MISSING,
    PLACE,
    RECENT_COUNT,
    RECENT_SQUARES,
    RECENT_SUM,
    SHIFT,
    clip,
    refresh_if_due,
)
from olp._kernels.jit import helper, inlined, kernel
from olp._kernels.rows import SparseRows, entries, prefetch
from olp._types import Array


@inlined
def _prefetch_columns(table: Array, X: SparseRows, i: int) -> None:
    for k in entries(X, i):
        prefetch(table, X.indices[k] * N_FIELDS)
        prefetch(table, X.indices[k] * N_FIELDS + N_FIELDS - 1)


@helper
def observe_and_score(
    table: Array, X: SparseRows, start: int, stop: int, shrink: float, scores: Array
) -> None:
    for i in range(start, stop):
        _prefetch_columns(table, X, min(i + 1, stop - 1))
        total = 0.0
        for k in entries(X, i):
            j, value = np.uint32(X.indices[k]), X.data[k]
            inverse_scale = table[INVERSE_SCALE, j]
            if value == value:
                # A column that was never refreshed is all zeros, bounds included.
                low = table[LOW, j] if inverse_scale > 0.0 else -LARGEST
                high = table[HIGH, j] if inverse_scale > 0.0 else LARGEST
                deviation = clip(value, low, high) - table[SHIFT, j]
                table[RECENT_COUNT, j] += 1.0
                table[RECENT_SUM, j] += deviation
                table[RECENT_SQUARES, j] += deviation * deviation
            else:
                table[N_MISSING, j] += 1.0
                value = table[FILL, j]
            total += value * (table[ITERATE, j] * inverse_scale)
        scores[i - start] = shrink * total


@kernel
def score(
    table: Array, X: SparseRows, ids: Array, of_iterate: float, of_lag: float, scores: Array
) -> None:
    """Score with the standardised weights ``of_iterate``·ITERATE + ``of_lag``·LAG."""
    for row in range(len(ids)):
        _prefetch_columns(table, X, ids[min(row + 1, len(ids) - 1)])
        total = 0.0
        for k in entries(X, ids[row]):
            j, value = np.uint32(X.indices[k]), X.data[k]
            weight = of_iterate * table[ITERATE, j] + of_lag * table[LAG, j]
            total += (value if value == value else table[FILL, j]) * (
                weight * table[INVERSE_SCALE, j]
            )
        scores[row] = total


@helper
def accumulate(
    table: Array,
    X: SparseRows,
    ids: Array,
    factors: Array,
    n_rows: float,
    jitter: float,
    columns: Array,
    gradient: Array,
    n_touched: int,
) -> tuple[int, float]:
    """Add Σ factor·(clip(x) − clip(0)) to a gradient that lists only the touched columns.

    PLACE is one more than a column's place in that list, and 0 between steps. Returns the
    list's new length, and what refreshing the columns added to the iterate's squared norm.
    """
    growth = 0.0
    for row in range(len(ids)):
        for k in entries(X, ids[row]):
            j, value = np.uint32(X.indices[k]), X.data[k]
            if table[PLACE, j] == 0.0:
                growth += refresh_if_due(table, j, n_rows, jitter)
                columns[n_touched], gradient[n_touched] = j, 0.0
                n_touched += 1
                table[PLACE, j] = n_touched
            low, high = table[LOW, j], table[HIGH, j]
            value = clip(value if value == value else table[FILL, j], low, high)
            gradient[np.uint32(table[PLACE, j] - 1.0)] += factors[row] * (
                value - clip(0.0, low, high)
            )
    return n_touched, growth
