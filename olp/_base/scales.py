"""Running scales of the columns, which let the adaptive models take raw rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from olp._base import scale_table
from olp._base.checks import check_size
from olp._base.scale_table import (
    CELL,
    COUNT,
    FILL,
    HIGH,
    INVERSE_SCALE,
    ITERATE,
    LAG,
    LARGEST,
    LOW,
    M2,
    MEAN,
    N_FIELDS,
    N_MISSING,
    N_PLACES,
    N_ROWS,
    RECENT_COUNT,
    RECENT_SQUARES,
    RECENT_SUM,
    REFRESHED_AT,
    SHIFT,
)
from olp._base.state import State, Stateful, check_like
from olp._base.types import Array

# The name in a model file of each of the table's fields.
_STORED = {
    "count": COUNT,
    "mean": MEAN,
    "m2": M2,
    "recent_count": RECENT_COUNT,
    "recent_sum": RECENT_SUM,
    "recent_squares": RECENT_SQUARES,
    "shift": SHIFT,
    "n_missing": N_MISSING,
    "refreshed_at": REFRESHED_AT,
    "low": LOW,
    "high": HIGH,
    "fill": FILL,
    "inverse_scale": INVERSE_SCALE,
    "iterate": ITERATE,
    "lag": LAG,
}
_STORED_IN_CELLS = ("iterate", "lag", "count", "total", "squares")


class Scales(Stateful):
    """Owns the column table that olp._base.scale_table describes."""

    def __init__(self, width: int, sparse: bool = False) -> None:
        check_size(
            8 * N_FIELDS * width,
            f"A model of {width:,} columns",
            "Hash the features into fewer columns.",
        )
        # A wide sparse table stays all zeros, so only the pages of columns in use take memory.
        self.table = _zero_table(width, sparse)
        self.cells, self.tally = np.zeros(0, CELL), np.array([width, 0])  # see SparseScales
        if not sparse:
            self.table[LOW], self.table[HIGH] = -LARGEST, LARGEST

    @property
    def mean(self) -> Array:
        """Each column's mean, which is also what a missing value reads as."""
        return np.asarray(self.table[FILL])

    @property
    def inverse_scale(self) -> Array:
        """About 1 over each column's standard deviation; 0 for a column that has not varied."""
        return np.asarray(self.table[INVERSE_SCALE])

    def observe(self, X: Array, n_rows: int) -> None:
        """Take in a block of dense rows, which brings the stream to ``n_rows`` rows."""
        scale_table.observe(self.table, X, float(n_rows))

    def fill_missing(self, X: Array) -> Array:
        return np.where(np.isnan(X), self.mean, X)

    def tame(self, X: Array) -> Array:
        """Filled and clipped, as a gradient sees them, but in raw units."""
        return scale_table.tame(self.table, X)

    def used(self) -> Array:
        """The columns that may have had a value, rising."""
        table = self.table
        if not np.isfortran(table):
            return np.arange(table.shape[1])
        counts = table[COUNT] + table[RECENT_COUNT] + table[N_MISSING]
        return np.flatnonzero(counts)

    def read(self, chosen: Array) -> Array:
        """A copy of these columns' fields."""
        return np.ascontiguousarray(self.table[:, chosen])

    def write(self, chosen: Array, fields: Array, n_rows: int) -> None:
        """Replace these columns with fields that were refreshed at ``n_rows`` rows."""
        self.table[:, chosen] = fields

    def restart_lags(self) -> None:
        self.table[LAG, self.used()] = 0.0

    def _get_state(self) -> State:
        used = np.flatnonzero(self.table.any(axis=0))
        return _named(used, self.table.T[used].T)

    def _set_state(self, state: State) -> None:
        self.table = _zero_table(self.table.shape[1], np.isfortran(self.table))
        self.table.T[state["columns"]] = _unnamed(state).T


class SparseScales(Scales):
    """For wide sparse rows: a cell for each column, and a place in the table for a few.

    Places are handed out from the table's start, so the rest of it never takes memory.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width, sparse=True)
        self.cells, self.tally = _zero_cells(width), np.zeros(2, np.int64)

    @property
    def mean(self) -> Array:
        return scale_table.fills(self.cells, self.table, float(self.tally[N_ROWS]))

    @property
    def inverse_scale(self) -> Array:
        inverse_scale, used = np.zeros(len(self.cells)), self.used()
        inverse_scale[used] = self.read(used)[INVERSE_SCALE]
        return inverse_scale

    def used(self) -> Array:
        return np.flatnonzero(self.cells["count"] > 0)

    def read(self, chosen: Array) -> Array:
        cells, fields = self.cells.take(chosen), np.zeros((N_FIELDS, len(chosen)))
        scale_table.spell_out_all(cells, fields, float(self.tally[N_ROWS]))
        promoted = np.flatnonzero(cells["place"])
        fields[:, promoted] = self.table[:, cells["place"][promoted] - 1]
        return fields

    def write(self, chosen: Array, fields: Array, n_rows: int) -> None:
        places = self.cells["place"][chosen]
        is_rare, cells = scale_table.as_cells(fields, n_rows)
        self.cells[chosen[is_rare]] = cells
        is_new, first = ~is_rare & (places == 0), self.tally[N_PLACES]
        places[is_new] = first + 1 + np.arange(np.count_nonzero(is_new))
        self.cells["place"][chosen] = places
        self.cells["count"][chosen[places > 0]] = np.inf
        self.table[:, places[places > 0] - 1] = fields[:, places > 0]
        self.tally[:] = first + np.count_nonzero(is_new), n_rows

    def restart_lags(self) -> None:
        self.table[LAG, : self.tally[N_PLACES]] = 0.0
        self.cells["lag"][self.used()] = 0.0

    def _get_state(self) -> State:
        used = self.used()
        cells = self.cells.take(used)
        is_rare = cells["place"] == 0
        promoted = used[~is_rare][cells["place"][~is_rare].argsort()]
        kept = {name: cells[name][is_rare] for name in _STORED_IN_CELLS}
        kept |= {"columns": used[is_rare], "n_rows": int(self.tally[N_ROWS])}
        return _named(promoted, self.table[:, : len(promoted)]) | {"rare": kept}

    def _set_state(self, state: State) -> None:
        width, promoted = len(self.cells), state["columns"]
        self.table, self.cells = _zero_table(width, True), _zero_cells(width)
        self.table[:, : len(promoted)] = _unnamed(state)
        self.cells["place"][promoted] = 1 + np.arange(len(promoted))
        self.cells["count"][promoted] = np.inf
        if np.count_nonzero(self.cells["place"][promoted] != 1 + np.arange(len(promoted))):
            raise ValueError("the saved scales list a column twice")
        self.tally[:] = len(promoted), 0
        kept = state["rare"]
        if self.cells["place"][kept["columns"]].any():
            raise ValueError("the saved scales list a column twice")
        for name in _STORED_IN_CELLS:
            check_like(name, kept[name], np.empty(len(kept["columns"]), CELL[name]))
            self.cells[name][kept["columns"]] = kept[name]
        self.tally[N_ROWS] = kept["n_rows"]


def _named(used: Array, fields: Array) -> State:
    return {"columns": used, **{name: fields[row].copy() for name, row in _STORED.items()}}


def _unnamed(state: State) -> Array:
    fields = np.zeros((N_FIELDS, len(state["columns"])))
    for name, row in _STORED.items():
        check_like(name, state[name], fields[row])
        fields[row] = state[name]
    return fields


def _zero_table(width: int, sparse: bool) -> Array:
    fields = _aligned_zeros(8 * N_FIELDS * width).view(np.float64)
    return fields.reshape((N_FIELDS, width), order="F" if sparse else "C")


def _zero_cells(width: int) -> Array:
    return _aligned_zeros(CELL.itemsize * width).view(CELL)


def _aligned_zeros(n_bytes: int) -> Array:
    """So that a sparse column lies across no more cache lines than it must."""
    memory = np.zeros(n_bytes + 128, np.uint8)
    start = -memory.ctypes.data % 128
    return memory[start : start + n_bytes]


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
    scale_table.observe(table, np.empty((0, table.shape[1])), float(n_rows))
    table[SHIFT] = table[MEAN]
    scales.write(moments.columns, table, n_rows)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0))
