"""The ranker's solver on tree leaves. Within queries, trees are grown on the most recent ones."""

import numpy as np

from olp._core.batch import Batch
from olp._core.state import stored
from olp._core.types import Array
from olp._models.trees.kernels import sum_leaves
from olp._models.trees.solver import BoostedSolver
from olp._pairing.blocks import ROWS, WEIGHT
from olp._pairing.queries import query_gradients
from olp._pairing.query_buffers import QueryBuffers
from olp._solvers.ranking import PAIRS, STREAM, BlockRanking
from olp._solvers.settings import Setup
from olp.buffers._reservoir import NO_WRITES
from olp.losses._loss import MarginLoss


class BoostedRanking(BlockRanking, BoostedSolver):
    _fields = stored("pairs")

    def __init__(self, setup: Setup, loss: MarginLoss) -> None:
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

    def _admit(self, batch: Batch) -> Array:
        return super()._admit(batch) if self.source == STREAM else NO_WRITES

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
        gradients, exposure = query_gradients(
            self.loss.code, scores, y, weights, np.add(*ends), rows < n_new
        )
        if exposure:
            self.model.step(leaves, gradients, exposure, decay)
        return exposure

    def _boost(self) -> None:
        if self.source == STREAM:
            super()._boost()
            return
        sample, sizes = self._buffers.contents()
        if len(sample):
            rows = (sample.y, self._relative(sample.weight), sizes.cumsum())
            is_new = np.ones(len(sample), bool)
            self.model.boost(
                sample, lambda at: query_gradients(self.loss.code, at, *rows, is_new)[0]
            )

    def _relative(self, weights: Array) -> Array:
        return np.asarray(weights / self.totals[WEIGHT, 0] * self.totals[ROWS, 0])
