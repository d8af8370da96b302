"""The table of per-column numbers, and the rule that turns a column's values into its scale.

The table is indexed ``[field, column]``. For dense rows it is C-ordered, so that a loop over
columns vectorises; for sparse rows it is Fortran-ordered, so that one column's fields share two
cache lines. That is also why a linear model's weights sit in the same table.
"""

import math
from typing import NamedTuple

from olp._core.jit import helper, inlined
from olp._core.types import Array

# Moments of the nonzero values, which are clipped on the way in.
COUNT, MEAN, M2 = 0, 1, 2
# The values since the last refresh, as sums about SHIFT.
RECENT_COUNT, RECENT_SUM, RECENT_SQUARES, SHIFT = 3, 4, 5, 6
N_MISSING, REFRESHED_AT = 7, 8
# What a refresh works out. An inactive column has INVERSE_SCALE 0 and is not clipped.
LOW, HIGH, FILL, INVERSE_SCALE = 9, 10, 11, 12
# See olp._models.linear.descent.
ITERATE, LAG, PLACE = 13, 14, 15
N_FIELDS = 16

LARGEST = 1e140  # even an inactive column is clipped here, so that squares stay finite
CLIP_WIDTH = 10.0
RARE_COUNT = 300.0  # a column with far fewer nonzeros than this is not scaled up
RARE_SHARE = 0.25  # of the rows; a column that is nonzero in more of them is not rare


class Rescaling(NamedTuple):
    jitter: float  # a change of scale within this factor is sampling noise
    # For many columns: a weight does not grow as its column grows rarer, and see `share_kept`.
    spares_rare: bool


@inlined
def is_due(table: Array, j: int, n_rows: float) -> bool:
    """Whether the column's count or spread, or the stream, has grown enough for a refresh.

    That is by a quarter. A column with few values waits until one has doubled: there are many
    such columns, and their scale owes little to their count.
    """
    count = table[COUNT, j]
    growth = 0.25 if count >= 32.0 or 4.0 * count > n_rows else 0.99
    return bool(
        (table[RECENT_COUNT, j] > growth * count)
        | (n_rows > (1.0 + growth) * table[REFRESHED_AT, j])
        | (table[RECENT_SQUARES, j] > growth * (table[M2, j] + _zeros_m2(table, j, n_rows)))
        | (table[INVERSE_SCALE, j] == 0.0)
    )


@inlined
def _zeros_m2(table: Array, j: int, n_rows: float) -> float:
    """Roughly what a rare column's zeros add to the spread of its values."""
    count, mean = table[COUNT, j], table[MEAN, j]
    return count * mean * mean if 2.0 * count < n_rows else 0.0


@inlined
def refresh_weighted(table: Array, j: int, n_rows: float, rule: Rescaling) -> float:
    """Refresh a column that carries a weight; return the gain in the iterate's squared norm.

    A weight stays put in standardised coordinates, so that it follows a column that really
    changes scale. The rule names the changes over which it stays put in raw units.
    """
    before, iterate = table[INVERSE_SCALE, j], table[ITERATE, j]
    reach = table[HIGH, j] - table[LOW, j]  # a multiple of the spread
    refresh(table, j, n_rows)
    if before == 0.0 or table[INVERSE_SCALE, j] == 0.0:
        return 0.0
    ratio = before / table[INVERSE_SCALE, j]
    widening = (table[HIGH, j] - table[LOW, j]) / reach if rule.spares_rare else ratio
    if not (widening < rule.jitter) & (widening * rule.jitter > 1.0):
        ratio /= widening
    table[ITERATE, j] *= ratio
    table[LAG, j] *= ratio
    return float(iterate * iterate * (ratio * ratio - 1.0))


@helper
def refresh_all_due(table: Array, n_rows: float, rule: Rescaling) -> float:
    n_due, growth = 0, 0.0
    for j in range(table.shape[1]):  # this loop vectorises, and most often finds none
        n_due += is_due(table, j, n_rows)
    for j in range(table.shape[1] if n_due else 0):
        if is_due(table, j, n_rows):
            growth += refresh_weighted(table, j, n_rows, rule)
    return growth


@inlined
def share_kept(table: Array, j: int) -> float:
    """The share of a step that counts in the average at once.

    Averaging evens out steps that undo each other. A rare column's few steps do not, and a plain
    average would only discount the late ones.
    """
    count, most = table[COUNT, j], RARE_SHARE * table[REFRESHED_AT, j]
    if count < most:
        return float(RARE_COUNT / (RARE_COUNT + count) * (1.0 - count / most))
    return 0.0


@inlined
def refresh(table: Array, j: int, n_rows: float) -> None:
    count, mean, m2 = table[COUNT, j], table[MEAN, j], table[M2, j]
    n_present = max(n_rows - table[N_MISSING, j], 1.0)
    recent = table[RECENT_COUNT, j]
    share = min((count + recent) / n_present, 1.0)
    if recent > 0.0:
        offset = table[RECENT_SUM, j] / recent
        recent_mean = table[SHIFT, j] + offset
        recent_m2 = table[RECENT_SQUARES, j] - recent * offset * offset
        if recent_m2 < 1e-12 * table[RECENT_SQUARES, j]:  # equal values, and rounding
            recent_m2 = 0.0
        if recent >= 4.0 and _was_junk(count, mean, m2, recent_mean, recent_m2 / recent, share):
            mean, m2 = recent_mean, recent_m2 * count / recent
        gap, step = recent_mean - mean, recent / (count + recent)
        m2 += recent_m2 + gap * gap * count * step
        mean += gap * step
        count += recent
        table[COUNT, j], table[MEAN, j], table[M2, j] = count, mean, m2
        table[SHIFT, j] = recent_mean
        table[RECENT_COUNT, j] = table[RECENT_SUM, j] = table[RECENT_SQUARES, j] = 0.0
    table[REFRESHED_AT, j] = n_rows
    spread = math.sqrt(_squared_spread(mean, m2 / max(count, 1.0), share))
    table[FILL, j] = share * mean
    if spread > 1e-13 * abs(mean):
        table[LOW, j] = max(mean - CLIP_WIDTH * spread, -LARGEST)
        table[HIGH, j] = min(mean + CLIP_WIDTH * spread, LARGEST)
        table[INVERSE_SCALE, j] = math.sqrt(max(n_present / (count + RARE_COUNT), 1.0)) / spread
    else:
        table[LOW, j], table[HIGH, j], table[INVERSE_SCALE, j] = -LARGEST, LARGEST, 0.0


@inlined
def _squared_spread(mean: float, variance: float, share: float) -> float:
    """The column's variance over its share of nonzeros."""
    distance_to_zero = mean * mean
    if share > 0.99 and variance > 0.0:  # a stray zero beside a large offset is an outlier
        distance_to_zero = min(distance_to_zero, 100.0 * variance)
    return variance + (1.0 - share) * distance_to_zero


@inlined
def _was_junk(
    count: float, mean: float, m2: float, recent_mean: float, recent_variance: float, share: float
) -> bool:
    """Whether wild values that came before any bounds still set the spread.

    The more values stand behind a spread, the further the recent one must fall below it.
    """
    recent = _squared_spread(recent_mean, recent_variance, share)
    return count >= 8.0 and 0.0 < recent * count * count < _squared_spread(mean, m2 / count, share)
