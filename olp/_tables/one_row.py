"""One dict as the row that kernels take, in plain Python, which for one row beats NumPy.

It must be the very row that ``Columns.rows`` gives.
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from olp._base.rows import Rows, SparseRows
from olp._base.types import Array
from olp._tables.columns import Columns, spell_columns
from olp._tables.records import refuse_columns_of_lists
from olp._tables.slots import Slots
from olp._tables.values import CellError


def read_record(columns: Columns, record: dict[Any, Any], learn: bool = False) -> list[Any]:
    """A cell a column: a number, or a text's keys or None. The list must not be changed."""
    reader = columns._reader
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
    return Event(columns, record, cells)


def learn_cells(event: Event) -> Rows:
    """Show the event to its columns, and give the row for the solver."""
    columns, record, cells = event

    def names_at(j: int, rows: Array) -> list[str]:
        cell = columns._reader.select(record, 0, False)[j]
        return [columns.used[j].notation.category(cell)] * len(rows)

    values = np.array([_counted(columns.texts, cells) if columns.texts else cells], np.float64)
    columns.learn(values.T, names_at)
    return row_of(columns, cells) if columns.slots or columns.texts else values


def learn_usual_cells(event: Event) -> Rows | None:
    """``learn_cells``, unless a value may have to be named. Then None, and nothing has changed."""
    columns, _, cells = event
    slots = columns.slots
    if (slots and slots.would_name(cells, columns.kinds)) or columns.frequent.looks_at(1):
        return None
    if slots:
        slots.learn_dates(cells, columns.kinds)
    values = np.array([_counted(columns.texts, cells) if columns.texts else cells], np.float64)
    columns.mark_seen(values.T)
    return row_of(columns, cells) if columns.slots or columns.texts else values


def row_of(columns: Columns, cells: list[Any]) -> Rows:
    if columns.slots is not None and columns.slots.blocks:
        entries = _in_slots(columns.slots, columns.kinds, cells)
    elif columns.texts:
        entries = _with_words(columns, cells)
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
    cells = list(cells)
    for j in texts:
        cells[j] = math.nan if cells[j] is None else len(cells[j])
    return cells


def _with_words(columns: Columns, cells: list[Any]) -> dict[int, float]:
    entries = {j: cell for j, cell in enumerate(_counted(columns.texts, cells)) if cell}
    for place, j in enumerate(columns.texts):
        entries.update(enumerate(cells[j] or (), len(cells) + place * columns.max_words))
    return entries


def _in_slots(slots: Slots, kinds: list[str], cells: list[Any]) -> dict[int, float]:
    """The entries that are not 0, in the order of their places."""
    entries, start = {}, len(slots.numbers)
    for place, j in enumerate(slots.numbers):
        number = cells[j]
        if kinds[j] == "date":
            block = slots.blocks[j]
            is_known = number == number and block.low <= block.high
            number = min(max(number, block.low), block.high) / 86_400 if is_known else math.nan
        elif kinds[j] == "category":  # it was empty at first
            number = math.nan
        if number:
            entries[place] = number
    for j, block in slots.blocks.items():
        kind, cell = kinds[j], cells[j]
        if kind == "category":
            key = cell if cell > 0 else 0.0
            if (slot := block.places.get(key)) is None:
                slot = block.n_named + int(key) % (block.size - block.n_named)
            entries[start + slot] = 1.0
        elif kind == "date" and cell == cell:
            hours = int(cell // 3600)
            entries[start + hours % 24] = entries[start + 24 + (hours // 24 + 3) % 7] = 1.0
        elif kind == "text" and cell:
            for slot in sorted([start + int(key) % block.size for key in cell]):
                entries[slot] = entries.get(slot, 0.0) + 1.0
        start += block.size
    return entries
