"""Cells: the 32 bytes that each column of wide sparse rows has.

Most such columns are rare. Their zeros outweigh any offset, so the root mean square of their values
is scale enough, and a cell holds all there is to know. Any other column is *promoted*: its cell
then only names its place in the table of olp._scaling.columns.
"""

from typing import Any

import numpy as np

from olp._core.jit import helper, inlined, kernel
from olp._core.types import Array
from olp._scaling.columns import (
    COUNT,
    FILL,
    INVERSE_SCALE,
    ITERATE,
    LAG,
    M2,
    MEAN,
    N_MISSING,
    RARE_SHARE,
    SHIFT,
    refresh,
)

CELL = np.dtype(
    [
        # As in the table, but for the column divided by its root mean square.
        ("iterate", "f8"),
        ("lag", "f8"),
        # Of the nonzero values.
        ("count", "f4"),  # infinite once promoted
        ("total", "f4"),
        ("squares", "f4"),
        ("place", "i4"),  # in the table, counting from 1; 0 for a rare column
    ]
)
Cell = Any
N_PLACES, N_ROWS = 0, 1  # the tally: of the table's places in use, and of the stream's rows

# What float32 can follow.
_MAX_COUNT, _LEAST_SQUARE, _MAX_SQUARE = 2.0**20, np.float32(1e-24), np.float32(1e24)
# A value may be junk, which only the table clips and forgets, if its square is this many times
# more or less than the mean. A few values are enough to tell one that is too large.
_WILD, _LARGE, _FEW = np.float32(1e8), np.float32(1e3), np.float32(4)


@inlined
def most_values(n_rows: float) -> np.float32:
    """That a rare column can have."""
    return np.float32(min(RARE_SHARE * n_rows, _MAX_COUNT))


@inlined
def can_hold(count: np.float32, squares: np.float32, value: np.float32) -> bool:
    """Whether a value is like the others of a cell. Never for NaN."""
    square = value * value
    alike = square * count  # what `squares` would be if all were as large
    is_alike = (alike <= (_WILD if count < _FEW else _LARGE) * squares) & (squares <= _WILD * alike)
    return bool(is_alike & (square > _LEAST_SQUARE) & (square < _MAX_SQUARE))


@inlined
def inverse_size(cell: Cell) -> float:
    """What takes a cell's weights to raw units; 0 if it has had no value."""
    return np.float64(np.sqrt(cell["count"] / max(cell["squares"], _LEAST_SQUARE)))


@inlined
def fill_of(cell: Cell, n_rows: float) -> float:
    return float(cell["total"] / max(n_rows, 1.0))


@helper
def spell_out(cell: Cell, table: Array, place: int, n_rows: float) -> None:
    """Write a rare column into a blank place of a table, with the same raw weights."""
    count = np.float64(cell["count"])
    if count == 0.0:
        return
    mean = cell["total"] / count
    table[COUNT, place], table[MEAN, place], table[SHIFT, place] = count, mean, mean
    table[M2, place] = max(cell["squares"] - count * mean * mean, 0.0)
    refresh(table, place, n_rows)
    factor = inverse_size(cell) / table[INVERSE_SCALE, place]
    table[ITERATE, place], table[LAG, place] = factor * cell["iterate"], factor * cell["lag"]


@kernel
def spell_out_all(cells: Array, table: Array, n_rows: float) -> None:
    for k in range(len(cells)):
        if cells[k]["place"] == 0:
            spell_out(cells[k], table, k, n_rows)


@kernel
def fills(cells: Array, table: Array, n_rows: float) -> Array:
    out = np.empty(len(cells))
    for j in range(len(cells)):
        place = cells[j]["place"]
        out[j] = table[FILL, place - 1] if place else fill_of(cells[j], n_rows)
    return out


def as_cells(table: Array, n_rows: int) -> tuple[Array, Array]:
    """Which columns of a freshly refreshed table are rare, and their cells."""
    count = table[COUNT]
    squares = table[MEAN] ** 2 + table[M2] / np.maximum(count, 1.0)
    is_rare = (count <= most_values(n_rows)) & (table[N_MISSING] == 0)
    is_rare &= (squares > _LEAST_SQUARE) & (squares < _MAX_SQUARE)
    cells = np.zeros(np.count_nonzero(is_rare), CELL)
    count, squares = count[is_rare], squares[is_rare]
    cells["count"], cells["total"], cells["squares"] = (
        count,
        count * table[MEAN, is_rare],
        count * squares,
    )
    factor = table[INVERSE_SCALE, is_rare] * np.sqrt(squares)
    cells["iterate"], cells["lag"] = factor * table[ITERATE, is_rare], factor * table[LAG, is_rare]
    return is_rare, cells
