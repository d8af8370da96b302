"""Many rows' ways down the trees.

A tree is a list of splits. Rows start in leaf 0, and split k moves those of leaf ``parents[k]``
that are above its threshold to leaf k + 1. Testing every split on every row vectorises, which
walking from node to node does not. So that a vector holds many rows, a value is first reduced to
one byte: how many thresholds it is above, of a *page* of its column's sorted thresholds.
"""

from typing import NamedTuple

import numpy as np

from olp._core.jit import kernel, unsigned
from olp._core.types import Array

_PAGE = 254  # thresholds
_MISSING = 255
_LANES = 128  # rows at a time
_PARENT, _RANK, _SHIFT = range(3)


class Pages(NamedTuple):
    columns: Array  # [page]
    starts: Array  # [page], and one more: where its thresholds are
    thresholds: Array
    n_splits: Array  # [tree]
    pages: Array  # [tree, split]
    tests: Array  # uint8: [tree, split, _PARENT, _RANK or _SHIFT]


def paginate(parents: Array, columns: Array, thresholds: Array, missing_moves: Array) -> Pages:
    """From splits as [tree, split]."""
    is_split = np.logical_and.accumulate(parents >= 0, axis=1)
    order = np.flatnonzero(is_split)
    order = order[thresholds.take(order).argsort()]
    order = order[columns.take(order).argsort(kind="stable")]
    sorted_columns = columns.take(order)
    ranks = (np.arange(len(order)) - sorted_columns.searchsorted(sorted_columns)) % _PAGE
    firsts = np.flatnonzero(ranks == 0)
    pages, tests = np.zeros(parents.shape, np.int32), np.zeros((*parents.shape, 3), np.uint8)
    pages.put(order, (ranks == 0).cumsum() - 1)
    # Adding 1 to a byte wraps a missing value round, from above all thresholds to below them.
    tests[..., _PARENT], tests[..., _SHIFT] = parents, ~missing_moves
    tests.reshape(-1, 3)[order, _RANK] = ranks + ~missing_moves.take(order)
    starts, n_splits = np.append(firsts, len(order)), is_split.sum(axis=1)
    return Pages(sorted_columns[firsts], starts, thresholds.take(order), n_splits, pages, tests)


@kernel
def route(
    X: Array,
    columns: Array,
    starts: Array,
    thresholds: Array,
    n_splits: Array,
    pages: Array,
    tests: Array,
) -> Array:
    """The leaf of each row, as [tree, row], given the ``Pages`` of the trees."""
    leaves = np.empty((len(pages), len(X)), np.uint8)
    codes, at = np.zeros((len(columns), _LANES), np.uint8), np.empty(_LANES, np.uint8)
    values, places = np.empty(_LANES), np.empty(_LANES, np.uint64)
    for first in range(0, len(X), _LANES):
        n_rows = unsigned(min(_LANES, len(X) - first))
        for page in range(len(columns)):
            start, length = unsigned(starts[page]), starts[page + 1] - starts[page]
            for i in range(n_rows):
                values[i], places[i] = X[unsigned(first) + i, unsigned(columns[page])], start
            while length:  # all rows' binary searches in step, so that none waits for a load
                step = unsigned((length + 1) // 2)
                middle = step - unsigned(1)
                for i in range(n_rows):
                    places[i] += step * unsigned(thresholds[places[i] + middle] < values[i])
                length //= 2
            for i in range(n_rows):
                codes[page, i] = places[i] - start if values[i] == values[i] else _MISSING
        for tree in range(len(pages)):
            for i in range(_LANES):
                at[i] = 0
            for k in range(n_splits[tree]):
                page, child = unsigned(pages[tree, k]), np.uint8(k + 1)
                parent, rank = tests[tree, k, _PARENT], tests[tree, k, _RANK]
                shift = tests[tree, k, _SHIFT]
                for i in range(_LANES):
                    code = np.uint8((np.int64(codes[page, i]) + shift) & 255)
                    moves = (at[i] == parent) & (code > rank)
                    # A maximum, in place of a branch or a masked store.
                    at[i] = max(at[i], child if moves else np.uint8(0))
            for i in range(n_rows):
                leaves[tree, unsigned(first) + i] = at[i]
    return leaves
