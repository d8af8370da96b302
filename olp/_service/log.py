"""The log: every event and label that the service took, in order, in SQLite."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from olp._base.state import FORMAT, check_format

EVENT, LABEL, SKIPPED = "event", "label", "skipped label"
LOT = 4096  # entries that are read or deleted at a time

_SCHEMA = f"""
begin;
create table entries (
    position integer primary key autoincrement, kind text, id text, arrived real, body text, at,
    answer text
);
create index by_id on entries (id, kind);
-- The model files that are known to hold the entries up to a position, by their SHA-256.
create table models (digest text primary key, position integer);
create table facts (name text primary key, value);
pragma user_version = {FORMAT};
commit;
"""
_FIELDS = "kind, id, arrived, body, at, answer"


class Entry(NamedTuple):
    kind: str
    id: str
    arrived: float  # Unix time, by the server's clock
    body: str  # the event or the label as it was sent, in JSON
    at: str | float | None  # a label's own time, or the one that an event without any was given
    answer: str | None = None  # to an event, in JSON


class EventLog:
    """A write is seen by later reads at once, and is durable after ``commit``."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, check_same_thread=False)
        for pragma in ("journal_mode = wal", "synchronous = full", "secure_delete = on"):
            self._db.execute(f"pragma {pragma}")
        if version := self._value("pragma user_version"):
            check_format(version)
        else:
            self._db.executescript(_SCHEMA)
        self.commit, self.rollback, self.close = self._db.commit, self._db.rollback, self._db.close

    def append(self, entries: Iterable[Entry]) -> None:
        self._db.executemany(f"insert into entries ({_FIELDS}) values (?, ?, ?, ?, ?, ?)", entries)

    def latest(self, kind: str, ids: Sequence[str]) -> dict[str, Entry]:
        """The last entry of this kind for each id that has one."""
        marks = ",".join("?" * len(ids))
        query = f"select {_FIELDS} from entries where kind = ? and id in ({marks})"
        rows = self._db.execute(f"{query} order by id, position", [kind, *ids])
        return {row[1]: Entry._make(row) for row in rows}

    def between(self, start: int, stop: int) -> Iterator[list[Entry]]:
        """In lots, the entries after one position and up to another."""
        query = f"select {_FIELDS} from entries where position > ? and position <= ?"
        for first in range(start, stop, LOT):
            rows = self._db.execute(query, [first, min(first + LOT, stop)])
            yield list(map(Entry._make, rows))

    def end(self) -> int:
        """The position of the last entry that was ever written."""
        return self._value("select max(seq) from sqlite_sequence")

    def end_at(self, time: float) -> int:
        """The position up to which all entries had arrived before this time."""
        later = "select position from entries where arrived >= ? order by position limit 1"
        return (self._value(later, time) or self.end() + 1) - 1

    def has_entry_before(self, time: float) -> bool:
        return bool(self._value("select arrived < ? from entries order by position limit 1", time))

    def count_ids(self, kind: str) -> int:
        return self._value("select count(distinct id) from entries where kind = ?", kind)

    # Model files

    def add_model(self, digest: str, position: int) -> None:
        self._db.execute("replace into models values (?, ?)", [digest, position])

    def position_of(self, digest: str) -> int | None:
        row = self._db.execute("select position from models where digest = ?", [digest]).fetchone()
        return None if row is None else int(row[0])

    def drop_models(self, before: int = 0, after: int = 2**62) -> None:
        self._db.execute("delete from models where position < ? or position > ?", [before, after])

    def first_digest(self, unless_set: str | None = None) -> str | None:
        """Of the model that the service began with."""
        if unless_set:
            self._db.execute("insert or ignore into facts values ('first model', ?)", [unless_set])
        row = self._db.execute("select value from facts where name = 'first model'").fetchone()
        return None if row is None else str(row[0])

    # Repairs

    def drop_some_until(self, position: int) -> bool:
        """Delete a lot of the oldest entries. False once there are none."""
        lot = f"select position from entries where position <= ? limit {LOT}"
        return self._changes(f"delete from entries where position in ({lot})", position) > 0

    def skip_labels(self, start: float, stop: float) -> int:
        span = "kind = ? and arrived >= ? and arrived < ?"
        return self._changes(
            f"update entries set kind = ? where {span}", SKIPPED, LABEL, start, stop
        )

    def ids_where(self, is_meant: Callable[[str], bool]) -> list[str]:
        """Of the events whose bodies are meant."""
        self._db.create_function("is_meant", 1, is_meant)
        meant = "select id from entries where case when kind = ? then is_meant(body) end"
        return [name for (name,) in self._db.execute(meant, [EVENT])]

    def erase(self, ids: Iterable[str]) -> None:
        """Delete these events, and their labels."""
        self._db.executemany("delete from entries where id = ?", ([name] for name in ids))

    def scrub(self) -> None:
        """Leave no copy of a deleted entry in the files."""
        self._db.execute("vacuum")
        self._db.execute("pragma wal_checkpoint(truncate)")

    def try_writing(self) -> None:
        """Raises if the disk has no room for a fair batch."""
        for size in (2**18, 0):
            self._db.execute("replace into facts values ('trial', zeroblob(?))", [size])
            self.commit()

    def _value(self, query: str, *values: object) -> int:
        return int((self._db.execute(query, values).fetchone() or [0])[0] or 0)

    def _changes(self, query: str, *values: object) -> int:
        return self._db.execute(query, values).rowcount
