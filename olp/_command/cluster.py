"""``olp train --scheduler``: each file is a partition, which a Dask worker reads for itself.

A linear or matrix model learns on the workers too, in rounds. For any other, they send their
chunks to the command, which learns as it would have alone.
"""

import asyncio
import contextlib
import copy
import functools
import os
import pickle
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from olp._base.wording import note, notes_kept
from olp._command.arguments import Flags
from olp._command.console import progress
from olp._command.feed import Feed, located
from olp._command.record import Input, Record
from olp._command.tasks import task_type
from olp._estimators.base import PairwiseEstimator
from olp._estimators.merging import blank_like
from olp._readers.base import Chunk, Mark
from olp._readers.opening import fingerprint, is_pipe
from olp._tables.batches import name_values, read_ahead
from olp._tables.columns import Field

try:
    from dask.delayed import delayed
    from distributed import Client, KilledWorker

    from olp.distributed._one_learner import N_READERS
    from olp.distributed._partitions import OPENING_WIDTH, Place, opening_quota
    from olp.distributed._rounds import are_enough, can_average, train
except ImportError:
    raise ValueError('--scheduler needs Dask. In olp\'s folder: pip install ".[dask]"') from None

_TURN_BYTES = 2**28  # of chunks, which a worker reads before it hands them over
_Start = tuple[str, Mark | None]  # of a handful


def check_flags(flags: Flags) -> None:
    if any(map(is_pipe, flags.get("files", []))):
        raise ValueError("With --scheduler the workers read the input, so it must be files.")


def _check_seen(entry: Input) -> None:
    """On a worker."""
    if is_pipe(entry.path) or fingerprint(entry.path) != entry.fingerprint:
        raise ValueError(
            f"A worker finds {'another' if os.path.exists(entry.path) else 'no'} file at "
            f"{entry.path}. Every worker must see the same files under the same paths."
        )


# One learner


@contextlib.contextmanager
def reading_for(
    feed: Feed, fields: list[Field], inputs: list[Input], address: str, way_on: Callable[[], str]
) -> Iterator[None]:
    """Meanwhile, the feed's chunks of these inputs come from the workers."""
    with _connected(address, way_on) as client:
        feed.read_elsewhere = _Readers(client, feed, fields, inputs).chunks
        yield


class _Handful(NamedTuple):
    chunks: list[Chunk]
    following: Mark | None  # of the chunk after them, if the file goes on
    notes: list[str | Warning]


class _Readers:
    """While the learner has one handful of chunks, workers read the next few."""

    def __init__(
        self, client: Client, feed: Feed, fields: list[Field], inputs: list[Input]
    ) -> None:
        self._client, self._inputs = client, {entry.path: replace(entry) for entry in inputs}
        self._reading = pickle.dumps((feed, fields))  # as they are before the model learns more
        self._coming: dict[_Start, Any] = {}
        self._fetched: dict[_Start, Future[_Handful]] = {}

    def chunks(self, path: str, start: Mark | None) -> Generator[Chunk, None, None]:
        paths = list(self._inputs)
        later = [(other, None) for other in paths[paths.index(path) + 1 :][:N_READERS]]
        while True:
            self._ask([here := (path, start), *later], 1)
            chunks, following, notes = self._fetched[here].result()
            self._ask([here, *[(path, following)] * bool(following), *later], 2)
            for text in notes:
                note(text)
            yield from chunks
            if not (start := following):
                return

    def _ask(self, starts: list[_Start], n_fetched: int) -> None:
        """The first few come over while the learner works. Any asked for before are dropped."""
        self._coming = {key: self._coming.get(key) or self._submit(*key) for key in starts}
        self._fetched = {
            key: self._fetched.get(key) or self._fetch(key) for key in starts[:n_fetched]
        }

    def _fetch(self, key: _Start) -> Future[_Handful]:
        client: Any = self._client
        coming = client.gather(self._coming[key], asynchronous=True)
        return asyncio.run_coroutine_threadsafe(coming, client.loop.asyncio_loop)

    def _submit(self, path: str, start: Mark | None) -> Any:
        job = functools.partial(_read, self._reading, self._inputs[path], start, _TURN_BYTES)
        return self._client.submit(job, pure=False)


def _read(reading: bytes, entry: Input, start: Mark | None, room: int) -> _Handful:
    _check_seen(entry)
    feed, fields = pickle.loads(reading)
    read: list[Chunk] = []
    with notes_kept() as notes, feed.open(entry.path, start) as chunks:
        for chunk in chunks:
            if room <= 0:
                return _Handful(read, chunk.mark, notes)
            cells = read_ahead(chunk.cells, fields if chunk.features is None else [])
            place = functools.partial(_place, reading, entry.path, chunk.mark)
            read.append(replace(chunk, cells=cells, place=place))
            features: Any = chunk.features
            room -= cells.nbytes + (0 if features is None else 12 * features.size)
    return _Handful(read, None, notes)


def _place(reading: bytes, path: str, mark: Mark, row: int) -> str:
    """Only an error asks for a row's line, so the learner then reads that chunk for itself."""
    with pickle.loads(reading)[0].open(path, mark) as chunks:
        return str(next(chunks).place(row))


# Rounds


def learns_in_rounds(model: Any, flags: Flags) -> bool:
    needs_order = flags.keys() & {"checkpoint_every", "pair", "wait"}
    return isinstance(model, PairwiseEstimator) and not needs_order and can_average(model)


def _chunk_lengths(feed: Feed, record: Record) -> Iterator[int]:
    for entry in record.inputs:
        with feed.open(entry.path) as chunks:
            yield from (len(chunk.cells) for chunk in chunks)


def learn_in_rounds(model: Any, record: Record, address: str) -> Any:
    """The model after the record's files, with no trackers. The record gets their tallies.

    Files with too few rows are left for one learner.
    """
    feed = Feed(model, record.schema, record.flags, labelled=True)
    if not are_enough(_chunk_lengths(feed, record)):
        return model
    model = blank_like(model, model._fitted.model.setup.seed)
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
        if bookmark.mark is None:
            _check_seen(self.entry)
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
def _connected(
    address: str, way_on: Callable[[], str] = lambda: "Train again."
) -> Iterator[Client]:
    try:
        if not address.strip():  # Dask would start a cluster of its own
            raise ValueError("it is empty")
        client = Client(address, direct_to_workers=True)  # rows need not pass the scheduler
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with 'dask scheduler', "
            "and pass the address that it prints."
        ) from None
    with client:
        if not client.nthreads():
            note(f"waiting for a worker; start one with 'dask worker {address}'")
        try:
            yield client
        except KilledWorker:
            raise ValueError(
                "Several workers died on one task. See their logs; they may need more memory."
            ) from None
        except CancelledError:
            raise ValueError(f"The scheduler at {address} went away. {way_on()}") from None
