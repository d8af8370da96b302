"""Running scales of the columns, which let the adaptive solvers take raw rows."""

import numpy as np

from olp._kernels import columns, dense
from olp._limits import check_size
from olp._state import State, Stateful, check_like
from olp._types import Array


class Scales(Stateful):
    """Owns the column table that olp._kernels.columns describes."""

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

    def _get_state(self) -> State:
        used = np.flatnonzero(self.table.any(axis=0))
        return {"columns": used, "fields": np.ascontiguousarray(self.table.T[used])}

    def _set_state(self, state: State) -> None:
        used, fields = state["columns"], state["fields"]
        check_like("fields", fields, np.empty((len(used), columns.N_FIELDS)))
        if fields[:, columns.PLACE].any():
            raise ValueError("the saved columns are in the middle of a step")
        self.table = _zero_table(self.table.shape[1], np.isfortran(self.table))
        self.table.T[used] = fields


def _zero_table(width: int, sparse: bool) -> Array:
    """Aligned, so that a sparse column's fields fill two cache lines and not parts of three."""
    cells = np.zeros(columns.N_FIELDS * (width + 1))
    start = -cells.ctypes.data % (8 * columns.N_FIELDS) // 8
    cells = cells[start : start + columns.N_FIELDS * width]
    return cells.reshape((columns.N_FIELDS, width), order="F" if sparse else "C")
