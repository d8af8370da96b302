"""A good order for rows that are all at hand, if the order that they came in would do harm."""

from collections.abc import Callable

import numpy as np

from olp._base.jit import kernel
from olp._base.types import Array

_SORTED = 16  # times fewer changes of label than mixed rows would have
# Shares of the rows that come after their query has left the buffer: harmless, and ruinous.
_FEW_STRAYS, _MOST_STRAYS = 0.02, 0.9
_LASTING = 0.02  # of the table, from one row of a query to its next


def good_order(
    y: Array, read_times: Callable[[], Array | None], queries: Array | None, buffer_size: int
) -> Array | None:
    """The rows to learn first, second and so on, or None to leave them as they are.

    ``y`` is float64: class codes or grades. The times are read only if they are needed.
    """
    order = _mixed(y, read_times()) if is_sorted(y) else None
    if queries is None:
        return order
    grouped, gaps = _by_query(queries if order is None else queries[order])
    if order is not None:
        return np.asarray(order[grouped])
    strays = np.count_nonzero(gaps > buffer_size) / max(len(gaps), 1)
    if strays <= _FEW_STRAYS:
        return None
    # A query that lasts, such as a customer, is better learned as its rows happened.
    if strays < _MOST_STRAYS and gaps.mean() > _LASTING * len(y):
        times = read_times()
        if times is not None and np.mean(times[1:] < times[:-1]) < 0.1:
            return None
    return grouped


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
    if times is None:
        times = np.zeros(len(y))
    # A row with no time stays after the row before it.
    times = times[np.maximum.accumulate(np.where(np.isnan(times), 0, np.arange(len(y))))]
    places = np.random.default_rng(0).random(len(y))
    places[np.lexsort((y, times))] = places[np.lexsort((places, y, times))]
    return np.lexsort((places, times))


def _by_query(queries: Array) -> tuple[Array, Array]:
    """The order that has each query's rows together, and how far apart they were."""
    starts = np.flatnonzero(np.append(True, queries[1:] != queries[:-1]))
    numbers: dict[object, int] = {}
    runs = [numbers.setdefault(name, len(numbers)) for name in queries[starts].tolist()]
    codes = np.repeat(runs, np.diff(starts, append=len(queries)))
    order = codes.argsort(kind="stable")
    return order, np.diff(order)[np.diff(codes[order]) == 0]
