"""The exact merge of buffers that saw different rows."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from olp._core.batch import Batch, is_sparse
from olp._core.types import Array
from olp.buffers._builtin import Unbounded, _IndependentSlots
from olp.buffers._policy import BufferPolicy
from olp.buffers._reservoir import Reservoir
from olp.buffers._sampler import Sampler
from olp.buffers._store import RowStore


class Sample(NamedTuple):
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


def samples_of(reservoir: Reservoir) -> list[Sample]:
    """A copy of each group's buffer."""
    return [
        Sample(sampler.n_seen, reservoir.store.room.take(slots[:n_filled]))
        for sampler, slots, n_filled in zip(
            reservoir.samplers, reservoir.slots, reservoir.filled, strict=True
        )
    ]


def merge_samples(
    reservoir: Reservoir, streams: Sequence[Sequence[Sample]], lengths: Sequence[int]
) -> list[Sample]:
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
        merged.append(Sample(sampler.n_seen, joined(parts, *layout).take(places)))
    return merged


def merge_into(
    reservoir: Reservoir, streams: Sequence[Sequence[Sample]], lengths: Sequence[int]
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
