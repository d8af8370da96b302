"""A grid fixed before the data, and how many rows fall in each of its cells."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from olp._base.checks import as_csr, check_size
from olp._base.types import Array, Matrix
from olp._base.vectors import as_codes

_CHUNK_VALUES = 2**20
_MAX_BINS = 2**32
_BYTES_PER_ENTRY = 130  # what a dict spends on a cell, besides the bytes of its key


class CellCounts:
    """Count the rows in each occupied cell of a fixed grid over features and labels.

    Choose the ranges, bins and labels without looking at the rows: the robustness bounds do not
    hold for a grid fitted to the sample. Only occupied cells take memory, about ``130 + d``
    bytes each, and a table above 8 GiB is refused.

    Parameters
    ----------
    low, high : float or array-like of shape (n_features,)
        The range of each column, both ends included. A row outside it is refused.
    bins : int or array-like of shape (n_features,), default=10
        Equal bins a column. A column whose range is a single value has one.
    labels : sequence, optional
        Every label that can occur; each has its own cells. Without it, labels are ignored,
        which is not enough for a bound on a loss that reads them.

    Attributes
    ----------
    counts : ndarray of shape (n_cells,)
        Rows in each occupied cell, in order of first appearance.
    cells : ndarray of shape (n_cells, n_features + 1)
        Each occupied cell's bin in every column, and then its position in ``labels``.
    n_cells, n_samples : int
    log_k : float
        The natural logarithm of the number of cells, occupied or not.

    Examples
    --------
    >>> cells = CellCounts(0, 1, bins=10, labels=["ok", "fraud"])
    >>> cells.update([[0.11, 0.5], [0.12, 0.5], [0.9, 1.0]], ["ok", "ok", "fraud"]).counts
    array([2, 1])
    """

    def __init__(
        self, low: ArrayLike, high: ArrayLike, *, bins: ArrayLike = 10, labels: Any = None
    ) -> None:
        parts = np.array(low, np.float64), np.array(high, np.float64), np.array(bins)
        if any(part.ndim > 1 for part in parts) or len({p.size for p in parts if p.ndim}) > 1:
            raise ValueError("low, high and bins must each be one number, or one for every column.")
        self.low, self.high, counts = np.broadcast_arrays(*parts)
        with np.errstate(over="ignore", invalid="ignore"):
            if not (np.isfinite(self.high - self.low) & (self.low <= self.high)).all():
                raise ValueError("low and high must be finite, with low at most high.")
        if counts.dtype.kind not in "iu" or not ((counts >= 1) & (counts <= _MAX_BINS)).all():
            raise ValueError(f"bins must be integers from 1 to 2**32, not {bins!r}.")
        self.bins = np.where(self.low < self.high, counts.astype(np.int64), 1)
        self.labels = None if labels is None else list(labels)
        if self.labels is not None and not 0 < len(self.labels) == len(set(self.labels)):
            raise ValueError("labels must list every possible label once.")
        self._key_type = np.min_scalar_type(max(self.bins.max(), len(self.labels or ())) - 1)
        # Keys are whole rows of bin numbers: a packed integer would overflow, and a collision
        # of hashes would understate the number of cells.
        self._table: Counter[bytes] = Counter()
        self._names: list[Any] | None = None

    @property
    def counts(self) -> Array:
        return np.fromiter(self._table.values(), np.int64, len(self._table))

    @property
    def cells(self) -> Array:
        keys = np.frombuffer(b"".join(self._table), self._key_type)
        return keys.reshape(-1, self.bins.size + 1)

    @property
    def n_cells(self) -> int:
        return len(self._table)

    @property
    def n_samples(self) -> int:
        return self._table.total()

    @property
    def log_k(self) -> float:
        if not self.bins.ndim:
            raise ValueError("The number of columns is not known until the first update.")
        return float(np.log(self.bins).sum()) + math.log(len(self.labels or [None]))

    def update(self, X: Matrix, y: ArrayLike | None = None) -> Self:
        """Count more rows. A refused call changes nothing.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            Needed if, and only if, the grid has ``labels``.

        Returns
        -------
        self
        """
        names = column_names(X)
        X = as_csr(X) if sp.issparse(X) else np.asarray(X)
        if X.ndim != 2 or X.shape[1] == 0 or X.dtype.kind not in "biufO":
            raise ValueError(f"X must be a 2-D table of numbers, not {X.dtype} of shape {X.shape}.")
        n_rows, width = X.shape
        self._check_columns(width, names)
        labels = self._label_positions(y, n_rows)

        found: Counter[bytes] = Counter()
        step = max(1, _CHUNK_VALUES // width)
        for start in range(0, n_rows, step):
            rows = X[start : start + step]
            rows = np.asarray(rows.toarray() if sp.issparse(rows) else rows, np.float64)
            keys = np.empty((len(rows), width + 1), self._key_type)
            keys[:, :-1] = self._locate(rows, start, names)
            keys[:, -1] = labels[start : start + step]
            found.update(keys.view(f"V{keys[0].nbytes}").ravel().tolist())
            self._check_room(len(found), width)
        return self._add(found, width, names)

    def merge(self, other: "CellCounts") -> Self:
        """Add the counts of ``other``, which has the same grid and saw other rows.

        Returns
        -------
        self
        """
        if other.bins.ndim:
            self._check_columns(other.bins.size, other._names)
        pairs = (self.low, other.low), (self.high, other.high), (self.bins, other.bins)
        if self.labels != other.labels or any((mine != theirs).any() for mine, theirs in pairs):
            raise ValueError("Only counts with the same ranges, bins and labels can be merged.")
        return self._add(other._table, other.bins.size, other._names) if other.n_cells else self

    def __repr__(self) -> str:
        return f"<CellCounts of {self.n_samples:,} rows in {self.n_cells:,} cells>"

    def _add(self, found: Counter[bytes], width: int, names: list[Any] | None) -> Self:
        self._check_room(self.n_cells + sum(key not in self._table for key in found), width)
        self._table.update(found)
        self.low, self.high, self.bins = (
            np.broadcast_to(part, width) for part in (self.low, self.high, self.bins)
        )
        self._names = self._names or names
        return self

    def _check_room(self, n_cells: int, width: int) -> None:
        size = n_cells * (_BYTES_PER_ENTRY + (width + 1) * self._key_type.itemsize)
        check_size(size, f"{n_cells:,} occupied cells", "Use fewer bins or fewer columns.")

    def _check_columns(self, width: int, names: list[Any] | None) -> None:
        if self.bins.ndim and width != self.bins.size:
            raise ValueError(f"The grid has {self.bins.size} columns, not {width}.")
        check_names(names, self._names)

    def _label_positions(self, y: ArrayLike | None, n_rows: int) -> Array:
        if (y is None) != (self.labels is None):
            raise ValueError("Give y if, and only if, the grid was made with labels=.")
        if y is None or (n_rows == 0 and np.size(y) == 0):
            return np.zeros(n_rows, np.intp)
        return label_positions(y, self.labels or [], n_rows)

    def _locate(self, rows: Array, first_row: int = 0, names: list[Any] | None = None) -> Array:
        """The bin of every value, as floats."""
        check_inside(rows, self.low, self.high, "X", names, first_row)
        span = np.where(self.low < self.high, self.high - self.low, 1.0)
        return np.asarray(np.minimum(np.floor((rows - self.low) / span * self.bins), self.bins - 1))

    def _widths(self) -> Array:
        return np.asarray((self.high - self.low) / self.bins)

    def _occupied(self) -> Iterator[tuple[Array, Array]]:
        """The centres and label positions of the occupied cells, a chunk at a time."""
        cells, step = self.cells, max(1, _CHUNK_VALUES // self.bins.size)
        for start in range(0, len(cells), step):
            chunk = cells[start : start + step]
            yield self._centers(chunk[:, :-1]), chunk[:, -1].astype(np.int64)

    def _centers(self, bins: Array) -> Array:
        return np.asarray(self.low + (bins + 0.5) * self._widths())


def column_names(X: Matrix) -> list[Any] | None:
    return list(X.columns) if hasattr(X, "columns") else None


def check_names(names: list[Any] | None, expected: list[Any] | None) -> None:
    for position, (name, wanted) in enumerate(zip(names or (), expected or (), strict=False)):
        if name != wanted:
            raise ValueError(f"Column {position} is {name!r}, where {wanted!r} was expected.")


def check_inside(
    rows: Array, low: Array, high: Array, what: str, names: list[Any] | None, first_row: int = 0
) -> None:
    inside = (rows >= low) & (rows <= high)
    if not inside.all():
        row, column = divmod(int(inside.argmin()), rows.shape[1])
        ends = [float(np.broadcast_to(end, rows.shape[1])[column]) for end in (low, high)]
        raise ValueError(
            f"Row {first_row + row} of {what} has {rows[row, column]} in column "
            f"{names[column] if names else column!r}, outside its range {ends}. Every row that "
            "can occur must have a cell: widen the range, or clip and fill in the rows."
        )


def label_positions(y: ArrayLike, labels: list[Any], n_rows: int, what: str = "y") -> Array:
    codes, distinct = as_codes(y, what, n_rows)
    positions = {label: position for position, label in enumerate(labels)}
    for label in distinct:
        if label not in positions:
            raise ValueError(
                f"{what} has the label {label!r}, which is not among the labels given."
            )
    return np.asarray(np.array([positions[label] for label in distinct])[codes])
