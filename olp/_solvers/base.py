"""What every solver offers its estimator, and the record of its steps that trackers see."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from olp._core.batch import Batch, count_rows, to_matrix
from olp._core.checks import check_number
from olp._core.rows import Rows
from olp._core.state import State, Stateful, stored
from olp._core.types import Array, Matrix
from olp._scaling.scales import Scales
from olp._solvers.combining import Combiner
from olp._solvers.graph import Graph
from olp._solvers.histogram import ScoreHistogram
from olp._solvers.settings import Setup
from olp._solvers.shares import Shares, pack_means, unpack_means, weighted_cells
from olp.losses._loss import MarginLoss


@dataclass(frozen=True)
class Partners:
    """The stored rows that a run of rows was paired with: slots, and how they changed."""

    stored: Batch
    slots: Array  # [group, slot] before the first row; -1 is an empty slot
    filled: Array  # [group] before the first row
    writes: Array  # see olp.buffers._slots; a write takes effect after its row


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
    gradient_squares: Array | None = None  # [row], from the published solver
    # False for rows that wait in an unfinished block. They come again once it closes.
    learned: bool = True
    # [row], from a model that is not linear, in place of `served`. `model_rows` is still needed.
    scores: Array | None = None
    is_moving: bool = False  # each score is from a model that has learned the row before it


class Observer(Protocol):
    """A tracker, as a solver sees it."""

    _needs_iterates: bool

    def _observe(self, steps: Steps) -> None: ...


class StepRule(NamedTuple):
    """OLP's step at row t: the user's schedule, or else 1/(alpha·(t − 1)), or else eta/√t."""

    eta: float
    alpha: float
    schedule: Callable[[int], float] | None

    def sizes(self, t: Array) -> Array:
        if self.schedule is not None:
            return np.array([self._scheduled(row) if row > 1 else 0.0 for row in t.tolist()])
        return np.asarray(
            1 / (self.alpha * np.maximum(t - 1, 1)) if self.alpha else self.eta / np.sqrt(t)
        )

    def _scheduled(self, t: int) -> float:
        assert self.schedule is not None
        return check_number(f"eta0({t})", self.schedule(t), closed=True)


class ScoredBuffer(NamedTuple):
    """The row in each filled slot, as the served model scores it."""

    scores: Array
    y: Array
    weight: Array
    position: Array


class ScoreEvidence(NamedTuple):
    """What a solver of two classes knows of the scores that new rows will have."""

    totals: Array  # see Solver.class_totals
    buffer: ScoredBuffer | None
    histogram: Array | None = None  # [label, bin], in rows; see histogram.py
    centre: float = 0.0  # the present model's score for the histogram's 0
    unit: float = 1.0  # and what it scores more for the histogram's 1
    # Roughly how much better buffered rows score than new ones, in standard deviations, up to 1.
    optimism: float = 0.0


class InfiniteValueError(Exception):
    """A kernel met an infinity in unchecked rows, and the solver must be rolled back."""


class Solver(Stateful):
    """Learns from batches. Any cutting of a stream into batches gives the same bits."""

    _fields = stored("n_seen", "reservoir", "kept_reference")

    # The pair task (see olp._solvers.tasks) and the loss, where the solver minimises one.
    task: Any = None
    loss: MarginLoss | None = None
    scales: Scales | None = None  # if it standardises the columns
    histogram: ScoreHistogram | None = None  # if it keeps one for the calibrator
    max_block_rows = 1  # the most rows of one step
    steps_by_row = False  # against its whole buffer, as the papers' learners do
    step_rule: "StepRule | None" = None  # if those steps are OLP's, which the theorems cover
    max_rows_unsynced = 2**21  # that a branch of a distributed run may learn alone
    chooses_terms = False  # as rows come, which such branches must leave to the end of a round
    # True if `learn` raises InfiniteValueError, so that a large call needs no separate check.
    finds_infinities = False
    first_piece_rows = 1024  # that it surely learns in a moment; later pieces follow the clock
    kept_reference: State | None = None  # in place of the buffered rows, once those are gone
    _measured: tuple[tuple[int, int], State] = ((-1, -1), {})

    def __init__(self, setup: Setup, n_parameters: int, n_groups: int = 1) -> None:
        self.setup = setup
        self.n_parameters = n_parameters
        self.reservoir = setup.reservoir(n_groups)
        self.observers: list[Observer] = []
        self.n_seen = 0

    def learn(self, batch: Batch) -> None:
        """Take the next rows, whose positions go on from ``n_seen``, and advance ``n_seen``."""
        raise NotImplementedError

    def hold_row(self, X: Array, label: float) -> bool:
        """Take one row by a short cut, if there is one. False leaves the row to ``learn``."""
        return False

    def learn_row(self, X: Rows, label: float) -> bool:
        """The same for a row that is known to be finite. Ctrl-C must not leave it half done."""
        return self.hold_row(X, label)

    @property
    def n_learned(self) -> int:
        """The rows that the served model reflects. It changes whenever that model does."""
        return self.n_seen

    def served(self) -> Array:
        """A copy of the model that predictions use: flat, and in raw units."""
        raise NotImplementedError

    def score(self, X: Rows) -> Array:
        """For models that give each row one score. Not finite if the row holds an infinity."""
        raise NotImplementedError

    def explain(self, X: Rows, as_of_now: bool = False) -> Shares:
        """The scores as sums of terms; here, those of a linear model.

        With ``as_of_now``, old rows are explained as if they came at the present time.
        """
        values = self._weighted_cells(X)
        means = unpack_means(self.reference(), self.setup.width)
        return Shares(values, np.zeros(count_rows(X)), means=means)

    def measure(self, X: Rows, weights: Array) -> State:
        """The ``reference``, from a sample of the stream whose weights add up to 1."""
        return pack_means(self._weighted_cells(X), weights)

    def _weighted_cells(self, X: Rows) -> Matrix:
        fills = None if self.scales is None else self.scales.mean
        return weighted_cells(to_matrix(X, self.setup.width), self.served(), fills)

    def reference(self) -> State:
        """What ``explain`` must know of a typical row. It is empty if no rows are held."""
        if self.kept_reference is not None:
            return self.kept_reference
        if self._measured[0] != (moment := (self.n_seen, self.n_learned)):
            rows, weights = self.stream_sample()
            self._measured = moment, self.measure(rows.X, weights) if len(rows) else {}
        return self._measured[1]

    def keep_reference(self) -> None:
        """Call this before ``forget_rows``, if the model is to explain as it does now."""
        self.kept_reference = self.reference()

    def sampled_rows(self) -> tuple[Batch, Array]:
        """Some rows, good until the next are learned, and those of them most like the stream."""
        if self.reservoir.filled.any():
            return self.reservoir.store.rows(), self.reservoir.held()
        rows = self.buffered()
        return rows, np.arange(len(rows))

    def stream_shares(self, y: Array) -> Array:
        """The share of the stream that each sampled row stands for, from their labels."""
        weights = np.ones(len(y))
        if len(self.reservoir.samplers) == 2:  # one buffer a class holds too many of the rare one
            labels = y.astype(np.intp)
            counts = np.bincount(labels, minlength=2).clip(1)
            weights = ((self.class_totals()[0] + 1e-9) / counts)[labels]
        return np.asarray(weights / weights.sum())

    def stream_sample(self) -> tuple[Batch, Array]:
        """A copy of the sampled rows, and their shares of the stream."""
        rows, places = self.sampled_rows()
        rows = replace(rows.take(places), query=None if rows.query is None else rows.query[places])
        return rows, self.stream_shares(rows.y)

    def score_graph(self, graph: Graph, rows: str) -> str:
        """``score`` as a column, for export; here, that of a linear model."""
        rows = rows if self.scales is None else graph.filled(rows, self.scales.mean)
        return graph.add("MatMul", rows, self.served()[:, None])

    def class_totals(self) -> Array:
        """For two classes: [ROWS or WEIGHT, label] of the rows learned."""
        raise NotImplementedError

    def scored_buffer(self) -> ScoredBuffer:
        held, rows = self.reservoir.held(), self.reservoir.store.rows()
        scores = self.score(rows.X)
        return ScoredBuffer(scores[held], rows.y[held], rows.weight[held], rows.position[held])

    def score_evidence(self) -> ScoreEvidence:
        """For the calibrator. It may change only when ``n_learned`` does."""
        return ScoreEvidence(self.class_totals(), self.scored_buffer())

    def embed_new(self, X: Array) -> Array:
        """For models of a pair: rows to predict on, in the model's coordinates."""
        return X

    def buffered(self) -> Batch:
        """A copy of the rows that new ones are paired with."""
        return self.reservoir.contents()

    @property
    def takes_float32(self) -> bool:
        """Whether a batch's dense rows may be float32. The model must not show that they were."""
        return False

    @property
    def runs_user_code(self) -> bool:
        """Whether a call can fail halfway, in Python code that the user brought."""
        return not self.reservoir.samplers[0].is_builtin or self.setup.schedule is not None

    def set_negative(self, label: int) -> None:
        """For two classes: told which label, 0 or 1, is the negative class."""

    def ball_coordinates(self) -> Callable[[Rows], Rows]:
        """How raw rows map to the coordinates in which the task's ball now holds."""
        return lambda X: X

    def max_batch_rows(self) -> int:
        """Fewer where trackers' copies of the model would take much memory."""
        return max(1, 2**21 // self.n_parameters) if self.observers else 2**62

    def check_room(self, n_rows: int) -> None:
        """Refuse a call that would pass a limit, before any of it is learned."""
        self.reservoir.check_room(n_rows)

    def forget_rows(self) -> None:
        """Drop every training row. The model can still predict, but not learn."""
        self.reservoir = self.setup.reservoir(len(self.reservoir.samplers))

    def combiner(self) -> Combiner:
        """How this model merges with others. A family that cannot raises ValueError, with why."""
        raise ValueError(f"Models learned by {type(self).__name__} cannot be merged.")

    def branch(self, turn: int, n_branches: int) -> None:
        """Become one of several copies that go on with different rows, each from its own turn."""

    def finish_block(self) -> None:
        """Learn any rows that are waiting."""

    def counters(self) -> dict[str, int]:
        """Counts that add up when models merge."""
        return {}

    def set_counters(self, counters: dict[str, int]) -> None: ...

    def inherit(self, source: Self) -> None:
        """After a merge: take what one of the models holds outside its reservoir and weights."""

    @property
    def needs_iterates(self) -> bool:
        return any(observer._needs_iterates for observer in self.observers)

    def publish(self, steps: Steps) -> None:
        for observer in self.observers:
            observer._observe(steps)
