"""``olp train --scheduler``: each file is a partition, which a Dask worker reads for itself."""

import contextlib
import copy
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import islice
from typing import Any

from olp._base.wording import flag, note
from olp._command.arguments import Flags
from olp._command.console import progress
from olp._command.feed import Feed, located
from olp._command.record import Input, Record
from olp._command.tasks import task_type
from olp._readers.base import Mark
from olp._readers.opening import fingerprint, is_pipe
from olp._tables.batches import name_values

try:
    from dask.delayed import delayed
    from distributed import Client, KilledWorker

    from olp.distributed._partitions import OPENING_WIDTH, Place, opening_quota
    from olp.distributed._rounds import check_estimator, train
except ImportError:
    raise ValueError('--scheduler needs Dask. In olp\'s folder: pip install ".[dask]"') from None


def check_flags(flags: Flags, is_resuming: bool) -> None:
    if is_resuming:
        raise ValueError("--scheduler starts a new model. Leave out either it or --resume.")
    for name in {"checkpoint_every", "fresh_input", "pair", "wait"} & flags.keys():
        raise ValueError(f"{flag(name)} does not apply with --scheduler. Leave it out.")
    if any(map(is_pipe, flags.get("files", []))):
        raise ValueError("With --scheduler the workers read the input, so it must be files.")


def learn(model: Any, record: Record, address: str) -> Any:
    """The model after the record's files. The record gets their tallies."""
    check_estimator(model)
    feed = Feed(model, record.schema, record.flags, labelled=True)
    if model.columns_:
        _close_columns(model.columns_, feed, record)
    files = [delayed(_File(entry, feed)) for entry in record.inputs]
    n_rows = 0
    with _connected(address), progress("cluster", lambda: f"{n_rows:,} rows") as show_share:

        def show(places: list[Place]) -> None:
            nonlocal n_rows
            n_rows = sum(place.n_read for place in places)
            show_share(sum(p.n_read / max(p.length, 1) for p in places) / len(places))

        model, places = train(model, files, on_round=show)
    for entry, place in zip(record.inputs, places, strict=True):
        entry.done = record.on_cluster = True
        record.include(place.note.tally)
        if place.note.has_dropped:
            note(f"{entry.path} has features past the model's last; they were left out")
    return model


@dataclass
class _Bookmark:
    tally: Record
    mark: Mark | None = None  # of the chunk in hand
    n_learned: int = 0  # of that chunk's rows
    has_dropped: bool = False


class _File:
    def __init__(self, entry: Input, feed: Feed) -> None:
        self.entry, self.feed = entry, feed

    def feed_to(self, model: Any, place: Place, quota: int | None) -> Place:
        feed, path = copy.deepcopy(self.feed), self.entry.path
        # A copy, because Dask may run this task again.
        bookmark = copy.deepcopy(place.note) or _Bookmark(Record(feed.schema, {}, []))
        if bookmark.mark is None and fingerprint(path) != self.entry.fingerprint:
            raise ValueError(
                f"A worker finds {'another' if os.path.exists(path) else 'no'} file at {path}. "
                "Every worker must see the same files under the same paths."
            )
        tally, start = bookmark.tally, bookmark.n_learned
        with feed.open(path, bookmark.mark) as chunks:
            for chunk in chunks:
                feed.refuse_late_keys(chunk)
                rows = feed.rows(chunk)
                if chunk.mark != bookmark.mark:
                    tally.count_passed_over(chunk, len(rows))
                length = round((tally.n_rows + len(rows) - start) / (chunk.progress or 1.0))
                quota = quota or opening_quota(length)
                stop = min(len(rows), start + place.n_read + quota - tally.n_rows)
                if stop > start:
                    task_type(feed.schema)(model, feed.schema).learn(part := rows[start:stop])
                    tally.count(len(part), part.labels, part.weight)
                bookmark.has_dropped |= bool(chunk.n_dropped)
                if stop < len(rows):
                    bookmark.mark, bookmark.n_learned = chunk.mark, stop
                    return Place(tally.n_rows, length, False, bookmark)
                start = 0
        return Place(tally.n_rows, tally.n_rows, True, bookmark)


def _close_columns(columns: Any, feed: Feed, record: Record) -> None:
    """Workers cannot agree on slots for new values, and hash them.

    So the values at the heads of some files get their slots first.
    """
    if columns.slots is not None and "category" in columns.kinds:
        for entry in record.inputs[:: -(-len(record.inputs) // OPENING_WIDTH)]:
            with feed.open(entry.path) as chunks:
                for rows in map(feed.rows, islice(chunks, 1)):
                    with located(rows.place):
                        name_values(columns, rows.X)
    columns.close()


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    try:
        if not address.strip():  # Dask would start a cluster of its own
            raise ValueError("it is empty")
        client = Client(address)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with 'dask scheduler', "
            "and pass the address that it prints."
        ) from None
    with client:
        if not client.nthreads():
            note(f"waiting for a worker; start one with 'dask worker {address}'")
        try:
            yield
        except KilledWorker:
            raise ValueError(
                "Several workers died on one task. See their logs; they may need more memory."
            ) from None
        except CancelledError:
            raise ValueError(f"The scheduler at {address} went away. Nothing was saved.") from None
