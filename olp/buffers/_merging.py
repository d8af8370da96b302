"""The exact merge of buffers that saw different rows."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from olp._base.rows import Batch, is_sparse
from olp._base.types import Array
from olp.buffers._policy import BufferPolicy, Unbounded, _IndependentSlots, policy_name
from olp.buffers._reservoir import NO_WRITES, Reservoir, RowStore, Sampler


class BufferSample(NamedTuple):
    """All that a merge needs of one buffer."""

    n_seen: int
    rows: Batch  # in slot order


def check_policy_merges(policy: BufferPolicy) -> None:
    if type(policy).merge is BufferPolicy.merge and not isinstance(policy, Unbounded):
        raise ValueError(
            f"Buffers with the {type(policy).__name__} policy cannot be merged: nothing says which "
            'of their rows one buffer would have kept. Use "rsx", "rsx2" or "rs".'
        )


def merge_seed(seed: int, reservoirs: Iterable[Reservoir]) -> int:
    """A seed that no buffer on either side has used.

    Buffers and merges are often all given one seed. Tossing the same coins again at the next
    level of a nested merge would drop whole shards, so the sides' own histories are mixed in.
    """
    histories = [(s.n_seen, s.rng.bit_generator.state) for r in reservoirs for s in r.samplers]
    return int.from_bytes(hashlib.sha256(repr((seed, histories)).encode()).digest()[:8]) >> 1


def samples_of(reservoir: Reservoir) -> list[BufferSample]:
    """A copy of each group's buffer."""
    return [
        BufferSample(sampler.n_seen, reservoir.store.room.take(slots[:n_filled]))
        for sampler, slots, n_filled in zip(
            reservoir.samplers, reservoir.slots, reservoir.filled, strict=True
        )
    ]


def merge_samples(
    reservoir: Reservoir, streams: Sequence[Sequence[BufferSample]], lengths: Sequence[int]
) -> list[BufferSample]:
    """What a new reservoir would hold after these streams, one after the other.

    Its samplers toss the coins, and are left ready for the next row. ``lengths`` are the streams'
    numbers of rows, by which the later ones' positions move.
    """
    offsets, merged = np.cumsum(lengths) - lengths, []
    layout = reservoir.store.width, is_sparse(reservoir.store.room.X)
    for sampler, samples in zip(reservoir.samplers, zip(*streams, strict=True), strict=True):
        # Slots are numbered through all the samples, and rows move only once they are chosen.
        starts = np.cumsum([0, *(len(sample.rows) for sample in samples)])
        chosen = np.empty(0, np.int64)
        for k, sample in enumerate(samples):
            chosen = _merge_slots(sampler, chosen, np.arange(*starts[k : k + 2]), sample.n_seen)
        if max(sample.n_seen for sample in samples) == sampler.n_seen > sampler.capacity:
            # One stream had all the rows, but the policy must still set its state.
            sampler.policy.merge(sampler.n_seen, 0, sampler.capacity, sampler.rng)
        needed, places = np.unique(chosen, return_inverse=True)
        cuts, parts = needed.searchsorted(starts), []
        for k, sample in enumerate(samples):
            parts.append(sample.rows.take(needed[cuts[k] : cuts[k + 1]] - starts[k]))
            parts[-1].position += offsets[k]
        merged.append(BufferSample(sampler.n_seen, joined(parts, *layout).take(places)))
    return merged


def merge_into(
    reservoir: Reservoir, streams: Sequence[Sequence[BufferSample]], lengths: Sequence[int]
) -> None:
    """Fill a new reservoir as if it had seen these streams."""
    reservoir.check_room(sum(len(sample.rows) for stream in streams for sample in stream))
    merged = merge_samples(reservoir, streams, lengths)
    reservoir.replace_contents([sample.rows for sample in merged])


def joined(parts: Sequence[Batch], width: int, sparse: bool) -> Batch:
    store = RowStore(width, sparse)
    store.reserve(sum(map(len, parts)))
    for part in filter(len, parts):
        store.append(part)
    return store.rows()


def _merge_slots(sampler: Sampler, first: Array, second: Array, n_second: int) -> Array:
    """Bring a sampler that holds ``first`` past a stream of which ``second`` is the sample."""
    n_first, capacity, policy = sampler.n_seen, sampler.capacity, sampler.policy
    sampler.n_seen += n_second
    if sampler.n_seen <= capacity or not (n_first and n_second):
        return np.concatenate([first, second])
    of_first, of_second = policy.merge(n_first, n_second, capacity, sampler.rng)
    rows = np.concatenate([first[of_first], second[of_second]])
    if len(rows) != capacity:
        raise ValueError(f"{policy!r} merged two buffers into {len(rows)} slots, not {capacity}.")
    if not isinstance(policy, _IndependentSlots) or max(n_first, n_second) <= capacity:
        return np.asarray(sampler.rng.permutation(rows))  # no slot may favour a side
    # Buffers given one seed hold the same position of their streams in the same slot. Slots stay
    # independent through nested merges only if no row changes its slot.
    is_first = np.full(capacity, n_first <= capacity)
    is_first[of_first if n_first > capacity else of_second] = n_first > capacity
    merged = np.empty(capacity, np.int64)
    merged[is_first], merged[~is_first] = rows[: len(of_first)], rows[len(of_first) :]
    return merged


_MAX_WAITING_CELLS = 2**25
# Solvers build batches up to this long in memory that they reuse, so those must be copied.
_REUSED_ROWS = 1024


class RecordingReservoir(Reservoir):
    """Takes over a reservoir's contents, for a solver to pair its rows with.

    If ``is_shared``, a full buffer is only read. The second sample is drawn from many batches at
    once, so that only the rows that stay in it are copied. ``blank`` makes an empty reservoir
    with new coins.
    """

    def __init__(
        self, reservoir: Reservoir, blank: Callable[[], Reservoir], is_shared: bool
    ) -> None:
        vars(self).update(vars(reservoir))
        self._is_read_only = is_shared and all(s.n_seen > s.capacity for s in self.samplers)
        self._blank, self._layout = blank, (self.store.width, is_sparse(self.store.room.X))
        self._samples: list[BufferSample] | None = None
        self._waiting: list[Batch] = []
        self._n_cells = 0

    def admit(self, batch: Batch) -> Array:
        if self._n_cells > _MAX_WAITING_CELLS:
            self.new_samples()
        is_reused = len(batch) <= _REUSED_ROWS
        self._waiting.append(batch.take(np.arange(len(batch))) if is_reused else batch)
        X = batch.X
        self._n_cells += 3 * len(batch) + int(np.ptp(X.indptr) if is_sparse(X) else X.size)
        return NO_WRITES if self._is_read_only else super().admit(batch)

    def new_samples(self) -> list[BufferSample]:
        """For each group, what an empty buffer would hold after the new rows alone."""
        samplers = self._blank().samplers
        is_second = np.concatenate([np.empty(0, bool), *(one.y > 0 for one in self._waiting)])
        groups = [~is_second, is_second] if len(samplers) == 2 else [np.ones_like(is_second)]
        samples = []
        for sampler, is_member in zip(samplers, groups, strict=True):
            members = is_member.nonzero()[0]
            samples.append(
                BufferSample(len(members), self._take(members[_held(sampler, len(members))]))
            )
        if self._samples is not None:
            samples = merge_samples(self._blank(), [self._samples, samples], [0, 0])
        self._samples, self._waiting, self._n_cells = samples, [], 0
        return samples

    def _take(self, rows: Array) -> Batch:
        """Waiting rows, numbered through all the batches."""
        order, starts = rows.argsort(), np.cumsum([0, *map(len, self._waiting)])
        cuts = rows[order].searchsorted(starts)
        parts = [
            batch.take(rows[order[cuts[k] : cuts[k + 1]]] - starts[k])
            for k, batch in enumerate(self._waiting)
        ]
        return joined(parts, *self._layout).take(order.argsort())


def _held(sampler: Sampler, n_rows: int) -> Array:
    """The row in each slot of a new buffer after this many, from the policy's law if known."""
    name, capacity = policy_name(sampler.policy), sampler.capacity
    if n_rows <= capacity:
        return np.arange(n_rows)
    if name in ("rsx", "rsx2", "rs"):
        return sampler.rng.choice(n_rows, capacity, replace=name != "rs")
    reservoir, ones = Reservoir([sampler], 0, sparse=False), np.ones(n_rows)
    reservoir.add(Batch(np.empty((n_rows, 0)), ones, ones, np.arange(n_rows)))
    return reservoir.contents().position
