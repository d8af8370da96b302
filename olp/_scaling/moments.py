"""Column statistics that can be pooled: what some rows added to a table of scales."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from olp._core.types import Array
from olp._scaling import dense
from olp._scaling.columns import (
    COUNT,
    INVERSE_SCALE,
    M2,
    MEAN,
    N_MISSING,
    RECENT_COUNT,
    RECENT_SQUARES,
    RECENT_SUM,
    REFRESHED_AT,
    SHIFT,
)
from olp._scaling.rare import N_PLACES
from olp._scaling.scales import Scales

# A column with fewer nonzero values than this does not know its scale well enough to hold it.
_LEAST_TO_HOLD = 32


@dataclass
class Moments:
    """Of the nonzero values, in the columns that are in use."""

    columns: Array  # rising
    count: Array
    mean: Array
    m2: Array
    n_missing: Array
    # Of the shards that these rows came in:
    n_shards: int = 0  # that had pairs to learn from
    within: Array = field(default_factory=lambda: np.zeros(1))  # the sum of their `squares`
    home: Array = field(default_factory=lambda: np.full(1, -1))  # the only one with values, or -1

    def squares(self, n_rows: int) -> Array:
        """Of the deviations from the mean of all the rows, zeros included."""
        n_zeros = (n_rows - self.n_missing - self.count).clip(0)
        return np.asarray(
            self.m2 + self.mean**2 * _ratio(self.count * n_zeros, self.count + n_zeros)
        )

    def between(self, n_rows: int) -> Array:
        """The share of each column's variance that lies between the shards."""
        squares = self.squares(n_rows)
        squares[squares <= 1e-24 * self.mean**2 * self.count] = 0.0  # equal values, and rounding
        return _ratio(squares - self.within, squares).clip(0, 1)


def hold_scales(scales: Scales) -> None:
    """Stop the established columns from refreshing, so that new values stay in the recent part.

    Workers then step in the same coordinates. And none mistakes the spread of the whole data for
    junk because its own rows lie close together, as a slice of a timestamp does.
    """
    table = scales.table[:, : scales.tally[N_PLACES]]
    held = np.flatnonzero((table[COUNT] >= _LEAST_TO_HOLD) & (table[INVERSE_SCALE] > 0))
    table[COUNT, held] = table[M2, held] = table[REFRESHED_AT, held] = np.inf


def new_moments(scales: Scales, before: Scales, n_rows: int, has_pairs: bool) -> Moments:
    """Of the ``n_rows`` rows since ``before``, a table that has no recent part."""
    columns = scales.used()
    now, past = scales.read(columns), before.read(columns)
    is_held = np.isinf(now[COUNT])
    count = np.where(is_held, 0.0, now[COUNT] - past[COUNT])
    gap = (now[MEAN] - past[MEAN]) * _ratio(past[COUNT] + count, count)
    between = gap**2 * _ratio(count * past[COUNT], count + past[COUNT])
    m2 = np.where(count > 0, now[M2] - past[M2] - between, 0.0)
    mean = past[MEAN] + gap
    dropped_junk = now[M2] < past[M2]  # then the past says nothing of the new rows
    mean[dropped_junk] = now[MEAN, dropped_junk]
    m2[dropped_junk] = (now[M2, dropped_junk] / now[COUNT, dropped_junk]) * count[dropped_junk]
    settled = Moments(columns, count, mean, m2.clip(0), now[N_MISSING] - past[N_MISSING])

    offset = _ratio(now[RECENT_SUM], now[RECENT_COUNT])
    m2 = now[RECENT_SQUARES] - now[RECENT_SUM] * offset
    m2[m2 < 1e-12 * now[RECENT_SQUARES]] = 0.0  # equal values, and rounding
    recent = Moments(columns, now[RECENT_COUNT], now[SHIFT] + offset, m2, np.zeros(len(columns)))
    moments = pool_moments([settled, recent])
    moments.n_shards, moments.within = int(has_pairs), moments.squares(n_rows)
    moments.home = np.where((moments.count > 0) & has_pairs, 0, -1)
    return moments


def pool_moments(parts: Sequence[Moments]) -> Moments:
    """Chan's update, which stays accurate beside a large offset."""
    columns = np.unique(np.concatenate([part.columns for part in parts]))
    count, mean, m2, n_missing, within = np.zeros((5, len(columns)))
    home, n_shards = np.full(len(columns), -1), 0
    for part in parts:
        at = columns.searchsorted(part.columns)
        alone = np.where((count[at] == 0) & (part.home >= 0), n_shards + part.home, -1)
        home[at], n_shards = np.where(part.count > 0, alone, home[at]), n_shards + part.n_shards
        gap, share = part.mean - mean[at], _ratio(part.count, count[at] + part.count)
        m2[at] += part.m2 + gap * gap * (count[at] * share)
        mean[at] += gap * share
        count[at] += part.count
        n_missing[at] += part.n_missing
        within[at] += part.within
    return Moments(columns, count, mean, m2, n_missing, n_shards, within, home)


def add_moments(scales: Scales, before: Scales, moments: Moments, n_rows: int) -> None:
    """Make ``scales`` the table ``before`` after more rows, which bring it to ``n_rows``."""
    table = before.read(moments.columns)
    table[RECENT_COUNT], table[RECENT_SUM] = moments.count, 0.0
    table[RECENT_SQUARES], table[SHIFT] = moments.m2, moments.mean
    table[N_MISSING] += moments.n_missing
    table[REFRESHED_AT] = -1.0  # so that every column is due
    dense.observe(table, np.empty((0, table.shape[1])), float(n_rows))
    table[SHIFT] = table[MEAN]
    scales.write(moments.columns, table, n_rows)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0))
