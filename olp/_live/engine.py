"""All that a LiveModel has learned, and what it does between events.

Lessons, reviews and forgetting fall at points that the stream alone fixes, so any cutting of it
gives the same scores.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from olp._base.jit import DirectCalls
from olp._base.state import State, check_like
from olp._base.threads import DeferredInterrupt
from olp._base.types import Array
from olp._live import play
from olp._live.clock import CLOCK, DAY, FEED
from olp._live.first_stage import FirstStage, Piece
from olp._live.history import MISSING, N_TRACKS, RECORD
from olp._live.network import GROUP_OF, N_HISTORY, SecondStage, learn_events
from olp._live.play import (
    FIRST,
    LABEL,
    N_FACTS,
    OWN_DEADLINE,
    SCORE,
    SLOT,
    TIME,
    Incoming,
    LiveState,
)
from olp._live.scoreboard import BINS_A_UNIT, CHANCES, MIDDLES, N_BINS, Scoreboard, bins_of
from olp._live.tracks import LEAST_EVIDENCE, TRIAL_SHARE, Candidates, Tracks
from olp._live.waiting import (
    FREE,
    LEARNED,
    LOT,
    NO_LABEL,
    WAITING,
    WaitingRoom,
    as_bytes,
    from_bytes,
    slots_of,
)
from olp._models.calibration import Calibration
from olp._tables.columns import Field

MAX_WAITING_BYTES = 4 * 2**30
_N_LATEST, _N_SCORES = 2048, 2**16
_LESSON_ROWS = 2**14  # that are copied at a time
_FORGET_EVERY = 2**15  # due events

Explain = Callable[[range, Incoming], None]  # takes the rows of a call that were just scored


def new_facts(n_events: int) -> Array:
    facts = np.full((n_events, N_FACTS), np.nan)
    facts[:, LABEL] = NO_LABEL
    return facts


class Engine:
    """``wait`` is in seconds, or NaN if each event has its own deadline."""

    def __init__(self, first: FirstStage, wait: float, seed: int) -> None:
        n_columns = len(first.columns.names)
        self.first, self.wait = first, wait
        self.second, self.tracks = SecondStage(n_columns, seed), Tracks(n_columns)
        self.room = WaitingRoom(n_columns, N_HISTORY, N_TRACKS)
        self.board = Scoreboard(first.columns)
        self._clock, self._feed = np.zeros(1, CLOCK), np.zeros(1, FEED)
        self.clock, self.feed = self._clock[0], self._feed[0]
        self.clock["wait"] = DAY if math.isnan(wait) else wait
        self.latest, self.scores = (
            np.zeros((_N_LATEST, n_columns)),
            np.full(_N_SCORES, np.nan, "f4"),
        )
        self.lesson = np.array([1.0, np.inf])  # when the next is due; see `play`
        self.review_at = self.forgot_at = 0
        self._one = np.zeros(1, np.uint64), new_facts(1), *self._details(0)
        self.tracks.make_room(0.0)
        self._review()
        self._make_room()

    @property
    def max_waiting(self) -> int:
        return MAX_WAITING_BYTES // self.room.bytes_an_event

    def _bind(self) -> None:
        """Point the kernels' tuple at the arrays, after any has been replaced."""
        own = self._clock, self._feed, self.latest, self.scores
        self.stream = LiveState(*own, self.room.pool, self.tracks.history, self.second.network)
        self._direct = DirectCalls()

    def _make_room(self, n_labels: int = 0) -> None:
        """For all that may come before the next lesson."""
        if self.room.make_room(LOT, 2 * LOT + n_labels) or not hasattr(self, "stream"):
            self._bind()
        self._is_nearly_full = bool(self.room.counts["waiting"] + LOT >= self.max_waiting)

    def check_room(self, facts: Array) -> None:
        """Refuse events of which too many would wait at once."""
        if self.room.counts["waiting"] + len(facts) <= self.max_waiting:
            return
        events, times = self.room.pool.events, np.sort(facts[:, TIME])
        own = np.where(
            np.isnan(facts[:, OWN_DEADLINE]), facts[:, TIME] + self.wait, facts[:, OWN_DEADLINE]
        )
        deadlines = np.sort(np.append(events["deadline"][events["stage"] == WAITING], own))
        n_come = self.room.counts["waiting"] + np.arange(1, len(times) + 1)
        if (most := np.max(n_come - deadlines.searchsorted(times, "right"))) > self.max_waiting:
            raise ValueError(
                f"{most:,} events would wait at once. At {self.room.bytes_an_event} bytes each, "
                f"the limit is {self.max_waiting:,}. Use a shorter wait, or split the stream."
            )

    # Events and labels

    def _details(self, n_events: int) -> tuple[Array, Array]:
        z = np.zeros((n_events, self.second.network.hidden.shape[1]), np.float32)
        return z, np.zeros((n_events, N_TRACKS), RECORD)

    def play(
        self, pieces: Iterable[Piece], ids: Array, facts: Array, explain: Explain | None = None
    ) -> None:
        """Fills in the facts' scores. ``explain`` meets events before the model learns again."""
        for first, rows, cells in pieces:
            start = 0
            while start < len(cells):
                # The first stage must not score rows that come after its next lesson.
                own = facts[first + start : first + len(cells)]
                own = own[: max(int(self.lesson[0] - self.clock["n_events"]), 1)]
                own = own[: np.append(own[:, TIME] >= self.lesson[1], True).argmax() + 1]
                stop = start + len(own)
                own[:, FIRST] = self.first.log_odds(rows[start:stop])
                details = self._details(len(own) if explain else 0)
                new = Incoming(cells[start:stop], ids[first + start : first + stop], own, *details)
                with DeferredInterrupt():
                    self._make_room()
                    n_played, is_due = play.play(self.stream, new, self.wait, self.lesson)
                    if rows is not cells:
                        words = self.first.words_of(rows[start : start + n_played])
                        pairs = zip(own[:n_played, SLOT].astype(int).tolist(), words, strict=True)
                        self.room.words |= {slot: keys for slot, keys in pairs if slot >= 0}
                    if explain:
                        explain(range(first + start, first + start + n_played), new)
                    if is_due:
                        self._teach()
                start += n_played

    def observe_dict(self, X: dict[Any, Any], name: int, deadlines: Field | None) -> float | None:
        """As ``play`` would, in a few microseconds. None leaves an unusual event to that."""
        if (event := self.first.read_dict(X)) is None:
            return None
        time = deadline = event.cells[self.first.columns.clock]
        if deadlines is not None:
            deadline = deadlines.notation.microseconds(X.get(deadlines.name)) / 1e6
        if not time <= deadline < math.inf or self._is_nearly_full:
            return None
        row, (ids, facts, z, seen) = np.array([event.cells], np.float64), self._one
        deadline = math.nan if deadlines is None else deadline
        ids[0], facts[0, TIME], facts[0, OWN_DEADLINE] = name, time, deadline
        facts[0, FIRST] = self.first.log_odds_of_one(row)
        arguments = self.stream, Incoming(row, ids, facts, z, seen), self.wait, self.lesson
        is_due = self._direct.prepared(play.play, arguments)(*arguments)[1]
        if facts.item(SLOT) >= 0:
            self.first.accept(event)
        if is_due:
            with DeferredInterrupt():
                self._teach()
        return float(facts.item(SCORE))

    def slots_of(self, names: Array) -> Array:
        return slots_of(self.room.pool, names)

    def label(self, slots: Array, labels: Array, times: Array) -> Array:
        self._make_room(len(slots))
        return play.report_labels(self.stream, slots, labels, times)

    def peek(self, piece: Piece, in_detail: bool = False) -> Incoming:
        """The rows, each scored as if it came next."""
        facts = new_facts(len(piece.cells))
        facts[:, TIME] = times = piece.cells[:, self.first.columns.clock]
        facts[:, FIRST] = self.first.log_odds(piece.rows)
        # A row with no time is scored as of now.
        facts[:, TIME] = times = np.where(np.isnan(times), self.clock["now"], times)
        presents = play.presents_at(self._clock, times)
        new = Incoming(piece.cells, self._one[0], facts, *self._details(len(facts) * in_detail))
        play.peek(self.stream, new, presents.argsort(), self.room.entries_until(presents.max()))
        return new

    def cut(self, *goals: float | None) -> float:
        """The log-odds above which to flag, from the latest scores and their probabilities.

        The events that are due would show the model of a whole wait ago.
        """
        n_events = int(self.clock["n_events"])
        latest = np.arange(max(n_events - _N_SCORES, 3 * n_events // 4), n_events)
        scores = self.scores[latest % _N_SCORES]
        counts = np.bincount(bins_of(scores[~np.isnan(scores)]), minlength=N_BINS)
        masses = (counts if counts.any() else 1.0) * np.array([1 - CHANCES, CHANCES])
        found = Calibration(1.0, 0.0, MIDDLES, np.full(N_BINS, 1 / BINS_A_UNIT), masses)
        cut = found.threshold(1, *goals)  # which also checks them
        return cut if counts.any() else math.inf

    # Between events

    def _teach(self) -> None:
        """Learn the events that are due, and do whatever else has come round."""
        room, pool, clock = self.room, self.room.pool, self.clock
        ready = room.ready_slots()
        for start in range(0, len(ready), _LESSON_ROWS):
            slots = ready[start : start + _LESSON_ROWS]
            words = [room.words.get(slot, b"") for slot in slots.tolist()] if room.words else []
            self.board.post(pool, slots)
            self.first.learn(pool.cells.take(slots, axis=0), words, pool.events["known"][slots])
            learn_events(self.second.network, self.second.training, pool, slots)
            pool.events["stage"][slots] = LEARNED
        room.counts["ready"] = 0

        if self.feed["is_back"]:  # the rest of the backlog gets some time to follow
            self.feed["n_held"] -= room.release(clock["now"] + clock["wait"] / 4)
            self.feed["is_back"] = False
            self._bind()
        if room.counts["due"] >= self.forgot_at + max(_FORGET_EVERY, room.counts["waiting"] // 4):
            room.forget(clock["now"])
            self.forgot_at = int(room.counts["due"])
        if clock["n_events"] >= self.review_at:
            self._review()
            self._bind()
        self.tracks.warm(clock["elapsed"])
        if self.tracks.make_room(clock["now"]):
            self._bind()
        self._make_room()
        lot = min(max(clock["n_events"] // 64, 16), LOT)
        self.lesson[:] = clock["n_events"] + lot, clock["now"] + min(clock["wait"] / 4, DAY)

    def _review(self) -> None:
        """Choose the tracks anew. Where one changes, waiting events lose what they read of it."""
        columns, clock, pool = self.first.columns, self.clock, self.room.pool
        n_events = int(clock["n_events"])
        if n_events <= 2 * _N_LATEST:
            self.tracks.set_scales(clock["wait"], clock["gap"])
        self.second.follow_columns(columns.kinds, self.latest[:n_events])
        found = Candidates(columns.kinds, columns.clock, self.latest[:n_events])
        least_rows = max(LEAST_EVIDENCE / self.second.entropy, TRIAL_SHARE * self.second.n_learned)
        gains = self.second.gains(least_rows)
        is_new = self.tracks.review(found, gains, clock)
        self.second.start_afresh(is_new)
        stored = slice(np.flatnonzero(pool.events["stage"] != FREE).max(initial=-1) + 1)
        pool.keys[stored, is_new[:, 0]] = 0
        pool.features[stored, is_new.ravel()[GROUP_OF]] = MISSING
        self.tracks.warm(clock["elapsed"])
        step = 3 * n_events if n_events < _N_LATEST else min(n_events // 3, 2**20)
        self.review_at = n_events + max(step, 64)

    # Saving

    def get_state(self) -> State:
        """All but the first stage's."""
        return {
            "clock": as_bytes(self._clock).copy(),
            "feed": as_bytes(self._feed).copy(),
            "latest": self.latest.copy(),
            "scores": self.scores.copy(),
            "lesson": self.lesson.copy(),
            "review_at": self.review_at,
            "forgot_at": self.forgot_at,
            **{name: getattr(self, name).get_state() for name in _PARTS},
        }

    def set_state(self, state: State) -> None:
        self._clock[:] = from_bytes(state["clock"], CLOCK, 1)
        self._feed[:] = from_bytes(state["feed"], FEED, 1)
        for name in ("latest", "scores", "lesson"):
            check_like(name, state[name], getattr(self, name))
            getattr(self, name)[:] = state[name]
        if not 0 <= self.clock["n_events"] >= self.lesson[0] - LOT:
            raise ValueError("the saved lesson is not in step with the events")
        self.review_at, self.forgot_at = state["review_at"], state["forgot_at"]
        for name in _PARTS:
            getattr(self, name).set_state(state[name])
        self._make_room()
        self._bind()


_PARTS = ("second", "tracks", "room", "board")
