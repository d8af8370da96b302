"""The passes of the adaptive solver over sparse rows. Each costs the entries that it touches.

A step lists the columns that it touches. A column's PLACE is one more than its place in that
list, and 0 between steps. The table is far larger than the caches, so each pass asks for its
columns ahead of time and avoids branches that wait for them.
"""

from olp._core.arithmetic import clip
from olp._core.jit import helper, inlined, int64, unsigned
from olp._core.rows import SparseRows, entries, prefetch
from olp._core.types import Array
from olp._scaling.columns import (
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
    is_due,
    refresh_weighted,
)

_AHEAD = 24  # entries


@inlined
def prefetch_column(table: Array, j: int) -> None:
    prefetch(table, j * N_FIELDS)
    prefetch(table, j * N_FIELDS + N_FIELDS - 1)


@helper
def list_and_score(
    table: Array,
    X: SparseRows,
    ids: Array,
    moment: tuple[bool, float, float],
    scores: Array,
    lists: tuple[Array, Array, int],
) -> int:
    """Score rows, list their columns, flag those due a refresh, and observe the rows if new."""
    (data, indices, indptr), (are_new, n_rows, shrink), (columns, due, n_listed) = X, moment, lists
    for row in range(len(ids)):
        ahead, total = indptr[ids[min(row + 1, len(ids) - 1)]], 0.0
        for k in entries(X, ids[row]):
            prefetch_column(table, indices[min(ahead, len(indices) - 1)])
            ahead += 1
            j, value = unsigned(indices[k]), data[k]
            inverse_scale = table[INVERSE_SCALE, j]
            if value != value:
                table[N_MISSING, j] += are_new
                value = table[FILL, j]
            elif are_new:
                # A column that was never refreshed is all zeros, bounds included.
                low = table[LOW, j] if inverse_scale > 0.0 else -LARGEST
                high = table[HIGH, j] if inverse_scale > 0.0 else LARGEST
                deviation = clip(value, low, high) - table[SHIFT, j]
                table[RECENT_COUNT, j] += 1.0
                table[RECENT_SUM, j] += deviation
                table[RECENT_SQUARES, j] += deviation * deviation
            total += value * (table[ITERATE, j] * inverse_scale)
            place = int64(table[PLACE, j])
            columns[unsigned(n_listed)] = j  # stands only if the column is not listed yet
            n_listed += place == 0
            place += n_listed * (place == 0)
            table[PLACE, j], due[unsigned(place - 1)] = place, is_due(table, j, n_rows)
        scores[row] = shrink * total
    return n_listed


@helper
def refresh_flagged(
    table: Array, columns: Array, due: Array, n_rows: float, jitter: float
) -> float:
    """Returns the gain in the iterate's squared norm, and leaves ``due`` all zeros."""
    n_due, growth = 0, 0.0
    for k in range(len(columns)):
        flag, due[unsigned(n_due)] = due[k], columns[k]
        n_due += flag != 0.0
    for k in range(n_due):
        prefetch_column(table, int64(due[min(k + 4, n_due - 1)]))
        growth += refresh_weighted(table, unsigned(int64(due[k])), n_rows, jitter)
    for k in range(len(columns)):
        due[k] = 0.0
    return growth


@helper
def accumulate(
    table: Array, X: SparseRows, ids: Array, at_scores: Array, gradient: Array, later: int
) -> None:
    """Add Σ (gradient at the score)·(clip(x) − clip(0)) to the gradient of the listed columns.

    These are in the cache, so the idle memory starts on the columns ``later`` entries on.
    """
    data, indices, _ = X
    for row in range(len(ids)):
        factor = at_scores[row]
        for k in entries(X, ids[row]):
            ahead = indices[min(int64(k) + _AHEAD, len(indices) - 1)]
            prefetch(table, ahead * N_FIELDS + PLACE)
            if later:
                prefetch(table, indices[min(int64(k) + later, len(indices) - 1)] * N_FIELDS)
            j, value = unsigned(indices[k]), data[k]
            low, high = table[LOW, j], table[HIGH, j]
            value = clip(value if value == value else table[FILL, j], low, high)
            change = factor * (value - clip(0.0, low, high)) * table[INVERSE_SCALE, j]
            gradient[unsigned(int64(table[PLACE, j]) - 1)] += change


def predict(X: SparseRows, table: Array, of_iterate: float, of_lag: float, scores: Array) -> None:
    """Score with the standardised weights ``of_iterate``·ITERATE + ``of_lag``·LAG."""
    data, indices, _ = X
    for i in range(len(scores)):
        total = 0.0
        for k in entries(X, i):
            ahead = indices[min(int64(k) + _AHEAD, len(indices) - 1)]
            prefetch(table, ahead * N_FIELDS + ITERATE)
            j, value = unsigned(indices[k]), data[k]
            weight = (of_iterate * table[ITERATE, j] + of_lag * table[LAG, j]) * table[
                INVERSE_SCALE, j
            ]
            total += (value if value == value else table[FILL, j]) * weight
        scores[i] = total
