"""Solvers that step once a block of rows, and hold the unfinished block between calls."""

import math

import numpy as np

from olp._core.batch import Batch
from olp._core.rows import Rows
from olp._core.state import State, stored
from olp._core.types import Array
from olp._pairing.blocks import MAX_BLOCK_ROWS, Blocks, NewRows, cut_blocks, hold_row
from olp._solvers.base import Solver, Steps
from olp._solvers.holding import hold_sparse_row
from olp._solvers.settings import Setup
from olp.buffers._store import RowStore

_NO_SINGLES = np.empty((0, 0), np.float32)


class BlockSolver(Solver):
    """Hands a subclass whole blocks only. Reads serve the model as of the last of them."""

    _fields = stored("n_blocks", "totals", "pending")

    max_block_rows = MAX_BLOCK_ROWS
    # A block also closes when a group has grown by this share, so that early rows get many steps.
    growth = 1 / 64

    def __init__(
        self, setup: Setup, n_parameters: int, n_groups: int = 1, two_classes: bool = False
    ) -> None:
        super().__init__(setup, n_parameters, n_groups)
        self.max_block_rows = setup.constant("max_block_rows", self.max_block_rows)
        self.pending = RowStore(setup.width, setup.sparse)
        self.totals = np.zeros((2, 2 if two_classes else 1))
        self.n_blocks = self._n_skipped = 0

    def learn_blocks(self, batch: Batch, blocks: Blocks) -> None:
        """Learn rows that end with a block; offer them to the reservoir, and publish the steps.

        ``n_blocks`` and ``totals`` still stand as they did before the batch.
        """
        raise NotImplementedError

    @property
    def n_learned(self) -> int:
        return self.n_seen - self.pending.n_rows

    def learn(self, batch: Batch) -> None:
        if len(batch.y) == 1 and batch.weight[0] == 1 and self.hold_row(batch.X, batch.y.item()):
            return
        n_held, rest = self.pending.n_rows, batch
        if n_held:
            n_room = self.max_block_rows - n_held
            self.pending.append(batch if len(batch) <= n_room else batch.cut(0, n_room))
            n_done = self._learn_whole_blocks(self.pending.rows())
            if not n_done:
                self._hold(batch)
                return
            self.pending.n_rows = 0
            self.n_seen += n_done - n_held
            rest = batch.cut(n_done - n_held, len(batch))
        if len(rest):
            n_done = self._learn_whole_blocks(rest)
            self.n_seen += n_done
            if n_done < len(rest):
                tail = rest.cut(n_done, len(rest))
                self.pending.append(tail)
                self._hold(tail)

    def hold_row(self, X: Array, label: float) -> bool:
        """A short cut for one dense row of weight 1 that is finite and closes no block."""
        pending, room = self.pending, self.pending.room
        if self.setup.sparse or self.observers or pending.n_rows == len(room.y):
            return False
        held, rule = (
            (room.X, room.y, room.weight, room.position),
            (self.max_block_rows, self.growth),
        )
        if not hold_row(X, label, self.n_seen, held, pending.n_rows, self.totals, rule):
            return False
        pending.n_rows += 1
        self.n_seen += 1
        return True

    def learn_row(self, X: Rows, label: float) -> bool:
        pending, room = self.pending, self.pending.room
        if not self.setup.sparse or self.observers or pending.n_rows == len(room.y):
            return self.hold_row(X, label)
        held, n_held = (*room.X, room.y, room.weight, room.position), pending.n_rows
        rule = self.max_block_rows, self.growth
        if not hold_sparse_row(X[:2], label, self.n_seen, held, n_held, self.totals, rule):
            return False
        pending.n_rows += 1
        self.n_seen += 1
        return True

    def finish_block(self) -> None:
        """Learn the unfinished block as it is."""
        if self.pending.n_rows:
            self._learn_whole_blocks(self.pending.rows(), self.pending.n_rows)
            self.pending.n_rows = 0

    def cut(self, batch: Batch, max_rows: int) -> tuple[Array, Array, Array]:
        half_life = self.setup.half_life or math.inf
        return cut_blocks(batch.y, batch.weight, self.totals, max_rows, self.growth, half_life)

    def new_rows(self, batch: Batch, blocks: Blocks) -> NewRows:
        X, singles = batch.X, _NO_SINGLES
        if not self.setup.sparse and X.dtype == np.float32:
            X, singles = np.empty((min(len(X), self.max_block_rows), X.shape[1])), X
        counts = int(batch.position[0]), self.n_blocks
        return NewRows(X, batch.y, batch.weight, blocks, *counts, singles)

    def _hold(self, batch: Batch) -> None:
        self.n_seen += len(batch)
        if self.observers:
            self.publish(Steps(batch, learned=False))

    def _learn_whole_blocks(self, batch: Batch, max_rows: int | None = None) -> int:
        ends, totals, decays = self.cut(batch, max_rows or self.max_block_rows)
        if not len(ends):
            return 0
        n_rows = int(ends[-1])
        self.learn_blocks(batch.cut(0, n_rows), Blocks(ends, totals, decays))
        self.totals = totals[-1].copy()
        self.n_blocks += len(ends)
        return n_rows

    def class_totals(self) -> Array:
        return self.totals

    def max_batch_rows(self) -> int:
        if not self.observers:
            # Once blocks are full, finishing this one lets later batches end where blocks do.
            are_full = self.pending.n_rows and self.growth * self.n_seen > 2 * self.max_block_rows
            return self.max_block_rows - self.pending.n_rows if are_full else 2**62
        quota = int(self.growth * min(self.totals[0].tolist()))
        return super().max_batch_rows() * min(max(quota, 1), self.max_block_rows)

    def forget_rows(self) -> None:
        super().forget_rows()
        self.pending.n_rows = 0

    def branch(self, turn: int, n_branches: int) -> None:
        self.n_blocks += turn  # so that branches meet different windows
        self._n_skipped = turn
        # Together their blocks make one of a stream's. But branches of an empty base would each
        # repeat the many small steps of a stream's start, so those share them out.
        self.growth *= 1 / n_branches if self.n_seen else n_branches

    def counters(self) -> dict[str, int]:
        return super().counters() | {"n_blocks": self.n_blocks - self._n_skipped}

    def set_counters(self, counters: dict[str, int]) -> None:
        super().set_counters(counters)
        self.n_blocks = counters["n_blocks"]

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if self.pending.n_rows >= self.max_block_rows:
            raise ValueError("the saved block is longer than a block can be")
