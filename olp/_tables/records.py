"""Dicts as rows, in plain Python, which for one row beats NumPy.

A dict must become the very row that ``Columns.rows`` gives.
"""

import difflib
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from olp._base.rows import Rows, SparseRows
from olp._base.types import Array
from olp._base.wording import note, some
from olp._tables.columns import Cells, Columns, Field, gathered, spell_columns
from olp._tables.times import microseconds
from olp._tables.values import NESTED, CellError, find_columns, fold, is_absent

_PLAIN = (str, float, int)
_MEMO_ENTRIES, _MEMO_LENGTH = 2**17, 64  # for all the columns together
_MOST_COMPARED = 8  # keys and columns, for a misspelling


def as_records(X: Any) -> Any:
    """The rows, if X is a dict or a list of dicts, and otherwise None."""
    if isinstance(X, list | tuple):
        return X if X and isinstance(X[0], Mapping) else None
    # One kind of sparse matrix is a dict.
    return [X] if type(X) is dict or (isinstance(X, Mapping) and not hasattr(X, "shape")) else None


def flattened(record: Any, row: int, prefix: str = "") -> dict[str, Any]:
    """With ``{"a": {"b": 1}}`` as ``{"a.b": 1}``."""
    if type(record) is not dict and not isinstance(record, Mapping):
        raise ValueError(f"Row {row} is a {type(record).__name__}, but the first row is a dict.")
    if prefix.count(".") > 100:
        raise ValueError(f"Row {row} is nested more than 100 levels deep.")
    flat: dict[str, Any] = {}
    n_cells = 0
    for key, value in record.items():
        if type(value) not in _PLAIN and isinstance(value, Mapping):
            inner = flattened(value, row, f"{prefix}{key}.")
            flat.update(inner)
            n_cells += len(inner)
        else:
            flat[f"{prefix}{key}"] = value
            n_cells += 1
        if len(flat) < n_cells:
            raise ValueError(f"Row {row} gives a column twice, the second time under {key!r}.")
    return flat


def refuse_columns_of_lists(record: Mapping[Any, Any]) -> None:
    if len(record) > 1 and all(type(value) is list for value in record.values()):
        raise ValueError("A dict is one row. For a dict of lists, pass pandas.DataFrame(X).")


class RecordReader:
    """Reads one dict in a few microseconds, by short cuts for floats and for text seen before."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._n_fields, names = columns, len(columns.fields), columns.names
        self._get = operator.itemgetter(*names, *names[:1])
        self._room = _MEMO_ENTRIES // max(1, columns.kinds.count("category"))
        # Text has a memo of its own, which can be asked before a cell's type is known: 1 == True.
        self._memos: list[dict[Any, float]] = [{} for _ in names]
        self._plan: list[tuple[int, bool, dict[Any, float], Field]] = [
            (j, field.kind == "number" and not field.notation.codes, {}, field)
            for j, field in enumerate(columns.used)
        ]
        self.last: tuple[Sequence[Any], list[Any]] = (), []  # one dict's cells, and their reading
        self._match = functools.lru_cache(256)(self._matched)

    def select(self, record: Any, row: int, learn: bool) -> Sequence[Any]:
        """The record's cells, in the columns' order. One more may follow."""
        if type(record) is dict and not (learn and len(record) > self._n_fields):
            try:
                return self._get(record)  # type: ignore[no-any-return]
            except KeyError:
                pass
        flat = flattened(record, row)
        keys, unknown, absent = self._match(tuple(flat))
        if unknown := [key for key in unknown if not is_absent(flat[key])]:
            self._check_unknown(unknown, absent, row, learn)
        return [flat.get(key) for key in keys]

    def _matched(self, keys: tuple[str, ...]) -> tuple[list[str], list[str], list[int]]:
        """Each column's key, the keys that are no column's, and the columns that have none."""
        fields, names = self._columns.fields, self._columns.names
        places = zip(fields, find_columns([field.name for field in fields], keys), strict=True)
        found = {field.name: keys[place] for field, place in places if place is not None}
        known = set(found.values())
        ignored = tuple(f"{field.name}." for field in fields if field.kind == "ignore")
        unknown = [key for key in keys if key not in known and not key.startswith(ignored)]
        absent = [j for j, name in enumerate(names) if name not in found]
        return [found.get(name, name) for name in names], unknown, absent

    def _check_unknown(self, keys: list[str], absent: list[int], row: int, learn: bool) -> None:
        """An unknown key is passed over, unless it replaces a known one or is to be learned."""
        columns, listed = self._columns, some(list(map(repr, keys)), 5)
        usual = [j for j in absent if 2 * columns.n_missing[j] < columns.n_rows]
        renamed = [j for j in usual[:_MOST_COMPARED] if resembles(columns.names[j], keys)]
        if lost := renamed or [j for j in usual if not columns.n_missing[j]]:
            name = columns.names[lost[0]]
            raise ValueError(
                f"Row {row} lacks {name!r}, which the model learned from, and has {listed}, which "
                f"it does not know. Rename the key, or give {name!r} as None if it is missing."
            )
        if learn and not columns.is_chosen:
            raise ValueError(
                f"Row {row} has {listed}, which the first rows lacked, so the model cannot learn "
                "it. Leave it out, or train a new model that has it: in Python, with "
                f"columns={ {keys[0]: 'empty'} }."
            )
        if len(absent) == len(columns.names):
            note(f"The model has no column for {listed}, so every cell counts as missing.")

    def read(self, cells: Sequence[Any], row: int) -> list[Any]:
        """A cell a column: a number, or a text's keys or None."""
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
            elif (
                field.kind == "date"
                and isinstance(cell, datetime)
                and kind.__name__ != "NaTType"
                and (cell.tzinfo is None) is not field.notation.zoned
            ):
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
        if type(cell) in NESTED and notation.max_words:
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


def resembles(name: str, keys: list[str]) -> bool:
    name, keys = fold(name), [fold(key[:_MEMO_LENGTH]) for key in keys[:_MOST_COMPARED]]
    is_inside = any(name in key or key in name for key in keys if min(len(key), len(name)) > 2)
    return is_inside or bool(difflib.get_close_matches(name, keys, 1, 0.8))


def reader_of(columns: Columns) -> RecordReader:
    if columns.reader is None:
        columns.reader = RecordReader(columns)
    return columns.reader  # type: ignore[no-any-return]


def read_records(
    columns: Columns, records: Sequence[Any], start: int = 0, learn: bool = False
) -> Cells:
    """While learning, a value in an empty column reads as 1. Otherwise it is passed over."""
    reader = reader_of(columns)
    rows = [
        reader.read(reader.select(record, row, learn), row)
        for row, record in enumerate(records, start)
    ]
    words = {j: gathered([row[j] for row in rows]) for j in columns.texts}
    values = np.array([_counted(columns.texts, row) for row in rows], np.float64).T
    if columns.empties and not learn:
        values[columns.empties] = np.nan
    return Cells(values, words)


def names_in(columns: Columns, records: Sequence[Any], j: int, rows: Array) -> list[str]:
    """How some of the records spell a column's cell."""
    cells = (reader_of(columns).select(records[row], row, False)[j] for row in rows.tolist())
    return list(map(columns.used[j].notation.category, cells))


def read_record(columns: Columns, record: dict[Any, Any], learn: bool = False) -> list[Any]:
    """A cell a column: a number, or a text's keys or None. The list must not be changed."""
    reader: RecordReader = columns.reader or reader_of(columns)
    try:
        given, (last, read) = reader.select(record, 0, learn), reader.last
        # An event is often learned just after it was scored.
        if not (learn and last and all(map(operator.is_, given, last))):
            read = reader.read(given, 0)
            reader.last = given, read
        return read
    except CellError as error:
        refuse_columns_of_lists(record)
        error.spell = spell_columns
        raise


def encode_record(columns: Columns, record: dict[Any, Any]) -> Rows:
    """A row to score."""
    cells = list(read_record(columns, record))
    for j in columns.empties:
        cells[j] = math.nan
    return row_of(columns, cells)


class Event(NamedTuple):
    """A dict to learn, whose cells have been read."""

    columns: Columns
    record: dict[Any, Any]
    cells: list[Any]


def read_event(columns: Columns, record: dict[Any, Any]) -> Event | None:
    """None if it has the first value of an empty column, which must then be given a kind."""
    cells = read_record(columns, record, learn=True)
    if columns.empties and any(cells[j] == cells[j] for j in columns.empties):
        return None
    if columns.rivals:
        columns.check_clock([np.array([_counted(columns.texts, cells)], np.float64).T])
    return Event(columns, record, cells)


def learn_cells(event: Event) -> Rows:
    """Show the event to its columns, and give the row for the model."""
    columns, record, cells = event
    values = np.array([_counted(columns.texts, cells)], np.float64)
    columns.learn(values.T, functools.partial(names_in, columns, [record]))
    return row_of(columns, cells) if columns.slots or columns.texts else values


def learn_usual_cells(event: Event) -> Rows | None:
    """``learn_cells``, if counting is all that it would do. If not, None and nothing changes."""
    columns, _, cells = event
    if columns.rivals or columns.would_name(cells):
        return None
    if columns.slots:
        columns.slots.learn_dates(cells, columns.kinds)
    counted = _counted(columns.texts, cells) if columns.texts else cells
    values = np.array([counted], np.float64)
    columns.count(values.T, math.isnan(sum(counted)))
    return row_of(columns, cells) if columns.slots or columns.texts else values


def row_of(columns: Columns, cells: list[Any]) -> Rows:
    if columns.slots is not None and (columns.slots.blocks or "date" in columns.kinds):
        entries = columns.slots.entries(cells, columns.kinds)
    elif columns.texts:
        entries = {j: cell for j, cell in enumerate(_counted(columns.texts, cells)) if cell}
        for place, j in enumerate(columns.texts):
            entries.update(enumerate(cells[j] or (), len(cells) + place * columns.max_words))
    else:
        return np.array([cells], np.float64)
    if columns.sparse:
        data, indices = np.array([*entries.values()], np.float64), np.array([*entries], np.int32)
        return SparseRows(data, indices, np.array([0, len(data)], np.int64))
    row = np.zeros((1, columns.width))
    row.put([*entries], [*entries.values()])
    return row


def _counted(texts: list[int], cells: list[Any]) -> list[float]:
    """With each text as its number of words."""
    cells = list(cells) if texts else cells
    for j in texts:
        cells[j] = math.nan if cells[j] is None else len(cells[j])
    return cells
