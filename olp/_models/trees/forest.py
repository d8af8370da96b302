"""A capped set of trees, held as plain arrays. A row's features are the leaves that it reaches."""

from typing import NamedTuple

import numpy as np

from olp._base.jit import kernel, unsigned
from olp._base.rows import Rows, count_rows, is_sparse
from olp._base.state import State, Stateful, stored
from olp._base.types import Array

# Many rows' ways down the trees.
#
# A tree is a list of splits. Rows start in leaf 0, and split k moves those of leaf ``parents[k]``
# that are above its threshold to leaf k + 1. Testing every split on every row vectorises, which
# walking from node to node does not. So that a vector holds many rows, a value is first reduced to
# one byte: how many thresholds it is above, of a *page* of its column's sorted thresholds.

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


STAYED, MOVED = 0, 1


@kernel
def link_splits(parents: Array) -> Array:
    """[tree, split, STAYED or MOVED]: the split that such a row meets next, or −1 less its leaf."""
    n_trees, n_splits = parents.shape
    links, next_of = np.zeros((n_trees, n_splits, 2), np.int8), np.empty(n_splits + 1, np.int8)
    for tree in range(n_trees):
        for leaf in range(n_splits + 1):
            next_of[leaf] = -1 - leaf
        for k in range(n_splits - 1, -1, -1):
            parent = parents[tree, k]
            if 0 <= parent <= k:
                links[tree, k, STAYED], links[tree, k, MOVED] = next_of[parent], next_of[k + 1]
                next_of[parent] = k
            else:
                links[tree, k, STAYED] = links[tree, k, MOVED] = -1
    return links


@kernel
def walk(X: Array, links: Array, columns: Array, thresholds: Array, missing_moves: Array) -> Array:
    """The leaves of X's first row, as [tree, 1].

    All trees go down a level at a time, with no branch, so that their loads overlap.
    """
    n_open = len(links)
    leaves, at, trees = (
        np.empty((n_open, 1), np.uint8),
        np.zeros(n_open, np.int8),
        np.arange(n_open),
    )
    while n_open:
        n_before, n_open = n_open, 0
        for place in range(n_before):
            tree = unsigned(trees[place])
            k = unsigned(at[tree])
            value = X[0, unsigned(columns[tree, k])]
            moves = (value > thresholds[tree, k]) | ((value != value) & missing_moves[tree, k])
            link = links[tree, k, unsigned(moves)]
            at[tree], leaves[tree, 0], trees[unsigned(n_open)] = link, (-1 - link) & 127, tree
            n_open += link >= 0
    return leaves


MAX_TREES = 256
MAX_LEAVES = 32


class Splits(NamedTuple):
    """One tree, or with a first axis several. See ``routing``."""

    parents: Array  # int8; -1 after the last split
    columns: Array  # int32
    thresholds: Array
    missing_moves: Array  # bool

    @classmethod
    def empty(cls, *shape: int) -> "Splits":
        parents, columns = np.full(shape, -1, np.int8), np.zeros(shape, np.int32)
        return cls(parents, columns, np.zeros(shape), np.zeros(shape, bool))


class Forest(Stateful):
    """Once it is full, each new tree takes the place of the oldest."""

    _fields = stored("n_grown", *Splits._fields)
    _links: Array | None
    _pages: tuple[Array, Pages] | None

    def __init__(self, width: int, max_trees: int, max_leaves: int) -> None:
        if not (1 < max_leaves < 128 and max_trees < 2**16):  # a leaf's number is one byte
            raise ValueError("the saved forest has too many trees or leaves")
        self.width, self.max_trees, self.max_leaves = width, max_trees, max_leaves
        self.n_grown = 0
        self.parents, self.columns, self.thresholds, self.missing_moves = Splits.empty(
            max_trees, max_leaves - 1
        )
        self._links = self._pages = None

    def __len__(self) -> int:
        return min(self.n_grown, self.max_trees)

    @property
    def next_place(self) -> int:
        return self.n_grown % self.max_trees

    def add(self, tree: Splits) -> None:
        for name, values in tree._asdict().items():
            getattr(self, name)[self.next_place] = values
        self.n_grown += 1
        self._links = self._pages = None

    def leaves(self, X: Rows) -> Array:
        """[tree, row]"""
        if not is_sparse(X) and len(X) == 1:
            return walk(X, self.links(), self.columns, self.thresholds, self.missing_moves)
        if self._pages is None:
            pages = paginate(*(getattr(self, name)[: len(self)] for name in Splits._fields))
            self._pages = np.unique(pages.columns), pages
        used, pages = self._pages
        if not is_sparse(X):
            return route(X, *pages)
        places = used.searchsorted(pages.columns).astype(np.int32)
        return route(gather_columns(X, used), *pages._replace(columns=places))

    def links(self) -> Array:
        if self._links is None:
            self._links = link_splits(self.parents[: len(self)])
        return self._links

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if self.n_grown < 0 or self.columns.min() < 0 or self.columns.max() >= self.width:
            raise ValueError("the saved trees do not fit the model's width")
        self._links = self._pages = None


def gather_columns(X: Rows, columns: Array) -> Array:
    """The listed columns, which are sorted, as a dense table."""
    if not is_sparse(X):
        return np.asarray(X.take(columns, axis=1))
    table = np.zeros((count_rows(X), len(columns)))
    if len(columns):
        rows, indices, values = sparse_entries(X)
        places = np.minimum(columns.searchsorted(indices), len(columns) - 1)
        is_listed = columns[places] == indices
        table[rows[is_listed], places[is_listed]] = values[is_listed]
    return table


def sparse_entries(X: Rows) -> tuple[Array, Array, Array]:
    """The row, the column and the value of each entry."""
    used = slice(X.indptr[0], X.indptr[-1])
    return np.repeat(np.arange(count_rows(X)), np.diff(X.indptr)), X.indices[used], X.data[used]
