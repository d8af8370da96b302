"""The owner of the column table."""

import numpy as np

from olp._core.limits import check_size
from olp._core.state import State, Stateful, check_like
from olp._core.types import Array
from olp._scaling import columns, dense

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

    def _get_state(self) -> State:
        used = np.flatnonzero(self.table.any(axis=0))
        fields = self.table.T[used].T
        return {"columns": used, **{name: fields[row].copy() for name, row in _STORED.items()}}

    def _set_state(self, state: State) -> None:
        used = state["columns"]
        fields = np.zeros((columns.N_FIELDS, len(used)))
        for name, row in _STORED.items():
            check_like(name, state[name], fields[row])
            fields[row] = state[name]
        self.table = _zero_table(self.table.shape[1], np.isfortran(self.table))
        self.table.T[used] = fields.T


def _zero_table(width: int, sparse: bool) -> Array:
    """Aligned, so that a sparse column's fields fill two cache lines and not parts of three."""
    cells = np.zeros(columns.N_FIELDS * (width + 1))
    start = -cells.ctypes.data % (8 * columns.N_FIELDS) // 8
    cells = cells[start : start + columns.N_FIELDS * width]
    return cells.reshape((columns.N_FIELDS, width), order="F" if sparse else "C")
