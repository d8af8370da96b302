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
    BLANK,
    N_AMOUNTS,
    N_GROUPS,
    N_SCALES,
    N_TRACKS,
    RECORD,
    History,
    blank_record,
    fill_index,
)
from olp._live.waiting import LOT, as_bytes, from_bytes, lengthened

MOST_RECORDS = 2**21  # 288 MiB, with their index
DAY_PARTS = (0, 24, 96, 288)
MOST_IDS = 24  # columns that are tried
FIRST_EVENTS = 2**12  # after which the guess stands until there is evidence
LONG_STREAM = 2**16  # events
FEW_VALUES = 20  # a column of whole numbers with more may be one of ids
N_ON_TRIAL = 2  # new tracks at one review
# A group is judged once it has seen labels worth so many nats, and this share of all the rows.
LEAST_EVIDENCE, TRIAL_SHARE = 4000.0, 0.15
# Of the best track's gain: below these, a track gives way to a trial, or goes in any case.
IDLE, USELESS = 0.25, 0.01
LEAST_PROMISE = 0.1
RETRY = 4  # a dropped track may return when the stream is this many times as long


class Track(NamedTuple):
    columns: tuple[int, ...]
    day_parts: int = 0


class Candidates:
    """What the latest rows say of the columns, without any label."""

    def __init__(self, kinds: Sequence[str], clock: int, sample: Array) -> None:
        sizes, amounts = {}, {}
        for j, kind in enumerate(kinds):
            values = np.unique(sample[~np.isnan(sample[:, j]), j])
            is_whole = np.array_equal(values, np.floor(values))
            if kind == "category" or (kind == "number" and is_whole and len(values) > FEW_VALUES):
                sizes[j] = np.log(len(values) + 2.0) * (1.0 if kind == "category" else 0.7)
                sizes[j] /= 1 + (len(values) == len(sample) > 1000)  # perhaps the event's own id
            if kind == "number" and (len(values) > 2 or len(sample) < FEW_VALUES):
                amounts[j] = is_whole, -len(values)
        likeliest = sorted(sizes, key=lambda j: -sizes[j])[:MOST_IDS]
        self.ids = {j: sizes[j] / sizes[likeliest[0]] for j in likeliest}  # weights, from 1 down
        self.amounts = sorted(amounts, key=amounts.__getitem__)
        self.has_hours = bool(np.any(sample[:, clock] % DAY)) or not len(sample)
        self._whole = Track(tuple(j for j, k in enumerate(kinds) if k in ("category", "number")))
        self._implied = {j: _implied_by(j, sample) for j in self.ids}

    def joint(self, *columns: int, day_parts: int = 0) -> Track:
        """Without the columns that another implies, as a product does its maker."""
        kept = sorted(set(columns))
        for j in kept[::-1]:
            if any(j in self._implied.get(other, ()) for other in kept if other != j):
                kept.remove(j)
        return Track(tuple(kept), day_parts * self.has_hours)

    def first_guess(self) -> list[Track]:
        """The whole stream, the likeliest ids, who meets whom and when, and repeats of an event."""
        singles = list(map(self.joint, self.ids))
        joined = itertools.starmap(self.joint, itertools.combinations(list(self.ids)[:4], 2))
        pairs = [track for track in joined if len(track.columns) == 2]
        tracks = [Track(()), *singles[:3], *pairs[:1]]
        tracks.append(self.joint(*tracks[-1].columns, day_parts=DAY_PARTS[2]))
        tracks += [self._whole, *singles[3:5], *pairs[1:]]
        return list(dict.fromkeys(tracks))[:N_TRACKS]

    def promises(self, gains: dict[Track, float]) -> dict[Track, float]:
        """Tracks to try, each with a guess at its worth. ``gains`` are shares of the best."""
        promises = defaultdict(float, {Track((j,)): 0.6 * w * w for j, w in self.ids.items()})
        promises |= {track: max(promises[track], 0.3) for track in self.first_guess()}
        for (columns, day_parts), gain in gains.items():
            for j, weight in self.ids.items() if 0 < len(columns) < 3 else ():
                promises[self.joint(*columns, j, day_parts=day_parts)] += 0.5 * gain * weight
            for fewer in itertools.combinations(columns, len(columns) - 1) if columns else ():
                promises[Track(fewer, day_parts)] += 0.5 * gain / len(columns)
            for parts in DAY_PARTS if self.has_hours else ():
                promises[Track(columns, parts)] += (0.6 if day_parts else 0.2) * gain
        return promises


def _implied_by(j: int, sample: Array) -> set[int]:
    """The columns that hardly ever differ between rows which share column j."""
    rows = sample[sample[:, j].argsort(kind="stable")]
    are_same = rows[1:] == rows[:-1]
    are_same = are_same[are_same[:, j]]
    is_implied = are_same.sum(axis=0) >= max(0.99 * len(are_same), FEW_VALUES)
    return set(np.flatnonzero(is_implied).tolist())


class Tracks:
    """Looks after the history between the kernels' calls."""

    def __init__(self, n_columns: int) -> None:
        self.history = History(
            blank_record(),
            np.empty(0),  # these two until `make_room`
            np.empty(0),
            np.ones(1, np.int64),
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
        """Twenty minutes, a day, a week and a month, unless labels come sooner or events seldom."""
        unit = max(min(wait, DAY), 20 * gap)
        longest = 30 * max(unit, DAY)
        self.history.scales[:] = unit / 72, unit, 7 * np.sqrt(unit * longest / 30), longest

    def warm(self, elapsed: float) -> None:
        ages = np.divide.outer(elapsed - self.began, self.history.scales)
        self.history.warmth[:] = -np.expm1(-0.03 - ages)

    def make_room(self, now: float) -> bool:
        """For all that may come before the next lesson. True if the table was replaced."""
        used, n_more = self._used, LOT * N_TRACKS
        if len(used) + n_more > MOST_RECORDS:  # the quarter with the fewest recent events goes
            ages = np.abs(now - used["seen_at"]) / self.history.scales[-1]
            worth = np.log(used["counts"][1:, -1]) - ages[1:]
            is_kept = np.ones(len(used), bool)
            is_kept[1 + worth.argsort(kind="stable")[: len(used) // 4]] = False
            self._keep(is_kept)
        if len(self._used) + n_more <= len(self.history.records):
            return False
        self._adopt(self._used, 2 << (len(self._used) + n_more).bit_length())
        return True

    @property
    def _used(self) -> Array:
        return self.history.records[: self.history.n_used[0]]

    def _keep(self, is_kept: Array) -> None:
        rows, is_kept[BLANK] = as_bytes(self.history.records), True
        self.history.n_used[0] = n_kept = np.count_nonzero(is_kept)
        rows[:n_kept] = rows.take(np.flatnonzero(is_kept), axis=0)
        self.history.directory[:] = 0
        fill_index(self.history)

    def _adopt(self, used: Array, length: int) -> None:
        records = lengthened(used, min(length, MOST_RECORDS))
        index, self.history.n_used[0] = np.zeros((2 * len(records), 2), np.uint32), len(used)
        self.history = History(records, records.view(np.uint64), index, *self.history[3:])
        fill_index(self.history)

    def review(self, found: Candidates, gains: Array, clock: np.void) -> Array:
        """Marks the groups whose meaning changes, as [track, group].

        ``gains`` is the loss that each group spares a row, or NaN if it is too early to say.
        """
        in_use, n_events = self.in_use(), int(clock["n_events"])
        # A track shows its worth only on events that found labels in it, and are due themselves.
        is_young = clock["elapsed"] - self.began < 2 * clock["wait"] + 3 * self.history.scales[1]
        gains = np.where(is_young[:, None], np.nan, gains)
        judged = {t: np.nansum(gains[k]) for t, k in in_use.items() if not np.isnan(gains[k, 0])}
        is_early = n_events < FIRST_EVENTS
        wanted = found.first_guess() if is_early else self._choose(found, judged, n_events)

        history, is_new = self.history, np.ones((N_TRACKS, N_GROUPS), bool)
        is_new[[k for track, k in in_use.items() if track in wanted]] = False
        fresh = [track for track in wanted if track not in in_use]
        for k, track in itertools.zip_longest(np.flatnonzero(is_new[:, 0]), fresh):
            history.salts[k], history.columns[k], history.amounts[k] = 0, -1, -1
            if track is not None:
                history.salts[k], self.began[k] = n_events * N_TRACKS + k + 1, clock["elapsed"]
                history.columns[k, : len(track.columns)], history.day_parts[k] = track
        if is_new[list(in_use.values()), 0].any():
            self._keep(~is_new[self._used["track"], 0])

        floor = USELESS * max(judged.values(), default=0.0)
        for track, k in self.in_use().items():
            amounts = [j for j in found.amounts if j not in track.columns]
            for a in self._change_amounts(k, amounts, gains[k, AMOUNT:] < floor):
                is_new[k, AMOUNT + a] = True
        return is_new

    def _choose(self, found: Candidates, judged: dict[Track, float], n_events: int) -> list[Track]:
        best, kept = max([*judged.values(), 1e-12]), list(self.in_use())
        shares = {track: max(gain / best, 0.0) for track, gain in judged.items()}
        self.dropped = {track: n for track, n in self.dropped.items() if RETRY * n > n_events}
        promises = found.promises(shares)
        fresh = [track for track in promises if track not in kept and track not in self.dropped]
        fresh.sort(key=lambda track: (-promises[track], track))
        fresh = fresh[: max(N_ON_TRIAL - (len(kept) - len(judged)), 0)]

        # Evidence is noisy, and an id's worth grows with its history, so promise counts too.
        worth = {track: share + 0.25 * promises[track] for track, share in shares.items()}
        idle = sorted((track for track in judged if shares[track] < IDLE), key=worth.__getitem__)
        is_long = n_events > LONG_STREAM and best > 1e-12
        if not is_long:
            idle = [track for track in idle if track not in found.first_guess()[1:4]]
        dropped = [t for t in idle if is_long and shares[t] < USELESS and worth[t] < LEAST_PROMISE]
        idle = [track for track in idle if track not in dropped]
        for track in fresh:
            is_full = len(kept) - len(dropped) == N_TRACKS
            if promises[track] > max([LEAST_PROMISE, *(worth[t] for t in idle[:is_full])]):
                if is_full and not idle:
                    break
                dropped += [idle.pop(0)] if is_full else []
                kept.append(track)
        self.dropped |= dict.fromkeys(dropped, n_events)
        return [track for track in kept if track not in dropped]

    def _change_amounts(self, k: int, amounts: list[int], is_idle: Array) -> list[int]:
        """Fill the track's vacancies, and give an idle amount's place to the next in turn."""
        own, records, changed = self.history.amounts[k], self._used, []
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
        return {
            "records": as_bytes(self._used).copy(),
            **{name: getattr(self.history, name).copy() for name in History._fields[4:]},
            "began": self.began.copy(),
            "dropped": [[n, parts, *columns] for (columns, parts), n in self.dropped.items()],
        }

    def set_state(self, state: State) -> None:
        for name in History._fields[4:]:
            check_like(name, state[name], getattr(self.history, name))
            getattr(self.history, name)[:] = state[name]
        columns, used = self.history.columns, from_bytes(state["records"], RECORD)
        highest = max(columns.max(), self.history.amounts.max())
        if highest >= columns.shape[1] - 1 or columns[:, -1].max() >= 0 or not len(used):
            raise ValueError("the saved history does not fit the model's columns")
        self._adopt(used, 1 << (len(used) + LOT * N_TRACKS).bit_length())
        self.began[:] = state["began"]
        self.dropped = {Track(tuple(rest), parts): n for n, parts, *rest in state["dropped"]}
