"""The ranker's solver on tree leaves. Within queries, trees are grown on the most recent ones."""

from typing import ClassVar

import numpy as np

from olp._batch import Batch
from olp._kernels.blocks import ROWS, WEIGHT
from olp._kernels.trees import sum_leaves
from olp._kernels.window import query_slopes
from olp._solvers.base import Setup
from olp._solvers.boosting import BoostedSolver
from olp._solvers.ranking import PAIRS, STREAM, BlockRanking
from olp._types import Array
from olp.buffers._queries import QueryBuffers


class BoostedRanking(BlockRanking, BoostedSolver):
    _fields: ClassVar[tuple[str, ...]] = (
        *BoostedSolver._fields,
        *("queries", "source", "waiting", "pairs"),
    )

    def __init__(self, setup: Setup, loss: int) -> None:
        BoostedSolver.__init__(self, setup, loss)
        self.queries, self.waiting = self.new_query_buffers(), []
        self.pairs = self.new_query_buffers()  # each stated pair, as a query of two rows

    def check_room(self, n_rows: int) -> None:
        super().check_room(n_rows + self.pairs.n_held)

    def forget_rows(self) -> None:
        super().forget_rows()
        self.pairs = self.new_query_buffers()

    @property
    def _buffers(self) -> QueryBuffers:
        return self.pairs if self.source == PAIRS else self.queries

    def _step(self, block: Batch, leaves: Array, turn: int, decay: float) -> float:
        if self.source == STREAM:
            return super()._step(block, leaves, turn, decay)
        n_new = len(block)
        pair_ids = block.position[::2].repeat(2).tolist()
        ids = pair_ids if self.source == PAIRS else self.waiting
        segments = self._buffers.admit(block, ids, np.array([n_new]))
        del self.waiting[:n_new]
        old = self._buffers.store.room.take(segments.partners)

        # Query after query, each with its earlier rows first.
        ends = (segments.partner_ends, segments.row_ends)
        queries = [np.arange(len(part)).repeat(np.diff(part, prepend=0)) for part in ends]
        rows = np.concatenate([n_new + np.arange(len(old)), segments.rows])
        rows = rows[np.concatenate(queries).argsort(kind="stable")]
        leaves = np.hstack([leaves, self.model.forest.leaves(old.X)]).take(rows, axis=1)
        y = np.concatenate([block.y, old.y])[rows]
        weights = self._relative(np.concatenate([block.weight, old.weight])[rows])
        scores = sum_leaves(leaves, self.model.weights)
        slopes, exposure = query_slopes(self.loss, scores, y, weights, np.add(*ends), rows < n_new)
        if exposure:
            self.model.step(leaves, slopes, exposure, decay)
        return exposure

    def _boost(self) -> None:
        if self.source == STREAM:
            super()._boost()
            return
        sample, sizes = self._buffers.contents()
        if len(sample):
            rows = (sample.y, self._relative(sample.weight), sizes.cumsum())
            is_new = np.ones(len(sample), bool)
            self.model.boost(sample, lambda at: query_slopes(self.loss, at, *rows, is_new)[0])

    def _relative(self, weights: Array) -> Array:
        return np.asarray(weights / self.totals[WEIGHT, 0] * self.totals[ROWS, 0])
