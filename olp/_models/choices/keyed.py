"""A table of records that kernels find by key: the users, the items, or their pairs."""

from typing import Any, NamedTuple

import numpy as np

from olp._base.jit import helper, int64, kernel, unsigned
from olp._base.state import State, check_like
from olp._base.types import Array

# Slot 0 stays all zeros. It stands for whatever is unknown or forgotten, so kernels need no test.
BLANK = 0
_LOW_BITS = 2**31 - 1


class Keyed(NamedTuple):
    rows: Array  # records whose first field is their key
    places: Array  # slots, by open addressing; at most half full
    size: Array  # [1]: the slots in use, with the blank one


@helper(lean=True)
def scramble(number: int) -> int:
    """31 bits that look random, of a number from 0 to 2**62. No product overflows."""
    bits = (number & _LOW_BITS) * 0x5BD1E995 + (number >> 31) * 0x2C1B3C6D
    bits = ((bits ^ bits >> 29) & _LOW_BITS) * 0x7FEB352D
    return (bits ^ bits >> 31) & _LOW_BITS


@helper(lean=True)
def first_place(places: Array, key: int) -> int:
    return scramble(key) & (len(places) - 1)


@helper(lean=True)
def find(table: Keyed, key: int) -> int:
    place = first_place(table.places, key)
    while True:
        slot = int64(table.places[unsigned(place)])
        if slot == BLANK or table.rows[unsigned(slot)]["key"] == key:
            return slot
        place = (place + 1) & (len(table.places) - 1)


@helper(lean=True)
def _insert(places: Array, key: int, slot: int) -> None:
    place = first_place(places, key)
    while places[place]:
        place = (place + 1) & (len(places) - 1)
    places[place] = slot


@helper(lean=True)
def add(table: Keyed, key: int) -> int:
    """The slot of a new record, for which there must be room."""
    slot = int64(table.size[0])
    table.size[0] += 1
    table.rows[slot]["key"] = key
    _insert(table.places, key, slot)
    return slot


@kernel
def _insert_all(places: Array, keys: Array) -> None:
    for slot in range(1, len(keys)):
        _insert(places, keys[slot], slot)


def slots_of(table: Keyed, keys: Array) -> Array:
    """``find``, for many keys."""
    if not len(keys):
        return keys
    mask = len(table.places) - 1
    places = scramble(keys) & mask  # type: ignore[arg-type]
    while True:
        slots: Array = table.places[places].astype(np.int64)
        is_another = (slots != BLANK) & (table.rows["key"][slots] != keys)
        if not is_another.any():
            return slots
        places = (places + is_another) & mask


def keyed(rows: Array, capacity: int) -> Keyed:
    """A table of these records, the blank one first, with room for ``capacity`` beside it."""
    places = np.zeros(1 << (2 * capacity).bit_length(), np.int32)
    table = Keyed(np.zeros(capacity + 1, rows.dtype), places, np.array([len(rows)]))
    _as_bytes(table.rows)[: len(rows)] = _as_bytes(rows)
    _insert_all(places, rows["key"].copy())
    return table


def in_use(table: Keyed) -> Array:
    return table.rows[: table.size[0]]


def still_active(table: Keyed) -> Array:
    """Marks all the records but the eighth that have been idle longest."""
    active = in_use(table)["active"]
    is_kept = np.ones(len(active), bool)
    is_kept[1 + np.argsort(active[1:], kind="stable")[: max(len(active) // 8, 1)]] = False
    return is_kept


def new_slots(is_kept: Array) -> Array:
    """Where ``keep`` will move each record."""
    return np.where(is_kept, np.cumsum(is_kept) - 1, BLANK)


def keep(table: Keyed, is_kept: Array) -> None:
    """Drop the other records. It works in place, so that it needs no second table."""
    kept, rows = np.flatnonzero(is_kept), _as_bytes(table.rows)
    for start in range(0, len(kept), 4096):
        piece = kept[start : start + 4096]
        rows[start : start + len(piece)] = rows[piece]
    rows[len(kept) : table.size[0]] = 0
    table.size[0] = len(kept)
    table.places[:] = BLANK
    _insert_all(table.places, in_use(table)["key"].copy())


def _as_bytes(records: Array) -> Array:
    """NumPy copies records a field at a time, which is slow."""
    return records.view(np.uint8).reshape(len(records), records.itemsize)


def to_fields(records: Array) -> State:
    return {name: records[name].copy() for name in records.dtype.names or ()}


def from_fields(saved: State, dtype: Any, length: int | None = None) -> Array:
    records = np.zeros(length or max(len(saved["key"]), 1), dtype)
    for name in dtype.names:
        check_like(name, saved[name], records[name])
        records[name] = saved[name]
    return records
