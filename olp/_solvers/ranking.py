"""The ranker's solvers. A row's partners come from the buffer, its query, or a stated pair."""

import math
from collections.abc import Hashable
from typing import ClassVar

import numpy as np

from olp._batch import Batch
from olp._kernels.blocks import Blocks, cut_blocks
from olp._kernels.linear_tasks import RankingTask
from olp._kernels.queries import Segments, learn_in_queries, learn_published_in_queries
from olp._solvers.adaptive import GradedSolver
from olp._solvers.base import InfiniteValueError, Setup, Solver
from olp._solvers.blocks import BlockSolver
from olp._solvers.published import PublishedSolver
from olp._types import Array
from olp.buffers._queries import QueryBuffers

# Where partners come from. Stated pairs arrive as consecutive rows, the preferred one second.
STREAM, QUERIES, PAIRS = "stream", "queries", "pairs"


class RankingSolver(Solver):
    """What both solvers add for queries."""

    source = STREAM
    queries: QueryBuffers

    def set_source(self, source: str) -> None:
        self.source = source

    def new_query_buffers(self) -> QueryBuffers:
        setup = self.setup
        rng = setup.generator("queries")
        return QueryBuffers(setup.policy, setup.buffer_size, rng, setup.width, setup.sparse)

    def check_room(self, n_rows: int) -> None:
        super().check_room(n_rows + self.queries.n_held)

    def forget_rows(self) -> None:
        super().forget_rows()
        n_evicted, self.queries = self.queries.n_evicted, self.new_query_buffers()
        self.queries.n_evicted = n_evicted

    def max_batch_rows(self) -> int:
        # Every row lists its query's buffer, so this bounds the lists.
        if self.source == QUERIES:
            return max(2, 2**20 // min(self.queries.capacity, self.queries.n_held + 1024))
        return super().max_batch_rows()


class BlockRanking(RankingSolver, BlockSolver):
    """Blocks that have one source of partners, and that keep stated pairs whole."""

    waiting: list[Hashable]  # the query ids of the rows not yet learned

    def set_source(self, source: str) -> None:
        if source != self.source:
            self.close_block()
        self.source = source

    def learn(self, batch: Batch) -> None:
        if batch.query is not None:
            self.waiting += batch.query.tolist()
        try:
            super().learn(batch)
        finally:
            del self.waiting[self.pending.n_rows :]

    def cut(self, batch: Batch, max_rows: int) -> tuple[Array, Array, Array]:
        if self.source != PAIRS:
            return super().cut(batch, max_rows)
        # Count in pairs, so that no block ends inside one.
        weight, half_life = batch.weight[1::2].copy(), (self.setup.half_life or math.inf) / 2
        before = self.totals / 2
        ends, totals, decays = cut_blocks(
            weight, weight, before, max_rows // 2, self.growth, half_life
        )
        return 2 * ends, 2 * totals, decays

    def forget_rows(self) -> None:
        super().forget_rows()
        self.waiting = []


class AdaptiveRanking(BlockRanking, GradedSolver):
    _fields: ClassVar[tuple[str, ...]] = (*GradedSolver._fields, "queries", "source", "waiting")

    def __init__(self, setup: Setup, loss: int, p: float) -> None:
        GradedSolver.__init__(self, setup, loss, p)
        self.queries = self.new_query_buffers()
        self.waiting = []

    def learn_blocks(self, batch: Batch, blocks: Blocks) -> None:
        if self.source == STREAM:
            super().learn_blocks(batch, blocks)
            return
        if self.source == QUERIES:
            segments = self.queries.admit(batch, self.waiting, blocks.ends)
            del self.waiting[: len(batch)]
        else:
            rows = np.arange(len(batch))
            none = np.zeros(len(batch) // 2, np.int64)
            segments = Segments(rows, rows[1::2] + 1, none, none, batch.X, batch.y, batch.weight)
        block_ends = segments.partner_ends[segments.row_ends.searchsorted(blocks.ends)]
        max_partners = int(np.diff(block_ends, prepend=0).max())
        new = (batch.X, batch.y, batch.weight, blocks)
        past = (segments, int(batch.position[0]), max_partners)
        if not learn_in_queries(self.model.view(), self.grading.loss, *new, *past):
            raise InfiniteValueError


class PublishedRanking(RankingSolver, PublishedSolver):
    _fields: ClassVar[tuple[str, ...]] = (*PublishedSolver._fields, "queries", "source")

    def __init__(self, setup: Setup, loss: int, p: float) -> None:
        PublishedSolver.__init__(self, setup, RankingTask(p, setup.radius), loss, setup.width)
        self.queries = self.new_query_buffers()

    def learn(self, batch: Batch) -> None:
        if self.source == STREAM:
            super().learn(batch)
            return
        rows = np.arange(len(batch))
        if batch.query is not None:
            segments = self.queries.admit(batch, batch.query.tolist(), rows + 1)
        else:
            others, ends = rows[::2].copy(), (rows + 1) // 2
            segments = Segments(rows, rows + 1, others, ends, batch.X, batch.y, batch.weight)
        log = self.new_log(len(batch))
        new = (batch.X, batch.y, batch.weight)
        learn_published_in_queries(self.task, self.view(), *new, segments, log)
        self.finish(batch, log, None)
