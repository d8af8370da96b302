"""What a regret tracker keeps of a run, from which it can later work out the regret."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from olp._core.batch import Batch
from olp._core.rows import Rows
from olp._core.state import Stateful
from olp._core.types import Array
from olp._solvers.base import Partners
from olp.buffers._slots import GROUP, ROW, SLOT, STORED
from olp.trackers._comparator import Objective
from olp.trackers._replay import Models, Pairs


class Layout(NamedTuple):
    """Which pairs count, and how the solver presents them."""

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

    def pairs(self, new: Batch, shares: Array, old: Batch, writes: Array) -> Pairs:
        n_slots = int(writes[:, SLOT].max(initial=0)) + 1
        buffer = (old.X, old.y, old.weight, writes, self.n_groups, n_slots, self.by_class)
        return Pairs(new.X, new.y, shares, *buffer)


class Record(NamedTuple):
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
    def add(self, loss: Objective, record: Record) -> None:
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
