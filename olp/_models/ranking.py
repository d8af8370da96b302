"""What a ranker adds to a model. Partners come from the buffer, a query or a stated pair."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from olp._base.rows import Batch, Rows
from olp._base.state import State, Stateful, masked, stored
from olp._base.types import Array
from olp._models.base import Model
from olp._models.blocks import BlockModel, cut_blocks
from olp._models.queries import MAX_ROWS_PER_QUERY, QueryBuffers
from olp.buffers._reservoir import RowStore

_MAX_ROWS = 2048


class ThinnedPairs(Stateful):
    """The pairs whose place in the stream is a multiple of a stride, which doubles when full."""

    _fields = stored("rows", "stride")

    def __init__(self, width: int, sparse: bool) -> None:
        self.rows, self.stride = RowStore(width, sparse), 1

    def add(self, pairs: Batch) -> None:
        while 2 * np.count_nonzero(self._is_kept(pairs)) + self.rows.n_rows > _MAX_ROWS:
            self.stride *= 2
            self.rows.keep(np.flatnonzero(self._is_kept(self.rows.rows()).repeat(2)))
        if (is_kept := self._is_kept(pairs)).any():
            self.rows.append(pairs.take(np.flatnonzero(is_kept.repeat(2))))

    def contents(self) -> Batch:
        return self.rows.room.take(np.arange(self.rows.n_rows))

    def _is_kept(self, pairs: Batch) -> Array:
        return np.asarray(pairs.position[::2] // 2 % self.stride == 0)


# Where partners come from. Stated pairs arrive as consecutive rows, the preferred one second.
STREAM, QUERIES, PAIRS = "stream", "queries", "pairs"


class RankingModel(Model):
    """A subclass sets ``queries`` in its constructor."""

    _fields = stored("queries", "source")
    source = STREAM
    queries: QueryBuffers
    pair_sample: ThinnedPairs | None = None

    def set_source(self, source: str) -> None:
        self.source = source

    def preferences(self, X: Rows) -> Array:
        """For rows that come as pairs: the log-odds that the second is preferred."""
        scores = self.score(X)
        return np.asarray(scores[1::2] - scores[::2])

    def new_query_buffers(self) -> QueryBuffers:
        setup = self.setup
        limits = setup.buffer_size, setup.constant("max_rows_per_query", MAX_ROWS_PER_QUERY)
        store = RowStore(setup.width, setup.sparse)
        return QueryBuffers(setup.policy, limits, setup.generator("queries"), store)

    def buffered(self) -> Batch:
        if not self.queries.n_held:
            return super().buffered()
        return replace(self.queries.contents()[0], query=np.array(self.queries.row_ids(), object))

    def sample_pairs(self, batch: Batch) -> None:
        """For a model that puts stated pairs in no buffer. It would have no rows to describe."""
        if self.source == PAIRS:
            self.pair_sample = self.pair_sample or ThinnedPairs(self.setup.width, self.setup.sparse)
            self.pair_sample.add(batch)

    def _get_state(self) -> State:
        pairs = self.pair_sample and self.pair_sample._get_state()
        return super()._get_state() | {"pair_sample": pairs}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.pair_sample = None
        if saved := state["pair_sample"]:
            self.pair_sample = ThinnedPairs(self.setup.width, self.setup.sparse)
            self.pair_sample._set_state(saved)

    def check_room(self, n_rows: int) -> None:
        super().check_room(n_rows + self.queries.n_held)

    def forget_rows(self) -> None:
        super().forget_rows()
        n_evicted, self.queries = self.queries.n_evicted, self.new_query_buffers()
        self.queries.n_evicted, self.pair_sample = n_evicted, None

    def max_batch_rows(self) -> int:
        # Every row lists its query's buffer, so this bounds the lists.
        if self.source == QUERIES:
            return max(2, 2**20 // min(self.queries.capacity, self.queries.n_held + 1024))
        return super().max_batch_rows()


class BlockRanking(RankingModel, BlockModel):
    """Blocks that have one source of partners, and that keep stated pairs whole."""

    _fields = stored("waiting")
    waiting: list[Hashable]  # the query ids of the rows not yet learned

    def set_source(self, source: str) -> None:
        if source != self.source:
            self.finish_block()
        self.source = source

    def learn(self, batch: Batch) -> None:
        if batch.query is not None:
            self.waiting += batch.query.tolist()
        self.sample_pairs(batch)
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

    def _get_state(self) -> State:
        return super()._get_state() | {"waiting": masked(self.waiting)}
