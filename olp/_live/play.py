"""What happens to one event, in order.

The clock moves. Labels and deadlines whose time has come take effect. The event reads its ids'
history, is scored, joins the history, and waits. ``replay`` and ``observe`` both run this loop.
"""

from typing import Any, NamedTuple

import numpy as np

from olp._base.jit import helper, int64, kernel
from olp._base.types import Array
from olp._live.clock import DAY, believed, is_silent, present_at, tick, watch
from olp._live.history import (
    BLANK,
    MISSING,
    N_FEATURES,
    N_TRACKS,
    History,
    add_event,
    add_label,
    describe,
    fetch,
    fill_keys,
    find,
)
from olp._live.network import (
    N_HISTORY,
    Network,
    Workspace,
    blended,
    fill_own,
    forward,
    new_workspace,
    sigmoid,
    standardise,
)
from olp._live.waiting import (
    DEADLINE,
    FREE,
    HELD,
    LEARNED,
    NO_LABEL,
    READY,
    WAITING,
    Pool,
    drop_first_entry,
    place_of,
    plan,
    slot_of,
)

RECORDED, REPEATED, CORRECTED = range(3)
# The columns of `Incoming.facts`. A label is NO_LABEL, 0 or 1. With no deadline, the wait is fixed.
TIME, OWN_DEADLINE, FIRST, LABEL, LABEL_AT, SCORE, SLOT = range(7)
N_FACTS = 7


class LiveState(NamedTuple):
    clock: Array  # one record
    feed: Array  # likewise
    latest: Array  # the cells of the latest events, in a ring
    scores: Array  # and their scores
    pool: Pool
    history: History
    network: Network


class Incoming(NamedTuple):
    cells: Array  # [event, column]
    ids: Array
    facts: Array  # [event, TIME and so on]; the loop fills in SCORE, and SLOT if the event is new
    z: Array  # for reasons, these two get each event's inputs and its ids' records; else no rows
    seen: Array


@helper(lean=True, inline=False)
def _count_label(pool: Pool, history: History, slot: int, label: int, time: float) -> None:
    """A label is evidence about its ids as soon as it is known."""
    event, keys = pool.events[slot], pool.keys[slot]
    fetch(history, keys)
    for key in keys:
        place = find(history, key)
        if place != BLANK:
            add_label(history, history.records[place], event, label, time)
    if event["known"] == NO_LABEL:
        event["known_at"] = time
    event["known"] = label


@helper(lean=True)
def _make_ready(pool: Pool, slot: int) -> None:
    pool.events[slot]["stage"], pool.ready[pool.counts[0]["ready"]] = READY, slot
    pool.counts[0]["ready"] += 1


@helper(lean=True, inline=False)
def _happen(stream: LiveState, entry: Any) -> None:
    pool, feed, time, slot = stream.pool, stream.feed[0], entry["time"], entry["slot"]
    event, what = pool.events[slot], entry["rank"] % 4
    if event["stage"] == FREE or event["number"] != entry["rank"] // 4:
        return
    if what == DEADLINE:
        # When an event is learned never depends on its label.
        event["due_number"] = pool.counts[0]["due"]
        pool.counts[0]["due"] += 1
        pool.counts[0]["waiting"] -= 1
        watch(feed, event["known"] != NO_LABEL, sigmoid(event["score"]))
        if is_silent(feed):
            event["stage"] = HELD
            feed["n_held"] += 1
            return
        if event["known"] == NO_LABEL:
            _count_label(pool, stream.history, slot, int64(0), time)
        feed["n_counted"] += 1
        feed["n_positive"] += event["known"]
        if event["stage"] == WAITING:
            _make_ready(pool, slot)
        return
    is_replaced = time >= event["reported_at"] and what != event["reported"]
    is_assumed = not what and time == event["deadline"] and event["known"] == NO_LABEL
    if not (is_replaced or is_assumed or what == event["known"]):
        _count_label(pool, stream.history, slot, what, time)
        feed["is_back"] |= event["stage"] == HELD
        if event["stage"] == READY or event["stage"] == LEARNED:
            feed["n_positive"] += 2 * what - 1
        if event["stage"] == LEARNED:  # it is learned again, as what it really was
            _make_ready(pool, slot)


@helper(lean=True, inline=False)
def _catch_up(stream: LiveState) -> None:
    pool = stream.pool
    while pool.counts[0]["entries"] and pool.agenda[0]["time"] <= stream.clock[0]["now"]:
        _happen(stream, pool.agenda[0])
        drop_first_entry(pool)


@helper(lean=True)
def _report(stream: LiveState, slot: int, label: int, time: float) -> int:
    event = stream.pool.events[slot]
    is_sooner = stream.clock[0]["now"] < event["reported_at"] and time < event["reported_at"]
    if label == event["reported"] and not is_sooner:
        return REPEATED
    status = CORRECTED if event["reported"] == 1 - label else RECORDED
    event["reported"], event["reported_at"] = label, time
    plan(stream.pool, time, slot, label)
    return status


@kernel
def report_labels(stream: LiveState, slots: Array, labels: Array, times: Array) -> Array:
    """What became of each. A time that is NaN is the present."""
    statuses = np.empty(len(slots), np.int64)
    for i in range(len(slots)):
        time = times[i] if times[i] == times[i] else stream.clock[0]["now"]
        statuses[i] = _report(stream, slots[i], labels[i], time)
        _catch_up(stream)
    return statuses


@helper(lean=True, inline=False)
def _score(
    stream: LiveState, new: Incoming, i: int, now: float, kept: tuple[Array, Array], room: Workspace
) -> None:
    """``kept`` gets the event's features and keys."""
    history, network, (features, keys) = stream.history, stream.network, kept
    cells, facts = new.cells[i], new.facts[i]
    # A stray far ahead may be the first event after a pause, so it reads the history as of then.
    time = facts[TIME] if facts[TIME] > now else believed(stream.clock[0], facts[TIME], now)
    fill_keys(history, cells, facts[TIME], keys)
    fetch(history, keys)
    for k in range(N_TRACKS):
        if keys[k]:
            describe(history, k, history.records[find(history, keys[k])], cells, time, features)
        else:
            features[k * N_FEATURES : (k + 1) * N_FEATURES] = MISSING
    first = float(np.float32(facts[FIRST]))  # as the event will keep it
    fill_own(network, cells, facts[TIME], first, room.own)
    standardise(network, features, room.own, room.z)
    second = forward(network.hidden, network.output, room.z, room.sums)
    facts[SCORE] = np.float32(blended(network, first, second))
    if len(new.z):
        for j in range(len(room.z)):
            new.z[i, j] = room.z[j]
        for k in range(N_TRACKS):
            new.seen[i, k] = history.records[find(history, keys[k])]


@helper(lean=True)
def _admit(stream: LiveState, new: Incoming, i: int, wait: float, room: Workspace) -> int:
    """Score a new event, and let it wait in the slot that is returned."""
    cells, name, facts = new.cells[i], new.ids[i], new.facts[i]
    pool, clock, time = stream.pool, stream.clock[0], facts[TIME]
    number, deadline = clock["n_events"], facts[OWN_DEADLINE]
    tick(clock, time, deadline)
    _catch_up(stream)
    now, counts = clock["now"], pool.counts[0]
    counts["free"] -= 1
    counts["waiting"] += 1
    slot = int64(pool.free[counts["free"]])
    event, keys = pool.events[slot], pool.keys[slot]
    _score(stream, new, i, now, (pool.features[slot], keys), room)

    event["number"], event["id"], event["stage"] = number, name, WAITING
    event["time"], event["day"] = time, believed(clock, time, now) // DAY
    # One that comes late has the whole wait, since its label may be as late.
    event["deadline"] = deadline if deadline == deadline else max(time, now) + wait
    event["first"], event["score"] = facts[FIRST], facts[SCORE]
    event["reported"] = event["known"] = event["posted"] = NO_LABEL
    event["reported_at"], event["known_at"], event["due_number"] = -np.inf, 0.0, 0
    ring = number % len(stream.latest)
    for j in range(len(cells)):
        pool.cells[slot, j] = stream.latest[ring, j] = cells[j]
    stream.scores[number % len(stream.scores)] = facts[SCORE] + 0.0 * facts[FIRST]
    if name:
        pool.places[place_of(pool, name)] = slot + 1
    for k in range(N_TRACKS):
        if keys[k]:
            add_event(stream.history, k, keys[k], cells, believed(clock, time, now), event["first"])
    plan(pool, event["deadline"], slot, int64(DEADLINE))
    return slot


@kernel
def play(stream: LiveState, new: Incoming, wait: float, lesson: Array) -> tuple[int, bool]:
    """Play events until a lesson is due, and say how many that was, and whether one is.

    It is due after the event whose number is ``lesson[0]``, or at the time ``lesson[1]``.
    """
    pool, room, clock = stream.pool, new_workspace(stream.network), stream.clock[0]
    for i in range(len(new.ids)):
        facts, slot = new.facts[i], slot_of(pool, new.ids[i])
        if slot >= 0:
            facts[SCORE], facts[SLOT] = pool.events[slot]["score"], -1
        else:
            facts[SLOT] = slot = _admit(stream, new, i, wait, room)
        if facts[LABEL_AT] == facts[LABEL_AT] and facts[LABEL] != NO_LABEL:
            _report(stream, slot, int64(facts[LABEL]), facts[LABEL_AT])
        elif facts[LABEL] == 1:
            _report(stream, slot, int64(1), pool.events[slot]["deadline"])
        if clock["n_events"] >= lesson[0] or clock["now"] >= lesson[1]:
            return i + 1, True
    return len(new.ids), False


@kernel
def presents_at(clock: Array, times: Array) -> Array:
    presents = np.empty(len(times))
    for i in range(len(times)):
        presents[i] = present_at(clock[0], times[i])
    return presents


@kernel
def peek(stream: LiveState, new: Incoming, order: Array, entries: Array) -> None:
    """Score each event as if it came next. ``entries`` is the agenda up to the last of them.

    The entries take effect on the way, and are then undone.
    """
    pool, records, room = stream.pool, stream.history.records, new_workspace(stream.network)
    features, keys = np.empty(N_HISTORY, np.int8), np.empty(N_TRACKS, np.uint32)
    feed, counts = stream.feed.copy(), pool.counts.copy()
    old_events = np.empty(len(entries), pool.events.dtype)
    old_records = np.empty((len(entries), N_TRACKS), records.dtype)
    n_done = 0
    for i in order:
        now = present_at(stream.clock[0], new.facts[i, TIME])
        while n_done < len(entries) and entries[n_done]["time"] <= now:
            slot = entries[n_done]["slot"]
            old_events[n_done] = pool.events[slot]
            for k in range(N_TRACKS):
                old_records[n_done, k] = records[find(stream.history, pool.keys[slot, k])]
            _happen(stream, entries[n_done])
            n_done += 1
        _score(stream, new, i, now, (features, keys), room)
    for done in range(n_done - 1, -1, -1):
        slot = entries[done]["slot"]
        pool.events[slot] = old_events[done]
        for k in range(N_TRACKS):
            records[find(stream.history, pool.keys[slot, k])] = old_records[done, k]
    stream.feed[0], pool.counts[0] = feed[0], counts[0]
