"""A model's columns: their kinds, and the rows that their cells become. It needs no Arrow."""

import dataclasses
import difflib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from olp._base.state import State
from olp._base.types import Array, Matrix
from olp._base.wording import note, some
from olp._tables.frequent import Frequent
from olp._tables.kernels import N_SEEN, mark_seen
from olp._tables.records import flattened
from olp._tables.slots import Slots, Words, ragged
from olp._tables.times import check_format, microseconds
from olp._tables.values import MISSING, NESTED, Notation, find_columns, fold

KINDS = ("number", "category", "text", "date", "ignore", "empty")
_MEMO_ENTRIES, _MEMO_LENGTH = 2**17, 64  # for all the columns together
_OWN_NOTATION = [part.name for part in dataclasses.fields(Notation) if part.name != "missing"]
_ROWS_FOR_A_NOTE = 20
_MOST_COMPARED = 8  # keys and columns, for a misspelling


@dataclass(frozen=True)
class Options:
    """What the user says of a table."""

    kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    decimal: str | None = None
    date_format: str | None = None
    missing: Iterable[str] | None = ()
    slots: int | None = None
    other_columns: str | None = None  # the kind of those not in ``kinds``; None asks the data

    def notation(self) -> Notation:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        check_format(self.date_format or "")
        return Notation(
            self.decimal, self.date_format, MISSING.union(map(fold, self.missing or ()))
        )


@dataclass
class Field:
    """One column. What follows ``notation`` tells of its first rows, and is not saved."""

    name: str
    kind: str
    notation: Notation
    is_blank: bool = False
    n_values: int = 0
    hint: str = ""


class Encoded(NamedTuple):
    """Rows that are in a model's layout already."""

    rows: Matrix


class Cells(NamedTuple):
    """What some rows mean."""

    values: Array  # [column, row]: a number, seconds since 1970, a key or a count of words
    words: Words

    def cut(self, start: int, stop: int) -> "Cells":
        words = {
            j: (counts[start:stop], keys[counts[:start].sum() : counts[:stop].sum()])
            for j, (counts, keys) in self.words.items()
        }
        return Cells(self.values[:, start:stop], words)


class Columns:
    """``names``, ``kinds`` and ``clock`` are of the columns in use. An empty one's kind changes.

    Without ``slots``, the layout is "keys": one cell a column, and then the words of each text.
    """

    def __init__(self, fields: Sequence[Field], clock: str | None, slots: Slots | None) -> None:
        self.fields, self.slots = list(fields), slots
        self.is_closed = False
        self.is_chosen = False  # by the command, from a table that may hold the label too
        self.seen: dict[str, Array] = {}  # for each category, the low bits of the keys learned
        self.frequent = Frequent()
        self.hints = {field.name: field.hint for field in fields if field.hint}
        self._index()
        self.clock = None if clock is None else self.names.index(clock)

    def _index(self) -> None:
        self.used = [field for field in self.fields if field.kind != "ignore"]
        self.names = [field.name for field in self.used]
        self.kinds = [field.kind for field in self.used]
        self.texts, self.empties, categories = (
            [j for j, its in enumerate(self.kinds) if its == kind]
            for kind in ("text", "empty", "category")
        )
        self.max_words = max((field.notation.max_words for field in self.fields), default=0)
        self._categories = np.array(categories, np.int64)
        self._seen = np.zeros((len(categories), N_SEEN), bool)
        for bits, j in zip(self._seen, categories, strict=True):
            bits[:] = self.seen.get(self.names[j], False)
            self.seen[self.names[j]] = bits
        for cached in ("_reader", "sparse"):
            vars(self).pop(cached, None)

    @property
    def width(self) -> int:
        return self.slots.width if self.slots else len(self.used) + self.max_words * len(self.texts)

    @functools.cached_property
    def sparse(self) -> bool:
        return self.slots.sparse if self.slots else bool(self.texts)

    def is_encoded(self, X: Any) -> bool:
        """Whether X is a sparse matrix of the columns in use, and those are all numbers."""
        is_sparse = hasattr(X, "tocsr") and X.shape[1:] == (self.width,)
        return is_sparse and set(self.kinds) == {"number"}

    def feature_names(self) -> list[str]:
        """A name for each cell of an encoded row."""
        if self.slots is None:
            places = range(self.max_words)
            words = [f"{self.names[j]} (word {k})" for j in self.texts for k in places]
            return self.names + words
        return [self.names[j] for j in self.slots.numbers] + [
            f"{self.names[j]}={slot}"
            for j, block in self.slots.blocks.items()
            for slot in block.slot_names(self.kinds[j])
        ]

    def wants_text(self, name: str) -> bool:
        """False if a reader may hand the column over as floats."""
        field = self._reader.fields.get(name)
        return field is None or field.kind != "number" or field.notation.decimal is not None

    def renotate(
        self,
        decimal: str | None = None,
        date_format: str | None = None,
        missing: Iterable[str] | None = (),
    ) -> None:
        """Take on the way that another file is written."""
        Options({}, decimal, date_format).notation()  # which checks them
        words = set(map(fold, missing or ()))
        for field in self.fields:
            own = field.notation
            field.notation = replace(
                own,
                decimal=decimal or own.decimal,
                date_format=date_format or own.date_format,
                missing=own.missing | words,
            )
        self._index()

    def settle(self, field: Field) -> None:
        """Give an empty column its kind."""
        self.fields = [field if old.name == field.name else old for old in self.fields]
        self._index()

    def close(self) -> None:
        """Name no more values, so that copies agree."""
        self.is_closed = True

    def mark_seen(self, values: Array) -> None:
        if len(self._categories):
            mark_seen(np.ascontiguousarray(values), self._categories, self._seen)

    def learn(self, values: Array, names_at: Callable[[int, Array], list[str]]) -> None:
        self.mark_seen(values)
        if self.frequent.looks_at(values.shape[1]):
            categories = [] if self.slots else self._categories.tolist()  # slots have names
            texts = {j: self.used[j].notation for j in self.texts}
            self.frequent.learn(values, categories, texts, names_at)
        if self.slots is not None:
            is_open = not self.is_closed
            kinds = [kind if is_open or kind == "date" else "" for kind in self.kinds]
            self.slots.learn(values, kinds, names_at)

    def include(self, other: "Columns") -> None:
        """Take in what a copy has learned."""
        self._seen |= other._seen
        self.frequent.include(other.frequent)
        self.is_closed |= other.is_closed
        if self.slots is not None and other.slots is not None:
            for j, block in self.slots.blocks.items():
                theirs = other.slots.blocks[j]
                block.low, block.high = min(block.low, theirs.low), max(block.high, theirs.high)

    def identity(self) -> dict[str, Any]:
        """What models must share if they are to merge."""
        blocks = self.slots.blocks.values() if self.slots else ()
        return {
            "their columns' kinds": [(f.name, f.kind) for f in self.used],
            "which column is the clock": self.clock
            if self.clock is None
            else self.names[self.clock],
            "which columns tell 0420 from 420": [f.name for f in self.used if f.notation.exact],
            "the slots that they gave to categories": [(b.size, b.keys) for b in blocks],
        }

    def note_unseen(self, values: Array, n_learned: int) -> None:
        """Warn of a category whose values are new, unless they always were."""
        if values.shape[1] < _ROWS_FOR_A_NOTE:
            return
        for j, seen in zip(self._categories, self._seen, strict=True):
            keys = values[j, :: values.shape[1] // 1000 | 1]
            keys = keys[keys > 0].astype(np.int64)
            n_new = np.count_nonzero(~seen[keys % N_SEEN])
            is_most = n_new > max(len(keys), _ROWS_FOR_A_NOTE) / 2
            if is_most and 10 * np.count_nonzero(seen) < n_learned:
                note(
                    f"Most values of the column {self.names[j]!r} were never seen in training, so "
                    "they count as unknown. Check that they are written as they were then."
                )

    def rows(self, cells: Cells) -> Matrix:
        if self.slots is not None:
            return self.slots.rows(cells.values, cells.words, self.kinds)
        if not self.texts:
            return cells.values.T
        n_columns, n_rows = cells.values.shape
        columns = np.tile(np.arange(n_columns), n_rows)
        matrix = ragged(cells.values.T.ravel(), columns, np.full(n_rows, n_columns), self.width)
        for place, j in enumerate(self.texts):
            counts, keys = cells.words[j]
            ranks = np.arange(len(keys)) - np.repeat(np.cumsum(counts) - counts, counts)
            matrix = matrix + ragged(
                keys, n_columns + place * self.max_words + ranks, counts, self.width
            )
        return matrix

    @functools.cached_property
    def _reader(self) -> "RecordReader":
        return RecordReader(self.fields)

    def read_records(self, records: Sequence[Any], start: int = 0, learn: bool = False) -> Cells:
        """While learning, a value in an empty column reads as 1. Otherwise it is passed over."""
        reader = self._reader
        raw = [reader.select(record, row, learn) for row, record in enumerate(records, start)]
        rows = [reader.read(cells, row) for row, cells in enumerate(raw, start)]
        words = {j: gathered([row[j] for row in rows]) for j in self.texts}
        for j in self.texts:
            for row in rows:
                row[j] = math.nan if row[j] is None else len(row[j])
        values = np.array(rows, np.float64).T
        if self.empties and not learn:
            values[self.empties] = np.nan
        return Cells(values, words)

    def get_state(self) -> State:
        def of(field: Field) -> State:
            notation, seen = field.notation, self.seen.get(field.name)
            return {
                "name": field.name,
                "kind": field.kind,
                **{part: getattr(notation, part) for part in _OWN_NOTATION},
                "answers": notation.answers and list(notation.answers),
                "seen": None if seen is None else np.packbits(seen),
            }

        return {
            "fields": list(map(of, self.fields)),
            "missing": sorted(self.fields[0].notation.missing),
            "clock": self.clock,
            "slots": self.slots and self.slots.get_state(),
            "is_closed": self.is_closed,
            "is_chosen": self.is_chosen,
            "frequent": self.frequent.get_state(),
        }

    def set_state(self, state: State) -> None:
        """In place, since a solver holds this object."""
        self.fields, self.seen, missing = [], {}, frozenset(state["missing"])
        for saved in state["fields"]:
            parts = {part: saved[part] for part in _OWN_NOTATION}
            parts["missing"] = missing
            parts["answers"] = saved["answers"] and tuple(saved["answers"])
            if saved["kind"] not in KINDS:
                raise ValueError(f"a column has the unknown kind {saved['kind']!r}")
            self.fields.append(Field(saved["name"], saved["kind"], Notation(**parts)))
            if saved["seen"] is not None:
                self.seen[saved["name"]] = np.unpackbits(saved["seen"])
        self.slots = state["slots"] and Slots.from_state(state["slots"])
        self.frequent = Frequent.from_state(state["frequent"])
        self.clock, self.is_closed = state["clock"], state["is_closed"]
        self.is_chosen = state["is_chosen"]
        self._index()
        if self.clock is not None and self.kinds[self.clock] != "date":
            raise ValueError("the clock is not a date")

    @classmethod
    def from_state(cls, state: State) -> "Columns":
        columns = cls([], None, None)
        columns.set_state(state)
        return columns

    def __reduce__(self) -> tuple[Any, ...]:
        return Columns.from_state, (self.get_state(),)


def gathered(texts: Sequence[list[float] | None]) -> tuple[Array, Array]:
    """The number of words in each text, and all their keys."""
    counts = np.array([len(words or ()) for words in texts], np.int64)
    return counts, np.array([key for words in texts for key in words or ()], np.float64)


class RecordReader:
    """Reads one dict in a few microseconds, by short cuts for floats and for text seen before."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = {field.name: field for field in fields}
        self._used = [field for field in fields if field.kind != "ignore"]
        self._names = [field.name for field in self._used]
        self._get = operator.itemgetter(*self._names, *self._names[:1]) if self._used else None
        self._room = _MEMO_ENTRIES // max(1, sum(field.kind == "category" for field in fields))
        # Text has a memo of its own, which can be asked before a cell's type is known: 1 == True.
        self._memos: list[dict[Any, float]] = [{} for _ in self._used]
        self._plan: list[tuple[int, bool, dict[Any, float], Field]] = [
            (j, field.kind == "number" and not field.notation.codes, {}, field)
            for j, field in enumerate(self._used)
        ]
        self.last: tuple[Sequence[Any], list[Any]] = (), []  # one dict's cells, and their reading
        self._match = functools.lru_cache(256)(self._matched)

    def select(self, record: Any, row: int, learn: bool) -> Sequence[Any]:
        """The record's cells, in the columns' order. One more may follow."""
        if self._get and type(record) is dict and not (learn and len(record) > len(self.fields)):
            try:
                return self._get(record)  # type: ignore[no-any-return]
            except KeyError:
                pass
        flat = flattened(record, row)
        keys, others, misspelt = self._match(tuple(flat))
        for key, name in misspelt.items():
            note(f"The model has no column {key!r}, and {name!r} is missing. Is it misspelt?")
        if others and (learn or len(others) == len(flat)):
            self.note_others([key for key in others if flat[key] is not None])
        return [flat.get(key) for key in keys]

    def _matched(self, keys: tuple[str, ...]) -> tuple[list[str], list[str], dict[str, str]]:
        places = dict(zip(self.fields, find_columns(self.fields, keys), strict=True))
        found = {name: keys[place] for name, place in places.items() if place is not None}
        ignored = tuple(f"{name}." for name, field in self.fields.items() if field.kind == "ignore")
        others = [key for key in keys if key not in found.values() and not key.startswith(ignored)]
        absent = [name for name in self._names if name not in found][:_MOST_COMPARED]
        misspelt = {
            key: name
            for key in others[:_MOST_COMPARED]
            for name in difflib.get_close_matches(key[:_MEMO_LENGTH], absent, 1, 0.8)
            if not name.startswith(f"{key}.")  # a record that is null
        }
        return [found.get(name, name) for name in self._names], others, misspelt

    @staticmethod
    def note_others(keys: list[str]) -> None:
        if keys:
            note(
                f"The model has no column for {some(list(map(repr, keys)), 5)}, which it passes "
                "over. Name in columns= any key that the first rows may lack."
            )

    def read(self, cells: Sequence[Any], row: int) -> list[Any]:
        try:
            read: list[Any] = list(map(dict.get, self._memos, cells))
        except (TypeError, ValueError):  # a cell that cannot be hashed, such as a list
            read = [None] * len(self._memos)
        for j, is_number, whole_memo, field in self._plan:
            if read[j] is not None:
                continue
            cell = cells[j]
            kind = type(cell)
            if is_number and (kind is float or kind is int) and -1e300 < cell < 1e300:
                read[j] = cell
            elif field.kind == "date" and isinstance(cell, datetime) and kind.__name__ != "NaTType":
                read[j] = microseconds(cell) / 1e6
            elif kind is int and cell in whole_memo:
                read[j] = whole_memo[cell]
            elif cell is None and field.kind != "text":
                read[j] = math.nan
            else:
                memo = whole_memo if kind is int else self._memos[j]
                read[j] = self._read_cell(cell, memo, field, row)
        return read

    def _read_cell(self, cell: Any, memo: dict[Any, float], field: Field, row: int) -> Any:
        kind, notation = field.kind, field.notation
        if kind == "empty":
            return math.nan if math.isnan(notation.key(cell)) else 1.0
        if type(cell) in NESTED:
            value = math.inf
        elif kind == "text":
            return notation.words(cell)
        elif kind == "date":
            value = notation.microseconds(cell) / 1e6
        else:
            value = notation.number(cell) if kind == "number" else notation.key(cell)
        if math.isinf(value):
            raise notation.refusal(kind, field.name, row, cell)
        if type(cell) is int or (type(cell) is str and len(cell) <= _MEMO_LENGTH):
            if len(memo) >= (self._room if kind == "category" else 16):
                memo.clear()
            memo[cell] = value
        return value


def plain_columns(names: Sequence[str]) -> Columns:
    """For dicts and Arrow tables that are given to a model of plain numbers."""
    return Columns([Field(name, "number", Notation()) for name in names], None, None)


def spell_columns(option: str, value: str) -> str:
    """A mend in the terms of an estimator, whose only option is ``columns``."""
    if (kind := option.replace("categorical", "category")) in KINDS:
        return f"columns={ {value: kind} } at the first call"
    return {
        "missing": "None in its place",
        "decimal": f"the column as numbers, read with decimal={value!r}",
        "date_format": f"the column as dates, read with the format {value!r}",
    }[option]
