"""Dask's collections, and arrays in memory, as partitions of rows."""

import copy
import itertools
import math
import sys
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from dask.base import is_dask_collection
from dask.delayed import delayed
from dask.sizeof import sizeof

from olp._base.types import Array
from olp._estimators.base import PairwiseEstimator
from olp._estimators.ranker import _check_queries
from olp._estimators.targets import check_column
from olp._tables.pieces import cut
from olp._tables.records import as_records
from olp._tables.sources import to_arrow

# The first round takes a few rows from each of this many partitions, to fill the shared buffer.
OPENING_WIDTH, OPENING_ROWS, OPENING_SHARE = 32, 8192, 1 / 64
# A young model changes fast, and the mean of many branches would lag behind one stream. So a
# round of k branches waits until k² times this many rows have been learned.
ROWS_PER_BRANCH = 4096
MAX_WIDTH = 256
MAX_HELD = 64  # partitions that wait in memory, half learned
LEAST_QUOTA = 256
TURNS_A_FILE = 8  # each turn scans the file up to its place, so a long one takes few turns
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Place:
    """How far a partition has been learned."""

    n_read: int = 0
    length: int = 0  # in rows: a guess for a file that is not done, and 0 before the first look
    is_done: bool = False
    note: Any = None  # whatever else its reader needs


def opening_quota(length: int) -> int:
    return min(OPENING_ROWS, math.ceil(OPENING_SHARE * length))


class Schedule:
    """``max_quota`` is the most rows that a branch learns before it hears from the others."""

    def __init__(self, n_partitions: int, seed: int, max_quota: int, holds_rows: bool) -> None:
        # Any run of this order is spread evenly over the partitions, so sorted data gets mixed.
        turns = (np.arange(n_partitions) * _GOLDEN + np.random.default_rng(seed).random()) % 1
        self._waiting = deque(turns.argsort().tolist())
        self._active: deque[int] = deque()
        self._max_quota, self._holds_rows = max_quota, holds_rows
        self.places = [Place()] * n_partitions

    def next_round(self, n_learned: int) -> dict[int, int | None]:
        """Each partition's quota of rows, or None for its opening quota. Empty at the end."""
        if not n_learned:
            return dict.fromkeys(self._take(OPENING_WIDTH))
        longest, max_quota = max(place.length for place in self.places), self._max_quota
        if not self._holds_rows:
            max_quota = max(max_quota, longest // TURNS_A_FILE)
        quota = min(max(n_learned, LEAST_QUOTA), max_quota)
        width = min(max(math.isqrt(n_learned // ROWS_PER_BRANCH), 1), MAX_WIDTH)
        if self._holds_rows and longest > quota:
            width = min(width, MAX_HELD)
        lengths = {number: self.places[number].length for number in self._take(width)}
        # Partitions advance by equal shares, which keeps the mix of their classes.
        longest = max(lengths.values(), default=0)
        return {
            number: max(quota * length // longest, 1) if length else quota
            for number, length in lengths.items()
        }

    def record(self, number: int, place: Place) -> None:
        self.places[number] = place
        if not place.is_done:
            self._active.append(number)

    def _take(self, width: int) -> list[int]:
        while self._waiting and len(self._active) < max(width, OPENING_WIDTH):
            self._active.append(self._waiting.popleft())
        return [self._active.popleft() for _ in range(min(width, len(self._active)))]


# Rows in memory are cut into partitions of about this many, and into two at least.
_ROWS_IN_MEMORY = 2**20
_FIRST_ROWS = 2**16


class PartitionRows:
    """One partition, on its worker. ``columns`` are y and ``partial_fit``'s other arguments."""

    def __init__(self, number: int, X: Any, **columns: Any) -> None:
        self.number, self.X, self.length = number, X.tocsr() if sp.issparse(X) else X, X.shape[0]
        self.columns: dict[str, Array] = {}
        self.query_ends: Array | None = None
        try:
            for name, values in columns.items():
                self.columns[name] = check_column(name, values, self.length)
                if hasattr(X, "iloc") and hasattr(values, "iloc"):
                    _check_index(name, X.index, values.index)
            if "qid" in columns:
                self.columns["qid"] = np.asarray(_check_queries(self.columns["qid"]))
        except ValueError as error:
            raise ValueError(f"In partition {number}: {error}") from None

    def __sizeof__(self) -> int:
        """Dask runs a task where its largest input is."""
        return int(sizeof([self.X, *self.columns.values()]))

    def stop(self, start: int, quota: int | None) -> int:
        """Where a turn ends. A query is never cut, since its buffer lasts one turn."""
        stop = min(start + (quota or opening_quota(self.length)), self.length)
        ends = self.query_ends
        return stop if ends is None else int(ends[ends.searchsorted(stop)])

    def feed_to(self, model: PairwiseEstimator, place: Place, quota: int | None) -> Place:
        rows = slice(place.n_read, self.stop(place.n_read, quota))
        try:
            columns = {name: values[rows] for name, values in self.columns.items()}
            model.partial_fit(cut(self.X, rows), **columns)
        except ValueError as error:
            grouped = " grouped by query," * (self.query_ends is not None)
            where = f"In partition {self.number},{grouped} counting from its row {rows.start}"
            raise ValueError(f"{where}: {error}") from None
        return Place(rows.stop, self.length, rows.stop == self.length)

    def by_query(self) -> "PartitionRows":
        """With each query's rows together."""
        if "qid" not in self.columns or not self.length:
            return self
        codes, grouped = pd.factorize(self.columns["qid"])[0], copy.copy(self)
        grouped.query_ends = np.bincount(codes).cumsum()
        if (codes[1:] < codes[:-1]).any():
            order = codes.argsort(kind="stable")
            grouped.X = cut(self.X, order)
            grouped.columns = {name: values[order] for name, values in self.columns.items()}
        return grouped


def keep(rows: PartitionRows, quota: int | None) -> PartitionRows | None:
    return rows if rows.stop(0, quota) < rows.length else None


def first_rows(partitions: list[Any]) -> Any:
    """The start of the first partition that has rows."""
    for partition in partitions:
        if len(head := delayed(_start_of)(partition).compute()):
            break
    return head


def _start_of(rows: PartitionRows) -> Any:
    return cut(rows.X, slice(0, _FIRST_ROWS))


def partitions_of(X: Any, columns: dict[str, Any]) -> tuple[Any, list[Any]]:
    """A table like X with no rows, and a delayed ``Rows`` for each partition."""
    if not is_dask_collection(X):
        if any(map(is_dask_collection, columns.values())):
            raise ValueError("X is in memory, so y and the other columns must be too.")
        return _partitions_in_memory(X, columns)
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a 2-D Dask array or a Dask data frame, not {X!r}.")
    lengths, head = None, X._meta
    if _is_array(X):
        if math.isnan(X.shape[1]):
            raise ValueError("X's number of columns is not known. Call X.compute_chunk_sizes().")
        X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
        lengths = None if math.isnan(X.shape[0]) else X.chunks[0]
        head = (sp.csr_matrix if sp.issparse(head) else np.empty)((0, X.shape[1]))
    blocks = _blocks(X)
    parts = [_matched(name, values, len(blocks), lengths) for name, values in columns.items()]
    return head, [
        delayed(_rows)(number, list(columns), *values)
        for number, values in enumerate(zip(blocks, *parts, strict=True))
    ]


def _rows(number: int, names: list[str], X: Any, *columns: Any) -> PartitionRows:
    """Dask would optimise the whole graph again for each block that was passed by name."""
    return PartitionRows(number, X, **dict(zip(names, columns, strict=True)))


def _is_array(collection: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(collection, sys.modules["dask.array"].Array)


def _blocks(collection: Any) -> list[Any]:
    # Optimised apart, X and y would each read the files, and be joined into different partitions.
    blocks = collection.to_delayed(optimize_graph=False)
    return list(blocks.ravel() if _is_array(collection) else blocks)


def _matched(name: str, values: Any, n_blocks: int, lengths: tuple[int, ...] | None) -> list[Any]:
    """The column's part for each block of X."""
    if not is_dask_collection(values):
        if lengths is None:
            raise ValueError(
                f"The lengths of X's partitions are not known, so {name} must be a Dask collection "
                "with the same partitions."
            )
        values = check_column(name, values, sum(lengths))
        return [
            delayed(part, traverse=False)
            for part in np.split(values, np.cumsum(lengths[:-1], dtype=int))
        ]
    if _is_array(values) and lengths is not None and not math.isnan(values.shape[0]):
        if values.shape[0] != sum(lengths):
            raise ValueError(f"X has {sum(lengths):,} rows, but {name} has {values.shape[0]:,}.")
        values = values.rechunk({0: lengths})
    blocks = _blocks(values)
    if len(blocks) != n_blocks:
        raise ValueError(
            f"X has {n_blocks} partitions, but {name} has {len(blocks)}. Take both from one data "
            "frame, without turning them into arrays."
        )
    return blocks


def _partitions_in_memory(X: Any, columns: dict[str, Any]) -> tuple[Any, list[Any]]:
    X = to_arrow(X) if as_records(X) else X
    X = X.tocsr() if sp.issparse(X) else X if hasattr(X, "columns") else np.asanyarray(X)
    if len(X.shape) != 2:
        raise ValueError(f"X must be 2-D, not of shape {X.shape}.")
    columns = {name: check_column(name, values, X.shape[0]) for name, values in columns.items()}
    whole = PartitionRows(0, X, **columns).by_query()
    # A power of two, which most numbers of cores divide.
    n_parts = 2 ** max(1, round(math.log2(max(whole.length, 1) / _ROWS_IN_MEMORY)))
    cuts = [0, *(whole.stop(0, max(k * whole.length // n_parts, 1)) for k in range(1, n_parts + 1))]
    parts = (slice(*ends) for ends in itertools.pairwise(cuts))
    return cut(X, slice(0, 0)), [
        delayed(
            PartitionRows(k, cut(whole.X, part), **{n: v[part] for n, v in whole.columns.items()})
        )
        for k, part in enumerate(parts)
    ]


def _check_index(name: str, expected: Any, given: Any) -> None:
    if not given.equals(expected):
        raise ValueError(f"X and {name} have different indexes, so their rows may not match.")
