"""A table of choices as keys, times and words."""

import hashlib
import math
import re
import sys
import uuid
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from olp._base.types import Array
from olp._base.wording import some
from olp._models.choices import records as r
from olp._tables import arrays
from olp._tables.columns import spell_columns
from olp._tables.kinds import field_of
from olp._tables.records import as_records, flattened
from olp._tables.sources import Source, Table, check_distinct, from_objects
from olp._tables.values import (
    MISSING,
    NESTED,
    PLAIN_NUMBER,
    CellError,
    Notation,
    canonical,
    find_columns,
    fold,
    shown,
    written,
)

_OF_A_TIME = re.compile(r"(event[_ ]?)?(time|date|datetime|ts)|.*timestamp")
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")
_TEXT = Notation(max_words=4 * r.N_WORDS)
# For ids that are no plain data: how each is made again from its text.
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "UUID": uuid.UUID,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "Timestamp": datetime.fromisoformat,
    "datetime64": np.datetime64,
    "bytes": bytes.fromhex,
}


class Ids(NamedTuple):
    """A column of ids: each row's place among the distinct values, and their keys."""

    codes: Array
    values: list[Any]
    keys: Array

    @property
    def row_keys(self) -> Array:
        return self.keys[self.codes]


def id_text(value: Any) -> str:
    """17, 17.0 and "17" are one id. But 007 is not 7, nor is aB3 Ab3: that would join strangers."""
    if isinstance(value, tuple):
        return repr([id_text(part) for part in value])
    text = written(value).strip()
    return text[:-2] if text.endswith(".0") and _WHOLE_FLOAT.fullmatch(text) else text


def read_ids(cells: Any, name: str) -> Ids:
    """Of a list, or an Arrow column. A key is a hash of 62 bits."""
    if isinstance(cells, list):
        numbering: dict[tuple[type, Any], int] = {}  # by type too, since True == 1
        typed = ((list, None) if type(cell) in NESTED else (type(cell), cell) for cell in cells)
        codes = np.array([numbering.setdefault(pair, len(numbering)) for pair in typed], np.intp)
        values: list[Any] = [[] if kind is list else cell for kind, cell in numbering]
    else:
        codes, values = arrays.distinct(cells)
    digests = []
    for code, value in enumerate(values):
        text = id_text(value)
        if problem := _fault_of(value, text):
            raise CellError(name, int(np.argmax(codes == code)), problem)
        digests.append(hashlib.blake2s(text.encode(errors="replace")).digest()[:8])
    return Ids(codes, values, np.frombuffer(b"".join(digests), "<i8") & 2**62 - 1)


def _fault_of(value: Any, text: str) -> str | None:
    if text.casefold() in MISSING:
        return "the id is missing" + f", as {text!r} counts as an empty cell" * bool(text)
    if type(value) in NESTED:
        return "it holds a list or a record, and not an id"
    if isinstance(value, float) and abs(value) > 2**53:
        return f"{shown(value)} is too large for a float to tell from the next id"
    return None


def stored_id(value: Any) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, tuple):
        return tuple(map(stored_id, value))
    if type(value).__name__ in _FROM_TEXT:
        text = value.hex() if isinstance(value, bytes) else str(value)
        return {"type": type(value).__name__, "text": text}
    return value.item() if isinstance(value, np.generic) else id_text(value)


def restored_id(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(restored_id, value))
    return _FROM_TEXT[value["type"]](value["text"]) if isinstance(value, dict) else value


def _spelled_alike(records: Sequence[Any]) -> list[dict[str, Any]]:
    """Keys that differ only in case and blanks are one column, as from one call to the next."""
    rows = [flattened(record, row) for row, record in enumerate(records)]
    first: dict[str, str] = {}
    names = dict.fromkeys(name for row in rows for name in row)
    spellings = {name: first.setdefault(fold(name), name) for name in names}
    if len(first) == len(names):
        return rows
    return [{n if spellings[n] in row else spellings[n]: row[n] for n in row} for row in rows]


class ChoiceRows:
    """The rows of one call."""

    def __init__(self, X: Any) -> None:
        if len(records := as_records(X) or ()) > 1:
            X = _spelled_alike(records)
        self._X, self._source = X, Source(X)
        self.n_rows = self._source.n_rows
        self.table: Table = self._source.table(0, self.n_rows)
        self.names: list[str] = self.table.column_names
        check_distinct(self.names)

    def column(self, name: str) -> Any:
        """None if there is none of that name."""
        (place,) = find_columns([name], self.names)
        return None if place is None else arrays.whole(self.table.column(place))

    def needed(self, name: str, role: str) -> Any:
        if (column := self.column(name)) is None:
            raise ValueError(
                f"The table has no column {name!r} for the {role}. "
                f"Its columns are {some(list(map(repr, self.names)))}."
            )
        return column

    def ids(self, name: str, role: str) -> Ids:
        """Python's objects are taken as they are, since Arrow would turn some into text."""
        cells, X, records = self.needed(name, role), self._X, self._source.records
        pandas = sys.modules.get("pandas")
        if records and all(name in record for record in records):
            cells = [record[name] for record in records]
        elif pandas and isinstance(X, pandas.DataFrame) and name in X and X[name].dtype == object:
            cells = X[name].tolist()
        return read_ids(cells, name)


@dataclass
class Roles:
    """What a log's columns are, and how its times are written."""

    user: str
    item: str
    others: list[str]  # which may describe the items
    takes_more: bool  # a column that comes later joins them
    time: str | None = None
    epoch: str | None = None
    day_first: bool | None = None
    date_format: str | None = None

    def settle(self, log: ChoiceRows, time: str | None) -> None:
        """``time`` is a column's name, None or "auto"."""
        log.needed(self.user, "user")
        log.needed(self.item, "item")
        self.time = _clock_of(log, self) if time == "auto" else time
        if self.time is not None:
            column = log.needed(self.time, "time")
            own = field_of(self.time, column, self._notation, "date").notation
            self.epoch, self.day_first, self.date_format = own.epoch, own.day_first, own.date_format
        for name in self.others:
            log.needed(name, "items' description")

    @property
    def _notation(self) -> Notation:
        return Notation(epoch=self.epoch, day_first=self.day_first, date_format=self.date_format)

    def who_what_when(self, log: ChoiceRows) -> tuple[Array, Ids, Array]:
        users, items = log.ids(self.user, "user"), log.ids(self.item, "item")
        if self.time is None:
            return users.row_keys, items, np.zeros(log.n_rows)
        times = self.seconds(log.needed(self.time, "time"), self.time)
        if np.isnan(times).any():
            raise CellError(self.time, int(np.isnan(times).argmax()), "the time is missing")
        return users.row_keys, items, times

    def seconds(self, column: Any, name: str) -> Array:
        """NaN for a missing time."""
        notation = self._notation
        micros = arrays.read_microseconds(column, notation)
        try:
            return arrays.checked(micros, "date", column, name, notation) / 1e6
        except CellError as error:  # a time can be neither missing nor a category
            error.mends = [mend for mend in error.mends if mend[0] == "date_format"]
            error.spell = spell_columns
            raise

    def moment(self, at: Any) -> float | None:
        if at is None:
            return None
        if self.time is None:
            raise ValueError("This model learned from a log with no time, so at must be None.")
        try:
            seconds = float(self.seconds(from_objects([at]), "at")[0])
        except CellError:
            seconds = math.nan
        if math.isnan(seconds):
            raise ValueError(f"at must be a time like those of {self.time!r}, not {at!r}.")
        return seconds

    def others_with(self, log: ChoiceRows) -> list[str]:
        """The other columns, with any that this call is the first to bring."""
        known = [self.user, self.item, *([self.time] if self.time else []), *self.others]
        taken = set(find_columns(known, log.names))
        more = [name for place, name in enumerate(log.names) if place not in taken]
        return (self.others + more * self.takes_more)[: r.N_COLUMNS]


def _clock_of(log: ChoiceRows, roles: Roles) -> str | None:
    """The column that is named as a time; or else the date that is not just the item's."""
    taken = find_columns([roles.user, roles.item, *roles.others], log.names)
    names = [name for place, name in enumerate(log.names) if place not in taken]
    named, dates = [name for name in names if _OF_A_TIME.fullmatch(fold(name))], []
    for name in named or names:
        found = field_of(name, log.column(name)[:10_000], Notation())
        if (found.kind == "date" or named) and found.notation.epoch != "midnight":
            dates.append(name)
    if named and len(dates) == 1:
        return dates[0]
    steps = {name: arrays.distinct(log.column(name))[0] for name in dates}
    if dates and not named:
        items = log.ids(roles.item, "item").codes
        firsts = np.unique(items, return_index=True)[1][items]
        if (firsts != np.arange(len(items))).any():
            dates = [name for name in dates if (steps[name] != steps[name][firsts]).any()]
        if len(dates) > 1:
            raise ValueError(
                f"Say which of {some(list(map(repr, dates)))} is the time of the choice, with "
                "time= in Python or --clock for the command."
            )
    return max(dates, key=lambda name: steps[name].max(), default=None)  # the finest


def read_words(log: ChoiceRows, names: Sequence[str]) -> tuple[Array, Array]:
    """As ``Choices.codes`` and ``Choices.cells``."""
    codes, cells = np.zeros((log.n_rows, len(names)), np.int32), [[0] * (1 + r.N_WORDS)]
    for j, name in enumerate(names):
        if (column := log.column(name)) is None:
            continue
        if hasattr(column.type, "value_field"):  # a list of tags, in Parquet or Arrow
            column = from_objects([" ".join(map(written, x or ())) for x in column.to_pylist()])
        places, values = arrays.distinct(column)
        codes[:, j], start = len(cells) + places, zlib.crc32(fold(name).encode(errors="replace"))
        for words in map(_words_of, values):
            texts = [" ".join(words), *words] if words else []
            keys = [zlib.crc32(text.encode(errors="replace"), start) for text in texts]
            cells.append([1 + key % (r.N_WORD_KEYS - 1) for key in keys] + cells[0][len(keys) :])
    return codes, np.array(cells, np.uint16)


def _words_of(value: Any) -> list[str]:
    """A number is one word, and a sign is none."""
    if type(value) in NESTED or (text := canonical(value)) in MISSING:
        return []
    if PLAIN_NUMBER.fullmatch(text) or not isinstance(value, str):
        return [text]
    words = _TEXT.word_list(text) or []
    return [word for word in words if len(word) > 1 or word.isalnum()][: r.N_WORDS]


def words_by_row(codes: Array, cells: Array) -> Array:
    """The words that each row would give its item, as ``counting`` takes them in turns."""
    words = cells[codes, 1:].transpose(0, 2, 1).reshape(len(codes), codes.shape[1] * r.N_WORDS)
    words = np.hstack([words, np.zeros((len(codes), r.N_WORDS), np.uint16)])
    first = np.argsort(words == 0, kind="stable")[:, : r.N_WORDS]
    return np.take_along_axis(words, first, axis=1)
