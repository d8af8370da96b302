"""A capped set of trees, held as plain arrays. A row's features are the leaves that it reaches."""

from typing import NamedTuple

import numpy as np

from olp._core.batch import count_rows, is_sparse
from olp._core.rows import Rows
from olp._core.state import State, Stateful, stored
from olp._core.types import Array
from olp._models.trees.routing import Pages, paginate, route
from olp._models.trees.walk import link_splits, walk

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
