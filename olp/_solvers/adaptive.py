"""The adaptive solver for one linear score a row."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from olp._batch import Batch
from olp._kernels.blocks import Blocks
from olp._kernels.graded import Grading, learn_graded
from olp._kernels.linear_tasks import RankingTask
from olp._kernels.losses import ENTROPY
from olp._kernels.rows import Rows
from olp._kernels.slots import ROW, SLOT, STORED
from olp._kernels.two_class import Pairing, learn_two_class, negatives_drawn
from olp._solvers.base import InfiniteValueError, Partners, Setup, Steps
from olp._solvers.blocks import BlockSolver
from olp._solvers.linear import WIDE, LinearModel, snapshot_rows
from olp._types import Array

WINDOW = 64


class LinearBlockSolver(BlockSolver):
    """Pairs each block with a window of the buffers. A subclass brings the compiled loop."""

    _fields: ClassVar[tuple[str, ...]] = (*BlockSolver._fields, "model")
    finds_infinities = True
    window_rows = 2 * WINDOW  # the most that one block is paired with

    def __init__(
        self, setup: Setup, loss: int, p: float, n_groups: int = 1, two_classes: bool = False
    ) -> None:
        super().__init__(setup, setup.width, n_groups, two_classes)
        self.model = LinearModel(setup, p)
        self.task, self.loss = RankingTask(p, setup.radius), loss

    def loop(self) -> tuple[Callable[..., bool], Any]:
        """The kernel, and the settings that it takes."""
        raise NotImplementedError

    def learn_blocks(self, batch: Batch, blocks: Blocks) -> None:
        writes = self.reservoir.admit(batch)
        in_full = self.needs_iterates
        rows = blocks.ends if self.observers else blocks.ends[:0]
        rows = rows if in_full or not len(rows) else snapshot_rows(batch, rows, self.setup.width)
        snapshots = self.model.snapshots(rows, in_full)
        windows = np.full((len(blocks.ends) * in_full, self.window_rows), -1)
        loop, settings = self.loop()
        new = (batch.X, batch.y, batch.weight, blocks)
        past = (self.reservoir.view(), writes, self.n_blocks, int(batch.position[0]))
        if not loop(self.model.view(), settings, *new, *past, snapshots, windows):
            raise InfiniteValueError
        if self.observers:
            iterates = snapshots.iterates if in_full else None
            partners = self._partners(windows, blocks.ends) if in_full else None
            self.publish(Steps(batch, rows, snapshots.served, snapshots.fills, iterates, partners))

    def _partners(self, windows: Array, ends: Array) -> Partners:
        """The windows, described as one buffer that is rewritten before each block."""
        writes = np.zeros((*windows.shape, 4), np.int64)
        writes[..., ROW] = np.concatenate([[0], ends[:-1]])[:, None] - 1
        writes[..., SLOT], writes[..., STORED] = np.arange(windows.shape[1]), windows
        stored, filled = self.reservoir.store.rows(), np.array([windows.shape[1]])
        return Partners(stored, windows[:1].copy(), filled, writes[1:].reshape(-1, 4))

    def max_batch_rows(self) -> int:
        is_wide = self.setup.sparse and self.setup.width > WIDE
        if is_wide and self.observers and not self.needs_iterates:
            return max(16, self.n_seen)  # copies are rare, but for one each doubling
        return super().max_batch_rows()

    def served(self) -> Array:
        return self.model.served()

    def score(self, X: Rows) -> Array:
        return self.model.score(X)

    def ball_coordinates(self) -> Callable[[Rows], Rows]:
        return self.model.to_ball_coordinates


class TwoClassSolver(LinearBlockSolver):
    """Maximises the AUC, or with ``top_share`` below 1 the partial AUC."""

    def __init__(self, setup: Setup, loss: int, p: float, n_groups: int, top_share: float) -> None:
        super().__init__(setup, loss, p, n_groups, two_classes=True)
        self.pairing = Pairing(loss, WINDOW, top_share, 0, self.max_block_rows)
        self.window_rows = WINDOW + negatives_drawn(self.pairing)
        if top_share < 1:  # which pairs count then depends on the model
            self.loss = None

    def set_negative(self, label: int) -> None:
        if self.pairing.top_share < 1:
            self.pairing = self.pairing._replace(negative=label)

    def loop(self) -> tuple[Callable[..., bool], Any]:
        return learn_two_class, self.pairing


class GradedSolver(LinearBlockSolver):
    """For real labels in one buffer: ranks by them or, with the entropy loss, predicts them."""

    def __init__(self, setup: Setup, loss: int, p: float, bandwidth: float = 0.0) -> None:
        super().__init__(setup, loss, p)
        if loss == ENTROPY:
            # A prediction needs the raw weights exactly, even from a column that drifts.
            self.model = LinearModel(setup, p, jitter=2.0)
        self.grading = Grading(loss, self.window_rows, self.max_block_rows, bandwidth)

    def loop(self) -> tuple[Callable[..., bool], Any]:
        return learn_graded, self.grading
