"""The scores as they were given, with their labels once the events are due.

A histogram for each week covers the whole stream. Budgets need single events, so a ledger also
holds the latest of those.
"""

from typing import NamedTuple

import numpy as np

from olp._base.state import State, check_like
from olp._base.types import Array
from olp._live.waiting import HELD, NO_LABEL, WAITING, Pool, lengthened, taken
from olp._tables.columns import Columns

REACH, BINS_A_UNIT = 16, 32  # of log-odds
N_BINS = 2 * REACH * BINS_A_UNIT
MIDDLES = (np.arange(N_BINS) + 0.5) / BINS_A_UNIT - REACH
CHANCES = 1 / (1 + np.exp(-MIDDLES))
MAX_WEEKS = 520
LEDGER_BYTES, MAX_ID_COLUMNS = 2**24, 16


class ScoreLedger(NamedTuple):
    days: Array
    scores: Array
    labels: Array  # NO_LABEL for an event that is not judged
    ids: Array  # [event, column]: 32 bits of each cell; 0 if it is missing


def bins_of(scores: Array) -> Array:
    places: Array = (scores.astype(float) + REACH) * BINS_A_UNIT
    return places.clip(0, N_BINS - 1).astype(np.intp)


def week_of(days: Array) -> Array:
    """Weeks begin on Monday."""
    return (days.astype(np.int64) + 3) // 7


class Scoreboard:
    def __init__(self, columns: Columns) -> None:
        kinds = {"category": 0, "empty": 1, "number": 2}
        usable = [j for j, kind in enumerate(columns.kinds) if kind in kinds]
        self.id_columns = sorted(usable, key=lambda j: kinds[columns.kinds[j]])[:MAX_ID_COLUMNS]
        self.total = np.zeros((2, N_BINS), np.int64)  # [label, bin]
        self.weeks: dict[int, Array] = {}
        self.n_unranked = 0  # due events that were scored before there was a model
        self.n_late = 0  # labels that came or changed after their event was judged
        ids = np.zeros((0, len(self.id_columns)), np.uint32)
        self.ledger = ScoreLedger(np.zeros(0, "i4"), np.zeros(0, "f4"), np.zeros(0, "i1"), ids)
        self.n_entered = 0  # the ledger is a ring, by the events' `due_number`

    @property
    def _ring(self) -> int:
        return LEDGER_BYTES // (9 + 4 * len(self.id_columns))

    @property
    def has_dropped_events(self) -> bool:
        return self.n_entered > self._ring

    def post(self, pool: Pool, slots: Array) -> None:
        """Bring due events up to date. Doing so twice, or sooner, changes nothing."""
        events = taken(pool.events, slots)
        pool.events["posted"][slots] = events["known"]
        is_new, is_ranked = events["posted"] == NO_LABEL, ~np.isnan(events["first"])
        is_changed = events["posted"] != events["known"]
        self.n_unranked += int(np.count_nonzero(is_new & ~is_ranked))
        self.n_late += int(np.count_nonzero(is_changed & ~is_new))
        if not len(rows := np.flatnonzero(is_changed & is_ranked)):
            return
        events, slots = taken(events, rows), slots[rows]
        bins, weeks = bins_of(events["score"]), week_of(events["day"])
        for week in set(weeks.tolist()):
            own = weeks == week
            change = _histogram(events["known"][own], bins[own])
            change -= _histogram(events["posted"][own], bins[own])
            self.total += change
            self.weeks[week] = self.weeks.get(week, 0) + change
        while len(self.weeks) > MAX_WEEKS:
            del self.weeks[min(self.weeks)]
        lines = events["day"], events["score"], events["known"], self._ids(pool, slots)
        self._enter(events["due_number"], ScoreLedger(*lines))

    def _ids(self, pool: Pool, slots: Array) -> Array:
        cells = pool.cells.take(slots, axis=0).take(self.id_columns, axis=1) + 0.0
        bits = cells.view(np.uint64)
        mixed = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E37_79B9_7F4A_7C15) >> np.uint64(32)
        return np.asarray((mixed.astype(np.uint32) | 1) * (cells == cells))

    def _enter(self, numbers: Array, lines: ScoreLedger) -> None:
        n_entered = max(self.n_entered, int(numbers.max()) + 1)
        if len(self.ledger.days) < min(n_entered, self._ring):
            length = min(2 * n_entered, self._ring)
            self.ledger = ScoreLedger(*(lengthened(part, length) for part in self.ledger))
        passed = np.arange(max(self.n_entered, n_entered - self._ring), n_entered)
        self.ledger.labels[passed % self._ring], self.n_entered = NO_LABEL, n_entered
        kept = np.flatnonzero(numbers >= n_entered - self._ring)
        places = numbers[kept] % self._ring
        for part, values in zip(self.ledger, lines, strict=True):
            part[places] = values.take(kept, axis=0)

    def whole_days(self, pool: Pool) -> ScoreLedger:
        """The ledger's events, and those of the same days that took a place in a budget too."""
        known = ScoreLedger(*(part[: self.n_entered] for part in self.ledger))
        is_judged = known.labels != NO_LABEL
        if self.has_dropped_events:  # the oldest day has lost some of its events
            is_judged &= known.days > known.days[is_judged].min(initial=2**31 - 1)
        stages, events = pool.events["stage"], pool.events
        others = np.flatnonzero((stages == WAITING) | (stages == HELD))
        others = others[np.isin(events["day"][others], np.unique(known.days[is_judged]))]
        lines = (events[name][others] for name in ("day", "score", "posted"))
        pairs = zip(known, (*lines, self._ids(pool, others)), strict=True)
        return ScoreLedger(*(np.concatenate([part[is_judged], more]) for part, more in pairs))

    def get_state(self) -> State:
        weeks = sorted(self.weeks)
        return {
            "id_columns": list(self.id_columns),
            "total": self.total.copy(),
            "weeks": weeks,
            "histograms": np.array([self.weeks[w] for w in weeks], np.int64).reshape(-1, 2, N_BINS),
            "n_unranked": self.n_unranked,
            "n_late": self.n_late,
            "n_entered": self.n_entered,
            **{name: part[: self.n_entered].copy() for name, part in self.ledger._asdict().items()},
        }

    def set_state(self, state: State) -> None:
        check_like("total", state["total"], self.total)
        self.total[:] = state["total"]
        self.id_columns = list(state["id_columns"])
        self.weeks = dict(zip(state["weeks"], np.array(state["histograms"]), strict=True))
        self.n_unranked, self.n_late = state["n_unranked"], state["n_late"]
        self.ledger = ScoreLedger(*(np.array(state[name]) for name in ScoreLedger._fields))
        self.n_entered = state["n_entered"]


def _histogram(labels: Array, bins: Array) -> Array:
    """[label, bin], without the rows that have NO_LABEL."""
    counts = np.bincount((labels.astype(np.intp) + 1) * N_BINS + bins, minlength=3 * N_BINS)
    return counts.reshape(3, N_BINS)[1:]
