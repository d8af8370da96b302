"""Files in another order: as ``fit`` takes sorted labels and interleaved queries, or by time.

Only labels, queries and times are held in memory. The rows wait in a temporary file.
"""

import functools
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from olp._base.order import good_order
from olp._base.types import Array
from olp._command.feed import Feed, cut, cut_chunk, joined
from olp._command.tasks import Task
from olp._readers.base import Chunk, Mark
from olp._tables import arrays

_ENOUGH_CHANGES = 64  # of label, which no sorted file has in its first rows
_LOT_CELLS = 2**22  # put in order at a time


def _chunks(feed: Feed, paths: list[str]) -> Iterator[Chunk]:
    for path in paths:
        with feed.open(path) as chunks:
            yield from chunks


def better_order(task: Task, feed: Feed, paths: list[str]) -> Array | None:
    """The files' rows as the model should meet them, or None if their own order is good."""
    if task.plays_in_time:  # as one `replay` would take them all
        times: Any = _times(task.model, feed, paths)
        return times.argsort(kind="stable") if (np.diff(times) < 0).any() else None
    return _mixing_order(task, feed, paths) if task.minds_the_order else None


def _mixing_order(task: Task, feed: Feed, paths: list[str]) -> Array | None:
    """It reads no further than it takes to see that the order is good."""
    reach, parts, n_rows, n_judged = task.model.buffer_size, [], 0, 0
    label_codes: defaultdict[Any, int] = defaultdict(lambda: len(label_codes))
    query_codes: defaultdict[Any, int] = defaultdict(lambda: len(query_codes))

    for chunk in _chunks(feed, paths):
        rows = feed.rows(chunk)
        assert rows.y is not None
        y = rows.y if task.schema.task == "rank" else _numbered(rows.y, label_codes)
        queries = None if rows.qid is None else _numbered(rows.qid, query_codes)
        parts.append((y, queries, feed.has_label(chunk)))
        if (n_rows := n_rows + len(rows)) > 2 * n_judged:
            n_judged, (y, queries, _) = n_rows, map(joined, zip(*parts, strict=True))
            is_plain = _shows_its_order(y, queries)
            if is_plain and good_order(y, lambda: None, queries, reach) is None:
                return None
    if not n_rows:
        return None
    y, queries, has_label = map(joined, zip(*parts, strict=True))
    order = good_order(y, lambda: cut(_times(task.model, feed, paths), has_label), queries, reach)
    if order is None or (np.diff(order) > 0).all():
        return None
    return np.append(np.flatnonzero(has_label)[order], np.flatnonzero(~has_label))


def _numbered(values: Array, codes: defaultdict[Any, int]) -> Array:
    return np.fromiter(map(codes.__getitem__, values.tolist()), np.float64, len(values))


def _shows_its_order(y: Array, queries: Array | None) -> bool:
    """The first rows of a bad order may all have one label, or each another query."""
    are_together = queries is None or 2 * np.count_nonzero(np.diff(queries)) <= len(queries)
    return bool(are_together and np.count_nonzero(np.diff(y)) >= _ENOUGH_CHANGES)


def _times(model: Any, feed: Feed, paths: list[str]) -> Array | None:
    if (clock := model.clock_) is None:
        return None
    notation = next(field.notation for field in model.columns_.fields if field.name == clock)
    columns = (arrays.whole(chunk.cells[clock]) for chunk in _chunks(feed, paths))
    microseconds = [arrays.read_microseconds(column, notation) for column in columns]
    return np.asarray(np.concatenate([np.empty(0), *microseconds]) / 1e6)


def in_order(
    feed: Feed, paths: list[str], order: Array, check: Callable[[Chunk], None], start: Mark | None
) -> Generator[Chunk, None, None]:
    """``check`` sees each of the files' chunks first, while an error can still name its line.

    A mark holds the number of a lot, and the lots' size.
    """
    first_lot, lot_size = (start.start, start.checksum) if start else (0, 0)
    ranks, n_read = order.argsort(), 0
    offsets: defaultdict[int, list[int]] = defaultdict(list)  # of each lot's pieces
    n_blank = n_headers = 0
    with tempfile.TemporaryFile() as spool:
        for chunk in _chunks(feed, paths):
            check(chunk)
            n_blank, n_headers = n_blank + chunk.n_blank, n_headers + chunk.n_headers
            own, n_read = ranks[n_read : n_read + len(chunk.cells)], n_read + len(chunk.cells)
            if not len(own):
                continue
            width = chunk.cells.num_columns + getattr(chunk.features, "nnz", 0) / len(own)
            lot_size = lot_size or max(256, _LOT_CELLS >> int(width).bit_length())
            by_rank = own.argsort()
            lots, starts = np.unique(own[by_rank] // lot_size, return_index=True)
            for lot, rows in zip(lots.tolist(), np.split(by_rank, starts[1:]), strict=True):
                offsets[lot].append(spool.tell())
                pickle.dump((own[rows], cut(chunk.cells, rows), cut(chunk.features, rows)), spool)
        for lot in range(first_lot, len(offsets)):
            pieces = [pickle.load(spool) for _ in map(spool.seek, offsets[lot])]
            own, cells, features = map(joined, zip(*pieces, strict=True))
            place, share = functools.partial(_place, order[own]), (lot + 1) / len(offsets)
            chunk = Chunk(cells, place, Mark(lot, lot_size), share, n_blank, n_headers, features)
            yield cut_chunk(chunk, own.argsort())
            n_blank = n_headers = 0


def _place(rows: Array, at: int) -> str:
    return f"Row {rows[at] + 1:,} of the files"
