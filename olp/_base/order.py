"""A good order for rows that are all at hand, if the order that they came in would do harm."""

from collections.abc import Callable

import numpy as np

from olp._base.jit import kernel
from olp._base.types import Array

_SORTED = 16  # times fewer changes of label than mixed rows would have
_MOST_STRAYS = 0.02  # the share of rows that may come after their query has left the buffer


def good_order(
    y: Array, read_times: Callable[[], Array | None], queries: Array | None, buffer_size: int
) -> Array | None:
    """The rows to learn first, second and so on, or None to leave them as they are.

    ``y`` is float64: class codes or grades. The times are read only if they are needed.
    """
    order = _mixed(y, read_times()) if is_sorted(y) else None
    if queries is None:
        return order
    if order is None:
        return _by_query(queries, buffer_size)
    grouped = _by_query(queries[order], 1)
    return order if grouped is None else np.asarray(order[grouped])


@kernel
def is_sorted(y: Array) -> bool:
    """Whether the labels come in long runs, or climb or fall."""
    mean, changes, if_mixed = y.sum() / max(len(y), 1), 0.0, 0.0
    for i in range(1, len(y)):
        changes += abs(y[i] - y[i - 1])
        if_mixed += abs(y[i] - mean)
    return bool(0.0 < _SORTED * changes < if_mixed)


def _mixed(y: Array, times: Array | None) -> Array:
    """By time, and otherwise dealt together at random. The rows of one label keep their order."""
    places = np.random.default_rng(0).random(len(y))
    places[y.argsort(kind="stable")] = places[np.lexsort((places, y))]
    if times is None:
        return places.argsort()
    # A row with no time stays after the row before it.
    known = np.maximum.accumulate(np.where(np.isnan(times), 0, np.arange(len(y))))
    return np.lexsort((places, times[known]))


def _by_query(queries: Array, reach: int) -> Array | None:
    """Each query's rows together, unless they are within ``reach`` rows of each other already."""
    starts = np.flatnonzero(np.append(True, queries[1:] != queries[:-1]))
    numbers: dict[object, int] = {}
    runs = [numbers.setdefault(name, len(numbers)) for name in queries[starts].tolist()]
    if len(numbers) == len(runs):
        return None
    codes = np.repeat(runs, np.diff(starts, append=len(queries)))
    order = codes.argsort(kind="stable")
    gaps = np.diff(order)[np.diff(codes[order]) == 0]
    return order if np.mean(gaps > reach) > _MOST_STRAYS else None
