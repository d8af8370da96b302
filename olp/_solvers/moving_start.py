"""Steps that only correct a start, which is worked out from all the rows so far.

The start follows from the rows' scatter within and between classes, so their order cannot harm it.
It also suits wide rows, where one pass gives far too few steps to find the model from nothing.
"""

from typing import Self

import numpy as np

from olp._core.batch import Batch
from olp._core.state import State, check_like, stored
from olp._core.types import Array
from olp._pairing.blocks import ROWS, WEIGHT
from olp._solvers.closeness import ClosenessSolver
from olp._solvers.combining import Weights
from olp._solvers.scatter import Scatter
from olp._solvers.windows import WindowCombiner

MAX_SCATTER_WIDTH = 1536
LEAST_ROWS = 16  # with a classmate before them; and no fewer than there are columns
# When the start moves by a share of its size, this times that share of the correction is dropped.
# With many columns, much of what few rows taught was noise.
NARROW_DISTRUST, WIDE_DISTRUST = 0.25, 1.0


class MovingStartSolver(ClosenessSolver):
    """A subclass brings ``best_start`` and ``feasible``, and calls ``keep_scatter``."""

    _fields = stored("scatter", "moved_start")
    scatter: Scatter | None = None
    moved_start: Array | None = None  # ``start`` after a move, and None until then
    is_held = False  # in a branch, whose scatter is that of its own rows alone
    _served: tuple[int, Array] | None = None

    def best_start(self, directions: Array, shares: Array, total: Array, before: Array) -> Array:
        """From what ``Scatter.discriminant`` gives, and the start that is to be replaced."""
        raise NotImplementedError

    def feasible(self, model: Array) -> Array:
        """Bring a model into the ball, in place."""
        raise NotImplementedError

    def keep_scatter(self, ridge: float) -> None:
        self.ridge = ridge
        if self.task.width <= self.setup.constant("max_scatter_width", MAX_SCATTER_WIDTH):
            self.scatter = Scatter(self.task.width)

    def prepare(self, block: Batch, totals: Array, decay: float) -> None:
        super().prepare(block, totals, decay)
        if self.scatter is not None:
            self.scatter.add(block, self.scales, totals[WEIGHT] / totals[ROWS], decay)
            if self.is_time_to_move(block) or (self.is_narrow and self.n_replays(block, totals)):
                self.move_start(totals[ROWS])

    def move_start(self, n_rows: float) -> None:
        if moved := self._moved(n_rows):
            self.iterate, self.average, self.start = moved
            self.moved_start = self.start

    def _moved(self, n_rows: float) -> tuple[Array, Array, Array] | None:
        """The iterate, the average and the start, were the start to move now."""
        scatter, least = self.scatter, max(self.task.width, LEAST_ROWS)
        if scatter is None or self.is_held or scatter.within_weight < least:
            return None
        if (found := scatter.discriminant(self.scales, self.ridge)) is None:
            return None
        before = self.average if self.moved_start is None else self.start
        move = self.feasible(self.best_start(*found, before)) - before
        # Below 1 only for a model that was stored without a scatter, and goes on from where it was.
        move *= min(1.0, scatter.n_rows / n_rows)
        start = before + move
        distrust = NARROW_DISTRUST if self.is_narrow else WIDE_DISTRUST
        kept = max(0.0, 1 - distrust * float(np.linalg.norm(move) / np.linalg.norm(start)))
        iterate, average = (start + kept * (m - before) for m in (self.iterate, self.average))
        return self.feasible(iterate), self.feasible(average), start

    def served(self) -> Array:
        """As if the start had just moved: a sorted stream's last classes came after it did."""
        if self._served is None or self._served[0] != self.n_learned:
            iterate, average, *_ = self._moved(self.totals[ROWS, 0]) or (self.iterate, self.average)
            self._served = self.n_learned, (average if self.setup.average else iterate).flatten()
        return self._served[1].copy()

    def forget_rows(self) -> None:
        self.move_start(self.totals[ROWS, 0])
        self.scatter = self.moved_start = None
        super().forget_rows()

    def _set_state(self, state: State) -> None:
        self.start, self.moved_start, self._served = self.first_start, None, None
        super()._set_state(state)
        if state["moved_start"] is not None:
            check_like("moved_start", self.moved_start, self.start)
            self.start = np.asarray(self.moved_start)


class MovingStartCombiner(WindowCombiner):
    """The scatters add up and give the new start. The corrections are averaged."""

    solver: MovingStartSolver

    def branch(self, n_branches: int) -> None:
        super().branch(n_branches)
        solver = self.solver
        if solver.scatter is not None and solver.n_seen:
            solver.scatter, solver.is_held = Scatter(solver.task.width), True

    def aligned_start(self, base: Self) -> Array:
        return self.solver.average if self.solver.moved_start is None else self.solver.start

    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        weights = super().weights_since(base, share, n_branches)
        if self.solver.scatter is not None:
            weights.sums["start"] = weights.sums["share"] * self.aligned_start(base)
            weights.sums["scatter"] = self.solver.scatter
        return weights

    def combine(self, base: Self, weights: Weights) -> None:
        super().combine(base, weights)
        solver, before, sums = self.solver, base.solver, weights.sums
        if before.scatter is None:
            return
        solver.scatter = before.scatter + sums["scatter"]
        if before.moved_start is not None:
            solver.start = solver.moved_start = before.start
        elif sums["share"] and not before.n_seen:
            start = sums["start"] / sums["share"] * self.stretch(base, weights)
            solver.start = solver.moved_start = start
        solver.move_start(solver.totals[ROWS, 0])
