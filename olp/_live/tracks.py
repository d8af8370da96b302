"""Which tracks the history keeps. They begin as a guess, and are then chosen by evidence.

The second stage measures the loss that each group of features spares on rows that it has not
learned. At each review the idlest tracks give way to relatives of the best.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from olp._base.state import State, check_like
from olp._base.types import Array
from olp._live.clock import DAY
from olp._live.history import (
    AMOUNT,
    N_AMOUNTS,
    N_GROUPS,
    N_SCALES,
    N_TRACKS,
    RECORD,
    History,
    move_records,
)
from olp._live.waiting import as_bytes, from_bytes

FEWEST_RECORDS, MOST_RECORDS = 2**14, 2**21  # 2 and 256 MiB
HOURS, QUARTER_HOURS = 24, 96
FEW_VALUES = 20  # a column of whole numbers with more may be one of ids
N_ON_TRIAL = 2  # new tracks at one review
LEAST_ROWS, TRIAL_SHARE = 2000, 0.15  # a group is judged once it has seen this share of the rows
IDLE = 0.1  # of the best track's gain
RETRY = 8  # a dropped track may return when the stream is this many times as long


class Track(NamedTuple):
    columns: tuple[int, ...]
    day_parts: int = 0


class Candidates(NamedTuple):
    """What the latest rows say of the columns, before any label is known."""

    ids: dict[int, float]  # how much each looks like an id, from 1 down
    amounts: list[int]  # the likeliest first
    has_hours: bool


def candidates(kinds: Sequence[str], clock: int, sample: Array) -> Candidates:
    ids, amounts = {}, {}
    for j, kind in enumerate(kinds):
        values = np.unique(sample[~np.isnan(sample[:, j]), j])
        is_whole = np.array_equal(values, np.floor(values))
        if kind == "category" or (kind == "number" and is_whole and len(values) > FEW_VALUES):
            ids[j] = np.log(len(values) + 2.0) * (1.0 if kind == "category" else 0.7)
        if kind == "number" and (len(values) > 2 or len(sample) < FEW_VALUES):
            amounts[j] = is_whole, -len(values)
    ids = {j: ids[j] / max(ids.values()) for j in sorted(ids, key=lambda j: -ids[j])}
    has_hours = bool(np.any(sample[:, clock] % DAY)) or not len(sample)
    return Candidates(ids, sorted(amounts, key=amounts.__getitem__), has_hours)


def _joint(*columns: int, day_parts: int = 0) -> Track:
    return Track(tuple(sorted(set(columns))), day_parts)


def first_guess(found: Candidates) -> list[Track]:
    """The whole stream, the likeliest ids, who meets whom and when, and repeats of an event."""
    ids = list(found.ids)
    tracks = [Track(()), *map(_joint, ids[:3]), _joint(*ids[:2])]
    tracks.append(_joint(*ids[:2], day_parts=QUARTER_HOURS * found.has_hours))
    tracks += [_joint(*ids, *found.amounts), *map(_joint, ids[3:5])]
    tracks += itertools.starmap(_joint, itertools.combinations(ids[:3], 2))
    return list(dict.fromkeys(tracks))[:N_TRACKS]


def _promises(found: Candidates, gains: dict[Track, float]) -> dict[Track, float]:
    """Tracks to try, each with a guess at its worth. ``gains`` are shares of the best."""
    promises = defaultdict(float, {_joint(j): 0.6 * weight for j, weight in found.ids.items()})
    for (columns, day_parts), gain in gains.items():
        for j, weight in found.ids.items() if 0 < len(columns) < 3 else ():
            promises[_joint(*columns, j, day_parts=day_parts)] += 0.5 * gain * weight
        for fewer in itertools.combinations(columns, len(columns) - 1) if columns else ():
            promises[Track(fewer, day_parts)] += 0.5 * gain / len(columns)
        for parts in (0, HOURS, QUARTER_HOURS) if found.has_hours else ():
            promises[Track(columns, parts)] += (0.6 if day_parts else 0.2) * gain
    return promises


class Tracks:
    """Looks after the history between the kernels' calls."""

    def __init__(self, n_columns: int) -> None:
        self.history = History(
            np.zeros(FEWEST_RECORDS, RECORD),
            np.zeros(1, np.int64),
            np.zeros(N_TRACKS, np.int64),
            np.full((N_TRACKS, n_columns + 1), -1),
            np.zeros(N_TRACKS, np.int64),
            np.full((N_TRACKS, N_AMOUNTS), -1),
            np.full(N_SCALES, DAY),
            np.ones((N_TRACKS, N_SCALES)),
        )
        self.began = np.zeros(N_TRACKS)  # by the clock's `elapsed`
        self.dropped: dict[Track, int] = {}  # with the event at which each was

    def in_use(self) -> dict[Track, int]:
        """Each track, and its place."""
        history = self.history
        return {
            Track(tuple(columns[columns >= 0].tolist()), int(history.day_parts[k])): k
            for k, columns in enumerate(history.columns)
            if history.salts[k]
        }

    def set_scales(self, wait: float, gap: float) -> None:
        """An hour, a day, a week and a month, unless labels come sooner or events seldom."""
        unit = max(min(wait, DAY), 20 * gap)
        longest = 30 * max(unit, DAY)
        self.history.scales[:] = unit / 24, unit, 7 * np.sqrt(unit * longest / 30), longest

    def warm(self, elapsed: float) -> None:
        ages = np.divide.outer(elapsed - self.began, self.history.scales)
        self.history.warmth[:] = -np.expm1(-0.03 - ages)

    def make_room(self, n_events: int, now: float) -> bool:
        """True if the table was replaced."""
        n_records = len(self.history.records)
        is_full = 2 * (self.history.n_used[0] + n_events * N_TRACKS // 2) > n_records
        if is_full and n_records < MOST_RECORDS:
            self._move(2 * n_records, np.ones(N_TRACKS, bool), now)
        return len(self.history.records) > n_records

    def _move(self, n_records: int, is_kept: Array, now: float) -> None:
        old, self.history.n_used[0] = self.history.records, 0
        self.history = self.history._replace(records=np.zeros(n_records, RECORD))
        move_records(old, self.history, is_kept, now)

    def review(self, found: Candidates, gains: Array, clock: np.void) -> Array:
        """Marks the groups whose meaning changes, as [track, group].

        ``gains`` is the loss that each group spares a row, or NaN if it is too early to say.
        """
        in_use, n_events = self.in_use(), int(clock["n_events"])
        judged = {t: np.nansum(gains[k]) for t, k in in_use.items() if not np.isnan(gains[k, 0])}
        wanted = self._choose(found, judged, n_events) if judged or self.dropped else None
        wanted = first_guess(found) if wanted is None else wanted

        history, is_new = self.history, np.ones((N_TRACKS, N_GROUPS), bool)
        is_new[[k for track, k in in_use.items() if track in wanted]] = False
        fresh = [track for track in wanted if track not in in_use]
        for k, track in itertools.zip_longest(np.flatnonzero(is_new[:, 0]), fresh):
            history.salts[k], history.columns[k], history.amounts[k] = 0, -1, -1
            if track is not None:
                history.salts[k], self.began[k] = n_events * N_TRACKS + k + 1, clock["elapsed"]
                history.columns[k, : len(track.columns)], history.day_parts[k] = track
        if is_new[list(in_use.values()), 0].any():
            self._move(len(history.records), ~is_new[:, 0], clock["now"])

        floor = IDLE**2 * max(judged.values(), default=0.0)
        for track, k in self.in_use().items():
            amounts = [j for j in found.amounts if j not in track.columns]
            for a in self._change_amounts(k, amounts, gains[k, AMOUNT:] < floor):
                is_new[k, AMOUNT + a] = True
        return is_new

    def _choose(self, found: Candidates, judged: dict[Track, float], n_events: int) -> list[Track]:
        best = max([*judged.values(), 1e-12])
        shares = {track: max(gain / best, 0.0) for track, gain in judged.items()}
        self.dropped = {track: n for track, n in self.dropped.items() if RETRY * n > n_events}
        promises, kept = _promises(found, shares), list(self.in_use())
        fresh = [track for track in promises if track not in kept and track not in self.dropped]
        fresh.sort(key=lambda track: (-promises[track], track))
        n_trials = max(N_ON_TRIAL - (len(kept) - len(judged)), 0)
        fresh = [track for track in fresh[:n_trials] if promises[track] > IDLE]
        idle = sorted((t for t in judged if shares[t] < IDLE), key=judged.__getitem__)
        for track in idle[: max(len(kept) + len(fresh) - N_TRACKS, 0)]:
            kept.remove(track)
            self.dropped[track] = n_events
        return (kept + fresh)[:N_TRACKS]

    def _change_amounts(self, k: int, amounts: list[int], is_idle: Array) -> list[int]:
        """Fill the track's vacancies, and give an idle amount's place to the next in turn."""
        own, records, changed = self.history.amounts[k], self.history.records, []
        for a in range(N_AMOUNTS):
            turn = amounts.index(own[a]) + 1 if own[a] in amounts else 0
            others = [j for j in amounts[turn:] + amounts[:turn] if j not in own]
            if others and (is_idle[a] or not turn):
                if own[a] >= 0:
                    its = np.flatnonzero(records["track"] == k)
                    for name in ("n_amounts", "usual", "spread", "excess"):
                        records[name][its, a] = 0.0
                own[a] = others[0]
                changed.append(a)
        return changed

    def get_state(self) -> State:
        history, used = self.history, np.flatnonzero(self.history.records["key"])
        return {
            "n_records": len(history.records),
            "places": used.astype(np.uint32),
            "records": as_bytes(history.records).take(used, axis=0),
            **{name: getattr(history, name).copy() for name in History._fields[2:]},
            "began": self.began.copy(),
            "dropped": [[n, parts, *columns] for (columns, parts), n in self.dropped.items()],
        }

    def set_state(self, state: State) -> None:
        n_records, n_columns = state["n_records"], self.history.columns.shape[1] - 1
        for name in History._fields[2:]:
            check_like(name, state[name], getattr(self.history, name))
            getattr(self.history, name)[:] = state[name]
        columns, amounts = self.history.columns, self.history.amounts
        is_inside = max(columns.max(), amounts.max()) < n_columns and columns[:, -1].max() < 0
        if not is_inside or n_records.bit_count() != 1 or n_records > MOST_RECORDS:
            raise ValueError("the saved history does not fit the model's columns")
        records = np.zeros(n_records, RECORD)
        as_bytes(records)[state["places"]] = as_bytes(from_bytes(state["records"], RECORD))
        self.history = self.history._replace(records=records)
        self.history.n_used[0], self.began[:] = len(state["places"]), state["began"]
        self.dropped = {Track(tuple(rest), parts): n for n, parts, *rest in state["dropped"]}
