"""What every solver offers its estimator, and the record of its steps that trackers see."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from olp._batch import Batch
from olp._kernels.rows import Rows
from olp._state import Stateful
from olp._types import Array
from olp.buffers._policy import BufferPolicy
from olp.buffers._reservoir import Reservoir
from olp.buffers._sampler import FadingSampler, Sampler

AUTO_RADIUS = 100.0


@dataclass(frozen=True)
class Setup:
    """An estimator's checked settings, and what its first call fixed."""

    width: int
    sparse: bool
    seed: int
    policy: BufferPolicy
    buffer_size: int
    eta: float | None  # None leaves it to the solver
    alpha: float
    radius: float
    average: bool
    half_life: float | None

    def generator(self, purpose: str) -> np.random.Generator:
        """Coins that are independent of those for any other purpose."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def reservoir(self, n_groups: int = 1) -> Reservoir:
        """One buffer, or one for each of two classes."""
        capacity = self.buffer_size // n_groups
        generators = [self.generator(f"buffer {group}") for group in range(n_groups)]
        samplers = [
            Sampler(self.policy, capacity, rng)
            if self.half_life is None
            else FadingSampler(self.policy, capacity, rng, self.half_life)
            for rng in generators
        ]
        return Reservoir(samplers, self.width, self.sparse)


@dataclass(frozen=True)
class Partners:
    """The stored rows that a run of rows was paired with: slots, and how they changed."""

    stored: Batch
    slots: Array  # [group, slot] before the first row; -1 is an empty slot
    filled: Array  # [group] before the first row
    writes: Array  # see olp._kernels.slots; a write takes effect after its row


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


class Observer(Protocol):
    """A tracker, as a solver sees it."""

    _needs_iterates: bool

    def _observe(self, steps: Steps) -> None: ...


class InfiniteValueError(Exception):
    """A kernel met an infinity in unchecked rows, and the solver must be rolled back."""


class Solver(Stateful):
    """Learns from batches. Any cutting of a stream into batches gives the same bits."""

    _fields: ClassVar[tuple[str, ...]] = ("n_seen", "reservoir")

    # The pair task (see olp._kernels.tasks) and loss code, where the solver minimises one.
    task: Any = None
    loss: int | None = None
    # True if `learn` raises InfiniteValueError, so that a large call needs no separate check.
    finds_infinities = False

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

    def class_totals(self) -> Array:
        """For two classes: [ROWS or WEIGHT, label] of the rows learned."""
        raise NotImplementedError

    def calibration_sample(self) -> tuple[Array, Array, Array]:
        """The scores, labels and weights of a uniform sample of the rows, or of each class."""
        held, stored = self.reservoir.held(), self.reservoir.store.rows()
        return self.score(stored.X)[held], stored.y[held], stored.weight[held]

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

    @property
    def needs_iterates(self) -> bool:
        return any(observer._needs_iterates for observer in self.observers)

    def publish(self, steps: Steps) -> None:
        for observer in self.observers:
            observer._observe(steps)
