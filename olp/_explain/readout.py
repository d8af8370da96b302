"""Encoded rows, read back column by column."""

import functools
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.repeats import Repeats, row_keys
from olp._base.rows import to_matrix
from olp._base.types import Array, Matrix
from olp._models.base import Model
from olp._models.shares import sampled_rows, stream_shares
from olp._tables.columns import Cells, Columns, NamesAt
from olp._tables.slots import Block

UNNAMED = "(another value)"


class Readout:
    """Rows in a model's layout. Their ``cells`` and ``names_at`` are given if they are at hand."""

    def __init__(
        self,
        columns: Columns | None,
        matrix: Matrix,
        cells: Cells | None = None,
        names_at: NamesAt | None = None,
    ) -> None:
        self.columns, self._matrix, self._cells, self._names_at = columns, matrix, cells, names_at
        self.n_rows: int = matrix.shape[0]
        self.n_columns: int = len(columns.names) if columns else matrix.shape[1]
        self.is_sparse = not isinstance(matrix, np.ndarray)

    @functools.cached_property
    def matrix(self) -> Matrix:
        return self._matrix

    def column(self, j: int) -> Array:
        """Numbers, a date's seconds, a category's keys or a text's lengths; NaN where missing."""
        columns = self.columns
        if self._cells is not None:
            values = self._cells.values[j]
        elif columns is None or columns.slots is None:
            values = self._cell(j)
        else:
            values = self._from_slots(j, columns.kinds[j], columns.slots.numbers)
        if columns is not None and columns.kinds[j] == "text":  # slots show no empty text
            return np.where(values > 0, values, np.nan)
        return np.asarray(values, float)

    def words(self, j: int) -> tuple[Array, Array]:
        """The row and the key of every word. Under slots, the key is the word's slot."""
        assert self.columns is not None
        if self.columns.slots is not None:
            own = scipy.sparse.coo_matrix(self._block(j)[1])
            return own.row, own.col
        n_words = self.columns.max_words
        start = self.n_columns + n_words * self.columns.texts.index(j)
        own = scipy.sparse.coo_matrix(self._by_cell[:, start : start + n_words])
        return own.row, own.data

    def names(self, j: int, rows: Array) -> list[str]:
        """Categories or texts, with "" for a missing one."""
        if self._names_at is not None:
            return self._names_at(j, rows)
        assert self.columns is not None
        known, keys = self.columns.value_names(j), self.column(j)[rows].tolist()
        return [known.get(key, UNNAMED) if key == key else "" for key in keys]

    @functools.cached_property
    def _by_cell(self) -> Matrix:
        return self.matrix.tocsc() if self.is_sparse else self.matrix

    def _cell(self, k: int) -> Array:
        cells = self._by_cell
        if not self.is_sparse:
            return np.asarray(cells[:, k])
        used = slice(cells.indptr[k], cells.indptr[k + 1])
        return np.bincount(cells.indices[used], cells.data[used], self.n_rows)

    def _block(self, j: int) -> tuple[Block, Matrix]:
        assert self.columns is not None
        assert self.columns.slots is not None
        slots = self.columns.slots
        earlier = list(slots.blocks.values())[: list(slots.blocks).index(j)]
        start = len(slots.numbers) + sum(block.size for block in earlier)
        return slots.blocks[j], self._by_cell[:, start : start + slots.blocks[j].size]

    def _from_slots(self, j: int, kind: str, numbers: list[int]) -> Array:
        if kind in ("number", "empty"):
            return self._cell(numbers.index(j))
        if kind == "date" and j in numbers:
            return np.round(86_400 * self._cell(numbers.index(j)), 3)
        block, hot = self._block(j)
        if kind == "text":
            return np.asarray(hot @ np.ones(block.size))
        meanings = np.zeros(block.size)
        if kind == "date":  # the same hour and weekday in the week from Monday, 5 January 1970
            meanings[:31] = np.r_[3600 * np.arange(24), 86_400 * np.arange(4, 11)]
        else:  # the values that share a slot get its number, which no real key is likely to be
            meanings[:] = 1 + np.arange(block.size)
            meanings[: len(block.keys)] = block.keys
        values = np.asarray(hot @ meanings)
        return np.where(values > 0, values, np.nan)


class Sample(Readout):
    """The rows that a model holds, each once and in stream order.

    ``weights`` are the shares of the stream that they stand for.
    """

    def __init__(self, model: Model, columns: Columns | None, with_repeats: bool = True) -> None:
        rows, places = sampled_rows(model)
        if not with_repeats:
            places = places[np.unique(rows.position[places], return_index=True)[1]]
            keys = row_keys(rows.X)[places]
            if not np.diff(np.sort(keys)).all():  # setting the detector up would slow a short fit
                places = places[~Repeats().mark(keys, rows.y[places])]
        shares = stream_shares(model, rows.y[places])
        _, firsts, copies = np.unique(rows.position[places], return_index=True, return_inverse=True)
        super().__init__(columns, to_matrix(rows.X, model.setup.width))
        self._places, self.n_rows = places[firsts], len(firsts)
        self.y, self.weights = rows.y[self._places], np.bincount(copies, shares)
        self.queries: Any = None if rows.query is None else rows.query[self._places]

    @functools.cached_property
    def matrix(self) -> Matrix:
        """Copied only if it is needed, which for a short call takes as long as learning."""
        return self._matrix[self._places]

    def some(self, rows: Array) -> Matrix:
        return self._matrix[self._places[rows]]
