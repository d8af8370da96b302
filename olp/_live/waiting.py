"""The events that are remembered: a slot for each, an index of their ids, and an agenda.

The agenda is a heap of what is yet to happen: deadlines, and labels whose time has not come.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from olp._base.jit import helper, int64, kernel, unsigned
from olp._base.state import State, check_like
from olp._base.types import Array

EVENT = np.dtype(
    [
        ("number", "i8"),  # its place in the stream
        ("id", "u8"),  # a hash, or 0 if it has no id
        ("time", "f8"),
        ("deadline", "f8"),
        ("reported_at", "f8"),  # from when the latest report counts
        ("known_at", "f8"),
        ("due_number", "i8"),  # its place among the events that came due
        ("first", "f4"),  # the first stage's log-odds; NaN before it had learned both classes
        ("score", "f4"),  # the log-odds that were given
        ("day", "i4"),
        ("stage", "i1"),
        ("reported", "i1"),  # the latest report; each of these three is 0, 1 or NO_LABEL
        ("known", "i1"),  # the label that its ids' history holds
        ("posted", "i1"),  # the label that the scoreboard holds
    ]
)
FREE, WAITING, READY, LEARNED, HELD = range(5)  # READY is due, and in the next lesson
NO_LABEL, DEADLINE = -1, 2

# What happens is a label, 0 or 1, or the DEADLINE. Ties go by the event's number, and then by that.
ENTRY = np.dtype([("time", "f8"), ("rank", "i8"), ("slot", "i8")])
COUNTS = np.dtype([(name, "i8") for name in ("free", "entries", "ready", "waiting", "due")])
LOT = 1024  # events between two lessons, at most
LEAST_KEPT = 2**18  # events past their deadline, whose labels may still be changed


class Pool(NamedTuple):
    events: Array
    cells: Array  # [slot, column]
    features: Array  # [slot, feature]: the history as it was when the event was scored
    keys: Array  # [slot, track]
    free: Array  # slots, as a stack
    ready: Array  # slots
    places: Array  # by id, with linear probing: 1 + the slot, or 0
    agenda: Array
    counts: Array  # one record


@helper(lean=True)
def place_of(pool: Pool, name: Any) -> int:
    """Where this id is, or would go."""
    place = int64(name >> np.uint64(1)) % len(pool.places)
    while pool.places[place] and pool.events[pool.places[place] - 1]["id"] != name:
        place = place + 1 if place + 1 < len(pool.places) else 0
    return place


@helper(lean=True)
def slot_of(pool: Pool, name: Any) -> int:
    """−1 if it is not remembered."""
    return int64(pool.places[place_of(pool, name)]) - 1 if name else -1


@kernel
def slots_of(pool: Pool, names: Array) -> Array:
    slots = np.empty(len(names), np.int64)
    for i in range(len(names)):
        slots[i] = slot_of(pool, names[i])
    return slots


@kernel
def _index(pool: Pool) -> None:
    for slot in range(len(pool.events)):
        if pool.events[slot]["stage"] != FREE and pool.events[slot]["id"]:
            pool.places[place_of(pool, pool.events[slot]["id"])] = slot + 1


@helper(lean=True)
def _is_before(entry: Any, time: float, rank: int) -> bool:
    return bool(entry["time"] < time or (entry["time"] == time and entry["rank"] < rank))


@helper(lean=True)
def plan(pool: Pool, time: float, slot: int, what: int) -> None:
    agenda, k = pool.agenda, pool.counts[0]["entries"]
    pool.counts[0]["entries"] += 1
    rank = 4 * pool.events[slot]["number"] + what
    while k and not _is_before(agenda[(k - 1) // 2], time, rank):
        agenda[k], k = agenda[(k - 1) // 2], (k - 1) // 2
    agenda[k]["time"], agenda[k]["rank"], agenda[k]["slot"] = time, rank, slot


@helper(lean=True)
def drop_first_entry(pool: Pool) -> None:
    pool.counts[0]["entries"] -= 1
    agenda, n, k = pool.agenda, pool.counts[0]["entries"], 0
    while 2 * k + 1 < n:
        child = 2 * k + 1
        if child + 1 < n:
            child += _is_before(agenda[child + 1], agenda[child]["time"], agenda[child]["rank"])
        if not _is_before(agenda[unsigned(child)], agenda[n]["time"], agenda[n]["rank"]):
            break
        agenda[k], k = agenda[child], child
    agenda[k] = agenda[n]


@kernel
def _entries_until(pool: Pool, time: float) -> Array:
    found, k = [0][:0], 0
    if pool.counts[0]["entries"] and pool.agenda[0]["time"] <= time:
        found.append(0)
    while k < len(found):
        for child in range(2 * found[k] + 1, min(2 * found[k] + 3, pool.counts[0]["entries"])):
            if pool.agenda[child]["time"] <= time:
                found.append(child)
        k += 1
    return np.array(found)


@kernel
def _wait_again(pool: Pool, slots: Array, deadline: float) -> None:
    for slot in slots:
        pool.events[slot]["stage"], pool.events[slot]["deadline"] = WAITING, deadline
        plan(pool, deadline, slot, int64(DEADLINE))
    pool.counts[0]["waiting"] += len(slots)


def lengthened(array: Array, length: int) -> Array:
    """The new part takes no memory until it is written."""
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    as_bytes(longer)[: len(array)] = as_bytes(np.ascontiguousarray(array))
    return longer


def as_bytes(records: Array) -> Array:
    """A view, as [record, byte]. NumPy copies that much faster than field by field."""
    size = records.itemsize * math.prod(records.shape[1:])
    return records.view(np.uint8).reshape(len(records), size)


def taken(records: Array, places: Array) -> Array:
    return as_bytes(records).take(places, axis=0).reshape(-1).view(records.dtype)


def from_bytes(saved: Array, dtype: np.dtype[Any], length: int | None = None) -> Array:
    shape = len(saved) if length is None else length, dtype.itemsize
    check_like("records", saved, np.broadcast_to(np.uint8(0), shape))
    return np.ascontiguousarray(saved).reshape(-1).view(dtype)


class WaitingRoom:
    """Looks after the pool between the kernels' calls."""

    def __init__(self, n_columns: int, n_features: int, n_tracks: int) -> None:
        self.pool = Pool(
            np.zeros(0, EVENT),
            np.zeros((0, n_columns)),
            np.zeros((0, n_features), np.int8),
            np.zeros((0, n_tracks), np.uint32),
            np.zeros(0, np.int32),
            np.zeros(0, np.int32),
            np.zeros(1, np.int32),
            np.zeros(0, ENTRY),
            np.zeros(1, COUNTS),
        )
        self.counts = self.pool.counts[0]
        self.words: dict[int, bytes] = {}  # by slot, for a table with text: its words' keys

    @functools.cached_property
    def bytes_an_event(self) -> int:
        """With its entry in the agenda, and its share of the lists and the index."""
        rows = self.pool[:4]
        return sum(as_bytes(array).shape[1] for array in rows) + ENTRY.itemsize + 16

    def make_room(self, n_events: int, n_entries: int) -> bool:
        """For so many more. True if the pool was replaced."""
        pool = before = self.pool
        if (n_wanted := self.counts["entries"] + n_entries) > len(pool.agenda):
            self.pool = pool = pool._replace(agenda=lengthened(pool.agenda, 3 * n_wanted // 2))
        if n_events > self.counts["free"]:
            n_slots = 3 * len(pool.events) // 2 + n_events
            self._adopt(*(lengthened(array, n_slots) for array in (*pool[:4], pool.ready)))
        return self.pool is not before

    def _adopt(
        self, events: Array, cells: Array, features: Array, keys: Array, ready: Array
    ) -> None:
        free, places = np.zeros(len(events), np.int32), np.zeros(2 * len(events) + 1, np.int32)
        self.pool = Pool(events, cells, features, keys, free, ready, places, *self.pool[-2:])
        self._list_slots()

    def _list_slots(self) -> None:
        """The lowest free slot is used first, so that the highest stay untouched."""
        free = np.flatnonzero(self.pool.events["stage"] == FREE)[::-1]
        self.pool.free[: len(free)], self.counts["free"] = free, len(free)
        _index(self.pool)

    def ready_slots(self) -> Array:
        return self.pool.ready[: self.counts["ready"]]

    def entries_until(self, time: float) -> Array:
        """A copy of what will happen by then, in order."""
        entries = taken(self.pool.agenda, _entries_until(self.pool, time))
        return entries[np.lexsort((entries["rank"], entries["time"]))]

    def release(self, deadline: float) -> int:
        """Let the held events wait again, and say how many they are."""
        slots = np.flatnonzero(self.pool.events["stage"] == HELD)
        self.make_room(0, len(slots))
        _wait_again(self.pool, slots, deadline)
        return len(slots)

    def forget(self, now: float) -> None:
        """Free the events that are long past their deadline, and those that nobody can name."""
        events, stages = self.pool.events, self.pool.events["stage"]
        oldest = self.counts["due"] - max(LEAST_KEPT, self.counts["waiting"])
        is_old = (events["due_number"] < oldest) & (stages >= LEARNED)
        is_over = is_old | ((events["id"] == 0) & (stages == LEARNED))
        slots = np.flatnonzero(is_over & (events["reported_at"] <= now))
        stages[slots] = FREE
        for slot in slots.tolist() if self.words else ():
            self.words.pop(slot, None)
        self.pool.places[:] = 0
        self._list_slots()

    def get_state(self) -> State:
        """The slots in use, numbered afresh."""
        pool, used = self.pool, np.flatnonzero(self.pool.events["stage"] != FREE)
        numbers = np.zeros(len(pool.events), np.int32)  # a stale entry may point anywhere
        numbers[used] = np.arange(len(used))
        agenda = lengthened(pool.agenda[: self.counts["entries"]], self.counts["entries"])
        agenda["slot"] = numbers[agenda["slot"]]
        words = [self.words.get(slot, b"") for slot in used.tolist()] if self.words else []
        return {
            "events": as_bytes(pool.events).take(used, axis=0),
            **{name: getattr(pool, name).take(used, axis=0) for name in Pool._fields[1:4]},
            "ready": numbers[self.ready_slots()],
            "agenda": as_bytes(agenda),
            "n_due": int(self.counts["due"]),
            "words": np.frombuffer(b"".join(words), np.float64),
            "n_words": np.array([len(keys) // 8 for keys in words], np.int64),
        }

    def set_state(self, state: State) -> None:
        events, agenda = from_bytes(state["events"], EVENT), from_bytes(state["agenda"], ENTRY)
        rows, ready = [state[name] for name in Pool._fields[1:4]], state["ready"]
        for saved, own in zip(rows, self.pool[1:4], strict=True):
            check_like("rows", saved, np.empty((len(events), own.shape[1]), own.dtype))
        slots, stages = np.concatenate([ready, agenda["slot"]]), events["stage"]
        is_inside = np.all((slots >= 0) & (slots < len(events)))
        if not is_inside or not np.array_equal(np.sort(ready), np.flatnonzero(stages == READY)):
            raise ValueError("the saved events do not fit their agenda")
        n_waiting = np.count_nonzero(stages == WAITING)
        self.pool.counts[0] = 0, len(agenda), len(ready), n_waiting, state["n_due"]
        self.pool = self.pool._replace(agenda=lengthened(agenda, len(agenda) + 3 * LOT))
        parts = events, *rows, ready.astype(np.int32)
        self._adopt(*(lengthened(part, len(events) + 2 * LOT) for part in parts))
        words = np.split(state["words"], np.cumsum(state["n_words"]))
        self.words = {slot: keys.tobytes() for slot, keys in enumerate(words) if len(keys)}
