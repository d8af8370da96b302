"""Pieces of tables, matrices and arrays: cut, joined, and put in another order on disk."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from olp._base.types import Array
from olp._tables import arrays
from olp._tables.kinds import as_text
from olp._tables.sources import is_arrow

_LOT_CELLS = 2**22  # put in order at a time


def cut(part: Any, rows: slice | Array) -> Any:
    """Some rows of a table, a matrix or an array."""
    if is_arrow(part) and not isinstance(rows, slice):
        return part.take(rows)
    return None if part is None else getattr(part, "iloc", part)[rows]


def joined(parts: Sequence[Any]) -> Any:
    """Tables, matrices or arrays, end to end."""
    if hasattr(parts[0], "iloc"):
        import pandas as pd

        return pd.concat(parts)
    if not isinstance(parts[0], pa.Table):
        join = sp.vstack if sp.issparse(parts[0]) else np.concatenate
        return None if parts[0] is None else join(parts)
    columns = {}
    shared = set.intersection(*(set(part.column_names) for part in parts))
    for name in filter(shared.__contains__, parts[0].column_names):
        pieces = [arrays.whole(part[name]) for part in parts]
        is_mixed = len({piece.type for piece in pieces}) > 1  # a cell means the same as text
        columns[name] = pa.chunked_array(list(map(as_text, pieces)) if is_mixed else pieces)
    return pa.table(columns)


class Spool:
    """Takes rows as they come, and gives them back in ``order``, a lot at a time.

    They wait in ``file``, which is temporary. Without a ``lot_size``, the first rows settle it.
    """

    def __init__(self, file: IO[bytes], order: Array, lot_size: int = 0) -> None:
        self._file, self._ranks, self.lot_size = file, order.argsort(), lot_size
        self._offsets: defaultdict[int, list[int]] = defaultdict(list)  # of each lot's pieces

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, *parts: Any) -> None:
        """The next rows, as parts of one length. All but the first may be None."""
        if not (n_rows := parts[0].shape[0]):
            return
        own, self._ranks = self._ranks[:n_rows], self._ranks[n_rows:]
        shaped = (part for part in parts if part is not None)
        n_cells = sum(part.nnz if sp.issparse(part) else np.prod(part.shape) for part in shaped)
        self.lot_size = self.lot_size or max(256, _LOT_CELLS >> int(n_cells / n_rows).bit_length())
        by_rank = own.argsort()
        lots, starts = np.unique(own[by_rank] // self.lot_size, return_index=True)
        for lot, rows in zip(lots.tolist(), np.split(by_rank, starts[1:]), strict=True):
            self._offsets[lot].append(self._file.tell())
            pickle.dump([cut(part, rows) for part in (own, *parts)], self._file)

    def lots(self, first: int = 0) -> Iterator[list[Any]]:
        """Each lot's parts, once all rows have been added."""
        for lot in range(first, len(self)):
            pieces = [pickle.load(self._file) for _ in map(self._file.seek, self._offsets[lot])]
            ranks, *parts = map(joined, zip(*pieces, strict=True))
            rows = ranks.argsort()
            yield [cut(part, rows) for part in parts]
