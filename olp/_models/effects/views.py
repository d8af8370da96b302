"""From a row's cells to its views: each a key that names a value or a range, and a share.

A term multiplies up to three views. View 0 is a constant, and each column has ``N_VIEWS`` more.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from olp._core.arithmetic import clip
from olp._core.jit import unsigned
from olp._core.lean import lean
from olp._core.types import Array

# What a column holds.
EMPTY, NUMBER, CATEGORY, TEXT, DATE, CLOCK = range(6)
# A column's views. Between two knots, the even and the odd one have shares that sum to 1.
(
    VALUE,
    COUNT,
    RANK,
    COARSE,
    COARSE_EVEN,
    COARSE_ODD,
    FINE,
    FINE_EVEN,
    FINE_ODD,
    HOUR,
    HOUR_EVEN,
    HOUR_ODD,
    QUARTER_HOUR,
    WEEKDAY,
) = range(14)
N_VIEWS = 14
MAX_COARSE_KNOTS, MAX_KNOTS = 16, 64
_MISSING = np.uint64(0x7FF8_0000_0000_0001)


class Grid(NamedTuple):
    kinds: Array  # [column]
    knots: Array  # [column, coarse or fine, knot], rising and padded with infinity
    n_knots: Array  # [column, coarse or fine]


class Views(NamedTuple):
    keys: Array  # uint64
    shares: Array  # float32


@lean
def view_index(column: int, view: int) -> int:
    return 1 + N_VIEWS * column + view


def column_of(view: int) -> int:
    return (view - 1) // N_VIEWS


def kind_of(view: int) -> int:
    return (view - 1) % N_VIEWS


@lean
def key_of(index: int, bits: Any) -> Any:
    """Keys are random enough that a term's key is simply the sum of its views'."""
    key = np.uint64(bits) + np.uint64(index) * np.uint64(0x9E37_79B9_7F4A_7C15)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8_FEB8_6659_FD93)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8_FEB8_6659_FD93)
    return key ^ (key >> np.uint64(32))


@lean
def bits_of(value: float) -> Any:
    return np.float64(value + 0.0).view(np.uint64)


@lean
def fill_views(grid: Grid, cells: Array, views: Views) -> None:
    """All but the counts, which are in the table of values."""
    keys, shares = views
    for j in range(len(cells)):
        value, kind, first = cells[j], grid.kinds[j], view_index(j, 0)
        if value != value:  # the same whatever the kind, which an empty column does not know yet
            for view in range(first, first + N_VIEWS):
                keys[view], shares[view] = key_of(view, _MISSING), 1.0
            shares[first + RANK] = shares[first + COARSE_ODD] = 0.0
            shares[first + FINE_ODD] = shares[first + HOUR_ODD] = 0.0
            continue
        keys[first + VALUE], shares[first + VALUE] = key_of(first + VALUE, bits_of(value)), 1.0
        if kind >= DATE:
            _fill_times(value, first, views)
        if kind != CATEGORY and kind != CLOCK:
            _fill_knots(grid, j, 0, value, first + COARSE, views)
            rank = _fill_knots(grid, j, 1, value, first + FINE, views)
            keys[first + RANK], shares[first + RANK] = key_of(first + RANK, 0), rank


@lean
def _fill_knots(grid: Grid, j: int, level: int, value: float, first: int, views: Views) -> float:
    """The nearest knot, and the two on either side. Returns the place among them, from −1 to 1."""
    knots, last, below = grid.knots, grid.n_knots[j, level] - 1, 0
    if last < 1:
        for view in range(first, first + 3):
            views.keys[view], views.shares[view] = key_of(view, 0), 0.0
        views.shares[first] = 1.0
        return 0.0
    stride = MAX_KNOTS // 2 if level else MAX_COARSE_KNOTS // 2
    while stride:  # a binary search without branches
        below += stride * (knots[j, level, unsigned(below + stride)] <= value)
        stride //= 2
    below = min(below, last - 1)
    low, high = knots[j, level, below], knots[j, level, below + 1]
    share = clip((value / 2 - low / 2) / (high / 2 - low / 2), 0.0, 1.0)
    _between(views, first, below, bits_of(low), bits_of(high), share)
    return float(2.0 * (below + share) / last - 1.0)


@lean
def _between(views: Views, first: int, below: int, low: Any, high: Any, share: float) -> None:
    """A knot's key is its value, so it keeps its effect when other knots come and go."""
    keys, shares = views
    keys[first], shares[first] = key_of(first, low if share < 0.5 else high), 1.0
    at_low, at_high = first + 1 + (below & 1), first + 2 - (below & 1)
    keys[at_low], shares[at_low] = key_of(first + 1, low), 1.0 - share
    keys[at_high], shares[at_high] = key_of(first + 1, high), share


@lean
def _fill_times(seconds: float, first: int, views: Views) -> None:
    days = clip(seconds / 86400.0, -1e9, 1e9)
    whole = math.floor(days)
    hours = (seconds - 86400.0 * whole) / 3600.0 if abs(days) < 1e9 else 0.0
    hour = min(max(int(hours), 0), 23)
    _between(views, first + HOUR, hour, hour, (hour + 1) % 24, hours - hour)
    for view, number in (
        (HOUR, hour),
        (QUARTER_HOUR, int(4.0 * hours)),
        (WEEKDAY, (whole + 3) % 7),
    ):
        views.keys[first + view], views.shares[first + view] = key_of(first + view, number), 1.0
