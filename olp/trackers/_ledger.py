"""What a regret tracker keeps of a run, from which it can later work out the regret."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from olp._base.rows import Batch, Rows
from olp._base.state import State, Stateful, stored
from olp._base.types import Array
from olp._models.base import Partners
from olp.buffers._reservoir import GROUP, ROW, SLOT, STORED
from olp.buffers._store import RowStore
from olp.trackers._comparator import Models, Objective, RunPairs, Search, without_unused_columns


class LedgerLayout(NamedTuple):
    """Which pairs count, and how the model presents them."""

    width: int
    sparse: bool
    all_pairs: bool
    two_classes: bool
    by_class: bool  # a row meets the other class, which stands for its share of the past
    n_groups: int
    in_windows: bool  # each record brings a fresh set of slots
    rescaled: bool  # a stored row comes anew, in the scales of the moment, with each record

    def shares(self, batch: Batch, n_high: float) -> Array:
        """The weight of each row's step, given how many earlier rows had label 1."""
        if not self.by_class:
            return batch.weight
        high = n_high + np.cumsum(batch.y) - batch.y
        other = np.where(batch.y > 0, batch.position - high, high)
        return np.asarray(batch.weight * other / np.maximum(batch.position, 1))

    def pairs(self, new: Batch, shares: Array, old: Batch, writes: Array) -> RunPairs:
        n_slots = int(writes[:, SLOT].max(initial=0)) + 1
        buffer = (old.X, old.y, old.weight, writes, self.n_groups, n_slots, self.by_class)
        return RunPairs(new.X, new.y, shares, *buffer)


class LedgerRecord(NamedTuple):
    """Rows that were just learned."""

    batch: Batch
    shares: Array
    models: Models  # the iterates that met them
    partners: Partners
    marks: list[int]  # the history takes an entry after each of these numbers of the batch's rows


class Bracket(NamedTuple):
    """Means over the steps."""

    learner_loss: float
    zero_loss: float  # of a model of all zeros
    regret: float
    low: float
    high: float
    has_converged: bool


class Question(NamedTuple):
    """Which bracket is wanted."""

    entry: int  # of the history, or -1 for now
    n_rows: int
    penalty: float  # the learner's mean
    delta: float
    in_ball: Callable[[Rows], Rows]


class Ledger(Stateful):
    def add(self, loss: Objective, record: LedgerRecord) -> None:
        raise NotImplementedError

    def bracket(self, loss: Objective, question: Question) -> Bracket:
        raise NotImplementedError


def as_writes(rows: Array | int, groups: Array | int, slots: Array | int, stored: Array) -> Array:
    writes = np.empty((len(stored), 4), np.int64)
    writes[:, ROW], writes[:, GROUP], writes[:, SLOT] = rows, groups, slots
    writes[:, STORED] = stored
    return writes


def check_ids(ids: Array, low: int, n_rows: int) -> None:
    """Compiled code checks no bounds."""
    if ids.dtype != np.int64 or (ids.size and not low <= ids.min() <= ids.max() < n_rows):
        raise ValueError("the saved tracker points at rows that it does not hold")


class ExactLedger(Ledger):
    """For the buffer's pairs it also keeps every write to a slot, and the row that was written."""

    _fields = stored("stream", "written", "totals")
    _growing = ("totals",)

    def __init__(self, layout: LedgerLayout) -> None:
        self.layout = layout
        self.stream = RowStore(layout.width, layout.sparse)
        self.written = RowStore(layout.width, layout.sparse)
        self.writes = [np.empty((0, 4), np.int64)]
        self.totals = np.zeros(1)  # the learner's summed loss at each entry, and now

    def add(self, loss: Objective, record: LedgerRecord) -> None:
        batch, partners, first = record.batch, record.partners, self.stream.n_rows
        self.stream.append(batch)
        if self.layout.all_pairs:
            old, writes = self._everything()
            writes[:, ROW] -= first
        else:
            groups, slots = (
                np.arange(partners.slots.shape[1]) < partners.filled[:, None]
            ).nonzero()
            opening = as_writes(-1, groups, slots, partners.slots[groups, slots])
            old, writes = partners.stored, np.concatenate([opening, partners.writes])
            self._log(old, writes if self.layout.in_windows else partners.writes, first)
        losses = loss.of_steps(self.layout.pairs(batch, record.shares, old, writes), record.models)
        # Summed in order, so that the total does not show where the stream was cut.
        totals = np.cumsum(np.append(self.totals[-1], losses))
        self.totals = np.append(self.totals[:-1], totals[[*record.marks, -1]])

    def _log(self, stored: Batch, writes: Array, first: int) -> None:
        if len(writes):
            writes, is_row = writes.copy(), writes[:, STORED] >= 0
            rows = stored.take(writes[is_row, STORED])
            writes[:, ROW] += first
            writes[is_row, STORED] = self.written.n_rows + np.arange(len(rows))
            self.written.append(rows)
            self.writes.append(writes)

    def _everything(self) -> tuple[Batch, Array]:
        """All pairs are those of a buffer that keeps every row."""
        stream = self.stream.rows()
        rows = np.arange(len(stream))
        if self.layout.n_groups == 1:
            return stream, as_writes(rows, 0, rows, rows)
        high = np.cumsum(stream.y)
        return stream, as_writes(
            rows, stream.y, np.where(stream.y > 0, high - 1, rows - high), rows
        )

    def bracket(self, loss: Objective, question: Question) -> Bracket:
        n_rows, layout = question.n_rows, self.layout
        if layout.all_pairs:
            old, writes = self._everything()
        else:
            old, writes = self.written.rows(), np.concatenate(self.writes)
        writes = writes[: writes[:, ROW].searchsorted(n_rows - 1)]
        old = old.cut(0, int(writes[:, STORED].max(initial=0)) + 1)
        new, old = (
            dataclasses.replace(rows, X=question.in_ball(rows.X))
            for rows in (self.stream.room.cut(0, n_rows), old)
        )
        pairs = layout.pairs(new, layout.shares(new, 0.0) / (n_rows - 1), old, writes)
        # Small problems are worth solving to more digits.
        precision = min(max(1e-11 * n_rows * pairs.n_slots, 1e-7), 2e-4)
        search = Search(*without_unused_columns(loss, pairs), precision)
        learner = float(self.totals[question.entry]) / (n_rows - 1) + question.penalty
        low, high = learner - search.high, learner - search.low
        return Bracket(learner, search.at_zero, low, low, high, high - low <= 1e-3 * search.at_zero)

    def _get_state(self) -> State:
        return {**super()._get_state(), "writes": np.concatenate(self.writes)}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        writes = np.array(state["writes"]).reshape(-1, 4)
        check_ids(writes[:, STORED], -1, self.written.n_rows)
        check_ids(writes[:, SLOT], 0, len(writes))
        check_ids(writes[:, GROUP], 0, self.layout.n_groups)
        self.writes = [writes]
