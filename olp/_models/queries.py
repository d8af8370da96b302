"""Pairs that are confined to a query, each with a small buffer. A stated pair is a query of two."""

import math
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from olp._base.jit import kernel
from olp._base.rows import Batch, Rows
from olp._base.state import State, Stateful, masked, stored
from olp._base.types import Array
from olp.buffers._policy import BufferPolicy, Unbounded
from olp.buffers._reservoir import UNBOUNDED, RowStore, Sampler, batch_state
from olp.losses._compiled import derivative


class Segments(NamedTuple):
    """A segment is the rows of one query within one block, and that query's earlier rows."""

    rows: Array  # the batch's rows, segment after segment; a block's rows stay together
    row_ends: Array
    partners: Array  # rows of X below, segment after segment
    partner_ends: Array
    X: Rows
    y: Array
    weight: Array


def stated_pairs(X: Rows, y: Array, weight: Array, by_row: bool) -> Segments:
    """Rows that come as pairs. A segment is a whole pair, or with ``by_row`` one row."""
    rows = np.arange(len(y))
    if by_row:
        return Segments(rows, rows + 1, rows[::2].copy(), (rows + 1) // 2, X, y, weight)
    none = np.zeros(len(y) // 2, np.int64)
    return Segments(rows, rows[1::2] + 1, none, none, X, y, weight)


@kernel
def query_gradients(
    loss: int, scores: Array, y: Array, weights: Array, ends: Array, is_new: Array
) -> tuple[Array, float]:
    """Pair each new row with the earlier rows of its query. Queries are runs of rows.

    A query of n pairs weighs √n, which is about its number of rows. Returns the gradient at
    each score, and the queries' total weight.
    """
    gradients, exposure, start = np.zeros(len(y)), 0.0, 0
    for stop in ends:
        n_pairs = 0
        for i in range(start, stop):
            for j in range(start, i if is_new[i] else start):
                if y[i] != y[j]:
                    sign = 1.0 if y[i] > y[j] else -1.0
                    slope = sign * derivative(loss, sign * (scores[i] - scores[j]))
                    gradients[i] += weights[i] * weights[j] * slope
                    gradients[j] -= weights[i] * weights[j] * slope
                    n_pairs += 1
        for i in range(start, stop):
            gradients[i] /= math.sqrt(max(n_pairs, 1))
        exposure += math.sqrt(n_pairs)
        start = stop
    return gradients, exposure


# A small buffer for each recent query.
#
# A stream never says that a query has ended, so when the rows held pass the limit, the query that
# was seen least recently is dropped.

MAX_ROWS_PER_QUERY = 64


@dataclass(slots=True)
class _Query:
    name: Hashable  # as it was given; in a model that was stored, a text is only a digest
    slots: list[int] = field(default_factory=list)  # rows of the store
    sampler: Sampler | None = None  # most queries end before they need one


class QueryBuffers(Stateful):
    _fields = stored("rng", "n_evicted")

    def __init__(
        self,
        policy: BufferPolicy,
        limits: tuple[int, int],
        rng: np.random.Generator,
        store: RowStore,
    ) -> None:
        """``limits`` are the rows held in all, and for one query."""
        self.policy, self.rng = policy, rng
        is_unbounded = isinstance(policy, Unbounded)
        self.limit = UNBOUNDED if is_unbounded else limits[0]
        self.capacity = UNBOUNDED if is_unbounded else min(limits)
        self.store = store
        self.queries: OrderedDict[Hashable, _Query] = OrderedDict()  # least recent first
        self.n_held = self.n_evicted = 0

    def admit(self, batch: Batch, ids: list[Hashable], ends: Array) -> Segments:
        """Find each block's rows their queries' earlier rows, and buffer them in turn."""
        if self.store.n_rows > 2 * self.n_held + 256:
            self.store.keep(self._held())
            self._point_in_order([len(query.slots) for query in self.queries.values()])
        offset = self.store.n_rows
        self.store.append(batch)
        rows: list[int] = []
        partners: list[int] = []
        row_ends, partner_ends, start, keys = [], [], 0, masked(ids[: len(batch)])
        for stop in ends.tolist():
            members: dict[Hashable, list[int]] = {}
            for row in range(start, stop):
                members.setdefault(keys[row], []).append(row)
            for name, arrivals in members.items():
                if (query := self.queries.get(name)) is None:
                    query = self.queries[name] = _Query(ids[arrivals[0]])
                self.queries.move_to_end(name)
                rows += arrivals
                partners += query.slots
                row_ends.append(len(rows))
                partner_ends.append(len(partners))
                self._offer(query, [offset + row for row in arrivals])
            while self.n_held > self.limit:
                self.n_held -= len(self.queries.popitem(last=False)[1].slots)
                self.n_evicted += 1
            start = stop
        lists = (np.array(part, np.int64) for part in (rows, row_ends, partners, partner_ends))
        return Segments(*lists, self.store.room.X, self.store.room.y, self.store.room.weight)  # type: ignore[call-arg]

    def contents(self) -> tuple[Batch, Array]:
        """A copy of the rows held, query after query, and how many each query has."""
        sizes = np.array([len(query.slots) for query in self.queries.values()], np.int64)
        return self.store.room.take(self._held()), sizes

    def row_ids(self) -> list[Hashable]:
        """The query of each row of ``contents``."""
        return [query.name for query in self.queries.values() for _ in query.slots]

    def _offer(self, query: _Query, arrivals: list[int]) -> None:
        n_free = min(self.capacity - len(query.slots), len(arrivals))
        query.slots += arrivals[:n_free]
        self.n_held += n_free
        if n_free == len(arrivals):
            return
        query.sampler = query.sampler or self._new_sampler()
        rows, slots, sources = query.sampler.plan(np.arange(len(arrivals) - n_free))
        copies = [-1] * len(rows) if sources is None else sources.tolist()
        before, current = query.slots, -1
        for row, slot, source in zip(rows.tolist(), slots.tolist(), copies, strict=True):
            if sources is not None and row != current:
                before, current = query.slots.copy(), row
            query.slots[slot] = arrivals[n_free + row] if source < 0 else before[source]

    def _new_sampler(self) -> Sampler:
        sampler = Sampler(self.policy, self.capacity, self.rng)
        sampler.n_seen = self.capacity
        return sampler

    def _held(self) -> Array:
        return np.array([row for query in self.queries.values() for row in query.slots], np.int64)

    def _point_in_order(self, sizes: list[int]) -> None:
        self.n_held = 0
        for query, size in zip(self.queries.values(), sizes, strict=True):
            query.slots = list(range(self.n_held, self.n_held + size))
            self.n_held += size

    def _get_state(self) -> State:
        queries, (rows, sizes) = self.queries.values(), self.contents()
        return {
            **super()._get_state(),
            "ids": list(self.queries),
            "sizes": sizes,
            "samplers": [query.sampler and query.sampler._get_state() for query in queries],
            "rows": batch_state(rows),
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.store._set_state(state["rows"])
        self.queries = OrderedDict((name, _Query(name)) for name in masked(state["ids"]))
        if state["sizes"].sum() != self.store.n_rows or (state["sizes"] < 0).any():
            raise ValueError("the saved queries do not match their rows")
        self._point_in_order(state["sizes"].tolist())
        for query, saved in zip(self.queries.values(), state["samplers"], strict=True):
            if saved is not None:
                query.sampler = self._new_sampler()
                query.sampler._set_state(saved)
