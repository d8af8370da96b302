"""What an estimator needs of its model, and the record of the model's steps that trackers see.

Explaining (shares.py), merging (merging.py) and exporting are functions of a model, not methods.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from olp._base.rows import Batch, Rows
from olp._base.scales import Scales
from olp._base.state import State, Stateful, stored
from olp._base.types import Array
from olp._models.calibration import Goal
from olp._models.histogram import ScoreHistogram
from olp._models.settings import Setup
from olp.losses._loss import MarginLoss


@dataclass(frozen=True)
class Partners:
    """The stored rows that a run of rows was paired with: slots, and how they changed."""

    stored: Batch
    slots: Array  # [group, slot] before the first row; -1 is an empty slot
    filled: Array  # [group] before the first row
    writes: Array  # see olp.buffers._reservoir; a write takes effect after its row


@dataclass(frozen=True)
class Steps:
    """A run of rows, and the models that met them. Its arrays are good only during the call.

    Copy k of the model is in force from row ``model_rows[k]`` of the batch on. Before the first
    copy, the last one of the previous record holds, or at the start of the stream all zeros.
    """

    batch: Batch
    model_rows: Array = field(default_factory=lambda: np.empty(0, np.int64))
    served: Array | None = None  # [copy, parameter]: the model that predictions use
    fills: Array | None = None  # [copy, column]: what NaN reads as, where NaN is allowed
    iterates: Array | None = None  # [copy, parameter], if a tracker `_needs_iterates`
    partners: Partners | None = None  # likewise
    gradient_squares: Array | None = None  # [row], from OLP
    # False for rows that wait in an unfinished block. They come again once it closes.
    learned: bool = True
    # [row], from a model that is not linear, in place of `served`. `model_rows` is still needed.
    scores: Array | None = None
    is_moving: bool = False  # each score is from a model that has learned the row before it


class Observer(Protocol):
    """A tracker, as a model sees it."""

    _needs_iterates: bool

    def _observe(self, steps: Steps) -> None: ...


class ScoredBuffer(NamedTuple):
    """The row in each filled slot, as the served model scores it."""

    scores: Array
    y: Array
    weight: Array
    position: Array


class ScoreEvidence(NamedTuple):
    """What a model of two classes knows of the scores that new rows will have."""

    totals: Array  # see Model.class_totals
    buffer: ScoredBuffer | None
    histogram: Array | None = None  # [label, bin], in rows; see histogram.py
    centre: float = 0.0  # the present model's score for the histogram's 0
    unit: float = 1.0  # and what it scores more for the histogram's 1
    # Roughly how much better buffered rows score than new ones, in standard deviations, up to 1.
    optimism: float = 0.0


class InfiniteValueError(Exception):
    """A kernel met an infinity in unchecked rows, and the model must be rolled back."""


class Model(Stateful):
    """Learns from batches. Any cutting of a stream into batches gives the same bits."""

    _fields = stored("n_seen", "reservoir", "kept_reference")

    task: Any = None  # see olp.online.tasks; with the loss, if the model minimises a sum over pairs
    loss: MarginLoss | None = None
    scales: Scales | None = None  # if it standardises the columns
    histogram: ScoreHistogram | None = None  # if it keeps one for the calibrator
    kept_reference: State | None = None  # see shares.py
    finds_infinities = False  # itself: `learn` raises, `learn_row` declines, `score` is not finite
    takes_float32 = False  # in dense rows, and learns from them what it would from float64

    def __init__(self, setup: Setup, n_parameters: int, n_groups: int = 1) -> None:
        self.setup = setup
        self.n_parameters = n_parameters
        self.reservoir = setup.reservoir(n_groups)
        self.observers: list[Observer] = []
        self.n_seen = 0

    # Learning

    def learn(self, batch: Batch) -> None:
        """Take the next rows, whose positions go on from ``n_seen``, and advance ``n_seen``."""
        raise NotImplementedError

    def learn_row(self, X: Rows, label: float) -> bool:
        """Take one row of weight 1 by a short cut, or return False and leave it to ``learn``.

        Ctrl-C is not held back meanwhile, so it must not be able to leave the work half done.
        """
        return False

    def max_batch_rows(self) -> int:
        """Few enough that other threads wait only a moment, and trackers' copies stay small."""
        return max(1, 2**21 // self.n_parameters) if self.observers else 2**13

    def check_room(self, n_rows: int) -> None:
        """Refuse a call that would pass a limit, before any of it is learned."""
        self.reservoir.check_room(n_rows)

    def publish(self, steps: Steps) -> None:
        for observer in self.observers:
            observer._observe(steps)

    # Serving

    def score(self, X: Rows) -> Array:
        """For models that give each row one score."""
        raise NotImplementedError

    def served(self) -> Array:
        """A copy of the weights that predictions use: flat, and in raw units."""
        raise NotImplementedError

    @property
    def n_learned(self) -> int:
        """The rows that the served weights reflect. It changes whenever they do."""
        return self.n_seen

    def buffered(self) -> Batch:
        """A copy of the rows that new ones are paired with."""
        return self.reservoir.contents()

    def forget_rows(self) -> None:
        """Drop every training row. The model can still predict, but not learn."""
        self.reservoir = self.setup.reservoir(len(self.reservoir.samplers))
        if self.histogram is not None:
            self.histogram.sightings = None

    # Two classes, whose labels are 0 and 1

    def set_negative(self, label: int) -> None:
        """Told which label is the negative class."""

    def class_totals(self) -> Array:
        """[ROWS or WEIGHT, label] of the rows learned."""
        raise NotImplementedError

    def score_evidence(self) -> ScoreEvidence:
        """For the calibrator. It may change only when ``n_learned`` does."""
        return ScoreEvidence(self.class_totals(), scored_buffer(self))

    def cut_shifts(self, X: Rows, goal: Goal, cut: float) -> Array | float:
        """``cut`` is the score that meets a goal now. How far has it moved by each row's time?"""
        return 0.0


def scored_buffer(model: Model) -> ScoredBuffer:
    held, rows = model.reservoir.held(), model.reservoir.store.rows()
    scores = model.score(rows.X)
    return ScoredBuffer(scores[held], rows.y[held], rows.weight[held], rows.position[held])


def needs_iterates(model: Model) -> bool:
    return any(observer._needs_iterates for observer in model.observers)
