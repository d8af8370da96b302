"""A model's columns: their kinds, and the rows that their cells become. It needs no Arrow."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from olp._base.state import State
from olp._base.types import Array, Matrix
from olp._base.wording import note
from olp._tables.keys import N_SEEN, OFTEN, mark_seen, shortened
from olp._tables.slots import Slots, Words, ragged
from olp._tables.times import check_format
from olp._tables.values import MISSING, Notation, fold

NamesAt: TypeAlias = Callable[[int, Array], list[str]]  # a column's cells in some rows, spelled

KINDS = ("number", "category", "text", "phrase", "date", "ignore", "empty")
FEW_VALUES = 64  # a column's values are known by name while it has no more
STEPS_FOR_A_CLOCK = 32  # changes of the dates, after which it is plain which of them runs
_ROWS_FOR_A_NOTE = 20
_OWN_NOTATION = [part.name for part in dataclasses.fields(Notation) if part.name != "missing"]


@dataclass(frozen=True)
class Options:
    """What the user says of a table."""

    kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    decimal: str | None = None
    date_format: str | None = None
    missing: Iterable[str] | None = ()
    slots: int | None = None
    other_columns: str | None = None  # the kind of those not in ``kinds``; None asks the data
    is_literal: bool = False  # no number is taken for a date, and no category for a phrase

    def notation(self) -> Notation:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        check_format(self.date_format or "")
        return Notation(
            self.decimal, self.date_format, MISSING.union(map(fold, self.missing or ()))
        )


@dataclass
class Field:
    """One column of the table. What follows ``twice`` tells of its first rows, and is not saved."""

    name: str
    kind: str
    notation: Notation
    twice: bool = False  # the model has a second column for it, which reads its words
    is_blank: bool = False
    n_values: int = 0
    hint: str = ""
    may_be_ids: bool = False  # though it is a number
    largest: float = -1.0  # of whole numbers that are not negative, if the kind was not asked for


def in_use(fields: Sequence[Field]) -> list[Field]:
    """The model's columns: those that are not ignored, and then the words of those read twice."""
    first, second = [], []
    for field in fields:
        if field.twice:
            has_words = field.kind in ("category", "text", "phrase")
            notation = field.notation if has_words else replace(field.notation, max_words=0)
            first.append(replace(field, kind="category") if has_words else field)
            second.append(Field(field.name, "text", notation))
        elif field.kind != "ignore":
            first.append(field)
    return first + second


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


def gathered(texts: Sequence[list[float] | None]) -> tuple[Array, Array]:
    """The number of words in each text, and all their keys."""
    counts = np.array([len(words or ()) for words in texts], np.int64)
    return counts, np.array([key for words in texts for key in words or ()], np.float64)


class Columns:
    """``fields`` are the table's columns. ``used``, ``names`` and ``kinds`` are the model's.

    Without ``slots``, the layout is "keys": one cell a column, and then the words of each text.
    An empty column's kind changes. ``rivals`` are dates that may yet prove to be the real clock.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        clock: str | None,
        slots: Slots | None,
        rivals: Sequence[str] = (),
    ) -> None:
        self.fields, self.slots = list(fields), slots
        self.is_closed = False
        self.is_chosen = False  # by the command, from a table that may hold the label too
        self.seen: dict[str, Array] = {}  # for each category, the low bits of the keys learned
        self.hints = {field.name: field.hint for field in fields if field.hint}
        self._n_times: dict[str, Array] = {}  # how often each of those came
        # For each category with few values. An e-mail address gets no name, but None.
        self._value_names: dict[int, dict[float, str | None]] = {}
        self._index()
        self.n_rows, self.n_missing = 0, np.zeros(len(self.used))
        self.clock = None if clock is None else self.names.index(clock)
        self.rivals = list(map(self.names.index, rivals))
        self._first_times = np.empty((1 + len(rivals), 0))  # the clock's, and theirs

    def _index(self) -> None:
        self.used = in_use(self.fields)
        self.names = [field.name for field in self.used]
        self.kinds = [field.kind for field in self.used]
        self.texts, self.empties, categories = (
            [j for j, its in enumerate(self.kinds) if its == kind]
            for kind in ("text", "empty", "category")
        )
        self.max_words = max((field.notation.max_words for field in self.fields), default=0)
        self._categories = np.array(categories, np.int64)
        self._seen = np.zeros((len(categories), N_SEEN), bool)
        self._counts = np.zeros(self._seen.shape, np.uint8)
        for bits, counts, j in zip(self._seen, self._counts, categories, strict=True):
            bits[:] = self.seen.get(name := self.names[j], False)
            counts[:] = self._n_times.get(name, 0)
            self.seen[name], self._n_times[name] = bits, counts
        few = [j for j in categories if self._n_values(j) <= FEW_VALUES]
        self._value_names = {j: self._value_names.get(j, {}) for j in few}
        self._by_name = {field.name: field for field in self.fields}
        self.reader: Any = None  # of dicts, which records.py makes
        vars(self).pop("sparse", None)

    def _n_values(self, j: int) -> int:
        return int(np.count_nonzero(self.seen[self.names[j]]))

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

    def title(self, j: int) -> str:
        """A name that no other column has."""
        name = self.names[j]
        return f"{name} (words)" if self.kinds[j] == "text" and self._by_name[name].twice else name

    def value_names(self, j: int) -> dict[float, str]:
        """By key. A column with many values has none, since those may be people's."""
        return {key: name for key, name in self._value_names.get(j, {}).items() if name is not None}

    def feature_names(self) -> list[str]:
        """A name for each cell of an encoded row."""
        if self.slots is None:
            places = range(self.max_words)
            words = [f"{self.names[j]} (word {k})" for j in self.texts for k in places]
            return [*map(self.title, range(len(self.used))), *words]
        return [self.names[j] for j in self.slots.numbers] + [
            f"{self.names[j]}={slot}"
            for j, block in self.slots.blocks.items()
            for slot in block.slot_names(self.kinds[j], self.value_names(j))
        ]

    def wants_text(self, name: str) -> bool:
        """False if a reader may hand the column over as floats."""
        field = self._by_name.get(name)
        return (
            not field
            or field.kind != "number"
            or bool(field.notation.decimal or field.notation.unit or field.notation.may_be_codes)
        )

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
                date_format=own.date_format if own.epoch else date_format or own.date_format,
                day_first=own.day_first if date_format in (None, own.date_format) else None,
                missing=own.missing | words,
            )
        self._index()

    def settle(self, *fields: Field) -> None:
        """Give an empty column its kind, or any column another notation."""
        by_name = {field.name: field for field in fields}
        self.fields = [by_name.get(old.name, old) for old in self.fields]
        self._index()

    def close(self) -> None:
        """Give no more values a slot, so that copies agree."""
        self.is_closed = True

    # Learning

    def learn(self, values: Array, names_at: NamesAt) -> None:
        """``values`` is [column, row]."""
        self.count(values)
        for j, names in list(self._value_names.items()):
            if (n_values := self._n_values(j)) > FEW_VALUES:
                del self._value_names[j]
            elif n_values != len(names) or (values.shape[1] == 1 and values[j, 0] not in names):
                known = np.array([*sorted(names), np.nan])
                is_new = known[known[:-1].searchsorted(values[j])] != values[j]
                rows = np.flatnonzero(is_new & (values[j] > 0))
                keys, firsts = np.unique(values[j, rows], return_index=True)
                for key, name in zip(keys.tolist(), names_at(j, rows[firsts]), strict=True):
                    names[key] = None if "@" in name else shortened(name)
        if self.slots is not None:
            self.slots.learn(values, self.kinds, self.is_closed)
        if self.rivals:
            self._first_times = self._times_with(values)
            if self._first_times.shape[1] > STEPS_FOR_A_CLOCK:
                self.rivals, self._first_times = [], np.empty((1, 0))

    def count(self, values: Array, may_have_gaps: bool = True) -> None:
        """All that there is to learn from most rows."""
        self.n_rows += values.shape[1]
        if may_have_gaps and np.count_nonzero(gaps := np.isnan(values)):
            self.n_missing += gaps.sum(axis=1)
        if len(self._categories):
            mark_seen(np.ascontiguousarray(values), self._categories, self._seen, self._counts)

    def would_name(self, row: Sequence[Any]) -> bool:
        """Whether one row has a value that is to get a name or a slot."""
        for j, names in self._value_names.items():
            if row[j] not in names and row[j] > 0:
                return True
        return self.slots is not None and self.slots.would_name(row, self.kinds)

    def _times_with(self, values: Array) -> Array:
        """The first rows in which the clock or a rival has changed."""
        assert self.clock is not None
        new = values[[self.clock, *self.rivals]]
        times = np.hstack([self._first_times, new[:, ~np.isnan(new).any(axis=0)]])
        return times[:, np.diff(times, prepend=np.nan).any(axis=0)][:, : STEPS_FOR_A_CLOCK + 1]

    def check_clock(self, pieces: Iterable[Array]) -> None:
        """Refuse rows which show that the first ones gave the wrong clock."""
        if not self.rivals or not (pieces := list(pieces)):
            return
        steps = np.diff(self._times_with(np.hstack(pieces)))
        rises = np.count_nonzero(steps > 0, axis=1) / STEPS_FOR_A_CLOCK
        if steps.shape[1] == STEPS_FOR_A_CLOCK and rises[0] <= 0.7 and rises.max() >= 0.9:
            assert self.clock is not None
            taken, runs = self.names[self.clock], self.names[self.rivals[rises.argmax() - 1]]
            raise ValueError(
                f"The first rows were too few to show the time of the event, and {taken!r} was "
                f"taken for it. But it is {runs!r} that runs. Start again with "
                f"columns={ {runs: 'clock'} }, or the command's --clock."
            )

    def note_unseen(self, values: Array, n_learned: int) -> None:
        """Warn of a category whose values are new, unless they always were."""
        if values.shape[1] < _ROWS_FOR_A_NOTE:
            return
        for j, seen in zip(self._categories, self._seen, strict=True):
            keys = values[j, :: values.shape[1] // 1000 | 1]
            keys = keys[keys > 0].astype(np.int64)
            n_new = np.count_nonzero(~seen[keys % N_SEEN])
            is_most = n_new > max(len(keys), _ROWS_FOR_A_NOTE) / 2
            is_plain = not self._by_name[self.names[j]].twice  # or else its words are known
            if is_most and is_plain and 10 * np.count_nonzero(seen) < n_learned:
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

    # Merging and saving

    def include(self, other: "Columns") -> None:
        """Take in what a copy has learned. The greater counts stand, as copies share their past."""
        self._seen |= other._seen
        np.maximum(self._counts, other._counts, out=self._counts)
        self.n_rows = max(self.n_rows, other.n_rows)
        np.maximum(self.n_missing, other.n_missing, out=self.n_missing)
        self._value_names = {
            j: other._value_names.get(j, {}) | names
            for j, names in self._value_names.items()
            if self._n_values(j) <= FEW_VALUES
        }
        self.is_closed |= other.is_closed
        self.rivals, self._first_times = [], np.empty((1, 0))
        if self.slots is not None and other.slots is not None:
            for j, block in self.slots.blocks.items():
                theirs = other.slots.blocks[j]
                block.low, block.high = min(block.low, theirs.low), max(block.high, theirs.high)

    def identity(self) -> dict[str, Any]:
        """What models must share if they are to merge."""
        blocks = self.slots.blocks.values() if self.slots else ()
        clock = None if self.clock is None else self.names[self.clock]
        return {
            "their columns' kinds": [(f.name, f.kind) for f in self.used],
            "which column is the clock": clock,
            "which columns tell 0420 from 420": [f.name for f in self.used if f.notation.exact],
            "which columns tell aB3 from Ab3": [f.name for f in self.used if f.notation.cased],
            "the hash of their categories": sorted({f.notation.hash for f in self.used}),
            "the slots that they gave to categories": [(b.size, b.keys) for b in blocks],
        }

    def get_state(self) -> State:
        missing = frozenset().union(*(field.notation.missing for field in self.fields))

        few = [self.names[j] for j in self._value_names]

        def of(field: Field) -> State:
            notation, seen = field.notation, self.seen.get(field.name)
            return {
                "name": field.name,
                "kind": field.kind,
                "twice": field.twice,
                **{part: getattr(notation, part) for part in _OWN_NOTATION},
                "answers": notation.answers and list(notation.answers),
                "aliases": list(map(list, notation.aliases)),
                "not_missing": sorted(missing - notation.missing),
                "seen": None if seen is None else np.packbits(seen),
                "n_times": self._n_times[field.name][seen] if field.name in few else None,
            }

        named = {j: sorted(self.value_names(j).items()) for j in self._value_names}
        return {
            "fields": list(map(of, self.fields)),
            "missing": sorted(missing),
            "clock": self.clock,
            "rivals": list(self.rivals),
            "first_times": self._first_times.copy(),
            "slots": self.slots and self.slots.get_state(),
            "is_closed": self.is_closed,
            "is_chosen": self.is_chosen,
            "n_rows": self.n_rows,
            "n_missing": self.n_missing.copy(),
            "value_names": [
                [j, key, name]
                for j, names in named.items()
                for key, name in names
                if self._n_times[self.names[j]][int(key) % N_SEEN] == OFTEN
            ],
        }

    def set_state(self, state: State) -> None:
        """In place, since a model holds this object."""
        self.fields, self.seen, self._n_times, missing = [], {}, {}, frozenset(state["missing"])
        for saved in state["fields"]:
            parts = {part: saved[part] for part in _OWN_NOTATION}
            parts["missing"] = (
                missing - {*saved["not_missing"]} if saved["not_missing"] else missing
            )
            parts["answers"] = saved["answers"] and tuple(saved["answers"])
            parts["aliases"] = tuple(map(tuple, saved["aliases"]))
            if saved["kind"] not in KINDS:
                raise ValueError(f"a column has the unknown kind {saved['kind']!r}")
            self.fields.append(
                Field(saved["name"], saved["kind"], Notation(**parts), saved["twice"])
            )
            if saved["seen"] is not None:
                seen = self.seen[saved["name"]] = np.unpackbits(saved["seen"]).astype(bool)
                counts = self._n_times[saved["name"]] = np.zeros(N_SEEN, np.uint8)
                counts[seen] = OFTEN if saved["n_times"] is None else saved["n_times"]
        self.slots = state["slots"] and Slots.from_state(state["slots"])
        self._value_names = {}
        for j, key, name in state["value_names"]:
            self._value_names.setdefault(j, {})[key] = name
        self.clock, self.rivals = state["clock"], list(state["rivals"])
        self._first_times = np.array(state["first_times"])
        self.is_closed, self.is_chosen = state["is_closed"], state["is_chosen"]
        self.n_rows, self.n_missing = state["n_rows"], np.array(state["n_missing"])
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


def plain_columns(names: Sequence[str]) -> Columns:
    """For dicts and Arrow tables that are given to a model of plain numbers."""
    columns = Columns([Field(name, "number", Notation()) for name in names], None, None)
    columns.n_rows = 1  # the first call had every one of them
    return columns


def spell_columns(option: str, value: str) -> str:
    """A mend in the terms of an estimator, whose only option is ``columns``."""
    if (kind := option.replace("categorical", "category")) in KINDS:
        return f"columns={ {value: kind} } at the first call"
    return {
        "missing": "None in its place",
        "decimal": f"the column as numbers, read with decimal={value!r}",
        "date_format": f"the column as dates, read with the format {value!r}",
    }[option]
