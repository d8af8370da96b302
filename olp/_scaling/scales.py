"""The owner of the column table."""

import numpy as np

from olp._core.limits import check_size
from olp._core.state import State, Stateful, check_like
from olp._core.types import Array
from olp._scaling import columns, dense, rare

# The name in a model file of each of the table's fields.
_STORED = {
    "count": columns.COUNT,
    "mean": columns.MEAN,
    "m2": columns.M2,
    "recent_count": columns.RECENT_COUNT,
    "recent_sum": columns.RECENT_SUM,
    "recent_squares": columns.RECENT_SQUARES,
    "shift": columns.SHIFT,
    "n_missing": columns.N_MISSING,
    "refreshed_at": columns.REFRESHED_AT,
    "low": columns.LOW,
    "high": columns.HIGH,
    "fill": columns.FILL,
    "inverse_scale": columns.INVERSE_SCALE,
    "iterate": columns.ITERATE,
    "lag": columns.LAG,
}
_STORED_IN_CELLS = ("iterate", "lag", "count", "total", "squares")


class Scales(Stateful):
    """Owns the column table that olp._scaling.columns describes."""

    def __init__(self, width: int, sparse: bool = False) -> None:
        check_size(
            8 * columns.N_FIELDS * width,
            f"A model of {width:,} columns",
            "Hash the features into fewer columns.",
        )
        # A wide sparse table stays all zeros, so only the pages of columns in use take memory.
        self.table = _zero_table(width, sparse)
        self.cells, self.tally = np.zeros(0, rare.CELL), np.array([width, 0])  # see SparseScales
        if not sparse:
            self.table[columns.LOW], self.table[columns.HIGH] = -columns.LARGEST, columns.LARGEST

    @property
    def mean(self) -> Array:
        """Each column's mean, which is also what a missing value reads as."""
        return np.asarray(self.table[columns.FILL])

    @property
    def inverse_scale(self) -> Array:
        """About 1 over each column's standard deviation; 0 for a column that has not varied."""
        return np.asarray(self.table[columns.INVERSE_SCALE])

    def observe(self, X: Array, n_rows: int) -> None:
        """Take in a block of dense rows, which brings the stream to ``n_rows`` rows."""
        dense.observe(self.table, X, float(n_rows))

    def fill_missing(self, X: Array) -> Array:
        return np.where(np.isnan(X), self.mean, X)

    def tame(self, X: Array) -> Array:
        """Filled and clipped, as a gradient sees them, but in raw units."""
        return dense.tame(self.table, X)

    def used(self) -> Array:
        """The columns that may have had a value, rising."""
        table = self.table
        if not np.isfortran(table):
            return np.arange(table.shape[1])
        counts = table[columns.COUNT] + table[columns.RECENT_COUNT] + table[columns.N_MISSING]
        return np.flatnonzero(counts)

    def read(self, chosen: Array) -> Array:
        """A copy of these columns' fields."""
        return np.ascontiguousarray(self.table[:, chosen])

    def write(self, chosen: Array, fields: Array, n_rows: int) -> None:
        """Replace these columns with fields that were refreshed at ``n_rows`` rows."""
        self.table[:, chosen] = fields

    def restart_lags(self) -> None:
        self.table[columns.LAG, self.used()] = 0.0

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
        return rare.fills(self.cells, self.table, float(self.tally[rare.N_ROWS]))

    @property
    def inverse_scale(self) -> Array:
        inverse_scale, used = np.zeros(len(self.cells)), self.used()
        inverse_scale[used] = self.read(used)[columns.INVERSE_SCALE]
        return inverse_scale

    def used(self) -> Array:
        return np.flatnonzero(self.cells["count"] > 0)

    def read(self, chosen: Array) -> Array:
        cells, fields = self.cells.take(chosen), np.zeros((columns.N_FIELDS, len(chosen)))
        rare.spell_out_all(cells, fields, float(self.tally[rare.N_ROWS]))
        promoted = np.flatnonzero(cells["place"])
        fields[:, promoted] = self.table[:, cells["place"][promoted] - 1]
        return fields

    def write(self, chosen: Array, fields: Array, n_rows: int) -> None:
        places = self.cells["place"][chosen]
        is_rare, cells = rare.as_cells(fields, n_rows)
        self.cells[chosen[is_rare]] = cells
        is_new, first = ~is_rare & (places == 0), self.tally[rare.N_PLACES]
        places[is_new] = first + 1 + np.arange(np.count_nonzero(is_new))
        self.cells["place"][chosen] = places
        self.cells["count"][chosen[places > 0]] = np.inf
        self.table[:, places[places > 0] - 1] = fields[:, places > 0]
        self.tally[:] = first + np.count_nonzero(is_new), n_rows

    def restart_lags(self) -> None:
        self.table[columns.LAG, : self.tally[rare.N_PLACES]] = 0.0
        self.cells["lag"][self.used()] = 0.0

    def _get_state(self) -> State:
        used = self.used()
        cells = self.cells.take(used)
        is_rare = cells["place"] == 0
        promoted = used[~is_rare][cells["place"][~is_rare].argsort()]
        kept = {name: cells[name][is_rare] for name in _STORED_IN_CELLS}
        kept |= {"columns": used[is_rare], "n_rows": int(self.tally[rare.N_ROWS])}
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
        if kept := state.get("rare"):  # format 1 has a place for every column in use
            if self.cells["place"][kept["columns"]].any():
                raise ValueError("the saved scales list a column twice")
            for name in _STORED_IN_CELLS:
                check_like(name, kept[name], np.empty(len(kept["columns"]), rare.CELL[name]))
                self.cells[name][kept["columns"]] = kept[name]
            self.tally[rare.N_ROWS] = kept["n_rows"]


def _named(used: Array, fields: Array) -> State:
    return {"columns": used, **{name: fields[row].copy() for name, row in _STORED.items()}}


def _unnamed(state: State) -> Array:
    fields = np.zeros((columns.N_FIELDS, len(state["columns"])))
    for name, row in _STORED.items():
        check_like(name, state[name], fields[row])
        fields[row] = state[name]
    return fields


def _zero_table(width: int, sparse: bool) -> Array:
    fields = _aligned_zeros(8 * columns.N_FIELDS * width).view(np.float64)
    return fields.reshape((columns.N_FIELDS, width), order="F" if sparse else "C")


def _zero_cells(width: int) -> Array:
    return _aligned_zeros(rare.CELL.itemsize * width).view(rare.CELL)


def _aligned_zeros(n_bytes: int) -> Array:
    """So that a sparse column lies across no more cache lines than it must."""
    memory = np.zeros(n_bytes + 128, np.uint8)
    start = -memory.ctypes.data % 128
    return memory[start : start + n_bytes]
